package tracee

import (
	"cmp"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// RunOurs runs injected code in the stopped thread, from the registers in regs
// until it enters a traced system call, and leaves its last registers in regs.
// The caller must then Park the thread. If the code forks, child is the new process.
func (t *Thread) RunOurs(regs *linux.Regs) (child Tid, err error) {
	defer t.injecting()()
	regs.Eflags &^= linux.FlagTrap
	regs.Cs = linux.Code64 // even in a 32-bit program
	if err := t.Park(regs); err != nil {
		return 0, err
	}
	for sig := unix.Signal(0); ; {
		if err := t.Continue(sig); err != nil {
			return 0, err
		}
		stop, err := t.Wait()
		sig = 0
		switch {
		case err != nil:
			return 0, err
		case stop.Kind == CallEntered:
			return child, t.Regs(regs)
		case stop.Kind == Spawned:
			msg, err := t.Message()
			if err != nil {
				return 0, err
			}
			child = Tid(msg)
		case stop.Kind == GroupStopped:
			// Taking the stop again later keeps job control whole.
			defer t.Interrupt() //nolint:errcheck // a death shows up as a stop
		case stop.Kind == Signalled && stop.Signal == unix.SIGSTOP && t.PutsOffStop:
			defer t.stopAgain()
		case stop.Kind == Signalled && stop.Signal == unix.SIGSTOP:
			sig = unix.SIGSTOP
		case stop.Dying(), stop.Kind == Signalled && Faults.Has(stop.Signal):
			return 0, fmt.Errorf("in an injected call: %w", t.Unexpected(stop))
		}
	}
}

// stopAgain gives back a SIGSTOP, unless a SIGCONT has cancelled it. A death shows up as a stop.
func (t *Thread) stopAgain() {
	if !t.ContinuePending() {
		_, _, _ = unix.RawSyscall(unix.SYS_TKILL, uintptr(t.Tid), uintptr(unix.SIGSTOP), 0)
	}
}

// atGate returns registers with which a thread makes a harmless call, by the instruction at gate.
func atGate(regs linux.Regs, gate linux.Addr) linux.Regs {
	regs.Rip, regs.Cs, regs.Rax, regs.OrigRax = uint64(gate), linux.Code64, unix.SYS_GETPID, Ran
	regs.Eflags &^= linux.FlagTrap
	return regs
}

// callRun moves a thread from one system call stop to the next.
type callRun struct {
	*Thread
	keepsInterrupts bool // they are repeated at the end, as job control always is
	interrupted     bool
	groupStopped    bool
}

// enter runs the thread to the entry to a call at gate, which the caller then replaces.
func (r *callRun) enter(regs linux.Regs, gate linux.Addr) error {
	regs = atGate(regs, gate)
	if err := r.loadRegs(&regs); err != nil {
		return err
	}
	for {
		if err := r.next(); err != nil {
			return err
		}
		if entering, err := r.AtEntry(); entering || err != nil { // or else it has only left an earlier call
			return err
		}
	}
}

// AtEntry tells the two stops apart that FinishCall can lead to, when there is no filter.
func (t *Thread) AtEntry() (bool, error) {
	const entryMessage = 1 // PTRACE_EVENTMSG_SYSCALL_ENTRY
	var message uint64
	err := t.request(unix.PTRACE_GETEVENTMSG, 0, unsafe.Pointer(&message))
	return message == entryMessage, err
}

// next runs the thread to its next entry or exit. Its signals must be blocked.
func (r *callRun) next() error {
	if d, last := r.dispatch, r.last; d != nil {
		d.raw = true
		defer func() {
			d.raw = false
			if r.last != Exiting {
				r.last = last
			}
		}()
	}
	for sig := unix.Signal(0); ; {
		if err := r.command(unix.PTRACE_SYSCALL, 0, uintptr(sig)); err != nil {
			return err
		}
		stop, err := r.Wait()
		sig = 0
		switch {
		case err != nil || stop.Kind == CallReturned:
			return err
		case stop.Kind == GroupStopped, stop.Kind == Interrupted && r.keepsInterrupts:
			r.interrupted, r.groupStopped = true, r.groupStopped || stop.Kind == GroupStopped
		case stop.Kind == Signalled && stop.Signal == unix.SIGSTOP && r.PutsOffStop:
			defer r.stopAgain()
		case stop.Kind == Signalled && stop.Signal == unix.SIGSTOP:
			sig = unix.SIGSTOP
		case stop.Kind != Interrupted:
			return fmt.Errorf("in an injected call: %w", r.Unexpected(stop))
		}
	}
}

func (r *callRun) end() error {
	if r.interrupted {
		return r.Interrupt()
	}
	return nil
}

// MakeCall has a stopped thread make one call, by the syscall instruction at gate, and leaves its registers afterwards in regs.
// It needs no agent, and raises no signal. Unless the thread is held, the caller must block signals, and then set the registers.
func (t *Thread) MakeCall(regs *linux.Regs, gate linux.Addr, nr uint64, args linux.Args) (err error) {
	if t.Gated() {
		if err := t.setKernelMask(^Sigset(0)); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, t.Block(t.dispatch.mask)) }()
	}
	run := callRun{Thread: t, keepsInterrupts: t.Gated()}
	if err := run.enter(*regs, gate); err != nil {
		return err
	}
	*regs = atGate(*regs, gate+2)
	regs.OrigRax = nr
	regs.SetArgs(args)
	if err := t.loadRegs(regs); err != nil {
		return err
	}
	if err := run.next(); err != nil {
		return err
	}
	return cmp.Or(t.request(unix.PTRACE_GETREGS, 0, unsafe.Pointer(regs)), run.end())
}
