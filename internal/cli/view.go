package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/analysis/output"
	"github.com/reprise-dev/reprise/internal/frontend/view"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

type viewOptions struct {
	queryOptions
	file      string
	noExplain bool
	serve     bool
	port      uint16
}

func newViewCommand() *cobra.Command {
	var o viewOptions
	cmd := &cobra.Command{
		Use:   "view [TRACE]",
		Short: "Make a page that shows a run, its output and why it ended",
		Long: `Make one HTML file from a trace, by default the latest, and print its name.

The page has a lane for each thread, the searchable output, the explanation, and
for anything clicked the command that opens a debugger there. It uses no network.
It may hold the program's secrets, so only you can read it.

With --serve, the page is served on loopback until Ctrl-C, and its address is
printed. It then also shows the source, the stack and the variables at any
moment, steps both ways, and follows a value to where it came from.

With --json, the page's contents are printed instead, and a page is made only if -o is given.`,
		Example: `  reprise view
  reprise view --serve
  reprise view make-0 -o build.html --from 5000`,
		Args: atMostArgs(1),
		RunE: o.run,
	}
	o.addFlags(cmd)
	cmd.Flags().StringVarP(&o.file, "output", "o", "", "write the page to `FILE`, or - for stdout; by default the trace's name and .html")
	cmd.Flags().BoolVar(&o.noExplain, "no-explain", false, "leave out the explanation, which takes the most time")
	cmd.Flags().BoolVar(&o.serve, "serve", false, "serve the page with a replay behind it, in place of writing a file")
	cmd.Flags().Uint16Var(&o.port, "port", 0, "with --serve, listen on this `PORT` of 127.0.0.1 (default: any that is free)")
	return cmd
}

func (o *viewOptions) run(cmd *cobra.Command, args []string) error {
	if o.json && o.file == "-" {
		return usageError(cmd, errors.New("--json and -o - would both write to stdout"))
	}
	listener, err := o.listen(cmd)
	if err != nil {
		return err
	} else if listener != nil {
		defer listener.Close() //nolint:errcheck // The server may have closed it.
	}
	t, err := o.openTrace(cmd, args)
	if err != nil {
		return err
	}
	defer t.Close()
	sel, err := o.Select(t, o.process)
	if err != nil {
		return err
	}
	if o.file == "" && !o.json && !o.serve {
		o.file = filepath.Base(t.Dir) + ".html"
	}
	if err := checkWritable(o.file); err != nil {
		return err
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	page, err := o.gather(cmd, t, sel, out)
	switch {
	case page != nil && o.serve:
		return servePage(cmd, page, listener)
	case page == nil || o.file == "":
	case o.file == "-":
		err = cmp.Or(page.Write(out), err)
	default:
		if err := writePrivately(o.file, page); err != nil {
			return err
		} else if !o.json {
			fmt.Fprintln(out, printable(o.file))
		}
	}
	return cmp.Or(out.Flush(), err)
}

// gather makes the page, and prints its contents under --json. It may return
// an error too: a damaged trace is shown as far as it can be read.
func (o *viewOptions) gather(cmd *cobra.Command, t *trace.Trace, sel steps.Selection, out *bufio.Writer) (*view.Page, error) {
	page := &view.Page{Trace: t, Command: [2]string{"reprise replay -g ", " " + visibleWord(t.Dir)}}
	note := func(format string, args ...any) {
		notify(cmd.ErrOrStderr(), format, args...)
		page.Notes = append(page.Notes, sentence(fmt.Sprintf(format, args...)))
	}
	page.Notes = o.omissions(t)
	if from := view.FirstThatFits(t, sel, view.MaxEvents); from > sel.From && (o.file != "" || o.serve) {
		note("only the last %d events are shown, from event %d on; --to and -p choose others", view.MaxEvents, from)
		sel.From = from
	}
	var damage error
	page.Chart, damage = lanes.Build(t, sel, nil)
	switch {
	case len(page.Chart.Processes) == 0:
		return nil, cmp.Or(damage, error(exitError{statusBadChoice, errors.New(`there is nothing to show in that range; "reprise ps --json" gives each process's events`)}))
	case damage != nil:
		page.Notes = append(page.Notes, sentence(damage.Error()))
	case t.Saved && t.Header.Attached:
		page.Notes = append(page.Notes, fmt.Sprintf("The trace ends at event %d, and the process ran on.", t.Last))
	case t.Saved:
		page.Notes = append(page.Notes, fmt.Sprintf("The window was saved after event %d, while the recording went on.", t.Last))
	case !t.Complete:
		page.Notes = append(page.Notes, fmt.Sprintf("The recording had not ended at event %d, the last in the trace.", t.Last))
	}
	if o.json {
		printLanes(out, t, page.Chart)
	}

	m := newMeter(cmd.ErrOrStderr())
	err := output.Lines(cmd.Context(), t, sel, m.observer(), func(l *output.Line) error {
		w := l.LastBy(sel.To)
		page.Output.Add(l, w)
		if o.json {
			return writeJSON(out, viewLine{typeJSON{"line"}, lineObject(t, l, w)})
		}
		return nil
	})
	m.clear()
	if err != nil {
		note("output is missing, since it comes from a replay, which failed: %v", err)
	}
	if page.Output.Dropped > 0 && (o.file != "" || o.serve) {
		note("the first %d lines of output do not fit in the page; --to and -p choose others", page.Output.Dropped)
	}
	if !o.noExplain {
		report, err := o.explain(cmd, t)
		if err != nil {
			note("there is no explanation: %v", err)
		} else if report != nil {
			page.Explanation = view.Explain(report)
			if o.json {
				_ = writeJSON(out, viewExplanation{typeJSON{"explanation"}, report}) // Flush reports the error
			}
		}
	}
	return page, damage
}

// omissions say which part of the run the page shows, unless that is all of it.
func (o *viewOptions) omissions(t *trace.Trace) (notes []string) {
	if t.Origin != nil && o.From <= t.First {
		notes = append(notes, fmt.Sprintf("This is the end of a longer run: the flight recorder kept it from event %d on.", t.First))
	}
	if o.From > max(t.First, 1) || o.To < t.Last {
		notes = append(notes, fmt.Sprintf("This is a part of the run: events %d to %d, of %d.", max(o.From, t.First, 1), min(o.To, t.Last), t.Last))
	}
	if o.process != "" && len(t.Processes) > 1 {
		notes = append(notes, fmt.Sprintf("This is a part of the run: of its %d processes, those that match %q.", len(t.Processes), o.process))
	}
	return notes
}

// explain gives no report for a process that succeeded.
func (o *viewOptions) explain(cmd *cobra.Command, t *trace.Trace) (*explain.Report, error) {
	choice, err := session.Choose(t, session.Target{Process: o.process})
	if err != nil {
		return nil, err
	} else if p := choice.Process; p.Last != 0 && p.Status == 0 {
		return nil, nil
	}
	return explainProcess(cmd, t, choice, o.Range, false)
}

// sentence gives a message its capital and its full stop.
func sentence(message string) string {
	if c := message[0]; 'a' <= c && c <= 'z' {
		message = string(c-'a'+'A') + message[1:]
	}
	return message + "."
}

// checkWritable finds the common mistakes in -o before the slow work begins.
func checkWritable(file string) error {
	if file == "" || file == "-" {
		return nil
	}
	err := unix.Access(file, unix.W_OK)
	if info, statErr := os.Stat(file); statErr == nil && info.IsDir() {
		err = unix.EISDIR
	} else if errors.Is(err, unix.ENOENT) {
		err = unix.Access(filepath.Dir(file), unix.W_OK)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w; name another file with -o", file, err)
	}
	return nil
}

// writePrivately writes a page that only its owner can read, even over a file that others could.
func writePrivately(file string, page *view.Page) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return fmt.Errorf("%w; name another file with -o", err)
	}
	info, err := f.Stat()
	if err == nil && info.Mode().IsRegular() {
		err = f.Chmod(0o600)
	}
	if err == nil {
		err = page.Write(f)
	}
	if err = cmp.Or(err, f.Close()); err != nil {
		return fmt.Errorf("cannot write the page: %w", err)
	}
	return nil
}
