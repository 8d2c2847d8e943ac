package record

import (
	"bytes"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// A role prepares a call for which copying outputs is not enough.
type role func(r *recorder, t *task, c *call) error

var roles map[linux.Role]role

func init() {
	roles = map[linux.Role]role{
		linux.RoleMmap:           (*recorder).prepareMmap,
		linux.RoleMunmap:         (*recorder).prepareMunmap,
		linux.RoleMprotect:       (*recorder).prepareMprotect,
		linux.RoleMremap:         (*recorder).prepareMremap,
		linux.RoleMadvise:        (*recorder).prepareMadvise,
		linux.RoleWipeOnFork:     (*recorder).prepareWipeOnFork,
		linux.RoleBrk:            (*recorder).prepareBrk,
		linux.RoleStackLimit:     (*recorder).prepareStackLimit,
		linux.RoleOpenHow:        (*recorder).prepareOpenHow,
		linux.RoleRequeueWait:    (*recorder).prepareRequeueWait,
		linux.RoleRequeue:        (*recorder).prepareRequeue,
		linux.RoleShmat:          (*recorder).prepareShmat,
		linux.RoleShmdt:          (*recorder).prepareShmdt,
		linux.RolePoke:           (*recorder).preparePoke,
		linux.RoleClone:          (*recorder).prepareClone,
		linux.RoleExec:           (*recorder).prepareExec,
		linux.RoleExit:           (*recorder).prepareDeparture,
		linux.RoleTidAddress:     (*recorder).prepareTidAddress,
		linux.RoleSigreturn:      (*recorder).prepareSigreturn,
		linux.RoleSigaction:      (*recorder).prepareSigaction,
		linux.RoleClose:          (*recorder).prepareClose,
		linux.RoleDup:            (*recorder).prepareClose,
		linux.RoleDescriptors:    (*recorder).prepareClose,
		linux.RoleGetAffinity:    (*recorder).prepareGetAffinity,
		linux.RoleSetAffinity:    (*recorder).prepareSetAffinity,
		linux.RoleShmget:         (*recorder).prepareShmget,
		linux.RoleFilter:         (*recorder).prepareFilter,
		linux.RoleStrictMode:     (*recorder).prepareStrictMode,
		linux.RoleWait:           (*recorder).prepareWait,
		linux.RolePtrace:         (*recorder).preparePtrace,
		linux.RolePriorityLock:   (*recorder).preparePriorityLock,
		linux.RolePriorityUnlock: (*recorder).preparePriorityUnlock,
		linux.RoleCancelled:      func(_ *recorder, t *task, _ *call) error { return answer(t.regs.Rax) },
		linux.RolePretend:        func(*recorder, *task, *call) error { return answer(0) },
	}
}

func (r *recorder) prepareSigreturn(t *task, c *call) error {
	c.then(func(e *trace.Event) (err error) {
		e.Xstate, err = t.Xstate()
		return err
	})
	return nil
}

func (r *recorder) prepareSigaction(t *task, c *call) error {
	if action := bytes.Clone(t.space.mem.Peek(linux.Addr(c.Args[1]), sigactionSize)); len(action) == sigactionSize {
		if le.Uint64(action[8:])&saResetHand != 0 {
			action = nil // its loss would not show that we caused it
		}
		c.onSuccess(func(*trace.Event) error {
			t.process.actions[unix.Signal(c.Args[0])] = action
			return nil
		})
	}
	return nil
}

const sigactionSize, saResetHand = 32, 0x80000000

// prepareClose keeps the agent's knowledge of descriptors true. Other threads
// may run during the call, so it forgets both before and after.
func (r *recorder) prepareClose(t *task, c *call) error {
	forget := func(*trace.Event) error {
		if arg, ok := agent.FreedArgument(c.row); ok {
			return t.space.agent.Forget(uint32(c.Args[arg]))
		}
		return t.space.agent.ForgetAll()
	}
	c.then(forget)
	return forget(nil)
}
