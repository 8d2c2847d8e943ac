package sharing

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// word is eight aligned bytes. Spaces that share memory count as one, since a fork keeps the addresses.
type word struct {
	space trace.SpaceID
	addr  linux.Addr
}

// findConflicts marks the sites whose accesses could have met. It knows nothing of locks, only of who started whom.
func (s *surveyor) findConflicts() {
	const remembered = 32
	first := max(slices.IndexFunc(s.Visits, func(v Visit) bool { return v.Site.spawns }), 0)
	for _, v := range s.Visits[:first] {
		v.Site.Early++
	}
	earlier := map[word][]int{}
	for i := first; i < len(s.Visits); i++ {
		v := &s.Visits[i]
		w := word{v.Actor.Space, v.Memory.Start &^ 7}
		if shares := s.trace.Space(w.space).Shares; len(shares) > 0 {
			w.space = min(w.space, slices.Min(shares))
		}
		for ; w.addr < v.Memory.End; w.addr += 8 {
			for _, k := range earlier[w] {
				old, born := &s.Visits[k], s.births[v.Actor]
				if old.Actor != v.Actor && old.Memory.Overlaps(v.Memory) && (old.Site.Use.Writes || v.Site.Use.Writes) &&
					(old.Actor != born.parent || k >= born.visits) {
					old.markConflict(v.Site)
					v.markConflict(old.Site)
					relate(old.Site, v.Site)
				}
			}
			list := slices.DeleteFunc(earlier[w], func(k int) bool { return s.Visits[k].Site == v.Site && s.Visits[k].Actor == v.Actor })
			earlier[w] = append(list[max(len(list)-remembered, 0):], i)
		}
	}
	previous, last := map[Actor]*Site{}, map[Actor]*Site{}
	for _, v := range s.Visits[first:] {
		if read := last[v.Actor]; read != nil && read.Own && read.Conflicts && !read.Use.Writes && !v.Site.Call {
			v.Site.Follows = true
		}
		last[v.Actor] = v.Site
		if v.Site.Conflicts || v.Site.Synchronises {
			relate(previous[v.Actor], v.Site)
			previous[v.Actor] = v.Site
		}
	}
}

const mostRelated = 16

func relate(a, b *Site) {
	if a != nil && a != b && len(a.Related) < mostRelated && len(b.Related) < mostRelated && !slices.Contains(a.Related, b) {
		a.Related, b.Related = append(a.Related, b), append(b.Related, a)
	}
}

func (v *Visit) markConflict(rival *Site) {
	v.Site.Conflicts = true
	if len(v.Site.Rivals) < mostRelated && !slices.Contains(v.Site.Rivals, rival) {
		v.Site.Rivals = append(v.Site.Rivals, rival)
	}
	if v.From != nil && v.From.Call {
		v.From.Synchronises = true
	}
}
