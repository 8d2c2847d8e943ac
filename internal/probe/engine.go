package probe

import (
	"maps"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// maxSlots bounds the mappings that copies take up.
const maxSlots = 64

// slot is memory near some code, which holds its copy.
type slot struct {
	at       linux.Addr
	pages    linux.Range
	interior []int
	// aside is where the program's own pages lie during a run, if the slot has borrowed their place.
	aside linux.Addr
}

// Engine probes one replayed address space. Between runs the program's memory
// holds no patch, and only the pages for copies stay mapped.
type Engine struct {
	Thread *tracee.Thread
	Mem    *tracee.Memory
	// Arch is that of the program's code.
	Arch linux.Arch
	// LargeWatches applies to Run, but not to Step.
	LargeWatches LargeWatches

	slots map[linux.Addr]slot
	// sideEntries counts arrivals in the middle of the jump at an address, and visits those at its start.
	sideEntries, visits map[linux.Addr]int
	unwritable          map[linux.Addr]bool
}

// NewEngine returns the engine for a process, which is a fork of parent's if that is not nil.
func NewEngine(t *tracee.Thread, mem *tracee.Memory, parent *Engine) *Engine {
	e := &Engine{t, mem, linux.AMD64, nil, map[linux.Addr]slot{}, map[linux.Addr]int{}, map[linux.Addr]int{}, map[linux.Addr]bool{}}
	if parent != nil {
		e.Arch = parent.Arch
		e.slots, e.sideEntries = maps.Clone(parent.slots), maps.Clone(parent.sideEntries)
	}
	return e
}

// Evict gives up the pages that lie in r, and returns the calls that unmap them.
func (e *Engine) Evict(r linux.Range) (calls []agent.Call) {
	for at, s := range e.slots {
		if s.pages.Overlaps(r) {
			delete(e.slots, at)
			calls = append(calls, s.release())
		}
	}
	return calls
}

// Touched says that the program has read or written the code at an address, so that a probe there goes on preferring hardware.
func (e *Engine) Touched(at linux.Addr) { delete(e.visits, at) }

// Occupies reports whether any of the engine's pages lie in r.
func (e *Engine) Occupies(r linux.Range) bool {
	for _, s := range e.slots {
		if s.pages.Overlaps(r) {
			return true
		}
	}
	return false
}

// Pages lists the pages that are the engine's, not the program's.
func (e *Engine) Pages() (ranges []linux.Range) {
	for _, s := range e.slots {
		ranges = append(ranges, s.pages)
	}
	return ranges
}

func (e *Engine) mode() patch.Mode { return patch.In(e.Arch) }
