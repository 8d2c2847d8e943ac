package record

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func (t *task) inAgent() bool { return agent.Region.Contains(t.regs.PC()) && t.regs.PC() < agent.Stubs }

// atPoint reports whether t has run nothing since its last event.
func (t *task) atPoint() bool { return t.regs.OrigRax != tracee.Ran && !t.inAgent() }

// wokenInAgent reports whether t was blocked in an untraced call, which has done nothing yet.
func (t *task) wokenInAgent() bool {
	return t.regs.OrigRax != tracee.Ran && agent.InCall(t.regs.PC()) && linux.IsRestart(int64(t.regs.Rax))
}

// entryRegs turns registers that stand before a system call into those at its entry stop.
func entryRegs(regs linux.Regs) linux.Regs {
	noCall := -int64(unix.ENOSYS)
	regs.Rip += syscallLen
	regs.OrigRax, regs.Rax, regs.Rcx, regs.R11 = regs.Rax, uint64(noCall), regs.Rip, regs.Eflags
	return regs
}

// adoptCall takes an interrupted call out of the agent, and records it as if it had been traced.
func (r *recorder) adoptCall(t *task) error {
	result := t.regs.Rax
	if _, err := t.space.agent.Leave(&t.regs); err != nil {
		return err
	}
	t.regs = entryRegs(t.regs)
	c := r.newCall(t)
	c.outputs.plan(t.space, c.row, c.Args, false)
	t.regs.Rax = result
	if err := t.SetRegs(&t.regs); err != nil {
		return err
	}
	return r.finishCall(t)
}

// hasten gets a task that is somewhere in the program, or in the agent, to stop soon.
func (r *recorder) hasten(t *task) error {
	if err := r.ask(t); err != nil {
		return err
	}
	if agent.Retest(&t.regs) {
		if err := t.SetRegs(&t.regs); err != nil {
			return err
		}
	}
	return r.resume(t)
}

func (r *recorder) onInterrupt(t *task) error {
	t.nudged = false
	if err := t.Regs(&t.regs); err != nil {
		return err
	}
	if t.callTrapped() {
		return r.resume(t)
	}
	if agent.InCall(t.regs.PC()) && t.hideWakeUp() || t.wokenInAgent() {
		if err := r.adoptCall(t); err != nil {
			return err
		}
	}
	if t.atPoint() {
		return r.proceed(t)
	}
	raised, err := t.FaultPending()
	switch {
	case err != nil:
		return err
	case !t.asked || raised:
		return r.resume(t)
	case t.inAgent():
		return r.hasten(t)
	}
	return r.preempt(t)
}

// preempt stops t at a moment, unless a better point turns up first.
func (r *recorder) preempt(t *task) error {
	return r.stopAt(t, func() (*trace.Moment, error) { return t.space.namer.Name(t.Thread, t.process.pid, &t.regs) })
}

func (r *recorder) stopAt(t *task, name func() (*trace.Moment, error)) error {
	d, began := t.space.domain, ownCPUTime()
	m, err := withoutTriggers(t, name)
	t.nudged = true
	if restoreErr := t.restoreIgnoredTrap(err == nil); restoreErr != nil {
		return restoreErr
	}
	if diverted, ok := errors.AsType[moment.Diverted](err); ok {
		t.mode = inProgram
		return r.dispatch(diverted.Stop)
	}
	if err != nil {
		return err
	}
	// Elapsed time would count the thread's own progress, and waits for a busy core.
	d.namingCost = (d.namingCost + ownCPUTime() - began) / 2
	d.spinning = t.space.namer.Spinning
	r.Stats.Moments++
	m.Nanos = int64(tracee.Now() - t.resumed)
	e := r.begin(trace.KindPause, trace.AtMoment)
	e.Regs, e.Moment = &t.regs, m
	return r.pause(t, e)
}

// ownCPUTime is the time for which the tracer's thread has run.
func ownCPUTime() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ts)
	return time.Duration(ts.Nano())
}
