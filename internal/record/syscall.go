package record

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async/uring"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/record/transfer"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func (r *recorder) beginCall(t *proc.Task) *proc.Call {
	c := t.BeginCall()
	if c.Row != proc.UnknownCall {
		r.Stats.noteTraced(uint64(c.Nr))
	}
	return c
}

// onEntry handles a task that has stopped on its way into a system call.
func (r *recorder) onEntry(t *proc.Task) error {
	if t.Call != nil { // it was postponed
		return r.startCall(t)
	}
	if err := t.LoadRegs(); err != nil {
		return err
	}
	first := signalComesFirst(t)
	if err := t.UnmaskTimers(); err != nil {
		return err
	}
	switch {
	case t.Regs.PC() == agent.Trapped:
		return r.onAgentStop(t)
	case first: // the thread then makes its call again
		entry := t.Regs
		t.Regs.Rip, t.Regs.Rax = t.Regs.Rip-proc.SyscallLen, t.Regs.Number()
		e := r.journal.Begin(trace.KindPause, trace.AtSyscall)
		e.Regs, e.After = &entry, &t.Regs
		return r.recordPoint(t, e)
	}
	r.beginCall(t)
	if t.State() == sched.Ahead {
		return r.postpone(t, proc.ForTurn)
	}
	if r.ptrace.ReportEntry(t) {
		return r.postpone(t, proc.ForTracer)
	}
	return r.startCall(t)
}

// signalComesFirst reports whether a pending signal is delivered before the call that t is at. A call that waits
// had better be interrupted: programs test their handler's flag and then wait, and would miss it in between.
func signalComesFirst(t *proc.Task) bool {
	// sigtimedwait would give the program the stand-in siginfo of ReleaseSignals.
	return t.HasPendingSignal() && (t.Regs.Call() == unix.SYS_RT_SIGTIMEDWAIT || !t.InStorm() && !proc.MayBlock(t.RowAtEntry()))
}

// onAgentStop handles an agent that was asked to stop, or has filled its buffer.
func (r *recorder) onAgentStop(t *proc.Task) error {
	frame, err := t.Space.Agent.Leave(&t.Regs)
	if err != nil {
		return err
	}
	e := r.journal.Begin(trace.KindPause, trace.AfterCalls)
	e.Regs = &t.Regs
	if counted, spinning := r.counters.StoppedAt(t); counted {
		r.parallel.NotePreempted(t, spinning)
	}
	if err := r.counters.AtStop(t, e); err != nil {
		return err
	}
	if err := r.journal.Emit(t, e); err != nil {
		return err
	}
	if !r.ptrace.IsTarget(t) {
		err = r.sites.AllowTSC(t, e.Calls, frame.Used)
	}
	if err := cmp.Or(err, r.mappings.Exposure(t.Space).NoteFilled(t, frame.Used), t.Park(&t.Regs)); err != nil {
		return err
	}
	return r.proceed(t)
}

// startCall lets the kernel make t's call, unless preparing it has answered or postponed it.
func (r *recorder) startCall(t *proc.Task) error {
	c := t.Call
	c.Effects, c.Echo = c.Effects[:0], nil
	if err := r.parallel.BeforeCall(t, c); err != nil {
		return err
	}
	if err := r.counters.BeforeCall(t, c); err != nil {
		return err
	}
	switch err := r.prepare(t, c).(type) { //nolint:errorlint // roles return these bare
	case nil:
	case proc.Postponement:
		return r.postpone(t, err)
	case proc.Answer:
		t.Regs.Rax = uint64(err)
		if err := t.Park(&t.Regs); err != nil {
			return err
		}
		return r.completeCall(t)
	default:
		return err
	}

	if previous := t.Interrupted; previous != nil && c.Nr == unix.SYS_RESTART_SYSCALL {
		// The kernel still has the pointers that it was given at first.
		c.Outputs, previous.Outputs = previous.Outputs, c.Outputs
	} else if err := r.planOutputs(t, c); err != nil {
		return err
	}
	t.DropInterrupted()
	t.ShortenRetry(c)
	uring.ShortenRetry(t, c)
	if err := cmp.Or(r.transfers.Start(t, c), r.processor.RedirectCoreList(t, c)); err != nil {
		return err
	}
	tracee.Mark(&t.Regs)
	if t.Regs != c.Entry {
		if err := t.StoreRegs(); err != nil {
			return err
		}
	}
	if proc.MayBlock(c.Row) {
		return r.block(t)
	}
	if err := r.parallel.BeforeOutputs(t, c); err != nil {
		return err
	}
	t.Move(sched.InKernel)
	if err := t.FinishCall(); err != nil || !c.Atomic {
		return err
	}
	stop, err := t.Wait()
	if err == nil {
		r.tracer.Unwait(stop)
	}
	return err
}

// planOutputs points the outputs of a call at scratch memory, if other threads may run while it lasts.
func (r *recorder) planOutputs(t *proc.Task, c *proc.Call) error {
	args, shared := t.Regs.Args(), proc.MayBlock(c.Row) && t.Space.Domain.Multithreaded()
	if shared && outputs.IsLongFileRead(t.Space.Mem, c.Row, args) {
		c.KeepTurn()
	} else if shared {
		live, err := c.Outputs.Redirect(t, &t.Space.Scratch, c.Row, args)
		if !agent.Refused(err) {
			t.Regs.SetArgs(live)
			return err
		}
		// Keeping the turn instead would hang a call that waits for another thread.
		remedy := "raise ulimit -v"
		if c.Row.Arch == linux.I386 {
			remedy += ", or have it leave some of its 4 GB unmapped"
		}
		r.warn("the program's limits leave no memory to hold the outputs of a blocked %s, so its trace may not replay; %s", c.Row.Name, remedy)
	}
	c.Outputs.PlanInPlace(t, &t.Space.Scratch, c.Row, args)
	return nil
}

// block lets t make a call that may wait, and gives the turn to another task meanwhile.
func (r *recorder) block(t *proc.Task) error {
	t.Space.Domain.NoteSpinning(false)
	if err := r.journal.Arrive(t); err != nil {
		return err
	}
	if err := endStopRequest(t); err != nil {
		return err
	}
	if err := t.FinishCall(); err != nil {
		return err
	}
	return giveUpTurn(t, sched.Blocked)
}

func (r *recorder) onReturn(t *proc.Task) error {
	if err := t.LoadRegs(); err != nil {
		return err
	}
	if !r.ptrace.IsTarget(t) && t.WokenInVain() {
		t.Nudged = true
	}
	return r.afterAttempt(t, false)
}

// afterAttempt completes a call that the kernel has returned from, unless tracing has cut it short; see transfer.Keeper.Returned.
func (r *recorder) afterAttempt(t *proc.Task, unwatched bool) error {
	switch next, err := r.transfers.Returned(t, unwatched); {
	case err != nil:
		return err
	case next == transfer.Waits:
		return r.block(t)
	case next == transfer.Runs:
		t.Move(sched.InKernel)
		return t.FinishCall()
	}
	return r.completeCall(t)
}

// completeCall records the end of t's call, gives t the program's registers back, and goes on.
func (r *recorder) completeCall(t *proc.Task) error {
	c, live := t.Call, t.Regs
	if c.Row.Role != linux.RoleSigreturn {
		t.Regs.RestoreArgs(&c.Entry)
		if t.WokenByUs(c) {
			t.HideWakeUp()
		}
	}
	r.async.Returned(t, c)
	t.Nudged = false
	if err := r.parallel.BeforeOutputs(t, c); err != nil {
		return err
	}
	if err := r.finishCall(t); err != nil {
		return err
	}
	var err error
	if t.Regs.OrigRax == tracee.Ran {
		err = t.Park(&t.Regs)
	} else if t.Regs != live && t.Entering() { // after an injection, the call's number would have it made again
		parked := t.Regs
		err = t.Park(&parked)
	} else if t.Regs != live {
		err = t.StoreRegs()
	}
	if err == nil && !proc.WasInterrupted(c.Result) {
		err = t.Space.Scratch.Trim(t)
	}
	if err != nil {
		return err
	}
	if err := r.releaseStreams(t); !proc.Tolerable(err) {
		return err
	}
	r.ptrace.ReportReturn(t)
	if c.Row.Role == linux.RoleYield {
		t.Space.Domain.EndSlice()
	}
	if next := r.fairness.Woken(t, c); next != nil {
		if err := r.runNext(next); !proc.Tolerable(err) {
			return err
		}
	}
	return r.proceed(t)
}

// warnOfLostData is for a call that has succeeded in scratch memory, and fails because the program's own buffer is bad.
func (r *recorder) warnOfLostData(c *proc.Call) {
	r.warn("%s was given a bad buffer, and failed with EFAULT; unlike natively, any data that it read is gone", c.Row.Name)
}

// finishCall records the end of t's call, whose result is in t.Regs.
func (r *recorder) finishCall(t *proc.Task) (err error) {
	c := t.Call
	e := &c.Event
	*e = trace.Event{Kind: trace.KindSyscall, Syscall: &c.Syscall}
	defer func() { // its data may be large
		c.Outputs.Release()
		*e = trace.Event{}
	}()
	e.Ops, c.Result = c.Outputs.Collect(int64(t.Regs.Rax))
	if c.Result != int64(t.Regs.Rax) {
		r.warnOfLostData(c)
	}
	t.Regs.Rax = uint64(c.Result)
	if len(c.Effects) > 0 && !c.Arrived { // they must follow those of earlier calls
		e.Calls, e.NumCalls, err = r.journal.CatchUp(t)
		if err != nil {
			return err
		}
	}
	caughtUp := r.journal.Seq()
	if err := c.RunEffects(e); err != nil {
		return err
	}
	if err := r.sites.Learn(t, c, e); err != nil {
		return err
	}
	if r.journal.Seq() != caughtUp { // an effect's event may have taken the calls, or their memory
		e.Calls, e.NumCalls = nil, 0
	}
	if !c.Arrived {
		e.Point, e.Regs = trace.AtSyscall, &c.Entry
	}
	e.After = &t.Regs
	if c.Row.Role != linux.RoleSigreturn {
		c.After = *proc.ResumeRegs(t.Regs)
		e.After = &c.After
	}
	if err := r.journal.Emit(t, e); err != nil {
		return err
	}
	t.EndCall()
	return nil
}
