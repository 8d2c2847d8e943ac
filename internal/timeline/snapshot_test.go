package timeline

import (
	"math/rand/v2"
	"testing"

	"github.com/reprise-dev/reprise/internal/trace"
)

// The program's threads make passes of a function, each of which stores its number.
func TestMovesAcrossSnapshots(t *testing.T) {
	t.Run("whole", func(t *testing.T) { moveAcrossSnapshots(t, "--snapshots=1ms") })
	t.Run("window", func(t *testing.T) { moveAcrossSnapshots(t, "--snapshots=1ms", "--last=1h", "--twin-above=0") })
}

func moveAcrossSnapshots(t *testing.T, flags ...string) {
	s := open(t, "testdata/passes.c", Options{}, flags)
	const passes = 40
	pass := breakAt(s.symbols["pass"])
	at := func(want uint64) {
		t.Helper()
		if got := s.value("watched"); got != want {
			t.Fatalf("at pass %d, want %d", got, want)
		}
	}
	s.expect(AtEnd)(s.SeekEnd())
	if s.base == 0 {
		t.Fatalf("the seek started from none of %d snapshots", len(s.trace.Snapshots()))
	}
	end := must(s.Mark())
	defer end.Release()
	positions := map[uint64]Position{}
	for n := uint64(passes); n > 0; n-- {
		if n%2 == 0 {
			s.expect(AtWatchpoint)(s.Continue(Backward, s.watch("watched")))
			at(n - 1)
		}
		s.expect(AtBreakpoint)(s.Continue(Backward, pass))
		at(n - 1)
		positions[n-1] = must(s.Position())
	}
	s.expect(AtBegin)(s.Continue(Backward, pass))
	s.expect(Stepped)(s.Goto(end))
	s.expect(AtBreakpoint)(s.Continue(Backward, pass))
	at(passes - 1)
	for _, n := range rand.New(rand.NewPCG(*seed, 0)).Perm(passes)[:10] {
		s.expect(Stepped)(s.SeekPosition(positions[uint64(n)]))
		if at(uint64(n)); s.upcoming().pc() != s.symbols["pass"] {
			t.Fatalf("position %v is at %v", positions[uint64(n)], s.upcoming().pc())
		}
	}
	s.stepBackOverSnapshot()
	s.expect(Stepped)(s.Restart())
	s.expect(AtBreakpoint)(s.Continue(Forward, pass))
	at(0)
}

// stepBackOverSnapshot steps back from a snapshot, and then forwards to the same state.
func (s *session) stepBackOverSnapshot() {
	all := s.trace.Snapshots()
	var snapshot *trace.Snapshot
	for i := len(all) / 2; snapshot == nil; i-- {
		snapshot = must(s.trace.Snapshot(all[i]))
	}
	s.expect(Stepped)(s.Seek(snapshot.End()))
	want := s.upcoming()
	s.expect(Stepped)(s.Step(Backward, s.process.Pid, breakAt()))
	if s.Event() >= snapshot.End() {
		s.t.Fatalf("a step back from event %d ended at %d", snapshot.End(), s.Event())
	}
	s.expect(Stepped)(s.Seek(snapshot.End()))
	if got := s.upcoming(); got != want {
		s.t.Fatalf("after event %d\n got %x\nwant %x", snapshot.End(), got, want)
	}
}
