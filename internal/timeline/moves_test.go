package timeline

import (
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// atEnd replays busy.c up to its call of end.
func atEnd(t testing.TB, o Options, rounds string) *session {
	s := open(t, "testdata/busy.c", o, nil, rounds)
	s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(s.symbols["end"])))
	return s
}

// whenArgumentIs stops at visit(n).
func (s *session) whenArgumentIs(n byte) *Stops {
	return &Stops{Breakpoints: []Breakpoint{{Addr: s.symbols["visit"], Condition: []byte{0x48, 0x8d, 0x4f, -n}}}} // lea -n(%rdi), %rcx
}

func TestBackToAConditionalBreakpoint(t *testing.T) {
	s := atEnd(t, Options{}, "20")
	s.expect(AtBreakpoint)(s.Continue(Backward, s.whenArgumentIs(7)))
	if got := s.Threads()[0].Regs.Rdi; got != 7 {
		t.Errorf("stopped at visit(%d)", got)
	}
	s.expect(AtBegin)(s.Continue(Backward, s.whenArgumentIs(7)))
}

func TestAConditionThatFaultsHolds(t *testing.T) {
	s := atEnd(t, Options{}, "1")
	load := []byte{0x31, 0xd2, 0x48, 0x8b, 0x0a} // xor %edx, %edx; mov (%rdx), %rcx
	s.expect(AtBreakpoint)(s.Continue(Backward, &Stops{Breakpoints: []Breakpoint{{Addr: s.symbols["visit"], Condition: load}}}))
	if got := s.Threads()[0].Regs.Rdi; got != 4999 {
		t.Errorf("stopped at visit(%d)", got)
	}
	s.expect(AtEnd)(s.Continue(Forward, nil))
}

func TestBackToAHotWatchpoint(t *testing.T) {
	s := atEnd(t, Options{}, "20")
	for range 3 {
		after := s.value("watched")
		stop := s.expect(AtWatchpoint)(s.Continue(Backward, s.watch("watched")))
		before := s.value("watched")
		s.expect(Stepped)(s.Step(Forward, stop.Tid, nil))
		if before == after || s.value("watched") != after {
			t.Fatalf("the store changed %d to %d, want %d", before, s.value("watched"), after)
		}
		s.expect(Stepped)(s.Step(Backward, stop.Tid, nil))
	}
}

func TestCheckpointsStayUnderTheCap(t *testing.T) {
	s := atEnd(t, Options{MemoryCap: 1}, "30")
	if n := len(s.chain.list); n != 2 {
		t.Errorf("%d checkpoints, want the first and the last", n)
	}
	s.expect(AtWatchpoint)(s.Continue(Backward, s.watch("early")))
	if s.value("early") != 0 {
		t.Error("the store has not been undone")
	}
}

func TestInterruptsInBothDirections(t *testing.T) {
	s := open(t, "testdata/busy.c", Options{}, nil, "60")
	s.Progress = func(trace.Seq, trace.Seq) { s.Interrupt() }
	s.expect(Interrupted)(s.Continue(Forward, nil))
	s.Progress = nil
	s.expect(AtEnd)(s.Continue(Forward, nil))
	s.Progress, s.lastProgress = func(trace.Seq, trace.Seq) { s.Interrupt() }, 0
	s.expect(Interrupted)(s.Continue(Backward, nil))
	s.Progress = nil
	s.expect(AtEnd)(s.Continue(Forward, nil))
	s.expect(Exited)(s.Continue(Forward, nil))
}

func TestBreakpointsInCodeThatIsRewritten(t *testing.T) {
	s := open(t, "testdata/jit.c", Options{}, nil)
	s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(s.symbols["end"])))
	code := linux.Addr(s.value("code"))
	for want := uint64(100); want > 95; want-- {
		s.expect(AtBreakpoint)(s.Continue(Backward, breakAt(code, code+5)))
		if got := s.Threads()[0].Regs.Rax; got != want {
			t.Fatalf("the function returns %d, want %d", got, want)
		}
		s.expect(AtBreakpoint)(s.Continue(Backward, breakAt(code, code+5)))
	}
	s.expect(AtEnd)(s.Continue(Forward, nil))
}

func TestSeekReachesEveryEvent(t *testing.T) {
	s := open(t, "testdata/walk.c", Options{}, nil, "single")
	for seq := s.trace.Last - 2; seq > 1; seq -= min(seq, 7) {
		if s.expect(Stepped)(s.Seek(seq)); s.Event() != seq {
			t.Fatalf("at event %d, want %d", s.Event(), seq)
		}
	}
}

// BenchmarkBackwards reports the latencies that docs/performance.md gives.
func BenchmarkBackwards(b *testing.B) {
	s := atEnd(b, Options{}, "2000")
	var recorded time.Duration
	for e, err := range s.trace.All() {
		recorded = time.Duration(must(e, err).Time)
	}
	b.ReportMetric(recorded.Seconds(), "recording-s")
	timed := func(move func()) float64 {
		began := time.Now()
		move()
		return time.Since(began).Seconds()
	}
	tid := s.Threads()[0].Tid
	stepBack := func() { s.expect(Stepped)(s.Step(Backward, tid, nil)) }
	b.ReportMetric(1e3*timed(stepBack), "first-step-ms")
	var total, worst float64
	const steps = 200
	for range steps {
		took := timed(stepBack)
		total, worst = total+took, max(worst, took)
	}
	b.ReportMetric(1e3*total/steps, "later-step-ms")
	b.ReportMetric(1e3*worst, "worst-later-step-ms")
	// GDB's reverse-next steps into the call's end, continues to its start, and steps out.
	b.ReportMetric(1e3*timed(func() {
		s.expect(AtBreakpoint)(s.Continue(Backward, breakAt(s.symbols["work"])))
		for range 8 {
			stepBack()
		}
	}), "over-call-ms")
	for name, stops := range map[string]*Stops{"watchpoint-x": s.watch("early"), "condition-x": s.whenArgumentIs(7)} {
		s.expect(AtEnd)(s.Continue(Forward, nil))
		b.ReportMetric(timed(func() { must(s.Continue(Backward, stops)) })/recorded.Seconds(), name)
	}
}

func TestAHotBreakpointWhereNoJumpFits(t *testing.T) {
	s := open(t, "testdata/join.c", Options{}, nil)
	s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(s.symbols["end"])))
	before := s.host.Stops()
	s.expect(AtBreakpoint)(s.Continue(Backward, breakAt(s.symbols["visit"])))
	if got, stops := s.Threads()[0].Regs.Rdi, s.host.Stops()-before; got != 9999999 || stops > 20000 {
		t.Errorf("reached visit %d in %d stops", got, stops)
	}
}
