package output

import (
	"sort"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// divide returns the parts of the trace that must be replayed for some writes. Each begins at
// the last of the snapshots before its writes, and ends with them, so that they can run on all cores.
func divide(t *trace.Trace, writes []plannedWrite, snapshots []trace.Seq) []replay.Start {
	// starts lists the ways to reach each space that prints, earliest first.
	starts := map[trace.SpaceID][]*replay.Start{}
	for _, w := range writes {
		starts[w.space] = nil
	}
	for _, plan := range replay.Plans(t) {
		start := &replay.Start{Plan: plan, Snapshot: t.Origin}
		for id := range plan {
			if list, prints := starts[id]; prints && list == nil {
				starts[id] = []*replay.Start{start}
			}
		}
	}
	for _, at := range snapshots {
		addSnapshot(t, at, starts)
	}
	until := map[*replay.Start]trace.Seq{}
	for _, w := range writes {
		list := starts[w.space]
		if i := sort.Search(len(list), func(i int) bool { return list[i].After() >= w.Seq }); i > 0 {
			until[list[i-1]] = w.Seq
		}
	}
	var parts []replay.Start
	for start, last := range until {
		part := replay.Start{Plan: replay.Plan{}, Snapshot: start.Snapshot}
		for id, needed := range start.Plan {
			if t.Space(id).First <= last {
				part.Plan[id] = min(needed, last)
			}
		}
		parts = append(parts, part)
	}
	return parts
}

// addSnapshot adds a start for the spaces that a snapshot serves. One that cannot be read serves none.
func addSnapshot(t *trace.Trace, at trace.Seq, starts map[trace.SpaceID][]*replay.Start) {
	snapshot, _ := t.Snapshot(at)
	if snapshot == nil || at < t.First {
		return
	}
	shared := &replay.Start{Plan: replay.Plan{}, Snapshot: snapshot}
	for _, image := range snapshot.Images {
		if starts[image.Space] == nil {
			continue
		}
		if own, err := replay.StartFor(t, image.Space, snapshot.End()); err == nil && own.After() == snapshot.End() {
			starts[image.Space] = append(starts[image.Space], shared)
			for id, until := range own.Plan {
				shared.Plan[id] = max(shared.Plan[id], until)
			}
		}
	}
}
