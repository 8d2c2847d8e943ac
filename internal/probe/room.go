package probe

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// A margin keeps faults beside the program's mappings, as of a stack overflow, the same.
const margin, narrowMargin = 2 << 20, 64 << 10

// layout is a process's mappings, in order.
type layout []tracee.Mapping

// around returns the first mapping that could lie within the margin of r, or nil.
func (l layout) around(r linux.Range, margin linux.Addr) *tracee.Mapping {
	if i := sort.Search(len(l), func(i int) bool { return l[i].End+margin > r.Start }); i < len(l) {
		return &l[i]
	}
	return nil
}

func (l layout) isFree(r linux.Range) bool       { return l.isClear(r, margin) }
func (l layout) isBarelyFree(r linux.Range) bool { return l.isClear(r, narrowMargin) }

func (l layout) isClear(r linux.Range, margin linux.Addr) bool {
	m := l.around(r, margin)
	return r.End < 1<<47-margin && (m == nil || m.Start >= r.End+margin)
}

// isReserved reports whether r lies deep within memory that the program cannot access.
func (l layout) isReserved(r linux.Range) bool {
	m := l.around(r, margin)
	return m != nil && m.Prot == 0 && m.Start+margin <= r.Start && r.End+margin <= m.End
}

// anywhere finds free memory above 4 GiB.
func (l layout) anywhere(size uint64) (linux.Addr, bool) {
	at := linux.Addr(1 << 32)
	for i := 0; !l.isFree(linux.Span(at, size)); i++ {
		if i == len(l) {
			return 0, false
		}
		at = max(at, l[i].End+margin)
	}
	return at, true
}

// allocate finds room for r's copy, of the given size. That is free memory in reach of a jump if there is
// any. Otherwise it borrows from a reservation, and failing that a copy that needs no jump goes far away.
func (e *Engine) allocate(r *region, size uint64, regs *linux.Regs) (linux.Addr, error) {
	var interior []int
	if r.entry == byJump {
		interior = r.span.Interior
	}
	key := cmp.Or(r.probed, r.at) // another region may begin where a loop does
	old, known := e.slots[key]
	if _, near := patch.Jmp(r.at, old.at); known && old.at+linux.Addr(size) <= old.pages.End &&
		(r.entry != byJump || near && slices.Equal(old.interior, interior)) {
		return old.at, nil
	}
	mappings, err := e.Thread.Tid.Mappings()
	if err != nil {
		return 0, err
	}
	s, calls := slot{interior: interior}, e.Evict(old.pages)
	if !s.place(mappings, r, size) {
		return 0, fmt.Errorf("no free memory near %v for a probe", r.at)
	}
	if s.aside != 0 {
		calls = append(calls, move(s.pages, s.aside))
	}
	calls = append(calls, agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(s.pages.Start), s.pages.Len(),
		unix.PROT_READ | unix.PROT_EXEC, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED, ^uint64(0)}})
	e.slots[key] = s
	return s.at, e.inject(regs, calls)
}

func (s *slot) place(l layout, r *region, size uint64) bool {
	far, anyFree := l.anywhere(size + 2*linux.PageSize)
	at, ok := patch.In(r.arch).Pun(r.at, s.interior, size, l.isFree)
	if !ok && anyFree {
		if at, ok = patch.In(r.arch).Pun(r.at, s.interior, size, l.isReserved); ok {
			s.aside = far
		} else if at, ok = patch.In(r.arch).Pun(r.at, s.interior, size, l.isBarelyFree); !ok {
			at, ok = far, r.entry != byJump && r.arch == linux.AMD64
		}
	}
	s.at = at
	s.pages = linux.Range{Start: s.at.PageDown(), End: (s.at + linux.Addr(size)).PageUp()}
	return ok
}

// release returns the call that gives up a slot's pages.
func (s *slot) release() agent.Call {
	if s.aside != 0 {
		return move(linux.Span(s.aside, s.pages.Len()), s.pages.Start)
	}
	return agent.Call{Nr: unix.SYS_MUNMAP, Args: linux.Args{uint64(s.pages.Start), s.pages.Len()}}
}

// giveBack returns all borrowed pages to the program, whose next call may put them to use.
func (e *Engine) giveBack(regs *linux.Regs) error {
	var calls []agent.Call
	for _, s := range e.slots {
		if s.aside != 0 {
			calls = append(calls, e.Evict(s.pages)...)
		}
	}
	return e.inject(regs, calls)
}

func move(r linux.Range, to linux.Addr) agent.Call {
	return agent.Call{Nr: unix.SYS_MREMAP, Args: linux.Args{uint64(r.Start), r.Len(), r.Len(), unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED, uint64(to)}}
}

func (e *Engine) inject(regs *linux.Regs, calls []agent.Call) (err error) {
	if len(calls) > 0 {
		_, err = agent.Control{Mem: e.Mem}.Inject(e.Thread, regs, calls...)
	}
	return err
}
