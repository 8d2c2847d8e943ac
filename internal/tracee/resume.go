package tracee

import (
	"cmp"
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// This file lets a held thread go on; see dispatch.go.

func (t *Thread) resumeDispatched(req int, sig unix.Signal) error {
	d := t.dispatch
	if !d.held { // it is within a call, or ending
		return t.command(req, 0, uintptr(sig))
	}
	if free := t.tracer.gates.Free; !d.on {
		if err := t.configure(dispatchConfig{mode: unix.PR_SYS_DISPATCH_ON, offset: uint64(free.Start), length: free.Len()}); err != nil {
			return err
		}
		d.on = true
	}
	// Our own code stops by a getpid, whose result it does not want.
	if t.Entering() && int64(d.regs.OrigRax) >= 0 && (req == unix.PTRACE_SYSCALL || d.regs.OrigRax != unix.SYS_GETPID) {
		return t.beginCall()
	}
	if err := cmp.Or(t.giveBack(d.Withheld&^d.mask), t.loadRegs(&d.regs)); err != nil {
		return err
	}
	d.held, d.request, d.delivering = false, req, req == unix.PTRACE_SINGLESTEP && sig != 0
	err := t.command(req, 0, uintptr(sig))
	if d.Signal.Signal() != 0 && !d.Injecting {
		d.Signal = Siginfo{}
		t.tracer.keep(t)
	}
	return err
}

// giveBack makes withheld signals pending again.
func (t *Thread) giveBack(set Sigset) error {
	if set == 0 {
		return nil
	}
	t.dispatch.Withheld &^= set
	t.tracer.keep(t)
	for ; set != 0; set &= set - 1 {
		if err := t.Raise(unix.Signal(bits.TrailingZeros64(uint64(set)) + 1)); err != nil {
			return err
		}
	}
	return nil
}

// Raise sends a signal to this very thread.
func (t *Thread) Raise(sig unix.Signal) error {
	return t.Tid.Check(t.Tid.AsOwner(func() error {
		if _, _, e := unix.RawSyscall(unix.SYS_TKILL, uintptr(t.Tid), uintptr(sig), 0); e != 0 {
			return e
		}
		return nil
	}))
}

// callSeesMask reports whether the call in progress reads or changes the mask, and so is made with the program's own.
func (t *Thread) callSeesMask() bool {
	switch entry := &t.dispatch.entry; entry.OrigRax {
	case unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_EXECVE, unix.SYS_EXECVEAT, unix.SYS_RT_SIGPENDING, unix.SYS_RT_SIGTIMEDWAIT:
		return true
	default:
		return entry.CallArch() == linux.I386 && !t.dispatch.ownMask
	}
}

// waitsUnderOwnMask reports whether the call in regs replaces the mask until it returns, or until a handler is entered.
func (t *Thread) waitsUnderOwnMask(regs *linux.Regs) bool {
	row := regs.Row()
	if row == nil || row.Mask == nil {
		return false
	}
	arg := regs.Args()[row.Mask.Arg]
	if row.Mask.Indirect && arg != 0 {
		arg = row.Arch.Cut(uint64(t.savedMask(linux.Addr(arg))))
	}
	return row.Mask.Always || arg != 0
}

// beginCall has the kernel make the call in a held thread's registers. It stops when that returns.
func (t *Thread) beginCall() error {
	d, gates := t.dispatch, &t.tracer.gates
	call, gate, mask := d.regs, gates.Hold, d.mask&^Traps
	d.entry, d.ownMask = call, t.waitsUnderOwnMask(&call)
	if call.CallArch() == linux.I386 {
		gate = gates.HoldInt80
	} else {
		call.Rcx = uint64(gates.Landing) // for the kernel's quick way back
	}
	run := callRun{Thread: t, keepsInterrupts: true}
	if err := t.setKernelMask(^Sigset(0)); err != nil {
		return err
	}
	if err := run.enter(call, gate); err != nil {
		return err
	}
	if t.callSeesMask() {
		mask = d.mask
	}
	if t.callSeesMask() || d.ownMask {
		if err := t.giveBack(d.Withheld); err != nil {
			return err
		}
	}
	if err := t.setKernelMask(mask); err != nil {
		return err
	}
	frameMask := linux.Addr(call.Rsp) + ContextMask
	if call.OrigRax == unix.SYS_RT_SIGRETURN {
		d.Unmasked = t.savedMask(frameMask) & Traps
	}
	d.Phase, d.Signal = Calling, Siginfo{}
	t.tracer.keep(t)
	t.EditSavedMask(frameMask, 0, d.Unmasked)
	t.entrance.returnsTo = call.Rip
	call.Rip, call.Cs, call.OrigRax = uint64(gates.Landing), linux.Code64, call.Number()
	if err := cmp.Or(t.loadRegs(&call), run.end()); err != nil {
		return err
	}
	d.held, d.calling, d.delivering, d.request = false, true, false, unix.PTRACE_SYSCALL
	d.owedStop = run.groupStopped
	return t.command(unix.PTRACE_SYSCALL, 0, 0)
}

// StandAtEntry has a held thread stand as if it had just stopped for the call in regs.
func (t *Thread) StandAtEntry(regs *linux.Regs) { t.last, t.dispatch.regs = CallEntered, *regs }

// StandAfterCall has it stand as if that call had just returned.
func (t *Thread) StandAfterCall(regs *linux.Regs) { t.last, t.dispatch.regs = CallReturned, *regs }

// StopForSignal takes a held thread to a stop for sig, as an injected call cannot leave it in the one that it was in.
func (t *Thread) StopForSignal(sig unix.Signal) error {
	d := t.dispatch
	regs := atGate(d.regs, t.tracer.gates.Hold)
	if err := cmp.Or(t.setKernelMask(^Signals(sig)), t.Raise(sig), t.loadRegs(&regs)); err != nil {
		return err
	}
	d.raw = true
	defer func() { d.raw = false }()
	for {
		if err := t.command(unix.PTRACE_CONT, 0, 0); err != nil {
			return err
		}
		switch stop, err := t.Wait(); {
		case err != nil:
			return err
		case stop.Dying():
			return t.Unexpected(stop)
		case stop.Kind == Signalled && stop.Signal == sig:
			return t.Block(d.mask)
		}
	}
}
