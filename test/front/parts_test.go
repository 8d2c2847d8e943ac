package front_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-dap"
)

func atEndOfParts(t *testing.T) (*editor, program) {
	b := newBox(t)
	p := b.build("parts.cc", "-O0")
	e := b.launch(args{"program": p.path}, func(e *editor) { e.breakAt(p, args{"line": p.line("end")}) })
	e.breakAt(p)
	return e, p
}

// An editor watches a part by its expression, and the live page follows it back by that.
func TestEachPartHasAnExpression(t *testing.T) {
	e, _ := atEndOfParts(t)
	var values []string
	var open func(reference int)
	open = func(reference int) {
		for _, v := range e.variables(args{"variablesReference": reference}) {
			var again dap.EvaluateResponseBody
			if e.must("evaluate", args{"expression": v.EvaluateName}, &again); again.Result != v.Value || again.MemoryReference != v.MemoryReference {
				t.Errorf("%+v evaluates to %+v", v, again)
			}
			if v.VariablesReference != 0 {
				open(v.VariablesReference)
			} else {
				values = append(values, v.Value)
			}
		}
	}
	var scopes dap.ScopesResponseBody
	e.must("scopes", args{"frameId": e.frames()[0].Id}, &scopes)
	open(scopes.Scopes[0].VariablesReference)
	contains(t, strings.Join(values, " "), "5 5 5 0 4 1 2")
}

func TestAWatchOnABitFieldPassesItsNeighbours(t *testing.T) {
	e, p := atEndOfParts(t)
	watch := func(names ...string) {
		var list []args
		for _, name := range names {
			var info dap.DataBreakpointInfoResponseBody
			e.must("dataBreakpointInfo", args{"name": name}, &info)
			list = append(list, args{"dataId": info.DataId})
		}
		e.must("setDataBreakpoints", args{"breakpoints": list}, nil)
	}
	watch("flags.low")
	e.walk(p, "reverseContinue", "low")
	watch("flags.low", "flags.high")
	for _, want := range []string{"flags.low has changed from 0 to 1", "flags.high has changed from 0 to 2"} {
		e.move("continue")
		contains(t, e.stop.Text, want)
	}
}

func TestStepsFromTheStartOfAThread(t *testing.T) {
	e, p := atEndOfParts(t)
	var event struct{ Position, Text string }
	for line := range strings.Lines(e.Must("reprise", "view", "--json", "--no-explain").Stdout) {
		if strings.Contains(line, "thread started") {
			check(t, json.Unmarshal([]byte(line), &event))
		}
	}
	e.move(".goto " + event.Position)
	thread := e.stop.ThreadId
	if e.move("stepBack"); e.stop.ThreadId != thread || e.stop.Text != "This thread begins here." {
		t.Errorf("a step back stops for %+v", e.stop)
	}
	e.walk(p, "next", "work")
}

// The output comes once from the recording, and once from the replay. Its last byte is half a character.
func TestACharacterOfTwoWritesStaysWhole(t *testing.T) {
	e, _ := atEndOfParts(t)
	if got := e.console.String(); strings.Count(got, "café\n\uFFFD") != 2 {
		t.Errorf("the console has %q", got)
	}
}
