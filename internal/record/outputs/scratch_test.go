package outputs

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
)

func TestScratchIsHandedOutOnceAndAllComesBack(t *testing.T) {
	var s Scratch
	var held []linux.Range
	r := rand.New(rand.NewPCG(1, 0))
	for range 3000 {
		if len(held) > 0 && r.IntN(5) < 2 {
			i := r.IntN(len(held))
			s.release(held[i].Start)
			held = slices.Delete(held, i, i+1)
			continue
		}
		n := 1 + r.Uint64N(1<<r.IntN(24))
		if at, ok := s.take(n); ok {
			piece := linux.Span(at, n)
			if at < agent.Scratch || piece.End > agent.ScratchEnd || at != at.PageDown() || slices.ContainsFunc(held, piece.Overlaps) {
				t.Fatalf("got %v, beside %v", piece, held)
			}
			held = append(held, piece)
		}
	}
	for _, piece := range held {
		s.release(piece.Start)
	}
	if len(s.free) != 1 || s.free[0].End != agent.ScratchEnd || len(s.ends) > 0 {
		t.Errorf("the gaps are %v when nothing is held", s.free)
	}
}
