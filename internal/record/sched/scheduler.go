package sched

import (
	"iter"
	"maps"
	"math"
	"time"
)

const never = time.Duration(math.MaxInt64)

// Scheduler keeps the deadlines of all domains.
type Scheduler[T Task] struct {
	// Observer must be set before a task is held.
	Observer Observer[T]

	now   func() time.Duration
	run   func(T) error
	chaos *Chaos
	err   error

	timed    map[T]bool          // runners that have a deadline
	stalled  map[*Domain[T]]bool // domains in which chaos keeps a ready task waiting
	earliest time.Duration       // no later than any deadline, or the end of any such wait
}

// New returns a scheduler that calls run for a task that has been given the turn, and is Stopped. chaos may be nil.
func New[T Task](now func() time.Duration, run func(T) error, chaos *Chaos) *Scheduler[T] {
	return &Scheduler[T]{now: now, run: run, chaos: chaos, timed: map[T]bool{}, earliest: never}
}

// NewDomain returns a domain with no tasks.
func (s *Scheduler[T]) NewDomain() *Domain[T] { return &Domain[T]{scheduler: s} }

// Err reports a change of state that was refused, which is a bug in the caller.
func (s *Scheduler[T]) Err() error { return s.err }

// Deadline is when Expire must next be called.
func (s *Scheduler[T]) Deadline() time.Duration { return s.earliest }

// Awaited lists the runners that something waits for.
func (s *Scheduler[T]) Awaited() iter.Seq[T] { return maps.Keys(s.timed) }

// Expire calls overdue for each running task whose deadline has passed. That must set or clear the deadline.
func (s *Scheduler[T]) Expire(overdue func(T) error) error {
	now, stalled := s.now(), s.stalled
	s.earliest, s.stalled = never, nil
	for d := range stalled {
		if err := d.Schedule(); err != nil {
			return err
		}
	}
	for t := range s.timed {
		switch e := t.entity(); {
		case e.deadline > now:
			s.earliest = min(s.earliest, e.deadline)
		case !e.InProgram():
			delete(s.timed, t) // the end of its call is a point
		default:
			if err := overdue(t); err != nil {
				return err
			}
		}
	}
	return nil
}

// SetDeadline has Expire look at the runner t after a time.
func (d *Domain[T]) SetDeadline(t T, after time.Duration) {
	s, e := d.scheduler, t.entity()
	e.deadline = s.now() + after
	s.timed[t], s.earliest = true, min(s.earliest, e.deadline)
}

// ClearDeadline undoes SetDeadline.
func (d *Domain[T]) ClearDeadline(t T) { delete(d.scheduler.timed, t) }
