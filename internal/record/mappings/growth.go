package mappings

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// The main stack and MAP_GROWSDOWN mappings grow with no event. So replay has zeros mapped in every hole that
// they could grow into. Where the kernel refuses to grow one, the page is taken away for just that fault.

const (
	// mostStack stands in for an unlimited stack.
	mostStack = 4 << 30
	// lowestAddr is the usual vm.mmap_min_addr.
	lowestAddr = 0x10000
)

// growth lists the addresses whose holes replay has filled.
type growth struct {
	stack     linux.Range
	stackProt uint32
	others    []linux.Range
	tops      map[linux.Addr]bool // the ends of the other mappings that grow
}

func (g growth) clone() growth {
	g.others, g.tops = slices.Clip(g.others), maps.Clone(g.tops)
	return g
}

// holes returns the parts of r that hold none of the program's mappings, and could.
func holes(s *proc.Space, r linux.Range, live []tracee.Mapping) []linux.Range {
	left := []linux.Range{r}
	for _, m := range live {
		if m.Overlaps(r) && !slices.ContainsFunc(s.Mem.Ours, func(ours linux.Range) bool { return ours.Intersect(m.Range) == m.Range }) {
			left = linux.Without(left, m.Range)
		}
	}
	return linux.Without(left, agent.Region)
}

// fill adds the effects that map zeros in whatever part of a hole something could grow into.
func (g *growth) fill(ops []trace.Op, hole linux.Range) []trace.Op {
	for _, r := range g.others {
		if r.Overlaps(hole) { // it may come to have any protection, which a fault will tell
			ops = append(ops, proc.RangeOp(trace.OpMap, r.Intersect(hole), anyAccess))
		}
	}
	if g.stack.Overlaps(hole) {
		op := proc.RangeOp(trace.OpMap, g.stack.Intersect(hole), g.stackProt)
		op.Name = "[stack]"
		ops = append(ops, op)
	}
	return ops
}

func (g *growth) overlaps(r linux.Range) bool {
	return g.stack.Overlaps(r) || slices.ContainsFunc(g.others, r.Overlaps)
}

// unmap adds the effects of unmapping r.
func (g *growth) unmap(ops []trace.Op, r linux.Range) []trace.Op {
	return g.fill(append(ops, proc.RangeOp(trace.OpUnmap, r, 0)), r)
}

// remap adds the effects of op, an mremap.
func (g *growth) remap(ops []trace.Op, op trace.Op) []trace.Op {
	old, now := linux.Span(op.Addr, op.Len), linux.Span(op.To, op.Offset)
	if added := (linux.Range{Start: old.End, End: now.End}); now.Start == old.Start && now.End > old.End && g.overlaps(added) {
		ops = append(ops, proc.RangeOp(trace.OpUnmap, added, 0))
	}
	ops = append(ops, op)
	if op.Prot&unix.MREMAP_DONTUNMAP == 0 {
		for _, hole := range linux.Without([]linux.Range{old}, now) {
			ops = g.fill(ops, hole)
		}
	}
	return ops
}

// stackLimit is how large each mapping of t's may grow.
func stackLimit(t *proc.Task) linux.Addr {
	return linux.Addr(min(t.Tid.SoftLimit(unix.RLIMIT_STACK), mostStack)).PageDown()
}

// growStack maps all that the main stack could grow to.
func (g *growth) growStack(ops []trace.Op, limit linux.Addr, live []tracee.Mapping) []trace.Op {
	low := g.stack.End - min(limit, g.stack.End)
	if g.stack.End > agent.End { // an unlimited 32-bit stack could come that far
		low = max(low, agent.End)
	}
	for _, m := range live {
		if m.End == g.stack.End {
			low, g.stackProt = min(low, m.Start), m.Prot
		} else if m.End <= g.stack.Start {
			low = max(low, m.End)
		}
	}
	if low >= g.stack.Start {
		return ops
	}
	added := linux.Range{Start: low, End: g.stack.Start}
	g.stack.Start = low
	return g.fill(ops, added)
}

// outgrown reports whether the main stack has grown beyond what replay maps for it. It never shrinks.
func (g *growth) outgrown(t *proc.Task) bool {
	live, _ := t.Tid.MappingsOver(linux.Span(g.stack.Start-1, 1)) // it may have been killed
	return len(live) == 1 && live[0].Name == "[stack]"
}

// growOther maps all that the mapping which ends at top could grow to.
func (g *growth) growOther(ops []trace.Op, s *proc.Space, top, limit linux.Addr, live []tracee.Mapping) []trace.Op {
	added := linux.Without([]linux.Range{{Start: max(top, limit+lowestAddr) - limit, End: top}}, g.stack)
	for _, r := range g.others {
		added = linux.Without(added, r)
	}
	g.others = append(g.others, added...)
	for _, r := range added {
		for _, hole := range holes(s, r, live) {
			ops = g.fill(ops, hole)
		}
	}
	return ops
}

// noteGrowing adds to e what follows from a mapping that grows down from top.
func (g *growth) noteGrowing(t *proc.Task, e *trace.Event, top linux.Addr) error {
	if g.tops == nil {
		g.tops = map[linux.Addr]bool{}
	}
	g.tops[top] = true
	limit := stackLimit(t)
	live, err := t.Tid.MappingsOver(linux.Range{Start: max(top, limit) - limit, End: top})
	if err == nil {
		e.Ops = g.growOther(e.Ops, t.Space, top, limit, live)
	}
	return err
}

// protectDown adds to e what PROT_GROWSDOWN has done below the address that it was given.
func (g *growth) protectDown(t *proc.Task, e *trace.Event, from linux.Addr, prot uint32) error {
	live, err := t.Tid.Mappings()
	i := slices.IndexFunc(live, func(m tracee.Mapping) bool { return m.End > from })
	if i < 0 {
		return err
	}
	below := linux.Range{Start: live[i].Start, End: max(from, live[i].Start)}
	if g.stack.Contains(from) {
		below.Start, g.stackProt = g.stack.Start, prot
		if i > 0 {
			below.Start = max(below.Start, live[i-1].End)
		}
	}
	e.Ops = append(e.Ops, proc.RangeOp(trace.OpProtect, below, prot))
	return nil
}
