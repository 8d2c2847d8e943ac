package cli

import (
	"bufio"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// spotOptions holds the flags of the commands that ask about one position.
type spotOptions struct {
	process, position string
	frame             int
	json              bool
}

func (o *spotOptions) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVarP(&o.position, "goto", "g", "", "ask at this event or `POSITION`, and not at the crash or the end")
	f.IntVar(&o.frame, "frame", 0, "evaluate in frame `N` of the backtrace, and not in the innermost of the program's own")
	f.StringVarP(&o.process, "pid", "p", "", "ask about the process with this `PID|NAME`")
	f.BoolVar(&o.json, "json", false, "print one JSON object")
}

// traceAndExprs takes the first argument for a trace if it names one, and the others for expressions.
func traceAndExprs(cmd *cobra.Command, args []string) (name []string, exprs []*expr.Expr, err error) {
	if len(args) > 0 && namesTrace(args[0]) {
		name, args = args[:1], args[1:]
	}
	for _, text := range args {
		e, err := expr.Parse(text)
		if err != nil {
			return nil, nil, usageError(cmd, err)
		}
		exprs = append(exprs, e)
	}
	return name, exprs, nil
}

// spotQuestion is a question about a position, whose answer is a T.
type spotQuestion[T any] struct {
	// key holds all that the answer depends on, besides the trace and the position.
	key  string
	ask  func(*session.Session, scene.Spot) (*T, error)
	text func(*T, scene.Command) []string
}

// run opens the trace and prints the answer.
func (q spotQuestion[T]) run(cmd *cobra.Command, o *spotOptions, name []string) error {
	target, spot := session.Target{Process: o.process}, scene.Spot{}
	if o.position != "" {
		if err := target.Position.UnmarshalText([]byte(o.position)); err != nil {
			return usageError(cmd, err)
		}
		spot.Position = &target.Position
	}
	if cmd.Flags().Changed("frame") {
		spot.Frame = &o.frame
	}
	t, err := openTrace(name)
	if err != nil {
		return err
	}
	defer t.Close()
	warnIfIncomplete(cmd.ErrOrStderr(), t)
	choice, err := choose(cmd.ErrOrStderr(), t, target)
	if err != nil {
		return err
	}
	key := fmt.Sprintf("%s at %q, frame %d %v", q.key, o.position, o.frame, spot.Frame != nil)
	answer, err := remembered(cmd, t, choice, key, func(s *session.Session) (*T, error) { return q.ask(s, spot) })
	if err != nil {
		return err
	}
	return printAnswer(cmd, t, o.json, answer, func(command scene.Command) []string { return q.text(answer, command) })
}

// remembered opens a session and asks, unless the trace's cache has the answer.
func remembered[T any](cmd *cobra.Command, t *trace.Trace, c session.Choice, key string, ask func(*session.Session) (*T, error)) (*T, error) {
	m := newMeter(cmd.ErrOrStderr())
	defer m.clear()
	// No warning is printed, since the answer has them.
	return session.Remembered(t, c, key, func() (*session.Session, error) { return m.open(t, c, timeline.Options{}) }, ask)
}

func printAnswer(cmd *cobra.Command, t *trace.Trace, json bool, answer any, text func(scene.Command) []string) error {
	if json {
		return writeJSON(cmd.OutOrStdout(), answer)
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	for _, line := range text(func(p timeline.Position) string { return replayCommand(t, p) }) {
		fmt.Fprintln(out, printable(line))
	}
	return out.Flush()
}
