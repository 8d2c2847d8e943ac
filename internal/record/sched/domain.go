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

	sliceBegan time.Duration
	namingCost time.Duration // of a moment, on average
	spinning   bool          // the last task to be preempted was in a spin-wait

	paused     bool
	pauseGrace time.Duration
}

// Runners lists the tasks that have the turn.
func (d *Domain[T]) Runners() []T { return d.runners }

// Queue lists the tasks that are Ready, first in line first.
func (d *Domain[T]) Queue() []T { return d.queue }

// Schedule gives the turn away if it is free, and otherwise sees to it that it becomes free.
func (d *Domain[T]) Schedule() error {
	if d.scheduling { // a caller further up goes on with this
		return nil
	}
	d.scheduling = true
	defer func() { d.scheduling = false }()
	for len(d.runners) == 0 && len(d.queue) > 0 && !d.paused {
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
	if d.paused || t.entity().chaos.stalledUntil > now {
		return false
	}
	return len(d.queue) == 0 || len(d.runners) == 1 && now < d.sliceEnd()
}

// Absorb moves all of other's tasks into d. If both had runners, none may go on past its next point.
func (d *Domain[T]) Absorb(other *Domain[T]) {
	d.runners = append(d.runners, other.runners...)
	d.queue = append(d.queue, other.queue...)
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
	return !slices.ContainsFunc(d.runners, func(t T) bool { return t.entity().state != Sleeping })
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
