package outputs

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// preferred is where more scratch is mapped if that is free: far from the program's own
	// mappings, so that the kernel places those as it would have.
	preferred linux.Addr = 0x6a00_0000_0000
	// preferred32 takes its place for the calls of i386. It is where MAP_32BIT begins.
	preferred32 linux.Addr = 1 << 30
	// Scratch doubles, by steps within these bounds, unless a buffer needs more.
	leastStep, mostStep = 1 << 20, 16 << 20
	// mostIdle is how much stays mapped while no call uses it.
	mostIdle = 32 << 20
)

// Injector is a stopped thread that can make calls of ours.
type Injector interface {
	// Inject leaves the thread in no call.
	Inject(calls ...agent.Call) (uint64, error)
	// InjectAtEntry leaves it at the entry to its own call, where it stood.
	InjectAtEntry(calls ...agent.Call) (uint64, error)
}

// Scratch hands out the scratch memory of one address space. A little lies in the agent's region.
// The rest is mapped when a call needs it, is listed in Mem.Ours, and is in neither the trace nor a fork.
type Scratch struct {
	Mem *tracee.Memory
	// Thousands of blocked threads may each hold a piece, so it is the gaps that are searched.
	free         []linux.Range             // by address
	ends         map[linux.Addr]linux.Addr // of the pieces in use
	lost         []linux.Range             // to the program
	mapped, held uint64
	released     bool // since the last Trim
}

// Mapped is the size of the scratch memory outside the agent's region.
func (s *Scratch) Mapped() uint64 { return s.mapped }

// outsideCall is a thread that has no call to come back to.
type outsideCall struct{ Injector }

func (t outsideCall) InjectAtEntry(calls ...agent.Call) (uint64, error) { return t.Inject(calls...) }

// Reserve takes n bytes of new memory for as long as the space lasts. t must be in no call.
func (s *Scratch) Reserve(t Injector, n uint64) (linux.Addr, error) {
	s.begin()
	at, err := s.grow(outsideCall{t}, n, linux.AMD64)
	if err == nil {
		s.free, s.ends[at], s.held = linux.Without(s.free, linux.Span(at, n)), at+linux.Addr(n), s.held+n
	}
	return at, err
}

func (s *Scratch) begin() {
	if s.ends == nil {
		s.free, s.ends = []linux.Range{{Start: agent.Scratch, End: agent.ScratchEnd}}, map[linux.Addr]linux.Addr{}
	}
}

func (s *Scratch) take(t Injector, n uint64, arch linux.Arch) (linux.Addr, error) {
	s.begin()
	// Whole pages keep the alignment that O_DIRECT needs.
	size := max(linux.Addr(n).PageUp(), linux.PageSize)
	fits := func(gap linux.Range) bool {
		return gap.Len() >= uint64(size) && (arch == linux.AMD64 || gap.End <= linux.End32)
	}
	i := slices.IndexFunc(s.free, fits)
	if i < 0 {
		_, err := s.grow(t, max(uint64(size), min(max(s.mapped, leastStep), mostStep)), arch)
		if agent.Refused(err) { // a limit may still have room for just enough
			_, err = s.grow(t, uint64(size), arch)
		}
		if err != nil {
			return 0, err
		}
		i = slices.IndexFunc(s.free, fits)
	}
	at := s.free[i].Start
	s.free[i].Start, s.ends[at] = at+size, at+size
	s.held += uint64(size)
	if s.free[i].Len() == 0 {
		s.free = slices.Delete(s.free, i, i+1)
	}
	return at, nil
}

func (s *Scratch) grow(t Injector, size uint64, arch linux.Arch) (linux.Addr, error) {
	hint, flags := s.Vacant(size), uint64(unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if arch == linux.I386 {
		hint, flags = s.vacantFrom(preferred32, size), flags|unix.MAP_32BIT
	}
	mmap := func(at linux.Addr, flags uint64) (uint64, error) {
		return t.InjectAtEntry(agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(at), size, agent.Hidden, flags, ^uint64(0)}})
	}
	at, err := mmap(hint, flags)
	if arch == linux.I386 && agent.Refused(err) { // MAP_32BIT covers only the second gigabyte
		if gap, ok := s.lowGap(size); ok {
			at, err = mmap(gap, flags&^unix.MAP_32BIT|unix.MAP_FIXED_NOREPLACE)
		}
	}
	if err != nil {
		return 0, err
	}
	area := linux.Span(linux.Addr(at), size)
	s.free = join(s.free, area)
	return area.Start, s.add(t, area)
}

// lowGap returns the highest place for size bytes that a 32-bit pointer reaches, apart from the room that the stack grows into.
func (s *Scratch) lowGap(size uint64) (at linux.Addr, ok bool) {
	const lowest = 1 << 20          // well clear of null pointers and mmap_min_addr
	maps, _ := s.Mem.Via.Mappings() // A process that is gone has no gaps.
	from := linux.Addr(lowest)
	for _, m := range maps {
		if m.Name == "[stack]" {
			break
		}
		if end := min(m.Start, linux.End32); from+linux.Addr(size) <= end {
			at, ok = end-linux.Addr(size), true
		}
		from = max(from, m.End)
	}
	return at, ok
}

// Vacant returns the best address for more memory of ours.
func (s *Scratch) Vacant(size uint64) linux.Addr { return s.vacantFrom(preferred, size) }

func (s *Scratch) vacantFrom(hint linux.Addr, size uint64) linux.Addr {
	for _, r := range s.Mem.Ours {
		if r.Start < hint+linux.Addr(size) && r.End > hint {
			hint = r.End
		}
	}
	return hint
}

func (s *Scratch) add(t Injector, area linux.Range) error {
	s.Mem.Ours, s.lost = join(s.Mem.Ours, area), linux.Without(s.lost, area)
	s.mapped += area.Len()
	_, err := t.InjectAtEntry(agent.Call{Nr: unix.SYS_MADVISE, Args: linux.Args{uint64(area.Start), area.Len(), unix.MADV_DONTFORK}})
	return err
}

// Keep notes that t has mapped memory of ours that is not scratch, and keeps it from forks.
func (s *Scratch) Keep(t Injector, area linux.Range) error {
	s.begin()
	s.ends[area.Start], s.held = area.End, s.held+area.Len()
	return s.add(t, area)
}

// Holds reports whether the program has left that memory alone.
func (s *Scratch) Holds(area linux.Range) bool { return !slices.ContainsFunc(s.lost, area.Overlaps) }

// Drop undoes Keep for memory that is about to be unmapped. It reports whether that was still ours.
func (s *Scratch) Drop(area linux.Range) bool {
	delete(s.ends, area.Start)
	s.held -= area.Len()
	ours := s.Holds(area)
	if ours {
		s.forget(area)
	}
	return ours
}

func (s *Scratch) release(at linux.Addr) {
	piece := linux.Range{Start: at, End: s.ends[at]}
	delete(s.ends, at)
	s.held, s.released = s.held-piece.Len(), true
	if !slices.ContainsFunc(s.lost, piece.Overlaps) {
		s.free = join(s.free, piece)
	}
}

// join adds r to a sorted list of ranges that it does not overlap, and merges it with its neighbours.
func join(list []linux.Range, r linux.Range) []linux.Range {
	from, _ := slices.BinarySearchFunc(list, r.Start, func(r linux.Range, at linux.Addr) int { return cmp.Compare(r.Start, at) })
	to := from
	if to < len(list) && list[to].Start == r.End {
		r.End, to = list[to].End, to+1
	}
	if from > 0 && list[from-1].End == r.Start {
		r.Start, from = list[from-1].Start, from-1
	}
	return slices.Replace(list, from, to, r)
}

// Trim unmaps scratch memory if much of it is idle.
func (s *Scratch) Trim(t Injector) error {
	for s.released && s.mapped > s.held+mostIdle && len(s.free) > 0 {
		gap := slices.MaxFunc(s.free, func(a, b linux.Range) int { return cmp.Compare(a.Len(), b.Len()) })
		if gap.Len() < leastStep || gap.Overlaps(agent.Region) {
			break
		}
		if _, err := t.Inject(agent.Call{Nr: unix.SYS_MUNMAP, Args: linux.Args{uint64(gap.Start), gap.Len()}}); agent.Refused(err) {
			break // splitting a mapping can exceed the limit on their number
		} else if err != nil {
			return err
		}
		s.forget(gap)
	}
	s.released = false
	return nil
}

func (s *Scratch) forget(r linux.Range) {
	s.Mem.Ours, s.free, s.mapped = linux.Without(s.Mem.Ours, r), linux.Without(s.free, r), 0
	for _, area := range s.Mem.Ours {
		s.mapped += area.Len()
	}
}

// Yield gives up the scratch memory that the program has mapped over or unmapped by
// these effects. It reports whether a call was using some of it.
func (s *Scratch) Yield(ops []trace.Op) (inUse bool) {
	for i := 0; i < len(ops) && s.mapped > 0; i++ {
		r := linux.Span(ops[i].Addr, ops[i].Len)
		if ops[i].Kind == trace.OpRemap {
			r = linux.Span(ops[i].To, ops[i].Offset)
		} else if ops[i].Kind != trace.OpMap && ops[i].Kind != trace.OpUnmap {
			continue
		}
		if !slices.ContainsFunc(s.Mem.Ours, r.Overlaps) {
			continue
		}
		for start, end := range s.ends {
			inUse = inUse || r.Overlaps(linux.Range{Start: start, End: end})
		}
		s.forget(r)
		s.lost = append(s.lost, r)
	}
	return inUse
}
