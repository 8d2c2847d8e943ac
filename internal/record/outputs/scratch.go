package outputs

import (
	"cmp"
	"slices"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Scratch hands out the scratch memory of one address space.
type Scratch struct {
	Mem *tracee.Memory
	// Thousands of blocked threads may each hold a piece, so it is the gaps that are searched.
	free []linux.Range             // by address
	ends map[linux.Addr]linux.Addr // of the pieces in use
}

func (s *Scratch) take(n uint64) (linux.Addr, bool) {
	if s.ends == nil {
		s.free, s.ends = []linux.Range{{Start: agent.Scratch, End: agent.ScratchEnd}}, map[linux.Addr]linux.Addr{}
	}
	// Whole pages keep the alignment that O_DIRECT needs.
	size := max(linux.Addr(n).PageUp(), linux.PageSize)
	i := slices.IndexFunc(s.free, func(gap linux.Range) bool { return gap.Len() >= max(n, uint64(size)) })
	if i < 0 {
		return 0, false
	}
	at := s.free[i].Start
	s.free[i].Start, s.ends[at] = at+size, at+size
	if s.free[i].Len() == 0 {
		s.free = slices.Delete(s.free, i, i+1)
	}
	return at, true
}

func (s *Scratch) release(at linux.Addr) {
	gap := linux.Range{Start: at, End: s.ends[at]}
	delete(s.ends, at)
	from, _ := slices.BinarySearchFunc(s.free, at, func(r linux.Range, at linux.Addr) int { return cmp.Compare(r.Start, at) })
	to := from
	if to < len(s.free) && s.free[to].Start == gap.End {
		gap.End, to = s.free[to].End, to+1
	}
	if from > 0 && s.free[from-1].End == gap.Start {
		gap.Start, from = s.free[from-1].Start, from-1
	}
	s.free = slices.Replace(s.free, from, to, gap)
}
