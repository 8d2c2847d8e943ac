package cli

import (
	"fmt"
	"io"
	"math"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/session"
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
		if plainWord.Match([]byte{b}) {
			word = append(word, b)
		} else {
			word = fmt.Appendf(word, `\%03o`, b)
		}
	}
	return string(word) + "'"
}
