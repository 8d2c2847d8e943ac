// Package snapshot stores address spaces in mid-run, so that replay can start there.
package snapshot

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tidwall/btree"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Atlas follows the effects of a space's events, and so knows its layout as replay
// has it. The kernel's list would not do: it cannot say which copy of a file is mapped.
type Atlas struct {
	regions  btree.Map[linux.Addr, region] // by their ends
	patches  []trace.Op                    // shared with forks, and including some that are gone
	segments []trace.Op                    // the latest for each entry of the local descriptor table; shared likewise
}

type region struct {
	linux.Range
	prot   uint32
	offset uint64
	backing
}

// backing is what a region maps.
type backing struct {
	kind    trace.OpKind
	name    string
	file    trace.FileID
	object  trace.ObjectID
	private bool // of an object
}

func (b *backing) anonymous() bool { return b.file == "" && b.object == 0 }

// within cuts the region down to where it overlaps r.
func (g region) within(r linux.Range) region {
	start := max(g.Start, r.Start)
	if !g.anonymous() {
		g.offset += uint64(start - g.Start)
	}
	g.Start, g.End = start, min(g.End, r.End)
	return g
}

func (g *region) offsets() linux.Range { return linux.Span(linux.Addr(g.offset), g.Len()) }

func (g *region) op() trace.Op {
	op := trace.Op{Kind: g.kind, Addr: g.Start, Len: g.Len(), Prot: g.prot, Offset: g.offset, File: g.file, Object: g.object, Name: g.name}
	if g.private {
		op.To = trace.MapPrivate
	}
	return op
}

func (g *region) continues(before *region) bool {
	return before.End == g.Start && before.prot == g.prot && before.backing == g.backing &&
		(g.anonymous() || before.offset+before.Len() == g.offset)
}

// Fork returns the atlas of a fork.
func (a *Atlas) Fork() Atlas { return Atlas{*a.regions.Copy(), slices.Clip(a.patches), a.segments} }

// appendOverlapping adds to list the regions that overlap r, in order.
func (a *Atlas) appendOverlapping(list []region, r linux.Range) []region {
	a.regions.Ascend(r.Start+1, func(_ linux.Addr, g region) bool {
		if g.Start < r.End {
			list = append(list, g)
		}
		return g.End < r.End
	})
	return list
}

func (a *Atlas) parts(r linux.Range) []region {
	parts := a.appendOverlapping(nil, r)
	for i, g := range parts {
		parts[i] = g.within(r)
	}
	return parts
}

// replace puts regions, which lie in r, in place of whatever is there.
func (a *Atlas) replace(r linux.Range, regions ...region) {
	if r.Len() == 0 {
		return
	}
	// The neighbours are taken out too, so that they can be joined to what is new.
	old := a.appendOverlapping(make([]region, 0, 4), linux.Range{Start: max(r.Start, 1) - 1, End: r.End + 1})
	list := make([]region, 0, 4)
	add := func(g region) {
		if last := len(list) - 1; last >= 0 && g.continues(&list[last]) {
			list[last].End = g.End
		} else {
			list = append(list, g)
		}
	}
	if len(old) > 0 && old[0].Start < r.Start {
		add(old[0].within(linux.Range{End: r.Start}))
	}
	for _, g := range regions {
		add(g)
	}
	if last := len(old) - 1; last >= 0 && old[last].End > r.End {
		add(old[last].within(linux.Range{Start: r.End, End: ^linux.Addr(0)}))
	}
	for _, g := range old {
		a.regions.Delete(g.End)
	}
	for _, g := range list {
		a.regions.Set(g.End, g)
	}
}

// Apply notes an effect, and returns the addresses that it maps, or whose private copies it may drop.
func (a *Atlas) Apply(op *trace.Op) (mapped linux.Range) {
	at := linux.Span(op.Addr, op.Len)
	switch op.Kind {
	case trace.OpMap, trace.OpStubs:
		g := region{Range: at, prot: op.Prot, backing: backing{op.Kind, op.Name, op.File, op.Object, op.Private()}}
		if !g.anonymous() {
			g.offset = op.Offset
		}
		a.replace(at, g)
		return at
	case trace.OpAdvise:
		return at
	case trace.OpUnmap:
		a.replace(at)
	case trace.OpProtect:
		parts := a.parts(at)
		for i := range parts {
			parts[i].prot = op.Prot
		}
		a.replace(at, parts...)
	case trace.OpRemap:
		return a.remap(op)
	case trace.OpSegment:
		sameEntry := func(old trace.Op) bool { return bytes.HasPrefix(old.Data, op.Data[:4]) }
		a.segments = append(slices.DeleteFunc(slices.Clone(a.segments), sameEntry), *op)
	case trace.OpPatch:
		a.patches = append(a.patches, *op)
	}
	return linux.Range{}
}

func (a *Atlas) remap(op *trace.Op) linux.Range {
	// With an old length of 0, mremap makes a second view of shared memory.
	parts := a.parts(linux.Span(op.Addr, max(min(op.Len, op.Offset), linux.PageSize)))
	if op.Prot&unix.MREMAP_DONTUNMAP == 0 {
		a.replace(linux.Span(op.Addr, op.Len))
	}
	target := linux.Span(op.To, op.Offset)
	for i := range parts {
		parts[i].Range = linux.Span(parts[i].Start-op.Addr+op.To, parts[i].Len())
	}
	if len(parts) > 0 && op.Offset > op.Len {
		parts[len(parts)-1].End = target.End
	}
	a.replace(target, parts...)
	return target
}

// livePatches forgets the patches that memory no longer holds, and returns the rest.
func (a *Atlas) livePatches(mem *tracee.Memory) []trace.Op {
	patches := slices.Clone(a.patches)
	slices.Reverse(patches) // the latest at each address counts
	slices.SortStableFunc(patches, func(p, q trace.Op) int { return cmp.Compare(p.Addr, q.Addr) })
	patches = slices.CompactFunc(patches, func(p, q trace.Op) bool { return p.Addr == q.Addr })
	a.patches = slices.Clip(slices.DeleteFunc(patches, func(p trace.Op) bool { return !bytes.Equal(mem.Peek(p.Addr, len(p.Data)), p.Data) }))
	return a.patches
}

// SharedSize is how much shared memory the space maps.
func (a *Atlas) SharedSize(objects Objects) (size uint64) {
	for _, g := range a.regions.Scan {
		if o := objects[g.object]; o != nil {
			size += o.clip(g.offsets()).Len()
		}
	}
	return size
}
