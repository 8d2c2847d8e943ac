package record

import (
	"cmp"
	"errors"
	"time"

	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// commitInterval bounds what is lost if the recorder is killed.
const commitInterval = 400 * time.Millisecond

func (r *recorder) loop() error {
	nextCommit := tracee.Now() + commitInterval
	for len(r.table.Processes) > 0 && !(detacher{r}).ready() {
		stop, err := r.tracer.Wait(min(r.scheduler.Deadline(), nextCommit, r.journal.Deadline(), r.handoffs.Deadline(),
			r.processor.Deadline(), r.snapshots.Deadline(), r.transfers.Deadline(), r.parallel.Deadline(), r.async.Deadline()))
		timedOut := errors.Is(err, tracee.ErrTimeout)
		if err == nil {
			err = r.onStop(stop)
		}
		now := tracee.Now()
		r.transfers.Expire(now)
		if now >= r.async.Deadline() {
			r.async.Poll(now)
		}
		if now >= r.processor.Deadline() {
			r.processor.Scatter()
		}
		if proc.Tolerable(err) && now >= r.handoffs.Deadline() {
			err = r.handoffs.Poll()
		}
		if proc.Tolerable(err) && timedOut {
			err = r.counters.Sample(r.scheduler.Awaited(), now)
		}
		if proc.Tolerable(err) && now >= r.scheduler.Deadline() {
			err = r.scheduler.Expire(func(t *proc.Task) error { return proc.IgnoreDeath(r.onDeadline(t)) })
		}
		if proc.Tolerable(err) && now >= r.journal.Deadline() {
			err = r.journal.Drain(now)
		}
		if proc.Tolerable(err) && now >= nextCommit {
			nextCommit = now + commitInterval
			r.counters.AskForReviews()
			err = r.commit()
		}
		if proc.Tolerable(err) {
			err = r.parallel.Tend(now)
		}
		if proc.Tolerable(err) {
			err = r.snapshots.Tend(now, r.ending || detacher{r}.due())
		}
		if err := cmp.Or(proc.IgnoreDeath(err), r.scheduler.Err(), r.out.MustStop(), r.failsafe.Err()); err != nil {
			return err
		}
	}
	return nil
}

// commit makes everything so far replayable, whatever happens to the recorder.
func (r *recorder) commit() error {
	for _, t := range r.table.Tasks {
		if t.InProgram() {
			if err := r.journal.FlushRunning(t); !proc.Tolerable(err) {
				return err
			}
		}
	}
	r.out.Commit()
	return nil
}

// onStop learns what the agent has done up to a stop, handles the stop, and sees to it that someone has the turn.
func (r *recorder) onStop(stop tracee.Stop) error {
	t := r.table.Tasks[stop.Tid]
	if t == nil || t.Space == nil {
		return r.dispatch(stop)
	}
	s := t.Space
	if err := r.handoffs.CatchUp(s); !proc.Tolerable(err) {
		return err
	}
	if err := r.dispatch(stop); !proc.Tolerable(err) {
		return err
	}
	return r.handoffs.Settle(s.Domain)
}

// dispatch handles a stop now, or leaves it pending until its task has the turn.
func (r *recorder) dispatch(stop tracee.Stop) error {
	t := r.table.Tasks[stop.Tid]
	if diag.Stops {
		diag.Printf("thread %d stopped for %v", stop.Tid, stop)
	}
	switch {
	case stop.Kind == tracee.Execed:
		return r.onExec(stop.Tid)
	case t == nil && r.snapshots.IsFork(stop.Tid):
		return r.snapshots.OnForkStop(stop)
	case t == nil:
		return r.onStranger(stop)
	case stop.Kind == tracee.Exiting:
		return r.onExiting(t)
	case stop.Kind == tracee.Exited:
		return r.onExited(t, stop.Status)
	case t.State() == sched.Ahead:
		return r.parallel.OnStop(t, stop)
	case r.handoffs.Inside(t):
		return r.onStopInside(t, stop)
	case stop.Kind == tracee.GroupStopped:
		return r.onGroupStop(t, stop.Signal)
	case !t.HasTurn():
		t.PendingStop = stop
		return r.enqueue(t)
	}
	return r.handle(t, stop)
}

// handle deals with the stop of a task that has the turn.
func (r *recorder) handle(t *proc.Task, stop tracee.Stop) error {
	t.Move(sched.Stopped)
	if err := r.snapshots.SupplyXstate(t); err != nil {
		return err
	}
	if r.handoffs.Inside(t) && !stop.Dying() {
		return r.takeOver(t)
	}
	switch stop.Kind {
	case tracee.CallEntered:
		return r.onEntry(t)
	case tracee.CallReturned:
		return r.onReturn(t)
	case tracee.Spawned:
		return r.onSpawn(t)
	case tracee.Signalled:
		return r.onSignal(t)
	case tracee.Interrupted:
		return r.onInterrupt(t)
	}
	return r.dispatch(stop)
}
