package proc

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// PrepareCredentials returns the role of the calls that change a thread's ids. The kernel then makes
// its process undumpable, which locks out a recorder that lacks CAP_SYS_PTRACE.
func PrepareCredentials(warn func(format string, args ...any)) func(*Task, *Call) error {
	return func(t *Task, c *Call) error {
		c.OnSuccess(func(*trace.Event) error {
			if !t.Tid.LockedOut() {
				return nil
			}
			t.Space.Undumpable = true
			_, err := t.Inject(agent.Call{Nr: unix.SYS_PRCTL, Args: linux.Args{unix.PR_SET_DUMPABLE, 1}})
			if err == nil && t.Tid.LockedOut() {
				warn("%s changed only some of its ids, so replay may lack its output or diverge: %v", t.Space.Exe, tracee.ErrLockedOut)
			}
			return err
		})
		return nil
	}
}
