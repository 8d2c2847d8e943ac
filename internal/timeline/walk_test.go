package timeline

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

var (
	seed  = flag.Uint64("seed", 1, "of the random walks")
	moves = flag.Int("moves", 120, "in each random walk")
)

// steps single-steps a copy of the present until done says so.
func (s *session) steps(done func([]state) bool) (states []state) {
	m := must(s.now.Fork())
	defer m.Close()
	for w := s.newWalk(m, 0, nil); len(states) == 0 || !done(states); must(w.next(true)) {
		s.toInstruction(w)
		states = append(states, s.stateOf(m))
	}
	return states
}

func lastIndex(states []state, match func(j int) bool) int {
	for j := len(states) - 1; j >= 0; j-- {
		if match(j) {
			return j
		}
	}
	return -1
}

// wander makes random moves from states[at], and checks each against the single-stepped run.
func (s *session) wander(states []state, at, moves int) {
	random := rand.New(rand.NewPCG(*seed, 0))
	marks := map[int]*Mark{}
	for range moves {
		var name string
		want, exact := -1, true
		other := states[random.IntN(len(states))]
		changes := func(j int) bool { return j+1 < len(states) && states[j].watched != states[j+1].watched }
		switch random.IntN(9) {
		case 0, 1, 2:
			tid := states[max(at-1-random.IntN(2)*random.IntN(200), 0)].tid
			name = fmt.Sprintf("step thread %d back", tid)
			if want = lastIndex(states[:at], func(j int) bool { return states[j].tid == tid }); want >= 0 {
				s.expect(Stepped)(s.Step(Backward, tid, breakAt()))
			}
		case 3:
			name = "step"
			if next := slices.IndexFunc(states[at+1:], func(st state) bool { return st.tid == states[at].tid }); next >= 0 &&
				s.now.Next.Tid == states[at].tid && !s.now.Arrived {
				want, exact = at+1, next == 0
				s.expect(Stepped)(s.Step(Forward, states[at].tid, breakAt()))
			}
		case 4:
			name = fmt.Sprintf("continue to %v", other.pc())
			if next := slices.IndexFunc(states[at:], func(st state) bool { return st.pc() == other.pc() }); next >= 0 {
				want = at + next
				s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(other.pc())))
			}
		case 5:
			addrs := []linux.Addr{other.pc(), states[random.IntN(len(states))].pc()}
			name = fmt.Sprintf("continue back to %v", addrs)
			if want = lastIndex(states[:at], func(j int) bool { return slices.Contains(addrs, states[j].pc()) }); want >= 0 {
				s.expect(AtBreakpoint)(s.Continue(Backward, breakAt(addrs...)))
			}
		case 6:
			name = "continue to a watchpoint"
			for j := at; j < len(states) && want < 0 && s.value("watched") == states[at].watched; j++ {
				if changes(j) {
					want = j + 1
					s.expect(AtWatchpoint)(s.Continue(Forward, s.watch("watched")))
				}
			}
		case 7:
			name = "continue back to a watchpoint"
			if j := lastIndex(states[:at], changes); j >= 0 && s.value("watched") == states[at].watched {
				want = j
				s.expect(AtWatchpoint)(s.Continue(Backward, s.watch("watched")))
			}
		case 8:
			name = "go to a mark"
			if marks[at] == nil && len(marks) < 4 {
				marks[at] = must(s.Mark())
				defer marks[at].Release()
			}
			want = slices.Sorted(func(yield func(int) bool) {
				for j := range marks {
					yield(j)
				}
			})[random.IntN(len(marks))]
			s.expect(Stepped)(s.Goto(marks[want]))
		}
		if want < 0 {
			continue
		}
		now := s.upcoming()
		got := slices.Index(states[want:], now)
		if got < 0 || exact && got != 0 {
			s.t.Fatalf("%s, from state %d: reached state %d, want %d\n got %x\nwant %x", name, at, slices.Index(states, now), want, now, states[want])
		}
		at = want + got
	}
}

func TestRandomWalksAgreeWithStepping(t *testing.T) {
	for _, program := range []string{"single", "threads", "signals", "processes"} {
		for _, flags := range [][]string{nil, {"-n"}, {"--snapshots=1us"}} {
			t.Run(fmt.Sprint(program, flags), func(t *testing.T) {
				s := open(t, "testdata/walk.c", Options{}, flags, program)
				s.expect(AtBreakpoint)(s.Continue(Forward, breakAt(s.symbols["begin"])))
				states := s.steps(func(states []state) bool { return states[len(states)-1].pc() == s.symbols["end"] })
				if len(states) < 500 {
					t.Fatalf("only %d steps", len(states))
				}
				s.wander(states, 0, *moves)
			})
		}
	}
}

// A slice is too long to step through, so each walk starts a little before its end.
func TestRandomWalksAcrossPreemptions(t *testing.T) {
	t.Run("moments", func(t *testing.T) {
		walkAcross(t, "spin", []string{"--no-counters"}, func(e *trace.Event) bool { return e.Point == trace.AtMoment && e.Moment.Nanos > 1e6 })
	})
	t.Run("counters", func(t *testing.T) {
		walkAcross(t, "plod", nil, func(e *trace.Event) bool {
			visit, ok := agent.FirstVisit(e.Calls)
			return ok && visit.Count > 100 && e.NumCalls == 1 && e.Point == trace.AfterCalls
		})
	})
}

func walkAcross(t *testing.T, program string, flags []string, wanted func(*trace.Event) bool) {
	s := open(t, "testdata/walk.c", Options{}, flags, program)
	var preemptions []*trace.Event
	for e, err := range s.trace.All() {
		if wanted(must(e, err)) {
			preemptions = append(preemptions, e)
		}
	}
	if len(preemptions) < 3 {
		t.Fatalf("only %d preemptions", len(preemptions))
	}
	preemptions = preemptions[:3]
	for _, e := range preemptions {
		s.expect(Stepped)(s.Seek(e.Seq))
		after := s.upcoming()
		const lead = 100
		for range lead {
			s.expect(Stepped)(s.Step(Backward, e.Tid, breakAt()))
		}
		states := s.steps(func(states []state) bool { return len(states) == 2*lead })
		if got := slices.Index(states, after); got != lead {
			t.Fatalf("event %d is %d steps on, after %d steps back", e.Seq, got, lead)
		}
		s.wander(states, 0, *moves/len(preemptions))
	}
}
