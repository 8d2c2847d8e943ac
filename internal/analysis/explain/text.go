package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
)

// Text lays the report out as lines, which may still hold the program's control
// characters. command gives the command that opens a debugger at a position.
func (r *Report) Text(command scene.Command) []string {
	w := &scene.Writer{Command: command}
	w.Line("Process %d%s %s.", r.Pid, parenthesis(strings.Join(r.Argv, " ")), r.Outcome)
	w.Line("%s", r.Summary)
	trail.WriteBlame(w, slices.Concat(r.Trail, r.Earlier))
	r.WriteLead(w)
	if r.Cause != Success && r.Threads == nil && r.Goroutines == nil {
		if r.Fault != nil {
			w.Heading("Thread %d raised %s%s", r.Site.Tid, r.Fault.Signal, parenthesis(r.Fault.Instruction))
		} else {
			w.Heading("Thread %d", r.Site.Tid)
		}
		w.Site(r.Site, "  ")
	}
	trail.Write(w, "Where the value came from, latest first", r.Trail)
	trail.Write(w, "Before that", r.Earlier)
	for _, cycle := range r.Cycles[min(1, len(r.Cycles)):] {
		w.Line("Also, %s.", describeCycle(cycle))
	}
	writeWaiters(w, r)
	if len(r.Recovered) > 0 {
		w.Heading("Faults that it recovered from")
	}
	for _, f := range r.Recovered {
		w.Line(`  %-8v %s at %s, in %s (%s); "explain --fault %d" explains it`, f.Position, f.Signal, f.Address, f.Frame.Place(), scene.Count(f.Count, "time"), f.Event)
	}
	r.WriteRest(w)
	if len(r.Output) > 0 {
		w.Heading("Last output")
	}
	for _, line := range r.Output {
		w.Line("  %-8v %s", line.Position, strings.ReplaceAll(line.Text, "\t", "    "))
	}
	if len(r.FailedCalls) > 0 {
		w.Heading("Last failed system calls")
	}
	for _, call := range r.FailedCalls {
		w.Line("  %-8v %s", call.Position, call.Text)
	}
	return w.End(r.Notes)
}

func parenthesis(text string) string {
	const longest = 200
	if text == "" {
		return ""
	}
	return fmt.Sprintf(" (%.*s)", longest, text)
}

func writeWaiters(w *scene.Writer, r *Report) {
	shown := map[string]bool{}
	taken := func(lock *Lock) {
		if lock != nil && lock.Taken != nil && !shown[lock.Address] {
			shown[lock.Address] = true
			w.Line("  %s was locked here:", lock.name())
			w.Site(lock.Taken, "    ")
		}
	}
	for _, group := range r.ThreadGroups() {
		t := group.First
		w.Heading("%s", group.Heading)
		if t.Call != "" && t.Lock == nil && t.Joins == 0 {
			w.Line("  %s", t.Call)
		}
		w.Site(&t.Site, "  ")
		taken(t.Lock)
		if t.Ahead != nil {
			w.Line("  That is its last point in the trace. Run on for 0.1 s, it makes no system call, and is here:")
			w.Backtrace(t.Ahead, "    ")
		}
	}
	for _, group := range r.GoroutineGroups() {
		g := group.First
		w.Heading("%s", group.Heading)
		w.Backtrace(g.Backtrace, "  ")
		taken(g.Lock)
	}
	if len(r.Goroutines) > 0 {
		w.Heading("To debug the end")
		w.Line("  $ %s", w.Command(r.Site.Position))
	}
}
