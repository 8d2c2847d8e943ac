package front_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func reversed(tags string) string {
	list := strings.Fields(tags)
	slices.Reverse(list)
	return strings.Join(list, " ")
}

func TestStepsOverLines(t *testing.T) {
	b := newBox(t)
	p := b.build("steps.c", "-O0")
	e := b.launch(args{"program": p.path})
	const lines = "timer thread factorial spin for indirect for indirect for switch case inline setjmp give-up table plugin print return"
	e.walk(p, "next", strings.Replace(lines, "give-up", "give-up setjmp", 1)+" main-end")
	contains(t, e.console.String(), "exited with 0.\ntotal 164\n")
	e.walk(p, "stepBack", reversed(lines[strings.Index(lines, "give-up"):]))
	e.walk(p, "stepBack", reversed(lines[strings.Index(lines, "spin"):strings.Index(lines, "give-up")]))
	e.expect("rounds", "3000000")
	e.walk(p, "stepBack", "factorial thread timer first first")
	contains(t, e.stop.Text, "no earlier line")

	// From either end of the recording, a step leads into main.
	if e.move("continue"); e.stop.Reason != "end" {
		t.Errorf("stopped for %+v", e.stop)
	}
	e.walk(p, "stepBack", "main-end return")
	e.move("reverseContinue")
	contains(t, e.stop.Description, "start of the recording")
	e.walk(p, "next", "first")
}

func TestStepsIntoAndOutOfCalls(t *testing.T) {
	b := newBox(t)
	p := b.build("steps.c", "-O0")
	e := b.launch(args{"program": p.path})
	const lines = "timer thread factorial test recurse test recurse test base factorial-end multiply factorial-end multiply factorial-end " +
		"spin for indirect square square-end for"
	e.walk(p, "stepIn", lines+" indirect")
	e.walk(p, ".back into", "for square-end square indirect for spin factorial-end multiply")
	e.expect("n", "3")
	e.walk(p, "stepBack", "recurse")
	e.walk(p, "next", "multiply") // The inner calls pass the same lines.
	e.expect("n", "3")
	e.walk(p, ".back into", "factorial-end multiply")
	e.expect("n", "2")
	e.walk(p, ".back out", "recurse")
	e.expect("n", "3")
	e.walk(p, "stepOut", "factorial")
	e.walk(p, "next", "spin for indirect for indirect for switch case inline")

	// A function that is inlined is entered and left like any other.
	e.walk(p, "stepIn", "bump")
	if frames := e.frames(); frames[0].Name != "bump" || frames[1].Line != p.line("inline") {
		t.Errorf("the frames are %+v", frames)
	}
	e.expect("by", "5")
	e.walk(p, "stepOut", "setjmp")
	e.walk(p, "stepIn", "give-up jump setjmp table")
}

// Optimised code has no one right order of lines, but steps back must retrace the steps forwards.
func TestStepsBackRetraceStepsForwards(t *testing.T) {
	b := newBox(t)
	p := b.build("steps.c", "-O2")
	e := b.launch(args{"program": p.path})
	var positions []string
	for p.tag(e.frames()[0].Line) != "print" {
		positions = append(positions, e.enter(".when"))
		if e.move("next"); len(positions) > 60 {
			t.Fatalf("the steps never come to the last lines, but to %+v", e.frames())
		}
	}
	for _, want := range slices.Backward(positions) {
		if e.move("stepBack"); e.enter(".when") != want {
			t.Fatalf("a step back leads to %s, at %+v, and not to %s, of %q", e.enter(".when"), e.frames()[0], want, positions)
		}
	}
}

func TestStepsInCPlusPlus(t *testing.T) {
	b := newBox(t)
	p := b.build("steps.cc", "-O0")
	e := b.launch(args{"program": p.path, "startAt": "breakpoint"}, func(e *editor) { e.breakAt(p, args{"line": p.line("call")}) })
	e.walk(p, "stepIn", "twice")
	e.walk(p, "stepOut", "call")
	e.walk(p, "next", "sort")
	e.walk(p, "stepIn", "compare")
	e.walk(p, "stepOut", "try") // Nothing is left of the line that called sort.
	e.walk(p, "stepIn", "check")
	e.walk(p, "next", "throw catch handle")
	e.walk(p, "stepBack", "catch try")
	e.walk(p, "next", "catch")

	e.must("setExceptionBreakpoints", args{"filters": []string{"throws"}}, nil)
	e.move("reverseContinue")
	if frames := e.frames(); e.stop.Reason != "exception" || frames[0].Name != "__cxa_throw" || frames[1].Line != p.line("throw") {
		t.Errorf("stopped for %+v at %+v", e.stop, frames)
	}
}

func TestStepsInGo(t *testing.T) {
	b := newBox(t)
	p := b.build("steps.go", "-trimpath", "-gcflags=-N -l")
	e := b.launch(args{"program": p.path, "sourceMap": args{".": filepath.Dir(p.source)}})
	e.walk(p, "stepIn", "first depth pad test recurse")
	e.walk(p, "next", "second")
	e.expect("n", "200")
	e.walk(p, ".back into", "recurse")
	e.expect("n", "200")
	e.walk(p, "stepBack", "recurse test pad depth first")
}

func TestStepsInRust(t *testing.T) {
	b := newBox(t)
	p := b.build("orders.rs")
	e := b.launch(args{"program": p.path, "startAt": "main"})
	e.walk(p, "next", "pointer closure")
	if e.move("stepIn"); !strings.Contains(e.frames()[0].Name, "closure") {
		t.Errorf("a step through the iterators leads to %+v", e.frames())
	}
	e.walk(p, ".back out", "closure")
	e.walk(p, "stepBack", "closure pointer first")
}
