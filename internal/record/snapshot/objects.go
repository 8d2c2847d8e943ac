package snapshot

import (
	"bytes"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Objects holds what snapshots need to know of shared memory.
type Objects map[trace.ObjectID]*object

type object struct {
	size uint64
	// A snapshot can read only the parts of an object that some mapping shows.
	// The offsets that it lacks are recorded when they next come into view.
	lacking []linux.Range
}

// Resize notes an object's size.
func (all Objects) Resize(id trace.ObjectID, size uint64) {
	if all[id] == nil {
		all[id] = &object{}
	}
	all[id].size = size
}

// clip cuts offsets down to the object's pages.
func (o *object) clip(r linux.Range) linux.Range {
	end := linux.Addr(o.size).PageUp()
	return linux.Range{Start: min(r.Start, end), End: min(r.End, end)}
}

// take returns the lacking offsets that lie in r, and drops them from the list.
func (o *object) take(r linux.Range) (taken []linux.Range) {
	var rest []linux.Range
	for _, l := range o.lacking {
		if r.Len() == 0 || !l.Overlaps(r) {
			rest = append(rest, l)
			continue
		}
		taken = append(taken, linux.Range{Start: max(l.Start, r.Start), End: min(l.End, r.End)})
		rest = append(rest, linux.Range{Start: l.Start, End: r.Start}, linux.Range{Start: r.End, End: l.End})
	}
	o.lacking = slices.DeleteFunc(rest, func(l linux.Range) bool { return l.Start >= l.End })
	return taken
}

// takeShown is take for the offsets that can be read through g. A private mapping hides those that it has written.
func (o *object) takeShown(g region, mem *tracee.Memory) (taken []linux.Range, err error) {
	rest := o.clip(g.offsets())
	if g.private && slices.ContainsFunc(o.lacking, rest.Overlaps) {
		base := g.Start - linux.Addr(g.offset)
		copied, err := mem.Copied(linux.Span(g.Start, rest.Len()))
		if err != nil {
			return nil, err
		}
		for _, hidden := range copied {
			taken = append(taken, o.take(linux.Range{Start: rest.Start, End: hidden.Start - base})...)
			rest.Start = hidden.End - base
		}
	}
	return append(taken, o.take(rest)...), nil
}

var zeroPage [linux.PageSize]byte

func isZero(data []byte) bool { return bytes.Equal(data, zeroPage[:len(data)]) }

// Refill adds to ops the contents of whatever in r, which has just come into view, the last snapshot lacks.
func (all Objects) Refill(ops []trace.Op, a *Atlas, r linux.Range, mem *tracee.Memory) []trace.Op {
	for _, g := range a.appendOverlapping(make([]region, 0, 4), r) {
		o := all[g.object]
		if o == nil {
			continue
		}
		g = g.within(r)
		parts, _ := o.takeShown(g, mem) // a death shows up as a stop
		for _, part := range parts {
			for offset := part.Start; offset < part.End; offset += linux.PageSize {
				data := mem.Peek(g.Start+offset-linux.Addr(g.offset), int(min(linux.PageSize, o.size-uint64(offset))))
				if !isZero(data) {
					ops = append(ops, trace.Op{Kind: trace.OpObjectWrite, Object: g.object, Offset: uint64(offset), Data: data})
				}
			}
		}
	}
	return ops
}

// Prune forgets the objects that none of the atlases maps.
func (all Objects) Prune(atlases []*Atlas) {
	mapped := map[trace.ObjectID]bool{}
	for _, a := range atlases {
		for _, g := range a.regions.Scan {
			mapped[g.object] = true
		}
	}
	for id := range all {
		if !mapped[id] {
			delete(all, id)
		}
	}
}
