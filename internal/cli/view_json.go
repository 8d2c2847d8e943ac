package cli

import (
	"bufio"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Field names are a promise to scripts; docs/view.md lists them.

type typeJSON struct {
	Type string `json:"type"`
}

type spanJSON struct {
	Start int64 `json:"start_ns"`
	End   int64 `json:"end_ns"`
}

type viewProcess struct {
	typeJSON
	psEntry
	spanJSON
}

type viewThread struct {
	typeJSON
	Pid trace.Tid `json:"pid"`
	Tid trace.Tid `json:"tid"`
	spanJSON
	Running []spanJSON `json:"running,omitempty"`
}

type viewEvent struct {
	typeJSON
	placeJSON
	Kind      string `json:"kind"`
	Text      string `json:"text"`
	Duration  int64  `json:"duration_ns,omitempty"`
	Estimated bool   `json:"estimated,omitempty"`
}

type viewLine struct {
	typeJSON
	lineJSON
}

type viewExplanation struct {
	typeJSON
	*explain.Report
}

// printLanes leaves write errors to the caller's Flush.
func printLanes(out *bufio.Writer, t *trace.Trace, chart *lanes.Chart) {
	for _, p := range chart.Processes {
		_ = writeJSON(out, viewProcess{typeJSON{"process"}, psObject(*p.Process), spanJSON(p.Span)})
		for _, thread := range p.Threads {
			object := viewThread{typeJSON: typeJSON{"thread"}, Pid: p.Pid, Tid: thread.Tid, spanJSON: spanJSON(thread.Span)}
			for _, run := range thread.Runs {
				object.Running = append(object.Running, spanJSON(run))
			}
			_ = writeJSON(out, object)
			for _, m := range thread.Marks {
				at := thread.Position(m)
				place := placeJSON{at, m.Seq, m.End, p.Pid, thread.Tid, replayCommand(t, at)}
				_ = writeJSON(out, viewEvent{typeJSON{"event"}, place, m.Kind.String(), printable(chart.Texts[m.Text]), m.End - m.Start, m.Estimated})
			}
		}
	}
}
