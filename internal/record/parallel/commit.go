package parallel

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// This file ends runs ahead. That needs no turn: no other thread has seen anything of such a run, nor it of theirs.

// OnStop handles the stop of a thread that is ahead.
func (c *Coordinator) OnStop(t *proc.Task, stop tracee.Stop) error {
	return c.phases[t.Space].onStop(t, stop, false)
}

func (p *phase) drain() error {
	for t := range p.ahead {
		if err := p.commit(t, 0); err != nil {
			return err
		}
	}
	return nil
}

// patience is how long to wait for a thread to come to a point by itself, rather than name a moment.
func (p *phase) patience() time.Duration { return min(2*p.namingCost, 5*time.Millisecond) }

// needsPoints reports whether threads have lately had to be stopped at moments, and at a high cost.
func (p *phase) needsPoints() bool {
	return p.namingCost > 2*streamPace && p.named > 4 && tracee.Now() < p.lastNamed+time.Second
}

// commit brings a thread that is ahead to a point, and writes its event.
func (p *phase) commit(t *proc.Task, patience time.Duration) error {
	th, began := p.threads[t], tracee.Now()
	run := th.began // if the turn is free, it may set off on another at once
	defer func() { p.ledger.charge(tracee.Now() - began) }()
	// It is resumed only when it is about to stop again, which another interrupt could keep it from.
	for deadline := began + patience; t.State() == sched.Ahead && th.began == run; deadline = tracee.Now() + sched.InterruptAgain {
		stop, interrupted, err := t.WaitOrInterrupt(deadline)
		t.Nudged = t.Nudged || interrupted
		if err == nil {
			err = p.onStop(t, stop, true)
		}
		if tracee.Gone(err) && t.State() == sched.Ahead { // its last stop will come, but it holds nothing
			t.Move(sched.Blocked)
		} else if !proc.Tolerable(err) {
			return err
		}
	}
	return nil
}

func (p *phase) onStop(t *proc.Task, stop tracee.Stop, mustStop bool) error {
	if stop.Dying() {
		return t.Unexpected(stop)
	}
	var info tracee.Siginfo
	if stop.Kind == tracee.Signalled {
		if err := t.Siginfo(&info); err != nil {
			return err
		}
	}
	if err := t.LoadRegs(); err != nil {
		return err
	}
	switch {
	case stop.Kind == tracee.CallEntered:
		return p.OnEntry(t)
	case info.IsTrappedCall():
		return p.OnTrappedCall(t, &info)
	case info.IsFault() && t.Regs.OrigRax == tracee.Ran || info.IsVsyscall():
		return p.onFault(t, &info, mustStop)
	case stop.Kind == tracee.GroupStopped && t.AtPoint(): // no thread is ahead when the signal is taken
		p.threads[t].began = 0
		if err := t.SetRights(tracee.AllRights); err != nil {
			return err
		}
		t.Move(sched.JobStopped)
		return p.OnGroupStop(t, stop.Signal)
	case stop.Kind == tracee.Signalled:
		if err := p.HoldSignal(t); err != nil {
			return err
		}
	case stop.Kind != tracee.Interrupted:
		return t.Unexpected(stop)
	}
	switch raised, err := t.FaultPending(); {
	case err != nil:
		return err
	case raised || !mustStop && !t.HasPendingSignal():
		return t.Continue(0)
	}
	p.threads[t].launch = !t.HasPendingSignal()
	if t.AtPoint() {
		p.threads[t].began = 0
		return p.Enqueue(t)
	}
	return p.stopAtMoment(t)
}

func (p *phase) stopAtMoment(t *proc.Task) error {
	namer, began := &p.space.Namer, proc.OwnCPUTime()
	namer.Within = p.visibleTo(t)
	m, err := namer.Name(t.Thread, t.Process.Tgid, &t.Regs)
	namer.Within, t.Nudged = p.outsideLanesAhead, true
	if diverted, ok := errors.AsType[moment.Diverted](err); ok {
		p.threads[t].launch = false
		return p.onStop(t, diverted.Stop, true)
	}
	if err != nil {
		return err
	}
	if err := t.RepairIgnoredTrap(); err != nil {
		return err
	}
	p.Stats.Moments++
	p.named++
	if tracee.Now() > p.lastNamed+time.Second {
		p.named = 1
	}
	p.lastNamed = tracee.Now()
	p.namingCost = (p.namingCost + proc.OwnCPUTime() - began + namer.Faults) / 2
	p.ledger.charge(namer.Faults)
	if namer.Spinning {
		p.ledger.charge(spinCost)
	}
	m.Nanos = int64(tracee.Now() - t.Resumed)
	e := p.Journal.Begin(trace.KindPause, trace.AtMoment)
	e.Regs, e.Moment = &t.Regs, m
	return p.RecordPoint(t, e)
}

func (p *phase) onFault(t *proc.Task, info *tracee.Siginfo, mustStop bool) error {
	// The thread with the turn may have mapped a missing page since, so that too is a point which replay finds by its registers.
	if key, denied := info.Key(); denied || info.IsUnmapped() {
		// The kernel looks the key up after the fault, and the page may have been frozen in between.
		if th := p.threads[t]; owner(key) == frozen && th.flushes != p.flushes {
			th.flushes = p.flushes
			return cmp.Or(p.restoreMask(t), t.Continue(0))
		}
		a, err := p.noteDenial(t, info, key)
		switch {
		case err != nil:
			return err
		case a == nil:
			return t.Continue(0)
		}
		return p.onDenial(t, *a, mustStop)
	}
	// The program's own fault is handled with the turn. So the thread stops there, and runs its instruction again then.
	if _, ours := agent.Trapping(t.Space.Mem.Peek(t.Regs.PC(), patch.MaxLen)); ours {
		if err := p.restoreMask(t); err != nil {
			return err
		}
	}
	undo, err := p.NoteFault(t, info)
	if err != nil {
		return err
	}
	faulted, e := t.Regs, p.Journal.Begin(trace.KindPause, trace.AtFault)
	e.Regs, e.After, e.Ops = &faulted, &t.Regs, undo
	switch {
	case info.IsVsyscall(): // the kernel has returned from it
		e.Kind, e.Syscall = trace.KindInstruction, &trace.Syscall{Nr: uint32(t.Regs.Rax), Result: -int64(unix.ENOSYS)}
		t.Regs.Rip, t.Regs.Rsp = uint64(info.Addr()), t.Regs.Rsp-8
	case info.Signal() == unix.SIGTRAP: // its instruction is over
		t.AddPendingSignal(*info)
	}
	t.Regs.Eflags &^= linux.FlagResume
	p.threads[t].computes = false
	return p.RecordPoint(t, e)
}
