package record

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// onSignal delivers a signal if t is at a point, and otherwise keeps it pending until t is.
func (r *recorder) onSignal(t *proc.Task) error {
	var info tracee.Siginfo
	if err := t.Siginfo(&info); err != nil {
		return err
	}
	if err := t.LoadRegs(); err != nil {
		return err
	}
	if ticket, ok := info.Ticket(); ok {
		t.Redeem(&info, ticket)
	} else if info.IsTrappedCall() {
		return r.onTrappedCall(t, &info)
	} else if info.IsFault() && t.Regs.OrigRax == tracee.Ran {
		return r.onFault(t, &info)
	} else {
		t.KeepOrder(&info)
	}
	sig := info.Signal()
	caught, dropped, err := r.disposition(t, &info)
	if err != nil {
		return err
	}
	intercepted := r.ptrace.Intercepts(t, sig)
	if !intercepted && dropped {
		return r.ignore(t)
	}
	if t.WokenInAgent() {
		if err := r.adoptCall(t); err != nil {
			return err
		}
	}
	if t.AtPoint() {
		if err := r.parallel.Quiet(t); err != nil {
			return err
		}
	}
	stops := (proc.StopSignals &^ caught).Has(sig)
	switch {
	case intercepted && t.AtPoint():
		r.ptrace.ReportSignal(t, &info)
		return r.proceed(t)
	case intercepted:
	case stops && (t.AtPoint() || r.mayStopAnywhere(t, &info)):
		for _, other := range t.Space.Tasks {
			other.RunsStopped = other.RunsStopped && t.IsForeign(other)
		}
		t.Move(sched.Running)
		return t.Continue(sig)
	case t.AtPoint() && !t.CountStorm(&info):
		return r.deliver(t, &info, r.journal.Begin(trace.KindSignal, trace.Here), caught.Has(sig))
	}
	r.counters.NoteSignal(t)
	t.AddPendingSignal(info)
	if err := t.MaskTimer(&info); err != nil {
		return err
	}
	return r.stopSoon(t)
}

// mayStopAnywhere reports whether t can be stopped by job control while it has the turn. A window's snapshots need
// it at a point, and so would a sender within the recording that went on to trace it, or to share its memory.
func (r *recorder) mayStopAnywhere(t *proc.Task, info *tracee.Siginfo) bool {
	return !t.Space.Domain.Multithreaded() && r.Window == nil && r.table.Tasks[info.Sender()] == nil
}

// disposition does what a signal does merely by arriving. It returns the signals that t catches, and whether this one would be dropped.
func (r *recorder) disposition(t *proc.Task, info *tracee.Siginfo) (caught tracee.Sigset, dropped bool, err error) {
	sig := info.Signal()
	caught, ignored, err := t.Handlers()
	if sig == unix.SIGTSTP && info.Code() == tracee.CodeKernel {
		r.suspending = true
	}
	if sig == unix.SIGCONT {
		t.CancelPendingStops()
		t.Process.JobStop = 0
	}
	// The first process of a pid namespace gets only the signals that it catches.
	spared := !caught.Has(sig) && sig != unix.SIGSTOP && !info.IsFault() && t.Identity().Init
	if dropped = spared || (ignored | proc.IgnoredByDefault&^caught).Has(sig); dropped {
		t.Process.NoteDroppedSignal()
	}
	return caught, dropped, err
}

// onSignalInside keeps a signal pending for a task that has left the turn within the agent. It reports
// whether that is the agent's own fault instead, on an output that the program gave a bad address for.
func (r *recorder) onSignalInside(t *proc.Task) (fault bool, err error) {
	var info tracee.Siginfo
	if err := t.Siginfo(&info); err != nil {
		return false, err
	}
	if info.IsFault() && t.Regs.OrigRax == tracee.Ran {
		return true, t.RepairAction(info.Signal())
	}
	if ticket, ok := info.Ticket(); ok {
		t.Redeem(&info, ticket)
	} else {
		t.KeepOrder(&info)
	}
	if _, dropped, err := r.disposition(t, &info); err != nil || dropped && !r.ptrace.IsTarget(t) {
		return false, err
	}
	t.AddPendingSignal(info)
	return false, t.MaskTimer(&info)
}

// ignore drops the signal that t stopped for.
func (r *recorder) ignore(t *proc.Task) error {
	if cutShortInAgent(t) {
		return r.adoptTransfer(t)
	}
	hidden := t.HideWakeUp()
	if hidden {
		if err := t.StoreRegs(); err != nil {
			return err
		}
		if !t.InAgent() {
			e := r.journal.Begin(trace.KindPause, trace.Here)
			e.After = proc.ResumeRegs(t.Regs)
			if err := r.journal.Emit(t, e); err != nil {
				return err
			}
		}
	}
	// A restart within the agent would pass by its test, and wait the whole timeout again.
	if (t.StopRequested || hidden) && t.WokenInAgent() {
		if err := r.adoptCall(t); err != nil {
			return err
		}
		return r.proceed(t)
	}
	return r.resume(t)
}

// deliver lets the signal through, and completes e with what the kernel then does.
func (r *recorder) deliver(t *proc.Task, info *tracee.Siginfo, e *trace.Event, caught bool) error {
	r.Stats.Signals++
	t.CancelRetry()
	caught, err := r.failsafe.BeforeDelivery(t, info, caught)
	if err != nil {
		return err
	}
	e.Siginfo, e.Fatal = info[:], !caught
	if err := errors.Join(t.SetSiginfo(info), t.UnmaskTimers()); err != nil {
		return err
	}
	if !caught {
		if err := r.journal.Emit(t, e); err != nil {
			return err
		}
		t.Move(sched.InKernel)
		t.BeforeFatalSignal()
		if t.Identity().Init { // traced, it would survive its own fault
			t.Process.Kill()
			return nil
		}
		return t.Continue(info.Signal())
	}
	if err := r.async.BeforeHandler(t); err != nil {
		return err
	}
	if t.Rights() != tracee.AllRights { // the frame may lie anywhere
		if err := t.SetRights(tracee.AllRights); err != nil {
			return err
		}
	}
	stop, err := t.Step(info.Signal())
	t.ForgetRights()
	if err != nil {
		return err
	}
	if stop.Kind != tracee.Signalled {
		return t.Unexpected(stop)
	}
	if err := t.LoadRegs(); err != nil {
		return err
	}
	if stop.IsTrap() {
		t.Regs.Eflags &^= linux.FlagTrap
		if err := errors.Join(r.failsafe.AfterDelivery(t, info.Signal()), t.DivertSigreturn()); err != nil {
			return err
		}
		state, size, header := frameState(t)
		if err := r.processor.NarrowFrame(t, state, size, header); err != nil {
			return err
		}
		e.After, e.Ops = &t.Regs, t.Space.Capture(e.Ops, linux.Addr(t.Regs.Rsp), uint64(state)+size-t.Regs.Rsp)
		e.Xstate, err = t.Xstate()
		if err != nil {
			return err
		}
		return r.recordPoint(t, e)
	}
	// The frame did not fit on the stack, and the kernel raised SIGSEGV in its place.
	if err := r.journal.Emit(t, e); err != nil {
		return err
	}
	if err := t.Park(&t.Regs); err != nil {
		return err
	}
	return r.onSignal(t)
}

// frameState locates the vector registers in the frame of a handler that has
// just been entered. They come last in it, and say how long they are.
// A 32-bit frame has a header before them, in the format of fsave.
func frameState(t *proc.Task) (at linux.Addr, size uint64, header uint32) {
	const legacySize = 512
	arch, pointer := t.Regs.Arch(), uint64(8+40+23*8) // rt_sigframe.uc.uc_mcontext.fpstate, from <asm/sigcontext.h>
	if arch == linux.I386 {
		pointer, header = 8+19*4, 112 // sigframe_ia32.sc.fpstate
		if t.Regs.Rdx != 0 {          // the handler is given a siginfo
			pointer = 16 + 128 + 20 + 19*4
		}
	}
	fpstate, _ := arch.Load(t.Space.Mem, linux.Addr(t.Regs.Rsp+pointer))
	at = linux.Addr(fpstate) + linux.Addr(header)
	software, _ := t.Space.Mem.Word(at + cpu.SoftwareAt) // a magic number, then extended_size
	return at, max(software>>32, legacySize+uint64(header)) - uint64(header), header
}

func (r *recorder) onGroupStop(t *proc.Task, sig unix.Signal) error {
	if err := t.LoadRegs(); err != nil {
		return err
	}
	if t.Space != nil && !callTrapped(t) && !r.ptrace.IsTarget(t) {
		if err := t.KeepResult(); err != nil {
			return err
		}
	}
	if t.Space != nil && t.HasTurn() && t.AtPoint() && !callTrapped(t) {
		if err := endStopRequest(t); err != nil {
			return err
		}
		t.Move(sched.Stopped)
		t.Move(sched.JobStopped)
	}
	t.Process.JobStop = sig
	if t.State() == sched.JobStopped && r.ptrace.ReportGroupStop(t, sig) {
		return r.enqueue(t)
	}
	if err := t.Listen(); err != nil || t.Space == nil {
		return err
	}
	if err := t.Space.Domain.Schedule(); err != nil {
		return err
	}
	// The shell waits for us, so we stop with the program. Its SIGCONT goes to the whole job.
	// Whoever sends SIGSTOP may continue the program alone, unless it answers Ctrl-Z.
	if t.Tid == r.root.Tgid && r.Attach == nil && (sig != unix.SIGSTOP || r.suspending) {
		r.suspending = false
		return unix.Kill(os.Getpid(), unix.SIGSTOP)
	}
	return nil
}
