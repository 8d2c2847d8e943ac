package proc

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const sigactionSize, saResetHand = 32, 0x80000000

// PrepareSigaction notes the program's handler for a signal that our own traps raise.
func PrepareSigaction(t *Task, c *Call) error {
	if action := t.newAction(c); len(action) == sigactionSize {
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

// ourTraps are the signals that our own traps raise.
var ourTraps = []unix.Signal{unix.SIGILL, unix.SIGSEGV, unix.SIGSYS, unix.SIGTRAP}

// Inherit notes which of those the first process has been given as ignored.
func (p *Process) Inherit(ignored tracee.Sigset) {
	for _, sig := range ourTraps {
		if ignored.Has(sig) {
			p.actions[sig] = append([]byte{1}, make([]byte, sigactionSize-1)...)
		}
	}
}

// NoteStandIn is told whether the kernel now has a handler of ours for a signal that the program does not catch.
func (p *Process) NoteStandIn(sig unix.Signal, standsIn, ignored bool) {
	bit := tracee.Signals(sig)
	p.standIns, p.ignoredTraps = p.standIns&^bit, p.ignoredTraps&^bit
	if standsIn {
		p.standIns |= bit
	}
	if standsIn && ignored {
		p.ignoredTraps |= bit
	}
}

// Handlers returns the signals that the program catches, and those that it ignores.
func (t *Task) Handlers() (caught, ignored tracee.Sigset, err error) {
	caught, ignored, err = t.Thread.Handlers()
	return caught &^ t.Process.standIns, ignored | caught&t.Process.ignoredTraps, err
}

// WatchMask is told that t begins a program. If that has inherited one of those signals as blocked, all its changes to
// its mask are traced from now on: with no handler to lose, nothing else would show that a trap has unblocked the signal.
func (t *Task) WatchMask() error {
	mask, err := t.Blocked()
	t.Process.watchesMask, t.signals.blocked = mask&tracee.Signals(ourTraps...) != 0, 0
	if err != nil || !t.Process.watchesMask {
		return err
	}
	return t.declineMaskCalls()
}

func (t *Task) declineMaskCalls() error {
	return t.Space.Agent.Decline(func(nr uint32) bool { return nr == unix.SYS_RT_SIGPROCMASK })
}

// ExpectTraps is told that t is about to run on from a point, with debug registers of ours. Its process's mask is watched from now on.
func (t *Task) ExpectTraps() error {
	if t.Process.watchesMask {
		return nil
	}
	t.Process.watchesMask = true
	return errors.Join(t.declineMaskCalls(), t.NoteMask())
}

// RepairTrap is RepairAction for a debug register's trap, after ExpectTraps.
func (t *Task) RepairTrap() error {
	if !t.signals.blocked.Has(unix.SIGTRAP) && !ignores(t.Process.actions[unix.SIGTRAP]) {
		return nil
	}
	if err := t.RepairAction(unix.SIGTRAP); err != nil {
		return err
	}
	t.Regs.OrigRax = tracee.Ran
	return t.StoreRegs()
}

// NoteMask is told that t is about to run on from a point.
func (t *Task) NoteMask() (err error) {
	if t.Process.watchesMask {
		t.signals.blocked, err = t.Blocked()
	}
	return err
}

// RepairAction undoes what one of our traps does to a signal that is blocked
// or ignored: the kernel unblocks it, and resets its action.
func (t *Task) RepairAction(sig unix.Signal) error {
	blocked := t.signals.blocked.Has(sig)
	if action := t.Process.actions[sig]; action != nil && le.Uint64(action) != 0 {
		caught, ignored, err := t.Handlers()
		if err != nil || (caught | ignored).Has(sig) {
			return err
		}
		if err := t.setAction(sig, action); err != nil {
			return err
		}
		blocked = blocked || !ignores(action)
	}
	if !blocked {
		return nil
	}
	mask, err := t.Blocked()
	if err != nil {
		return err
	}
	return t.Block(mask | tracee.Signals(sig))
}

// Reblock is RepairAction for a signal that is known to have been blocked.
func (t *Task) Reblock(sig unix.Signal) error {
	known := t.signals.blocked
	t.signals.blocked |= tracee.Signals(sig)
	defer func() { t.signals.blocked = known }()
	return t.RepairAction(sig)
}

func (t *Task) setAction(sig unix.Signal, action []byte) error {
	if le.Uint64(action[8:])&saIA32 != 0 {
		return t.setAction386(sig, action)
	}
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
