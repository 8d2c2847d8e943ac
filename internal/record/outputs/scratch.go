package outputs

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Scratch hands out the scratch memory of one address space.
type Scratch struct {
	Mem  *tracee.Memory
	used []linux.Range // by address
}

func (s *Scratch) take(n uint64) (linux.Addr, bool) {
	// Whole pages keep the alignment that O_DIRECT needs.
	size, at, i := linux.Addr(n).PageUp(), agent.Scratch, 0
	for ; i < len(s.used) && s.used[i].Start-at < size; i++ {
		at = s.used[i].End
	}
	if agent.End-at < size {
		return 0, false
	}
	s.used = slices.Insert(s.used, i, linux.Range{Start: at, End: at + size})
	return at, true
}

func (s *Scratch) release(at linux.Addr) {
	s.used = slices.DeleteFunc(s.used, func(r linux.Range) bool { return r.Start == at })
}
