package cli

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/output"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

type grepOptions struct {
	queryOptions
	ignoreCase, fixed bool
	most              uint
}

func newGrepCommand() *cobra.Command {
	var o grepOptions
	cmd := &cobra.Command{
		Use:   "grep [TRACE] PATTERN",
		Short: "Find the moment that a line of output was written",
		Long: `Search what a trace, by default the latest, wrote to stdout and stderr.

Each match gives the position for "reprise replay -g", the thread, the stream and the
line. PATTERN is a regular expression in the syntax of Go and RE2. The exit status
is 1 if no line matches. TRACE may also follow PATTERN, as a file does for grep.`,
		Example: `  reprise grep 'connection (reset|refused)'
  reprise grep make-0 -F 'error:' -p cc1 -m 1`,
		Args: atMostArgs(2),
		RunE: o.run,
	}
	o.addFlags(cmd)
	f := cmd.Flags()
	f.BoolVarP(&o.ignoreCase, "ignore-case", "i", false, "take upper and lower case as equal")
	f.BoolVarP(&o.fixed, "fixed-strings", "F", false, "take PATTERN as plain text")
	f.UintVarP(&o.most, "max-count", "m", 0, "stop after `N` matches")
	return cmd
}

func (o *grepOptions) compile(pattern string) (*regexp.Regexp, error) {
	if o.fixed {
		pattern = regexp.QuoteMeta(pattern)
	}
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("%w; -F takes a pattern as plain text", err)
	} else if o.ignoreCase {
		return regexp.Compile("(?i)" + pattern)
	}
	return re, nil
}

func (o *grepOptions) run(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return usageError(cmd, errors.New("give a pattern to search for"))
	}
	if len(args) == 2 && !isTrace(args[0]) && isTrace(args[1]) { // This is grep's own order.
		args = []string{args[1], args[0]}
	}
	re, err := o.compile(args[len(args)-1])
	if err != nil {
		return err
	}
	t, err := o.openTrace(cmd, args[:len(args)-1])
	if err != nil {
		return err
	}
	defer t.Close()
	sel, err := o.Select(t, o.process)
	if err != nil {
		return err
	}
	var lines, matches uint
	var first timeline.Position
	stderr := cmd.ErrOrStderr()
	o.warnIfWindow(stderr, t)
	m := newMeter(stderr)
	err = output.Lines(cmd.Context(), t, sel, m.observer(), func(l *output.Line) error {
		lines++
		w, ok := l.Match(re, sel)
		if !ok {
			return nil
		}
		m.clear()
		matches++
		if matches == 1 {
			first = w.Position()
		}
		if err := o.print(cmd, t, l, w); err != nil || matches != o.most {
			return err
		}
		return output.ErrEnough
	})
	m.clear()
	switch {
	case err != nil:
		return err
	case lines == 0:
		return errors.New("there is no output to search; only writes to the recording's own stdout and stderr count")
	case matches == 0:
		return fmt.Errorf("no line matches, of %d", lines)
	case !o.json:
		notify(stderr, "to debug the first match: %s", replayCommand(t, first))
	}
	return nil
}

func isTrace(name string) bool {
	path, err := store.Find(name)
	return name != "" && err == nil && (trace.IsTrace(path) || store.IsPack(path))
}

func (o *grepOptions) print(cmd *cobra.Command, t *trace.Trace, l *output.Line, w output.Write) error {
	if o.json {
		return writeJSON(cmd.OutOrStdout(), lineObject(t, l, w))
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "%-8v %-7d %s  %s\n", w.Position(), w.Tid, l.Stream(), safetext.Line(string(l.Text)))
	return err
}

// placeJSON says where something happened, and how to debug there.
type placeJSON struct {
	Position timeline.Position `json:"position"`
	Event    trace.Seq         `json:"event"`
	Time     int64             `json:"time_ns"`
	Pid      trace.Tid         `json:"pid"`
	Tid      trace.Tid         `json:"tid"`
	Command  string            `json:"command"`
}

type lineJSON struct {
	placeJSON
	Stream string    `json:"stream"`
	Text   string    `json:"text"`
	First  trace.Seq `json:"first_event"`
	Last   trace.Seq `json:"last_event"`
}

func lineObject(t *trace.Trace, l *output.Line, w output.Write) lineJSON {
	place := placeJSON{w.Position(), w.Seq, w.Time, w.Pid, w.Tid, replayCommand(t, w.Position())}
	return lineJSON{place, l.Stream(), string(l.Text), l.First().Seq, l.Last().Seq}
}
