package parallel

import (
	"slices"
	"sort"

	"github.com/reprise-dev/reprise/internal/linux"
)

// owner says who may touch a page. Its low four bits are the page's protection key.
type owner uint8

const (
	shared owner = iota // the thread that has the turn; new memory starts so
	frozen              // any thread may read it, and none may write while another is ahead
	barred              // nobody, so that a touch comes to the recorder
	firstLane
	lastKey = firstLane + 2*numLanes - 1

	contended = shared + 16 // it is shared, and stays so because threads have fought over it
	reserved  = shared + 32 // it is shared, and can be nothing else
)

func (o owner) key() uint { return uint(o % 16) }

// An extent is a range of pages with one owner.
type extent struct {
	linux.Range
	owner owner
}

// owners lists, by address, the extents that are not plainly shared. Neighbours have different owners.
type owners []extent

// index returns that of the first extent which ends after a.
func (all owners) index(a linux.Addr) int {
	return sort.Search(len(all), func(i int) bool { return all[i].End > a })
}

// at returns the longest extent that holds a.
func (all owners) at(a linux.Addr) extent {
	i, gap := all.index(a), extent{linux.Range{End: ^linux.Addr(0)}, shared}
	if i < len(all) && all[i].Contains(a) {
		return all[i]
	}
	if i > 0 {
		gap.Start = all[i-1].End
	}
	if i < len(all) {
		gap.End = all[i].Start
	}
	return gap
}

// within returns the listed extents, cut down to r.
func (all owners) within(r linux.Range) (parts []extent) {
	for i := all.index(r.Start); i < len(all) && all[i].Overlaps(r); i++ {
		parts = append(parts, extent{all[i].Intersect(r), all[i].owner})
	}
	return parts
}

// around returns the longest part of r that holds a, and has no other owners than these.
func (all owners) around(a linux.Addr, r linux.Range, these ...owner) linux.Range {
	for _, e := range all.within(r) {
		switch {
		case slices.Contains(these, e.owner):
		case e.End <= a:
			r.Start = e.End
		default:
			r.End = min(r.End, e.Start)
		}
	}
	return r
}

func (all *owners) set(r linux.Range, o owner) {
	before, after := all.at(r.Start-1), all.at(r.End)
	if before.owner == o {
		r.Start = before.Start
	}
	if after.owner == o {
		r.End = after.End
	}
	whole := linux.Range{Start: before.Start, End: after.End}
	parts := slices.DeleteFunc([]extent{
		{linux.Range{Start: whole.Start, End: r.Start}, before.owner}, {r, o}, {linux.Range{Start: r.End, End: whole.End}, after.owner},
	}, func(e extent) bool { return e.Len() == 0 || e.owner == shared })
	*all = slices.Replace(*all, all.index(whole.Start), all.index(whole.End), parts...)
}
