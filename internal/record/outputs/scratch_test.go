package outputs

import (
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// layout stands for a kernel that maps memory wherever it is asked to.
type layout []linux.Range

func (l *layout) InjectAtEntry(calls ...agent.Call) (uint64, error) { return l.Inject(calls...) }

func (l *layout) Inject(calls ...agent.Call) (uint64, error) {
	switch r := linux.Span(linux.Addr(calls[0].Args[0]), calls[0].Args[1]); calls[0].Nr {
	case unix.SYS_MMAP:
		if slices.ContainsFunc(*l, r.Overlaps) {
			return 0, unix.EEXIST
		}
		*l = join(*l, r)
	case unix.SYS_MUNMAP:
		*l = linux.Without(*l, r)
	}
	return calls[0].Args[0], nil
}

func TestScratchIsHandedOutOnceAndAllComesBack(t *testing.T) {
	s, mapped := Scratch{Mem: new(tracee.Memory)}, layout{{Start: agent.Scratch, End: agent.ScratchEnd}}
	var held []linux.Range
	r := rand.New(rand.NewPCG(1, 0))
	for step := 0; step < 3000 || len(held) > 0; step++ {
		if len(held) > 0 && (step >= 3000 || r.IntN(5) < 2) {
			i := r.IntN(len(held))
			s.release(held[i].Start)
			held = slices.Delete(held, i, i+1)
		} else {
			n := 1 + r.Uint64N(1<<r.IntN(28))
			at, err := s.take(&mapped, n, linux.AMD64)
			piece := linux.Span(at, n)
			if err != nil || at != at.PageDown() || slices.ContainsFunc(held, piece.Overlaps) {
				t.Fatalf("got %v, %v beside %v", piece, err, held)
			}
			held = append(held, piece)
		}
		if err := s.Trim(&mapped); err != nil {
			t.Fatal(err)
		}
		for _, piece := range held {
			if !slices.ContainsFunc(mapped, func(m linux.Range) bool { return m.Start <= piece.Start && piece.End <= m.End }) {
				t.Fatalf("%v is not mapped", piece)
			}
		}
	}
	if !slices.Equal(s.free, mapped) || !slices.Equal(s.Mem.Ours, mapped[1:]) || s.Mapped() > mostIdle {
		t.Errorf("with nothing held, %v is mapped, and the gaps are %v", mapped, s.free)
	}
}
