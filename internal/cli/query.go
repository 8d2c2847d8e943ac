package cli

import (
	"fmt"
	"io"
	"math"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// queryOptions holds the flags of every command that asks a recording a question.
type queryOptions struct {
	process string
	// from and to are the first and the last event, once openTrace has run.
	from, to trace.Seq
	json     bool
}

func (o *queryOptions) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVarP(&o.process, "pid", "p", "", "ask about the process with this `PID|NAME`")
	f.Uint64Var((*uint64)(&o.from), "from", 0, "start at this `event`")
	f.Uint64Var((*uint64)(&o.to), "to", 0, "end with this `event`")
	f.BoolVar(&o.json, "json", false, "print JSON, one object per line")
}

// openTrace completes and checks the flags, and opens the trace named by the first of args, or else the latest.
func (o *queryOptions) openTrace(cmd *cobra.Command, args []string) (*trace.Trace, error) {
	if !cmd.Flags().Changed("to") {
		o.to = math.MaxUint64
	}
	if o.from > o.to {
		return nil, usageError(cmd, fmt.Errorf("the range starts at event %d, after its end at %d", o.from, o.to))
	}
	t, err := openTrace(args)
	if err != nil {
		return nil, err
	}
	if o.from > t.Last {
		err = exitError{statusBadChoice, fmt.Errorf("this trace has no event %d; its last is %d", o.from, t.Last)}
	} else {
		err = checkInWindow(t, o.to)
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	warnIfIncomplete(cmd.ErrOrStderr(), t)
	return t, nil
}

// checkInWindow refuses a range that ends in what a flight recorder has dropped.
func checkInWindow(t *trace.Trace, to trace.Seq) error {
	if t.Origin == nil || to >= t.First {
		return nil
	}
	return exitError{statusBadChoice, fmt.Errorf("this window has no event %d; its first is %d", to, t.First)}
}

// warnIfWindow says that a search lacks the start of the run.
func (o *queryOptions) warnIfWindow(stderr io.Writer, t *trace.Trace) {
	if t.Origin != nil && o.from < t.First {
		notify(stderr, "this window begins at event %d; what came before is not searched", t.First)
	}
}

// choose finds the process that -p names, or else the one that made the run fail, as replay does.
func (o *queryOptions) choose(cmd *cobra.Command, t *trace.Trace) (culprit.Match, error) {
	return (&replayOptions{process: o.process}).choose(cmd.ErrOrStderr(), t)
}

// openTimeline starts a timeline for p that shows its progress on a terminal. Clear the meter before printing.
func openTimeline(cmd *cobra.Command, t *trace.Trace, p *trace.Process) (*timeline.Timeline, *meter, error) {
	stderr := cmd.ErrOrStderr()
	m := newMeter(stderr)
	tl, err := timeline.Open(t, p, timeline.Options{Progress: m.show, Warn: func(message string) {
		m.clear()
		notify(stderr, "%s", message)
	}})
	m.clear()
	return tl, m, err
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
		if plainWord.Match([]byte{b}) {
			word = append(word, b)
		} else {
			word = fmt.Appendf(word, `\%03o`, b)
		}
	}
	return string(word) + "'"
}
