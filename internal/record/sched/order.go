package sched

import "slices"

// Order is the way in which chaos chooses among the threads that are ready.
type Order uint8

// The orders. Only the first stalls and splits threads.
const (
	Blind       Order = iota // at random
	InTurn                   // first in line first, as without chaos
	Shuffled                 // at random
	NewestFirst              // the thread that was last started or woken
	Ranked                   // by priorities that are drawn at birth, and now and then dropped
)

const (
	// mostPassedOver is how often in a row a ready thread can see another chosen.
	mostPassedOver = 100
	// A ranked thread drops to the lowest priority at one point in this many.
	pointsPerDrop = 30
)

// noteReady ranks a task that joins the queue. One that has used up its slice, or gives way of itself, comes last.
func (c *Chaos) noteReady(t *taskChaos, from State) {
	switch {
	case from == Stopped && !t.yielded:
		c.drop(t)
	case from != Stopped && c.order == NewestFirst:
		c.highest++
		t.rank = c.highest
	case from == Detached:
		t.rank = c.rand.Float64()
	}
}

func (c *Chaos) drop(t *taskChaos) {
	c.lowest--
	t.rank = c.lowest
}

// choose returns the index of the task that runs next. There is at least one.
func (c *Chaos) choose(ready []*taskChaos) (chosen int) {
	if i := slices.IndexFunc(ready, func(t *taskChaos) bool { return t.passedOver >= mostPassedOver }); i >= 0 {
		return i
	}
	ties := 1
	for i := 1; i < len(ready); i++ {
		switch t, best := ready[i], ready[chosen]; {
		case t.urgent != best.urgent || t.yielded != best.yielded:
			if t.urgent && !best.urgent || t.urgent == best.urgent && best.yielded {
				chosen, ties = i, 1
			}
		case c.order == Blind || c.order == Shuffled:
			ties++
			if c.oneIn(ties) {
				chosen = i
			}
		case c.order != InTurn && t.rank > best.rank:
			chosen = i
		}
	}
	return chosen
}

// yields reports whether the runner t is to let one of the others go first.
func (c *Chaos) yields(t *taskChaos, others []*taskChaos) bool {
	switch {
	case len(others) == 0 || c.order == InTurn:
		return false
	case c.order == Blind || c.order == Shuffled:
		return c.oneIn(3)
	case c.order == Ranked && c.oneIn(pointsPerDrop):
		c.drop(t)
	}
	return slices.ContainsFunc(others, func(other *taskChaos) bool { return other.rank > t.rank })
}
