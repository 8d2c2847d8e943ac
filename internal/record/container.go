package record

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// onTrappedCall turns a call that our filter trapped, lest a container's fail it unseen, into a traced one.
func (r *recorder) onTrappedCall(t *task) error {
	entry, noCall := t.regs, -int64(unix.ENOSYS)
	entry.Rax = uint64(noCall)
	if err := t.repairAction(unix.SIGSYS); err != nil {
		return err
	}
	// An injection ends at the entry to a call, which can become any other.
	if _, err := t.inject(agent.Call{Nr: unix.SYS_GETPID}); err != nil {
		return err
	}
	if err := t.SetRegs(&entry); err != nil {
		return err
	}
	return r.onEntry(t)
}

// callTrapped reports whether a stop has overtaken such a trap.
func (t *task) callTrapped() bool {
	if !tracee.Trapped(t.regs.OrigRax, t.regs.Rdi) {
		return false
	}
	raised, _ := t.FaultPending() // a death shows up as a stop
	return raised
}
