package proc

import (
	"bytes"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const sigactionSize, saResetHand = 32, 0x80000000

// PrepareSigaction notes the program's handler for a signal that our own traps raise.
func PrepareSigaction(t *Task, c *Call) error {
	if action := bytes.Clone(t.Space.Mem.Peek(linux.Addr(c.Args[1]), sigactionSize)); len(action) == sigactionSize {
		if le.Uint64(action[8:])&saResetHand != 0 {
			action = nil // its loss would not show that we caused it
		}
		c.OnSuccess(func(*trace.Event) error {
			t.Process.actions[unix.Signal(c.Args[0])] = action
			return nil
		})
	}
	return nil
}

// RepairAction undoes what one of our traps does to a signal that is blocked
// or ignored: the kernel unblocks it, and resets its action.
func (t *Task) RepairAction(sig unix.Signal) error {
	action := t.Process.actions[sig]
	if action == nil || le.Uint64(action) == 0 {
		return nil
	}
	caught, ignored, err := t.Handlers()
	if err != nil || (caught | ignored).Has(sig) {
		return err
	}
	if err := t.setAction(sig, action); err != nil {
		return err
	}
	mask, err := t.Blocked()
	if err != nil || ignores(action) {
		return err
	}
	return t.Block(mask | tracee.Signals(sig))
}

func (t *Task) setAction(sig unix.Signal, action []byte) error {
	if err := t.Space.Mem.Write(agent.Strings, action); err != nil {
		return err
	}
	_, err := t.Inject(agent.Call{Nr: unix.SYS_RT_SIGACTION, Args: linux.Args{uint64(sig), uint64(agent.Strings), 0, 8}})
	return err
}

func ignores(action []byte) bool { return action != nil && le.Uint64(action) == 1 }

// RepairIgnoredTrap is RepairAction for SIGTRAP, after single steps.
func (t *Task) RepairIgnoredTrap() error {
	if !ignores(t.Process.actions[unix.SIGTRAP]) {
		return nil
	}
	return t.RepairAction(unix.SIGTRAP)
}

// Force readies t for a signal that kills it if it is fatal, blocked or ignored.
func (t *Task) Force(sig unix.Signal, fatal bool) error {
	mask, err := t.Blocked()
	if err != nil {
		return err
	}
	_, ignored, err := t.Handlers()
	if err != nil || !fatal && !(mask|ignored).Has(sig) {
		return err
	}
	if err := t.setAction(sig, make([]byte, sigactionSize)); err != nil {
		return err
	}
	return t.Block(mask &^ tracee.Signals(sig))
}
