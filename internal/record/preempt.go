package record

import (
	"errors"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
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
	case !t.StopRequested || raised:
		return r.resume(t)
	case t.InAgent():
		return r.stopSoon(t)
	}
	return r.preempt(t)
}

// adoptCall takes an interrupted call out of the agent, and records it as if it had been traced.
func (r *recorder) adoptCall(t *proc.Task) error {
	result := t.Regs.Rax
	if _, err := t.Space.Agent.Leave(&t.Regs); err != nil {
		return err
	}
	t.Regs = proc.EntryRegs(t.Regs)
	c := r.beginCall(t)
	c.Outputs.Plan(&t.Space.Scratch, c.Row, c.Args, false)
	t.Regs.Rax = result
	if err := t.StoreRegs(); err != nil {
		return err
	}
	return r.finishCall(t)
}

// stopSoon gets a task that is somewhere in the program, or in the agent, to stop soon.
func (r *recorder) stopSoon(t *proc.Task) error {
	if err := requestStop(t); err != nil {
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
	var m *trace.Moment
	// Elapsed time would count the thread's own progress, and waits for a busy core.
	began := proc.OwnCPUTime()
	err := r.ptrace.WithoutDebugRegs(t, func() (err error) {
		m, err = name()
		return err
	})
	t.Nudged = true
	if diverted, ok := errors.AsType[moment.Diverted](err); ok {
		t.Move(sched.Running)
		return r.dispatch(diverted.Stop)
	}
	if err != nil {
		return err
	}
	if err := t.RepairIgnoredTrap(); err != nil {
		return err
	}
	t.Space.Domain.NoteMoment(proc.OwnCPUTime()-began+t.Space.Namer.Faults, t.Space.Namer.Spinning)
	r.Stats.Moments++
	m.Nanos = int64(tracee.Now() - t.Resumed)
	e := r.journal.Begin(trace.KindPause, trace.AtMoment)
	e.Regs, e.Moment = &t.Regs, m
	return r.recordPoint(t, e)
}
