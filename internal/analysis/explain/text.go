package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/timeline"
)

// Text lays the report out as lines, which may still hold the program's control
// characters. command gives the command that opens a debugger at a position.
func (r *Report) Text(command func(timeline.Position) string) []string {
	w := &writer{command: command}
	w.line("Process %d%s %s.", r.Pid, parenthesis(strings.Join(r.Argv, " ")), r.Outcome)
	w.line("%s", r.Summary)
	for _, step := range slices.Concat(r.Trail, r.Earlier) {
		if step.Blamed {
			w.line("That goes back to %s: %s", step.Site.Backtrace.Own().Place(), strings.ToLower(step.Summary[:1])+step.Summary[1:])
		}
	}
	if r.Cause != Success && r.Threads == nil && r.Goroutines == nil {
		if r.Fault != nil {
			w.heading("Thread %d raised %s%s", r.Site.Tid, r.Fault.Signal, parenthesis(r.Fault.Instruction))
		} else {
			w.heading("Thread %d", r.Site.Tid)
		}
		w.site(r.Site, "  ")
	}
	w.steps("Where the value came from, latest first", r.Trail)
	w.steps("Before that", r.Earlier)
	for _, cycle := range r.Cycles[min(1, len(r.Cycles)):] {
		w.line("Also, %s.", describeCycle(cycle))
	}
	w.waiters(r)
	if len(r.Output) > 0 {
		w.heading("Last output")
	}
	for _, line := range r.Output {
		w.line("  %-8v %s", line.Position, strings.ReplaceAll(line.Text, "\t", "    "))
	}
	if len(r.FailedCalls) > 0 {
		w.heading("Last failed system calls")
	}
	for _, call := range r.FailedCalls {
		w.line("  %-8v %s", call.Position, call.Text)
	}
	if len(r.Notes) > 0 {
		w.line("")
	}
	return append(w.lines, r.Notes...)
}

func parenthesis(text string) string {
	const longest = 200
	if text == "" {
		return ""
	}
	return fmt.Sprintf(" (%.*s)", longest, text)
}

type writer struct {
	lines   []string
	command func(timeline.Position) string
}

func (w *writer) line(format string, args ...any) {
	w.lines = append(w.lines, fmt.Sprintf(format, args...))
}

func (w *writer) heading(format string, args ...any) {
	w.lines = append(w.lines, "", fmt.Sprintf(format, args...)+":")
}

func (w *writer) steps(heading string, steps []Step) {
	if len(steps) > 0 {
		w.heading("%s", heading)
	}
	for _, step := range steps {
		w.line("  %s", step.Summary)
		if step.Site != nil {
			w.site(step.Site, "    ")
		}
	}
}

func (w *writer) waiters(r *Report) {
	shown := map[*Site]bool{}
	taken := func(lock *Lock) {
		if lock != nil && lock.Taken != nil && !shown[lock.Taken] {
			shown[lock.Taken] = true
			w.line("  %s was locked here:", lock.name())
			w.site(lock.Taken, "    ")
		}
	}
	for _, t := range r.Threads {
		w.heading("Thread %d %s", t.Tid, t.State)
		if t.Call != "" && t.Lock == nil && t.Joins == 0 {
			w.line("  %s", t.Call)
		}
		w.site(&t.Site, "  ")
		taken(t.Lock)
		if t.Ahead != nil {
			w.line("  That is its last point in the trace. Run on for 0.1 s, it makes no system call, and is here:")
			w.backtrace(t.Ahead, "    ")
		}
	}
	for _, g := range r.Goroutines {
		w.heading("Goroutine %d %s", g.ID, g.State)
		w.backtrace(g.Backtrace, "  ")
		taken(g.Lock)
	}
	if len(r.Goroutines) > 0 {
		w.heading("To debug the end")
		w.line("  $ %s", w.command(r.Site.Position))
	}
}

func (w *writer) site(site *Site, indent string) {
	w.backtrace(site.Backtrace, indent)
	w.line("%s$ %s", indent, w.command(site.Position))
}

// backtrace leaves out what only starts threads, and folds repeats and long runs of library frames.
func (w *writer) backtrace(b Backtrace, indent string) {
	own, lost := b.Own(), b[len(b)-1].Lost
	for !own.Library && own.Module != "" && b[len(b)-1].Library {
		b, lost = b[:len(b)-1], ""
	}
	next := 0
	for i, f := range b {
		same := func(j int) bool { return j >= 0 && j < len(b) && b[j].PC == f.PC && b[j].Function == f.Function }
		inner := func(j int) bool { return j >= 0 && j < len(b) && b[j].Library }
		if same(i-1) && (same(i+1) || same(i-2)) || !own.Library && f.Library && inner(i-1) && inner(i+1) && (inner(i-2) || inner(i+2)) {
			continue
		}
		if f.Depth > next {
			w.line("%s    ... %d more", indent, f.Depth-next)
		}
		next = f.Depth + 1
		place := f.Place()
		if f.Line != 0 && !f.Library {
			place = fmt.Sprintf("%s at %s:%d", cmp.Or(f.Function, f.PC), f.File, f.Line)
		}
		w.line("%s%-3s %s", indent, fmt.Sprint("#", f.Depth), place)
		if f.Text != "" {
			w.line("%s        %s", indent, strings.ReplaceAll(f.Text, "\t", " "))
		}
	}
	if lost != "" {
		w.line("%s    The backtrace ends here: %s.", indent, lost)
	}
}
