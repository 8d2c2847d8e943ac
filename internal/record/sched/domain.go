package sched

import (
	"slices"
	"time"
)

// Domain is a set of tasks that can change each other's memory, and so take turns.
type Domain[T Task] struct {
	scheduler  *Scheduler[T]
	runners    []T
	queue      []T
	scheduling bool
	lent       int // to this many agents, within each of which some thread may take the turn at any time
	ahead      int // how many tasks are Ahead

	sliceBegan time.Duration
	namingCost time.Duration // of a moment, on average
	spinning   bool          // the last task to be preempted was in a spin-wait
	hurried    bool

	paused     bool
	pauseGrace time.Duration

	chance chance // that the others have had while a task is held
}

// Runners lists the tasks that have the turn.
func (d *Domain[T]) Runners() []T { return d.runners }

// Queue lists the tasks that are Ready, first in line first.
func (d *Domain[T]) Queue() []T { return d.queue }

// Holders counts the runners, and the agents that have been lent the turn.
func (d *Domain[T]) Holders() int { return len(d.runners) + d.lent }

// Ahead counts the tasks in that state.
func (d *Domain[T]) Ahead() int { return d.ahead }

// Idle reports whether the turn is free, and nobody waits for it.
func (d *Domain[T]) Idle() bool { return d.free() && len(d.queue) == 0 }

func (d *Domain[T]) free() bool { return d.Holders() == 0 && !d.paused }

// Lend notes that the runner t has left the turn within the agent.
func (d *Domain[T]) Lend(t T) {
	d.Move(t, InAgent)
	d.lent++
}

// Claim notes that t has taken a turn that was lent.
func (d *Domain[T]) Claim(t T) {
	d.Move(t, Running)
	d.lent--
}

// Reclaim notes that a turn that was lent has come back.
func (d *Domain[T]) Reclaim() { d.lent-- }

// Schedule gives the turn away if it is free, and otherwise sees to it that it becomes free.
func (d *Domain[T]) Schedule() error {
	if d.scheduling { // a caller further up goes on with this
		return nil
	}
	d.scheduling = true
	defer func() { d.scheduling = false }()
	for d.free() && len(d.queue) > 0 {
		t, ok := d.pick()
		if !ok {
			break
		}
		d.Move(t, Stopped)
		if err := d.scheduler.run(t); err != nil {
			return err
		}
	}
	for _, t := range d.runners {
		d.limitSlice(t)
	}
	return nil
}

// MayGoOn reports whether t, which has the turn and has reached a point, can keep it.
func (d *Domain[T]) MayGoOn(t T) bool {
	now := d.scheduler.now()
	if d.paused || t.entity().chaos.stalledUntil > now || isHeld(t) {
		return false
	}
	return len(d.queue) == 0 || d.Holders() == 1 && now < d.sliceEnd()
}

// Absorb moves all of other's tasks into d. If both had runners, none may go on past its next point.
func (d *Domain[T]) Absorb(other *Domain[T]) {
	d.runners = append(d.runners, other.runners...)
	d.queue = append(d.queue, other.queue...)
	d.lent, d.ahead = d.lent+other.lent, d.ahead+other.ahead
	if other.paused {
		d.paused, d.pauseGrace = true, other.pauseGrace
	}
	*other = Domain[T]{scheduler: d.scheduler}
}

// Promote makes t first in line, and ends the slice of those that have the turn.
func (d *Domain[T]) Promote(t T) {
	d.Move(t, Ready)
	d.queue = slices.Insert(remove(d.queue, t), 0, t)
	d.EndSlice()
}

// Pause gives nobody the turn until Unpause, and has the runners stop. Each is interrupted
// if it makes no system call within the grace period.
func (d *Domain[T]) Pause(grace time.Duration) {
	d.paused, d.pauseGrace = true, grace
	for _, t := range d.runners {
		d.SetDeadline(t, 0)
	}
}

// Paused reports whether Pause is in force.
func (d *Domain[T]) Paused() bool { return d.paused }

// Still reports whether no task can run the program's code.
func (d *Domain[T]) Still() bool {
	return d.lent == 0 && d.ahead == 0 && !slices.ContainsFunc(d.runners, func(t T) bool { return t.entity().state != Sleeping })
}

// Unpause ends a pause. A runner that has not stopped need not, unless wanted reports another reason.
func (d *Domain[T]) Unpause(wanted func(T) bool) error {
	for _, t := range d.runners {
		if t.entity().state == Sleeping {
			d.Move(t, Running)
		}
		if len(d.queue) == 0 && !wanted(t) {
			d.ClearDeadline(t)
		}
	}
	d.paused, d.sliceBegan = false, d.scheduler.now()
	return d.Schedule()
}
