package probe

import (
	"fmt"
	"maps"
	"slices"
	"sort"

	"golang.org/x/sys/unix"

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
}

// Engine probes one replayed address space. Between runs the program's memory
// holds no patch, and only the pages for copies stay mapped.
type Engine struct {
	Thread *tracee.Thread
	Mem    *tracee.Memory

	// LargeWatches applies to Run, but not to Step.
	LargeWatches LargeWatches

	slots map[linux.Addr]slot
	// sideEntries counts arrivals in the middle of the jump at an address, and visits those at its start.
	sideEntries, visits map[linux.Addr]int
	unwritable          map[linux.Addr]bool
}

// NewEngine returns the engine for a process, which is a fork of parent's if that is not nil.
func NewEngine(t *tracee.Thread, mem *tracee.Memory, parent *Engine) *Engine {
	e := &Engine{t, mem, nil, map[linux.Addr]slot{}, map[linux.Addr]int{}, map[linux.Addr]int{}, map[linux.Addr]bool{}}
	if parent != nil {
		e.slots, e.sideEntries = maps.Clone(parent.slots), maps.Clone(parent.sideEntries)
	}
	return e
}

// Evict gives up the pages that lie in r, and returns the calls that unmap them.
func (e *Engine) Evict(r linux.Range) (calls []agent.Call) {
	for at, s := range e.slots {
		if s.pages.Overlaps(r) {
			delete(e.slots, at)
			calls = append(calls, agent.Call{Nr: unix.SYS_MUNMAP, Args: linux.Args{uint64(s.pages.Start), s.pages.Len()}})
		}
	}
	return calls
}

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

// allocate finds room for r's copy, of the given size, that its jump can reach.
func (e *Engine) allocate(r *region, size uint64, regs *linux.Regs) (linux.Addr, error) {
	var interior []int
	if r.entry == byJump {
		interior = r.span.Interior
	}
	old, known := e.slots[r.at]
	if known && old.at+linux.Addr(size) <= old.pages.End && (r.entry != byJump || slices.Equal(old.interior, interior)) {
		return old.at, nil
	}
	mappings, err := e.Thread.Tid.Mappings()
	if err != nil {
		return 0, err
	}
	at, ok := patch.Pun(r.at, interior, size, func(want linux.Range) bool {
		// A margin keeps faults beside the program's mappings, as of a stack overflow, the same.
		const margin = 2 << 20
		i := sort.Search(len(mappings), func(i int) bool { return mappings[i].End+margin > want.Start })
		return want.End < 1<<47-margin && (i == len(mappings) || mappings[i].Start >= want.End+margin)
	})
	if !ok {
		return 0, fmt.Errorf("no free memory near %v for a probe", r.at)
	}
	s := slot{at, linux.Range{Start: at.PageDown(), End: (at + linux.Addr(size)).PageUp()}, interior}
	calls := append(e.Evict(old.pages), agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(s.pages.Start), s.pages.Len(),
		unix.PROT_READ | unix.PROT_EXEC, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED, ^uint64(0)}})
	e.slots[r.at] = s
	_, err = agent.Control{Mem: e.Mem}.Inject(e.Thread, regs, calls...)
	return at, err
}
