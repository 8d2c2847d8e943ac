package hunt

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/record/search"
	"github.com/reprise-dev/reprise/internal/trace"
)

// unwitnessedCost is what a failing run is charged, in forced switches, if no data race was witnessed in it.
const unwitnessedCost = 4

// simplify tries schedules with fewer forced switches, and keeps the simplest run that fails in the same way.
func (h *hunter) simplify(ctx context.Context) {
	c, tries := h.Caught.command, 0
	if h.Simplify == 0 {
		return
	}
	if !c.planner.isSimplest(h.Caught) || h.Caught.Forced == 0 {
		survey(ctx, h.Caught)
	}
	c.planner.startOver()
	// Another schedule may hang, and a run that is caught hanging takes all of the timeout.
	ctx, stop := context.WithTimeout(ctx, max(10*time.Second, 3*h.Caught.Took))
	defer stop()
	_ = h.series(ctx, func(run *Run) bool { // the catch stands, whatever happens here
		tries++
		run.command, run.schedule = c, c.planner.simpler(h.Kept, run.Seed)
		return tries <= h.Simplify && !c.planner.isSimplest(h.Kept)
	}, func(run *Run) bool {
		h.Further++
		if run.Failure == h.Caught.Failure && run.cost() < h.Kept.cost() {
			h.Kept = run
		}
		return c.planner.isSimplest(h.Kept)
	})
}

func (r *Run) cost() int {
	if r.race == "" {
		return r.Forced + unwitnessedCost
	}
	return r.Forced
}

// mayRace reports whether a data race could be witnessed at the target.
func (t *target) mayRace() bool { return t.plain && (t.shared || t.met) }

// isSimplest reports whether a run has at most one forced switch, and either a witnessed race or no prospect of one.
func (p *planner) isSimplest(run *Run) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A run that fails early may not have come to the other access. If every run fails, it is not for a race.
	const enough = 4
	prospect := !p.sawPassing && len(p.targets) > 0 && (run.Forced > 0 || p.runs < enough) || slices.ContainsFunc(p.targets, (*target).mayRace)
	return run.Forced <= 1 && (run.race != "" || !prospect)
}

// startOver has each target tried afresh, now that the hunt is for the simplest way to a known failure.
func (p *planner) startOver() {
	for _, t := range p.targets {
		t.tries = 0
	}
}

// simpler draws a schedule that is likely to fail as a run did, with less force.
func (p *planner) simpler(run *Run, seed uint64) schedule {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := newDice(seed)
	s := schedule{search.Plan{Order: sched.InTurn, Serial: run.schedule.Serial}, run.schedule.cores}
	// Goroutines that share a thread cannot be seen to meet.
	if p.isGo && (s.cores == 0 || s.cores == 1 && run.race == "" && !d.oneIn(4)) {
		s.cores = 4
	}
	var suspects []*target // where threads were stopped, and more often where they then met
	for _, note := range run.notes {
		if t := p.bySite[note.Site]; t != nil && note.Force != trace.Unforced && note.Force != trace.Yielded && note.Met == nil {
			suspects = append(suspects, t)
		}
		if note.Met != nil && p.bySite[note.Met.Site] != nil {
			suspects = append(suspects, slices.Repeat([]*target{p.bySite[note.Met.Site]}, 3)...)
		}
	}
	used := slices.DeleteFunc(slices.Clone(run.schedule.Aims), func(a search.Aim) bool { return !slices.Contains(suspects, p.bySite[a.Site]) })
	others := slices.DeleteFunc(slices.Clone(p.targets), func(t *target) bool { return run.Forced <= 1 && !t.mayRace() })
	if len(suspects) > 0 && run.race == "" && d.oneIn(3) {
		held := pick(d, suspects...)
		if t := p.nextAfter(held); t != nil {
			s.Aims = []search.Aim{p.aimOnce(d, t)}
			// It may have to be the same visit, and the same order of threads.
			if i := slices.IndexFunc(used, func(a search.Aim) bool { return a.Site == held.site }); i >= 0 && t.tries%2 == 1 {
				s.Aims[0], s.Order = used[i], run.schedule.Order
				s.Aims[0].Site, s.Aims[0].Skip = t.site, max(used[i].Skip-held.early, 0)+t.early
			}
			return s
		}
	}
	if len(suspects) > 0 && run.race == "" && run.Forced <= 1 && !d.oneIn(3) {
		if t := p.otherSide(d, pick(d, suspects...)); t != nil {
			s.Aims, s.Order = []search.Aim{p.aimOnce(d, t)}, pick(d, sched.InTurn, sched.NewestFirst, sched.NewestFirst)
			s.Aims[0].SwapAfter, s.Aims[0].Lead = 1, d.IntN(3)
			return s
		}
	}
	switch choice := d.IntN(8); {
	case run.Forced > 1 && len(used) > 0 && choice < 5:
		s.Aims = weaken(d, used)
		if d.oneIn(4) {
			s.Order = run.schedule.Order
		}
	case run.Forced > 1 && len(suspects) > 0 && choice%4 == 1:
		s.Aims = []search.Aim{p.aimOnce(d, pick(d, suspects...))}
	case run.Forced > 1 && len(others) <= 1 && choice > 3: // with no instruction to aim at, another blind run may happen to need less
		s.Order = sched.Blind
	case len(others) > 0:
		s.Aims = []search.Aim{p.aimOnce(d, draw(d, others, 1)[0])}
	}
	return s
}

// nextAfter chooses where to look for a witness, or returns nil. A thread that was held within a window
// has a racing access still to come, which closes that window. So the nearest that follow are tried first.
func (p *planner) nextAfter(held *target) (chosen *target) {
	const backwards, again = 4, 8
	least := math.MaxInt
	for _, t := range p.targets {
		distance := max(t.index-held.index, backwards*(held.index-t.index))
		if key := (distance + again*t.tries + 1) << min(t.tries, 16); t.mayRace() && key < least {
			chosen, least = t, key
		}
	}
	return chosen
}

// otherSide is for a window that opens with its racing access, which is over by the time of the hold. To witness that, the other
// thread must stand before its own access, and the two then change places. It draws such an access, or returns nil.
func (p *planner) otherSide(d dice, held *target) *target {
	const lookBack = 2
	var found []*target
	for i, left := held.index-1, 1+d.IntN(lookBack); i >= 0 && left > 0; i-- {
		if opener := p.targets[i]; opener.mayRace() {
			found, left = append(found, opener.rivals...), left-1
		}
	}
	if len(found) == 0 {
		return nil
	}
	return pick(d, found...)
}

// aimOnce draws a way to hold one thread at a target.
func (p *planner) aimOnce(d dice, t *target) search.Aim {
	a := p.aim(d, t)
	if t.tries > 0 { // the first try has held the first thread, and let the others run
		a.Skip, a.SwapAfter = t.early+d.IntN(2)*d.IntN(max(t.visits-t.early, 1)), t.tries%2
	}
	t.tries++
	a.Rounds, a.Crowd, a.Lead = 1, false, d.IntN(2)
	return a
}

// weaken drops some of the aims, and has the rest do less.
func weaken(d dice, aims []search.Aim) (weaker []search.Aim) {
	kept := d.IntN(len(aims))
	for i, a := range aims {
		if i != kept && d.oneIn(2) {
			continue
		}
		if a.Rounds > 1 && !d.oneIn(4) {
			rounds := between(d, 1, a.Rounds)
			if rounds == 1 { // any of the rounds may have been the one
				a.Skip += (a.Skip + 1) * d.IntN(a.Rounds)
			}
			a.Work, a.Rounds = a.Work*time.Duration(a.Rounds/rounds), rounds
		}
		a.Crowd, a.SwapAfter = a.Crowd && d.oneIn(3), a.SwapAfter*d.IntN(2)
		weaker = append(weaker, a)
	}
	return weaker
}
