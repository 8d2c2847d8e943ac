package cli

import (
	"fmt"
	"io"
	"math"
	"path"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/query"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// queryOptions holds the flags of every command that asks a recording a question.
type queryOptions struct {
	session.Range
	process string
	json    bool
}

func (o *queryOptions) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVarP(&o.process, "pid", "p", "", "ask about the process with this `PID|NAME`")
	f.BoolVar(&o.json, "json", false, "print JSON, one object per line")
	addRangeFlags(cmd, &o.Range)
}

func addRangeFlags(cmd *cobra.Command, r *session.Range) {
	cmd.Flags().Uint64Var((*uint64)(&r.From), "from", 0, "start at this `event`")
	cmd.Flags().Uint64Var((*uint64)(&r.To), "to", 0, "end with this `event`")
	r.To = math.MaxUint64 // The help would show this if it were the flag's default.
}

// openTrace checks the flags, and opens the trace named by the first of args, or else the latest.
func (o *queryOptions) openTrace(cmd *cobra.Command, args []string) (*trace.Trace, error) {
	if o.From > o.To {
		return nil, usageError(cmd, fmt.Errorf("the range starts at event %d, after its end at %d", o.From, o.To))
	}
	t, err := openTrace(args)
	if err != nil {
		return nil, err
	}
	if err := o.Check(t); err != nil {
		t.Close()
		return nil, err
	}
	warnIfIncomplete(cmd.ErrOrStderr(), t)
	return t, nil
}

// warnIfWindow says that a search lacks the start of the run.
func (o *queryOptions) warnIfWindow(stderr io.Writer, t *trace.Trace) {
	if t.Origin != nil && o.From < t.First {
		notify(stderr, "this window begins at event %d; what came before is not searched", t.First)
	}
}

// ask opens a session on the process that -p names, or else on the one that made the run fail, and puts a question to it.
func (o *queryOptions) ask(cmd *cobra.Command, args []string, m *meter, warn func(string), question func(*session.Session) error) error {
	t, err := o.openTrace(cmd, args)
	if err != nil {
		return err
	}
	defer t.Close()
	choice, err := choose(cmd.ErrOrStderr(), t, session.Target{Process: o.process})
	if err != nil {
		return err
	}
	s, err := m.open(t, choice, timeline.Options{Warn: warn})
	if err != nil {
		return err
	}
	defer s.Close()
	return question(s)
}

// replayCommand is the shell command that opens a debugger at a position.
func replayCommand(t *trace.Trace, p timeline.Position) string {
	return fmt.Sprintf("reprise replay -g %v %s", p, visibleWord(t.Dir))
}

// visibleWord quotes s so that a shell takes it as one word, and a terminal shows it as text.
func visibleWord(s string) string {
	if printable(s) == s {
		return shellWord(s)
	}
	word := []byte("$'")
	for _, b := range []byte(s) {
		if plainWord().Match([]byte{b}) {
			word = append(word, b)
		} else {
			word = fmt.Appendf(word, `\%03o`, b)
		}
	}
	return string(word) + "'"
}

// sweepOptions is what log and writes share.
type sweepOptions struct {
	queryOptions
	backtrace, hex bool
}

func (o *sweepOptions) addFlags(cmd *cobra.Command) {
	o.queryOptions.addFlags(cmd)
	cmd.Flags().BoolVar(&o.hex, "hex", false, "show integers in hexadecimal")
	cmd.Flags().BoolVar(&o.backtrace, "backtrace", false, "add a backtrace to each line")
}

func parseBreakpoint(location, condition string) (b session.Breakpoint, err error) {
	b.Location, err = debuginfo.ParseLocation(location)
	if err == nil && condition != "" {
		b.If, err = expr.ParseAt(b.Location, condition)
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
		thread := fmt.Sprint(r.Tid)
		if pass, ok := object.(*query.Pass); ok && pass.Goroutine != 0 {
			thread += fmt.Sprint(" g", pass.Goroutine)
		}
		text := fmt.Sprintf("%v [%s] %s\n", r.Position, thread, printable(line))
		for i, f := range r.Backtrace {
			text += fmt.Sprintf("    #%d %s\n", i, printable(f.String()))
		}
		_, err := io.WriteString(stdout, text)
		return err
	}
	return o.ask(cmd, name, meter, meter.notify, func(s *session.Session) error {
		o.warnIfWindow(stderr, s.Trace)
		err := run(s, query.Options{Range: o.Range, Backtrace: o.backtrace, Hex: o.hex, Notify: meter.notify}, print)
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
