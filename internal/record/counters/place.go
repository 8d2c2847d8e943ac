package counters

import (
	"slices"
	"sort"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// longestPath bounds the instructions that are looked at for a place.
const longestPath = 96

// place is an instruction that can take a counter.
type place struct {
	addr linux.Addr
	span patch.Span
	spin bool        // it is a pause
	idle bool        // its loop has no pause, but was seen to change nothing
	loop linux.Range // the code around it that runs about as often
}

// path is the instructions that a thread is likely to run next.
type path struct {
	steps   []linux.Addr
	targets []linux.Addr // of their branches
	loop    linux.Range  // empty unless they close one
}

// follow decodes from an instruction until it comes round a loop, or to a call or a return.
// It takes the branches that lead back, but for those of loops that are avoided, so it then finds the loop around them.
func (sp *space) follow(pc linux.Addr) (p path) {
	for len(p.steps) < longestPath && !slices.Contains(p.steps, pc) && !sp.Namer.Ours(linux.Span(pc, 1)) {
		inst, ok := patch.Decode(sp.Mem.Peek(pc, patch.MaxLen))
		if !ok || inst.Kind != patch.Plain && inst.Kind != patch.Rep && inst.Kind != patch.Jump && inst.Kind != patch.Branch {
			break
		}
		p.steps = append(p.steps, pc)
		next := pc + linux.Addr(inst.Len)
		if inst.Kind == patch.Jump || inst.Kind == patch.Branch {
			target := inst.Target(pc)
			p.targets = append(p.targets, target)
			back := target <= pc && !sp.avoids(pc)
			if back && p.loop.Len() == 0 {
				p.loop = linux.Range{Start: target, End: next}
			}
			if back || inst.Kind == patch.Jump {
				next = target
			}
		}
		pc = next
	}
	return p
}

// placeFrom returns the first place on the way from an instruction.
func (sp *space) placeFrom(pc linux.Addr) (place, bool) {
	p := sp.follow(pc)
	for _, addr := range p.steps {
		if at, ok := sp.placeAt(addr, p.targets); ok {
			if p.loop.Contains(addr) {
				at.loop = p.loop
			}
			return at, true
		}
	}
	return place{}, false
}

// placeOnPause returns the place on a pause instruction. Any other in its loop might also be passed when there is no need to wait.
func (sp *space) placeOnPause(pause linux.Addr) (at place, ok bool) {
	if string(sp.Mem.Peek(pause, len(patch.PauseCode))) != patch.PauseCode { // it has been replaced since
		return at, false
	}
	at, ok = sp.placeAt(pause, sp.follow(pause).targets)
	at.spin = true
	return at, ok
}

// placeAt reports whether an instruction can take a counter. It refuses one that is known to be retired at once,
// since a branch leads to the code that it would cover, or a thread stands there.
func (sp *space) placeAt(addr linux.Addr, targets []linux.Addr) (place, bool) {
	span, ok := patch.Countable(sp.Mem.Peek(addr, 2*patch.MaxLen))
	if !ok || sp.avoids(addr) || sp.Namer.Ours(linux.Span(addr, uint64(span.Len))) {
		return place{}, false
	}
	covers := linux.Range{Start: addr + 1, End: addr + patch.JmpLen}.Contains
	if slices.ContainsFunc(targets, covers) || slices.ContainsFunc(sp.Tasks, func(t *proc.Task) bool { return covers(t.Regs.PC()) }) {
		return place{}, false
	}
	return place{addr: addr, span: span, loop: linux.Range{Start: addr - nearby, End: addr + nearby}}, true
}

func mappingFrom(maps []tracee.Mapping, a linux.Addr) int {
	return sort.Search(len(maps), func(i int) bool { return maps[i].End > a })
}

// steady reports whether only a system call can change the code at a place.
func (at place) steady(maps []tracee.Mapping) bool {
	i := mappingFrom(maps, at.addr)
	if i == len(maps) {
		return false
	}
	m := maps[i]
	return m.Start <= at.addr && at.addr+linux.Addr(at.span.Len) <= m.End && !m.Shared && m.Prot == unix.PROT_READ|unix.PROT_EXEC &&
		strings.HasPrefix(m.Name, "/") && !strings.HasPrefix(m.Name, "/memfd:")
}

// refused returns the code to pass over after a failure to plant at a place.
func (at place) refused(maps []tracee.Mapping) linux.Range {
	if i := mappingFrom(maps, at.addr); i < len(maps) && !at.steady(maps) {
		return maps[i].Range
	}
	return linux.Span(at.addr, 1)
}

// roomFor finds free memory for the stub of a counter at a place, if its code is steady.
func roomFor(at place, maps []tracee.Mapping) (linux.Addr, bool) {
	// The margin keeps faults beside the program's mappings as they are.
	const margin, lowest = 256 << 10, 256 << 20
	if !at.steady(maps) {
		return 0, false
	}
	return patch.Pun(at.addr, at.span.Interior, agent.CounterSize, func(want linux.Range) bool {
		// Heaps grow upwards from code, and stacks down towards it. A program at a low address has room only just below the agent.
		if below := want.End < at.addr && want.Start >= lowest; !below && (want.End > agent.Base || want.Start < agent.Base-lowest) {
			return false
		}
		i := mappingFrom(maps, want.Start-margin)
		return i == len(maps) || maps[i].Start >= want.End+margin
	})
}
