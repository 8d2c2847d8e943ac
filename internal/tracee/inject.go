package tracee

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// RunOurs runs injected code in the stopped thread, from the registers in regs
// until it enters a traced system call, and leaves its last registers in regs.
// The caller must then Park the thread. If the code forks, child is the new process.
func (t *Thread) RunOurs(regs *linux.Regs) (child Tid, err error) {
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
