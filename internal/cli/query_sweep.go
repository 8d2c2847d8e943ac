package cli

import (
	"fmt"
	"io"
	"path"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/query"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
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

func (o *sweepOptions) breakpoint(location string) (b query.Breakpoint, err error) {
	if b.Location, err = debuginfo.ParseLocation(location); err == nil && o.condition != "" {
		b.If, err = expr.Parse(o.condition)
	}
	return b, err
}

// printResult prints a result as its line of text, or with --json, as an object.
type printResult func(m *query.Moment, line string, object any) error

// resultJSON is how every result begins.
type resultJSON struct {
	Position  timeline.Position `json:"position"`
	Pid       trace.Tid         `json:"pid"`
	Tid       trace.Tid         `json:"tid"`
	Backtrace []source.Frame    `json:"backtrace,omitempty"`
}

func resultOf(m *query.Moment) resultJSON { return resultJSON{m.Position, m.Pid, m.Tid, m.Backtrace} }

// sweep opens the trace and the process, runs a query, and sums its results up.
func (o *sweepOptions) sweep(cmd *cobra.Command, name []string, one, many string, run func(query.Options, printResult) error) error {
	t, err := o.openTrace(cmd, name)
	if err != nil {
		return err
	}
	defer t.Close()
	match, err := o.choose(cmd, t)
	if err != nil {
		return err
	}
	tl, meter, err := openTimeline(cmd, t, match.Process)
	if err != nil {
		return err
	}
	defer tl.Close()
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	o.warnIfWindow(stderr, t)
	q := query.Options{Trace: t, Timeline: tl, From: max(max(o.from, 1)-1, tl.Event()), To: o.to, Backtrace: o.backtrace, Notify: func(message string) {
		meter.clear()
		notify(stderr, "%s", message)
	}}
	var last timeline.Position
	results := 0
	err = run(q, func(m *query.Moment, line string, object any) error {
		meter.clear()
		if last, results = m.Position, results+1; o.json {
			return writeJSON(stdout, object)
		}
		text := fmt.Sprintf("%v [%d] %s\n", m.Position, m.Tid, printable(line))
		for i, f := range m.Backtrace {
			text += fmt.Sprintf("    #%d %s\n", i, printable(f.String()))
		}
		_, err := io.WriteString(stdout, text)
		return err
	})
	switch meter.clear(); {
	case err != nil || o.json:
	case results == 0:
		notify(stderr, "no %s", many)
	case results == 1:
		notify(stderr, "1 %s; to debug it: %s", one, replayCommand(t, last))
	default:
		notify(stderr, "%d %s; to debug the last: %s", results, many, replayCommand(t, last))
	}
	return err
}

func shortPlace(p source.Place) string {
	p.File = path.Base(p.File)
	return p.String()
}
