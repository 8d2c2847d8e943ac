package replay

import (
	"cmp"
	"maps"
	"slices"

	"github.com/reprise-dev/reprise/internal/trace"
)

const forever = ^trace.Seq(0)

// Plan says which address spaces to replay, and up to which event each is needed.
type Plan map[trace.SpaceID]trace.Seq

// ordered lists the plan's spaces by their first events.
func (p Plan) ordered(t *trace.Trace) []trace.SpaceID {
	return slices.SortedFunc(maps.Keys(p), func(a, b trace.SpaceID) int { return cmp.Compare(t.Space(a).First, t.Space(b).First) })
}

// planner finds what replay needs if it starts from a snapshot, or from the beginning if that is nil.
type planner struct {
	trace    *trace.Trace
	snapshot *trace.Snapshot
	links    map[trace.SpaceID][]trace.SpaceID
	reached  Plan // with the spaces that ended before the snapshot, through which others came to share memory
}

// newPlanner links each space to those that it shares memory with, and with its forks too if asked.
func newPlanner(t *trace.Trace, snapshot *trace.Snapshot, forks bool) *planner {
	p := &planner{trace: t, snapshot: snapshot, links: map[trace.SpaceID][]trace.SpaceID{}}
	for _, s := range t.Spaces {
		others := slices.Clip(s.Shares)
		if forks && s.Forked && !p.precedes(&s) {
			others = append(others, s.Parent)
		}
		for _, other := range others {
			p.links[s.ID], p.links[other] = append(p.links[s.ID], other), append(p.links[other], s.ID)
		}
	}
	return p
}

// precedes reports whether s began before the snapshot.
func (p *planner) precedes(s *trace.Space) bool {
	return p.snapshot != nil && s.First <= p.snapshot.Seq
}

func (p *planner) add(id trace.SpaceID, until trace.Seq) {
	s := p.trace.Space(id)
	if s == nil || p.reached[id] >= until || s.First > until {
		return
	}
	p.reached[id] = until
	for _, other := range p.links[id] {
		p.add(other, until)
	}
	if s.Forked && !p.precedes(s) {
		p.add(s.Parent, s.First)
	}
}

// plan returns nil if the snapshot lacks a space that is needed.
func (p *planner) plan(ids ...trace.SpaceID) Plan {
	p.reached = Plan{}
	for _, id := range ids {
		p.add(id, forever)
	}
	for id := range p.reached {
		if !p.precedes(p.trace.Space(id)) || p.snapshot.Image(id) != nil {
			continue
		}
		delete(p.reached, id)
		if slices.Contains(p.snapshot.Others, id) {
			return nil
		}
	}
	return p.reached
}

// PlanFor returns the least that must run for the given spaces to replay.
func PlanFor(t *trace.Trace, ids ...trace.SpaceID) Plan {
	return newPlanner(t, t.Origin, false).plan(ids...)
}

// Plans divides the whole trace into parts that need nothing of each other, in the order of their first events.
func Plans(t *trace.Trace) (plans []Plan) {
	planner, taken := newPlanner(t, t.Origin, true), Plan{}
	spaces := slices.SortedFunc(slices.Values(t.Spaces), func(a, b trace.Space) int { return cmp.Compare(a.First, b.First) })
	for _, s := range spaces {
		if taken[s.ID] != 0 {
			continue
		}
		if p := planner.plan(s.ID); len(p) > 0 {
			maps.Copy(taken, p)
			plans = append(plans, p)
		}
	}
	return plans
}

// Start is a way to replay a space: a plan, and the snapshot to start it from, if any.
type Start struct {
	Plan
	Snapshot *trace.Snapshot
}

// After is the event after which it starts.
func (s Start) After() trace.Seq {
	if s.Snapshot == nil {
		return 0
	}
	return s.Snapshot.End()
}

// StartFor returns the latest start for a space that comes no later than just after seq, or else the earliest.
func StartFor(t *trace.Trace, id trace.SpaceID, seq trace.Seq) (Start, error) {
	earliest := Start{PlanFor(t, id), t.Origin}
	for _, at := range slices.Backward(t.Snapshots()) {
		if at >= seq || at < t.First {
			continue
		}
		snapshot, err := t.Snapshot(at)
		if err != nil {
			return Start{}, err
		}
		if snapshot == nil || snapshot.End() > seq ||
			!slices.ContainsFunc(snapshot.Images, func(image trace.Image) bool { return earliest.Plan[image.Space] > at }) {
			continue
		}
		if plan := newPlanner(t, snapshot, false).plan(id); plan[id] != 0 {
			return Start{plan, snapshot}, nil
		}
	}
	return earliest, nil
}
