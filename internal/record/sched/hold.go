package sched

import (
	"slices"
	"time"
)

// A hold keeps a ready thread waiting until the others of its domain have had their chance: until they have worked
// for some time, or have left the turn unused for some time. Time that passes on a busy machine is neither.
const (
	// longestHold bounds a hold beyond its patience, whatever the others do.
	longestHold = 5 * time.Second
	// firstGlance is how long the turn lies unused before the blocked threads are looked at.
	firstGlance = 150 * time.Microsecond
)

// Hold says how long a thread is held.
type Hold struct {
	Work, Patience time.Duration
}

// Outlook says what is to be expected of a domain's blocked threads.
type Outlook uint8

// The outlooks.
const (
	Asleep Outlook = iota // some may wake of themselves
	Waking                // one has been woken, and waits for a core
	Stuck                 // each waits for another thread
)

// Observer tells what the scheduler cannot see of a domain in which a task is held.
type Observer[T Task] interface {
	// Outlook is asked when only held tasks are ready.
	Outlook(held T) Outlook
	// Work is the processor time that the domain has used.
	Work(member T) time.Duration
}

// taskHold is the hold on one task.
type taskHold struct {
	Hold
	group int // those of a group are released together; it is 0 if the task is not held
	since time.Duration
}

// chance measures what a domain's other threads have had since the last hold, release or birth.
type chance struct {
	since     time.Duration
	work      time.Duration // that the domain had done by then
	idle      time.Duration
	idleSince time.Duration // 0 while the turn is in use
}

// Held reports whether a hold keeps the task from the turn.
func (e *Entity) Held() bool { return e.chaos.hold.group != 0 }

// Hold holds t, which has the turn and stands at a point. The group must not be 0.
func (d *Domain[T]) Hold(t T, group int, h Hold) {
	t.entity().chaos.hold = taskHold{h, group, d.scheduler.now()}
	d.renewChance(t)
}

func (d *Domain[T]) renewChance(member T) {
	d.chance = chance{since: d.scheduler.now(), work: d.scheduler.Observer.Work(member)}
}

// Release ends the hold on t, which then goes first.
func (d *Domain[T]) Release(t T) {
	c := &t.entity().chaos
	c.hold, c.urgent = taskHold{}, true
	d.renewChance(t)
}

func isHeld[T Task](t T) bool { return t.entity().Held() }

// reviewHolds releases a group if its hold is over, now that the turn is free.
// If only held threads remain, it returns the time at which to look again.
func (d *Domain[T]) reviewHolds(now time.Duration) time.Duration {
	if !slices.ContainsFunc(d.queue, isHeld) {
		return never
	}
	var others, overlooked bool
	for _, t := range d.queue {
		if c := &t.entity().chaos; !isHeld(t) {
			others, overlooked = true, overlooked || c.lastTurn < d.chance.since
		}
	}
	c, outlook := &d.chance, Asleep
	if c.idleSince != 0 {
		if !others {
			outlook = d.scheduler.Observer.Outlook(d.queue[0])
		}
		if outlook != Waking {
			c.idle += now - c.idleSince
		}
		c.idleSince = 0
	}
	var work time.Duration
	if others && !overlooked {
		work = d.scheduler.Observer.Work(d.queue[0]) - c.work
	}
	group, over, wait := 0, 0, max(c.idle, firstGlance)
	for _, t := range d.queue {
		switch h := t.entity().chaos.hold; {
		case h.group == 0:
		case outlook == Stuck, c.idle >= h.Patience, now-h.since >= h.Patience+longestHold, work > h.Work:
			over++
			if d.scheduler.chaos.oneIn(over) {
				group = h.group
			}
		default:
			wait = min(wait, h.Patience-c.idle)
		}
	}
	for _, t := range d.queue {
		if group != 0 && t.entity().chaos.hold.group == group {
			d.Release(t)
		}
	}
	if others || group != 0 {
		return never
	}
	c.idleSince = now
	return now + wait
}
