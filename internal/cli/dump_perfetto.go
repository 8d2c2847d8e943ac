package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/trace"
)

// perfettoEvent is an event of the Trace Event Format, which Perfetto and chrome://tracing open.
type perfettoEvent struct {
	Phase    string    `json:"ph"`
	Name     string    `json:"name"`
	Category string    `json:"cat,omitempty"`
	Pid      trace.Tid `json:"pid"`
	Tid      trace.Tid `json:"tid"`
	Time     micros    `json:"ts"`
	Duration micros    `json:"dur,omitempty"`
	Scope    string    `json:"s,omitempty"`
	Args     struct {
		Name      string    `json:"name,omitempty"`
		SortIndex int       `json:"sort_index,omitempty"`
		Event     trace.Seq `json:"event,omitempty"`
		Text      string    `json:"text,omitempty"`
		Estimated bool      `json:"estimated,omitempty"`
		Command   string    `json:"command,omitempty"`
	} `json:"args,omitzero"`
}

// micros holds nanoseconds and prints microseconds, with no rounding that could make slices overlap.
type micros int64

func (n micros) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, "%d.%03d", n/1000, max(n, 0)%1000), nil
}

// writePerfetto leaves write errors to the caller's Flush.
func writePerfetto(out *bufio.Writer, t *trace.Trace, chart *lanes.Chart) {
	separator := ""
	put := func(e perfettoEvent) {
		fmt.Fprint(out, separator)
		_, separator = writeJSON(out, &e), ","
	}
	fmt.Fprintln(out, `{"displayTimeUnit":"ns","traceEvents":[`)
	for i, p := range chart.Processes {
		name := perfettoEvent{Phase: "M", Name: "process_name", Pid: p.Pid, Tid: p.Pid}
		order := perfettoEvent{Phase: "M", Name: "process_sort_index", Pid: p.Pid, Tid: p.Pid}
		name.Args.Name, order.Args.SortIndex = cmp.Or(commandLine(p.Command), printable(p.Name)), i+1
		put(name)
		put(order)
		for _, thread := range p.Threads {
			name.Name, name.Tid, name.Args.Name = "thread_name", thread.Tid, printable(p.Name)
			put(name)
			for _, run := range thread.Runs {
				put(perfettoSlice(p.Pid, thread.Tid, run, "running", "running"))
			}
			for _, m := range thread.Marks {
				text := printable(chart.Texts[m.Text])
				e := perfettoSlice(p.Pid, thread.Tid, m.Span, markName(m.Kind, text), m.Kind.String())
				e.Args.Event, e.Args.Text, e.Args.Estimated = m.Seq, text, m.Estimated
				e.Args.Command = replayCommand(t, thread.Position(m))
				put(e)
			}
		}
	}
	fmt.Fprintln(out, "]}")
}

func perfettoSlice(pid, tid trace.Tid, at lanes.Span, name, category string) perfettoEvent {
	e := perfettoEvent{Phase: "X", Name: name, Category: category, Pid: pid, Tid: tid,
		Time: micros(at.Start), Duration: micros(at.End - at.Start)}
	if e.Duration == 0 {
		e.Phase, e.Scope = "i", "t"
	}
	return e
}

// markName is the name of a mark's call or signal, or else of its kind.
func markName(kind lanes.Kind, text string) string {
	if end := strings.IndexAny(text, "( "); end > 0 && kind != lanes.Start && kind != lanes.Exit {
		return text[:end]
	}
	return kind.String()
}
