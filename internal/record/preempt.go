package record

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/record/transfer"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func (r *recorder) onInterrupt(t *proc.Task) error {
	t.Nudged = false
	if err := t.LoadRegs(); err != nil {
		return err
	}
	if callTrapped(t) {
		return r.resume(t)
	}
	if cutShortInAgent(t) {
		return r.adoptTransfer(t)
	}
	if agent.InCall(t.Regs.PC()) && t.HideWakeUp() || t.WokenInAgent() {
		if err := r.adoptCall(t); err != nil {
			return err
		}
	}
	if t.AtPoint() {
		return r.proceed(t)
	}
	raised, err := t.FaultPending()
	switch {
	case err != nil:
		return err
	case raised:
		return r.resume(t)
	case !t.InAgent() && r.counters.FindSpin(t) && !t.StopRequested:
		t.Space.Domain.NoteSpinning(true)
		return r.stopSoon(t)
	case !t.StopRequested:
		return r.resume(t)
	case t.InAgent():
		return r.stopSoon(t)
	case !t.Overdue: // the interrupt was for something else
		return r.resume(t)
	}
	return r.preempt(t)
}

// adoptCall takes an interrupted call out of the agent, and records it as if it had been traced.
func (r *recorder) adoptCall(t *proc.Task) error {
	if err := r.adopt(t); err != nil {
		return err
	}
	return r.finishCall(t)
}

func cutShortInAgent(t *proc.Task) bool {
	return agent.InCall(t.Regs.PC()) && (transfer.IsShort(t) || async.MayHaveBeenCut(t))
}

// adoptTransfer takes a call that we may have cut short out of the agent, and lets it go on as a traced one.
func (r *recorder) adoptTransfer(t *proc.Task) error {
	if err := r.adopt(t); err != nil {
		return err
	}
	t.Nudged = true
	return r.afterAttempt(t, false)
}

// adopt makes the call that has just returned to the agent t's traced call.
func (r *recorder) adopt(t *proc.Task) error {
	result := t.Regs.Rax
	if _, err := t.Space.Agent.Leave(&t.Regs); err != nil {
		return err
	}
	if err := t.Space.Agent.ForgetAll(); err != nil { // it may have taken the descriptor to be non-blocking
		return err
	}
	t.Regs = proc.EntryRegs(t.Regs)
	c := r.beginCall(t)
	c.Outputs.PlanInPlace(t, &t.Space.Scratch, c.Row, c.Args)
	c.Backdate(t.Space.Agent.Waited())
	t.Regs.Rax = result
	return t.StoreRegs()
}

// stopSoon gets a task that is somewhere in the program, or in the agent, to stop soon.
func (r *recorder) stopSoon(t *proc.Task) error {
	if err := r.requestStop(t); err != nil {
		return err
	}
	if agent.Retest(&t.Regs) {
		if err := t.StoreRegs(); err != nil {
			return err
		}
	}
	return r.resume(t)
}

// preempt stops t at a moment, unless a better point turns up first.
func (r *recorder) preempt(t *proc.Task) error {
	return r.stopAtMoment(t, func() (*trace.Moment, error) { return t.Space.Namer.Name(t.Thread, t.Process.Tgid, &t.Regs) })
}

// stopAtMoment records the moment to which name takes t, or else handles the stop that came first.
func (r *recorder) stopAtMoment(t *proc.Task, name func() (*trace.Moment, error)) error {
	if t.Regs.Arch() != t.Space.Arch {
		r.warn("the program jumps between 32-bit and 64-bit code; replay may diverge")
	}
	if err := r.counters.Ask(t); err != nil { // a loop that a counter covers whole has no place for a moment
		return err
	}
	if r.searches(t) {
		if err := r.search.Disarm(t); err != nil {
			return err
		}
	}
	var m *trace.Moment
	// Elapsed time would count the thread's own progress, and waits for a busy core.
	began := proc.OwnCPUTime()
	err := r.ptrace.WithoutDebugRegs(t, func() (err error) {
		m, err = name()
		return err
	})
	t.Nudged = true
	if err != nil {
		return r.followDiversion(t, err)
	}
	if err := t.RepairIgnoredTrap(); err != nil {
		return err
	}
	cost := proc.OwnCPUTime() - began + t.Space.Namer.Faults
	t.Space.Domain.NoteMoment(cost, t.Space.Namer.Spinning)
	r.Stats.Moments++
	if t.Space.Namer.Incomplete {
		r.warn("%s has a writable mapping that is too large to search before Linux 6.7; replay may diverge where one of its threads was interrupted", t.Space.Exe)
	}
	m.Nanos = int64(tracee.Now() - t.Resumed)
	e := r.journal.Begin(trace.KindPause, trace.AtMoment)
	e.Regs, e.Moment = &t.Regs, m
	if err := r.counters.AtMoment(t, e, cost); err != nil {
		return err
	}
	if r.searches(t) {
		r.search.AtMoment(t, e)
	}
	r.parallel.NotePreempted(t, t.Space.Namer.Spinning)
	return r.recordPoint(t, e)
}

// followDiversion handles the stop that came while t was being stepped, if err is one, and otherwise returns err.
func (r *recorder) followDiversion(t *proc.Task, err error) error {
	if diverted, ok := errors.AsType[moment.Diverted](err); ok {
		t.Move(sched.Running)
		return r.dispatch(diverted.Stop)
	}
	return err
}

// onStopInside handles the stop of a task that has left the turn within the agent.
func (r *recorder) onStopInside(t *proc.Task, stop tracee.Stop) (err error) {
	r.handoffs.NoteStop(t, stop)
	t.Nudged = t.Nudged || stop.Kind == tracee.Signalled || stop.Kind == tracee.Interrupted
	if stop.Kind == tracee.GroupStopped {
		if t.HasTurn() {
			t.Move(sched.Stopped)
			t.Move(sched.InAgent)
		}
		return r.onGroupStop(t, stop.Signal)
	}
	if err := t.LoadRegs(); err != nil {
		return err
	}
	why, onPurpose := agent.StopReason(t.Regs.Rdi), stop.Kind == tracee.CallEntered
	if stop.Kind == tracee.Signalled {
		if onPurpose, err = r.onSignalInside(t); err != nil {
			return err
		}
		why = agent.ToFinishWithTurn
	}
	if onPurpose && why != agent.ToFinish {
		if err := r.handoffs.Reclaim(t.Space); err != nil {
			return err
		}
	}
	switch {
	case t.HasTurn():
		return r.handle(t, stop)
	case onPurpose && why != agent.ToPassTurn:
		t.PendingStop = tracee.Stop{Tid: t.Tid, Kind: tracee.CallEntered}
		return r.enqueue(t)
	case !onPurpose || t.HasPendingSignal():
		// The kernel's own way to restart a call would not let a signal in, nor always shorten a timeout.
		err = r.handoffs.Recall(t)
		if agent.Recall(&t.Regs) {
			err = errors.Join(err, t.StoreRegs())
		}
	}
	if err := errors.Join(err, t.Continue(0)); !proc.Tolerable(err) {
		return err
	}
	return t.Space.Domain.Schedule()
}

// takeOver finishes what t began within the agent, now that it is stopped and has been given the turn.
func (r *recorder) takeOver(t *proc.Task) error {
	outcome, err := r.handoffs.TakeOver(t)
	c := t.Call
	switch {
	case err != nil:
		return err
	case c == nil: // it only gave way
		if err := t.Park(&t.Regs); err != nil {
			return err
		}
		return r.proceed(t)
	case proc.WasInterrupted(outcome.Result):
		// The call has done nothing, and starts again as a traced one. Such a thread has stopped at the entry to a call.
		c.Backdate(outcome.Waited)
		c.Retry(outcome.Result)
		if err := t.StoreRegs(); err != nil {
			return err
		}
		return r.startCall(t)
	}
	t.Regs.Rax = uint64(outcome.Result)
	c.Backdate(outcome.Waited)
	if flow := c.Row.Flow; flow != nil && (flow.Sends || flow.Flags != 0) && transfer.IsShort(t) {
		if err := r.planOutputs(t, c); err != nil {
			return err
		}
		if err := errors.Join(c.Outputs.Preload(outcome.Writes), t.Park(&t.Regs)); err != nil {
			return err
		}
		return r.afterAttempt(t, flow.Sends) // a receive can be short for good, as at a message with descriptors
	}
	if len(outcome.Writes) > 0 {
		if err := r.parallel.Quiet(t); err != nil {
			return err
		}
	}
	for i := range outcome.Writes {
		op := &outcome.Writes[i]
		if stored := t.Space.Mem.Store(op.Addr, op.Data); stored < len(op.Data) {
			fault := proc.Refuse(unix.EFAULT)
			t.Regs.Rax, op.Data = uint64(fault), op.Data[:stored]
			r.warnOfLostData(c)
		}
	}
	c.Then(func(e *trace.Event) error {
		e.Ops = append(e.Ops, outcome.Writes...)
		return nil
	})
	if err := t.Park(&t.Regs); err != nil {
		return err
	}
	return r.completeCall(t)
}
