package parallel

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Stats says how much ran in parallel, and what that cost.
type Stats struct {
	Phases, Faults, Moments uint64
	// Ahead is the time for which threads ran without the turn, in all.
	Ahead time.Duration

	fights map[pageOf]*Fight
}

type pageOf struct {
	space trace.SpaceID
	page  linux.Addr
}

// Fight counts how often a page was taken from a thread.
type Fight struct {
	Count uint64
	Addr  linux.Addr // of the last access that did so
	// Exe is the process's executable, whose code begins at Text.
	Exe  string
	Text linux.Addr
}

// mostFightsKept bounds the memory of a long recording. The pages that changed hands least make room.
const mostFightsKept = 1 << 12

func (s *Stats) noteFight(space *proc.Space, a linux.Addr) {
	if s.fights == nil {
		s.fights = map[pageOf]*Fight{}
	}
	for least := uint64(1); len(s.fights) >= mostFightsKept; least *= 2 {
		maps.DeleteFunc(s.fights, func(_ pageOf, f *Fight) bool { return f.Count <= least })
	}
	key := pageOf{space.ID, a.PageDown()}
	if s.fights[key] == nil {
		s.fights[key] = &Fight{Exe: space.Exe, Text: space.Text.Start}
	}
	s.fights[key].Count++
	s.fights[key].Addr = a
}

// Fights returns up to n of the pages that changed hands more than once, the worst first.
func (s *Stats) Fights(n int) []*Fight {
	all := slices.SortedFunc(maps.Values(s.fights), func(a, b *Fight) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Addr, b.Addr))
	})
	return slices.DeleteFunc(all[:min(n, len(all))], func(f *Fight) bool { return f.Count < 2 })
}
