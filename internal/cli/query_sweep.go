package cli

import (
	"fmt"
	"io"
	"path"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/query"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
)

// sweepOptions is what log and writes share.
type sweepOptions struct {
	queryOptions
	condition string
	backtrace bool
}

func (o *sweepOptions) addFlags(cmd *cobra.Command, conditionUsage string) {
	o.queryOptions.addFlags(cmd)
	cmd.Flags().StringVar(&o.condition, "if", "", conditionUsage)
	cmd.Flags().BoolVar(&o.backtrace, "backtrace", false, "add a backtrace to each line")
}

func (o *sweepOptions) breakpoint(location string) (b session.Breakpoint, err error) {
	b.Location, err = debuginfo.ParseLocation(location)
	if err == nil && o.condition != "" {
		b.If, err = expr.Parse(o.condition)
	}
	return b, err
}

// printResult prints a result as its line of text, or with --json, as an object.
type printResult func(r *session.Result, line string, object any) error

// sweep runs a query, prints its results and sums them up.
func (o *sweepOptions) sweep(cmd *cobra.Command, name []string, one, many string, run func(*session.Session, query.Options, printResult) error) error {
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	meter := newMeter(stderr)
	var last timeline.Position
	results := 0
	print := func(r *session.Result, line string, object any) error {
		meter.clear()
		last, results = r.Position, results+1
		if o.json {
			return writeJSON(stdout, object)
		}
		text := fmt.Sprintf("%v [%d] %s\n", r.Position, r.Tid, printable(line))
		for i, f := range r.Backtrace {
			text += fmt.Sprintf("    #%d %s\n", i, printable(f.String()))
		}
		_, err := io.WriteString(stdout, text)
		return err
	}
	return o.ask(cmd, name, meter, meter.notify, func(s *session.Session) error {
		o.warnIfWindow(stderr, s.Trace)
		err := run(s, query.Options{Range: o.Range, Backtrace: o.backtrace, Notify: meter.notify}, print)
		meter.clear()
		switch {
		case err != nil || o.json:
		case results == 0:
			notify(stderr, "no %s", many)
		case results == 1:
			notify(stderr, "1 %s; to debug it: %s", one, replayCommand(s.Trace, last))
		default:
			notify(stderr, "%d %s; to debug the last: %s", results, many, replayCommand(s.Trace, last))
		}
		return err
	})
}

func shortPlace(p source.Place) string {
	p.File = path.Base(p.File)
	return p.String()
}
