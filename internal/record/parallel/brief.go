package parallel

import (
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
)

// A thread that computes takes the turn for a shared page, and should give it back as soon as it computes again. So it makes a
// brief run, without the bulk of its own lane. Its first touch of that is a point which costs next to nothing. This file
// learns which pages to count as near instead, so that a thread that takes a lock does not give the turn back in mid-section.

const (
	// A run ahead that takes less than shortRun of processor time was not worth its two stops.
	shortRun = 200 * time.Microsecond
	// A thread that makes mostShortRuns in a row needs shared pages in its inner loop.
	mostShortRuns = 8
)

// habit is how a thread alternates between shared pages and its own.
type habit struct {
	left      linux.Addr    // the page at which its last brief run ended, or 0
	used      time.Duration // its processor time when it last came to a shared page
	shortRuns int           // in a row
	near      streams
}

func (h *habit) restless() bool { return h.shortRuns >= mostShortRuns }

// noteRun learns from a run ahead that is ending at a shared page.
func (p *phase) noteRun(t *proc.Task) {
	th := p.threads[t]
	h, l := &th.habit, th.lane
	left, before := h.left, h.used
	h.left, h.used, h.shortRuns = 0, t.Tid.ThreadTime(), h.shortRuns+1 // elapsed time would count waits for a core
	if held := p.owners.at(left); h.used-before > shortRun {
		h.shortRuns = 0
	} else if held.owner == l.bulk {
		p.move(h.near.next(left, linux.PageSize, true).Intersect(held.Range), l.near)
	}
}

// noteOverstay learns from a brief run that had to be preempted, since it touched none of the bulk.
func (p *phase) noteOverstay(t *proc.Task) {
	th := p.threads[t]
	th.habit = habit{}
	for _, e := range p.owners.within(linux.Range{End: linux.UserEnd}) {
		if e.owner == th.lane.near && e.Len() > 2*stackReach {
			p.move(e.Range, th.lane.bulk)
		}
	}
}
