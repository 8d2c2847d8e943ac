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

// sharers maps each space to those that it shares memory with, and with its forks too if asked.
func sharers(t *trace.Trace, forks bool) map[trace.SpaceID][]trace.SpaceID {
	links := map[trace.SpaceID][]trace.SpaceID{}
	for _, s := range t.Spaces {
		others := slices.Clip(s.Shares)
		if forks && s.Forked {
			others = append(others, s.Parent)
		}
		for _, other := range others {
			links[s.ID], links[other] = append(links[s.ID], other), append(links[other], s.ID)
		}
	}
	return links
}

func (p Plan) add(t *trace.Trace, links map[trace.SpaceID][]trace.SpaceID, id trace.SpaceID, until trace.Seq) {
	s := t.Space(id)
	if s == nil || p[id] >= until || s.First > until {
		return
	}
	p[id] = until
	for _, other := range links[id] {
		p.add(t, links, other, until)
	}
	if s.Forked {
		p.add(t, links, s.Parent, s.First)
	}
}

// PlanFor returns the least that must run for the given spaces to replay.
func PlanFor(t *trace.Trace, ids ...trace.SpaceID) Plan {
	p, links := Plan{}, sharers(t, false)
	for _, id := range ids {
		p.add(t, links, id, forever)
	}
	return p
}

// Plans divides the whole trace into parts that need nothing of each other, in the order of their first events.
func Plans(t *trace.Trace) (plans []Plan) {
	links, taken := sharers(t, true), Plan{}
	spaces := slices.SortedFunc(slices.Values(t.Spaces), func(a, b trace.Space) int { return cmp.Compare(a.First, b.First) })
	for _, s := range spaces {
		if taken[s.ID] == 0 {
			p := Plan{}
			p.add(t, links, s.ID, forever)
			maps.Copy(taken, p)
			plans = append(plans, p)
		}
	}
	return plans
}
