package timeline

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func (s *session) pc(stop Stop) linux.Addr { return s.Space().Threads[stop.Tid].Regs.PC() }

// The rounds of single steps grow longer, so the last one shows whether there were many.
func TestStepBackSkipsWhatCameBefore(t *testing.T) {
	for program, calls := range map[string]int{"straight": 1, "loop": 3} {
		t.Run(program, func(t *testing.T) {
			s := open(t, "testdata/far.c", Options{}, nil, program)
			s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(s.symbols["end"])))
			for range calls {
				stop := s.expect(AtBreakpoint)(s.Continue(Backward, breakAt(s.symbols["mark"])))
				want := s.upcoming()
				stop = s.expect(Stepped)(s.Step(Backward, stop.Tid, breakAt()))
				const call, mostSteps = 0xe8, 5000
				if code := s.Space().Peek(s.pc(stop), 1); code[0] != call || s.stepsPast > mostSteps {
					t.Fatalf("at opcode %x, after %d single steps", code, s.stepsPast)
				}
				s.expect(Stepped)(s.Step(Forward, stop.Tid, breakAt()))
				if got := s.upcoming(); got != want {
					t.Fatalf("a step back and a step on lead to %x, not %x", got, want)
				}
			}
		})
	}
}

func TestWatchpointsAroundRep(t *testing.T) {
	s := open(t, "testdata/far.c", Options{}, nil, "rep")
	rep, done := s.symbols["copy_rep"], s.symbols["copy_done"]
	stored := Watchpoint{Range: linux.Span(s.symbols["to"]+40000, 1)}
	read := Watchpoint{Range: linux.Span(s.symbols["from"]+50000, 1), Reads: true}
	large := Watchpoint{Range: linux.Span(s.symbols["to"]+39000, 2000)}
	idle := Watchpoint{Range: linux.Span(s.symbols["b"], 8), Reads: true}
	for name, test := range map[string]struct {
		watches     []Watchpoint
		after, back linux.Addr
	}{
		"a store":             {[]Watchpoint{stored}, done, rep},
		"a large range":       {[]Watchpoint{large}, done, rep},
		"the fourth register": {[]Watchpoint{idle, idle, idle, read}, done, rep},
		"the store before":    {s.watch("flag").Watchpoints, rep, rep - 7},
	} {
		s.expect(Stepped)(s.Restart())
		s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(s.symbols["begin"])))
		stops := &Stops{Pass: everySignal, Watchpoints: test.watches}
		if pc := s.pc(s.expect(AtWatchpoint)(s.Continue(Forward, stops))); pc != test.after {
			t.Errorf("%s: forwards, it stops at %v, not %v", name, pc, test.after)
		}
		s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(s.symbols["end"])))
		stop := s.expect(AtWatchpoint)(s.Continue(Backward, stops))
		if left := s.Space().Threads[stop.Tid].Regs.Rcx; s.pc(stop) != test.back || left != 1<<16 {
			t.Errorf("%s: backwards, it stops at %v with %d bytes left, not at %v", name, s.pc(stop), left, test.back)
		}
		s.expect(AtWatchpoint)(s.Step(Forward, stop.Tid, stops))
	}
}

// Replay needs a debug register to wait for code that is yet to be generated.
func TestWatchpointsFillTheDebugRegisters(t *testing.T) {
	s := open(t, "testdata/far.c", Options{}, nil, "generated")
	s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(s.symbols["begin"])))
	stops := breakAt(s.symbols["end"])
	for _, name := range []string{"a", "d", "c", "b"} {
		stops.Watchpoints = append(stops.Watchpoints, s.watch(name).Watchpoints...)
	}
	const rounds = 4
	for i := range rounds * tracee.NumDebugRegs {
		if got, want := s.expect(AtWatchpoint)(s.Continue(Forward, stops)).Watchpoint, stops.Watchpoints[i%tracee.NumDebugRegs]; got != want {
			t.Fatalf("stop %d is for %v, not %v", i, got.Start, want.Start)
		}
	}
	s.expect(AtBreakpoint)(s.Continue(Forward, stops))
}
