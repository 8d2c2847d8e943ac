package view

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/output"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

func TestALongTraceKeepsItsEnd(t *testing.T) {
	t.Setenv("REPRISE_TRACE_DIR", filepath.Join(t.TempDir(), "root"))
	w, err := store.CreateIn("app", trace.Header{})
	if err != nil {
		t.Fatal(err)
	}
	for id := range trace.SpaceID(2) {
		w.PutSpace(trace.Space{ID: id + 1, Pid: trace.Tid(id + 10), First: 1})
		w.PutProcess(trace.Process{Pid: trace.Tid(id + 10), First: 1})
	}
	// Two processes take turns of ten events.
	for i := range trace.Seq(10) {
		w.Append(&trace.Event{Seq: 10*i + 10, Space: trace.SpaceID(i%2 + 1), NumCalls: 9, Calls: make([]byte, 9*trace.CallHeaderSize)})
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	tr, err := trace.Open(w.Dir())
	if err != nil {
		t.Fatal(err)
	}
	defer tr.Close()
	for _, test := range []struct {
		steps.Selection
		want trace.Seq
	}{
		{steps.Selection{To: math.MaxUint64}, 76},
		{steps.Selection{From: 80, To: math.MaxUint64}, 80},
		{steps.Selection{From: 3, To: 55}, 31},
		{steps.Selection{To: math.MaxUint64, Processes: map[*trace.Process]bool{&tr.Processes[0]: true}}, 46},
	} {
		if got := FirstThatFits(tr, test.Selection, 25); got != test.want {
			t.Errorf("%+v starts at %d, want %d", test.Selection, got, test.want)
		}
	}
}

func TestLongOutputKeepsItsEnd(t *testing.T) {
	var o Output
	line := output.Line{Text: make([]byte, maxOutput/4-lineCost)}
	for seq := range trace.Seq(6) {
		o.Add(&line, output.Write{Seq: seq})
	}
	if o.Dropped != 2 || len(o.lines) != 4 || o.lines[0].Seq != 2 {
		t.Errorf("it dropped %d lines, and kept %d", o.Dropped, len(o.lines))
	}
}
