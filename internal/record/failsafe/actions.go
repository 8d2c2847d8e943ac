package failsafe

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// The ledger has the program's actions, and rt_sigaction is answered from there. The kernel makes each frame
// as the program has asked, but for the stand-in, and the recorder then moves the thread to the real handler.

const lastSignal unix.Signal = 64

// takeActions learns the actions of a process that has just got the agent, and installs their stand-ins.
func (k *Keeper) takeActions(t *proc.Task, running bool) error {
	p := k.processes[t.Process]
	_, ignored, err := t.Thread.Handlers()
	if err != nil {
		return err
	}
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		action := &p.Actions[sig-1]
		switch {
		case running:
			if _, err := call(t, unix.SYS_RT_SIGACTION, uint64(sig), 0, uint64(agent.Strings), 8); err != nil {
				return err
			}
			*action, _ = tracee.ReadSigaction(t.Space.Mem, agent.Strings)
		case ignored.Has(sig) || p.StandsIn(sig) && action.Ignores(): // an exec keeps only that
			*action = tracee.Sigaction{Handler: tracee.SigIgnore}
		default:
			*action = tracee.Sigaction{}
		}
	}
	p.Bare = t.Space.Arch == linux.I386 // its frames would lead to the stand-in as 32-bit code
	k.putProcess(t.Process)
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		if p.StandsIn(sig) || tracee.Traps.Has(sig) {
			err = cmp.Or(err, k.install(t, sig))
		}
	}
	return err
}

// install gives the kernel the program's action for a signal, or its stand-in.
func (k *Keeper) install(t *proc.Task, sig unix.Signal) error {
	p, standIn := k.processes[t.Process], uint64(agent.Gates().Handler)
	action := p.Actions[sig-1]
	t.Process.NoteStandIn(sig, p.StandsIn(sig) && !action.Catches(), action.Ignores())
	switch {
	case !p.StandsIn(sig):
	case action.Catches():
		action.Handler, action.Flags = standIn, action.Flags|tracee.SaSiginfo
	default:
		action = tracee.Sigaction{Handler: standIn, Flags: tracee.SaSiginfo | tracee.SaOnStack | tracee.SaRestorer | tracee.SaRestart, Restorer: standIn}
	}
	return setAction(t, sig, action)
}

func setAction(t *proc.Task, sig unix.Signal, action tracee.Sigaction) error {
	if err := t.Space.Mem.Write(agent.Strings, action.Bytes()); err != nil {
		return err
	}
	result, err := call(t, unix.SYS_RT_SIGACTION, uint64(sig), uint64(agent.Strings), 0, 8)
	if err == nil && result != 0 {
		err = fmt.Errorf("cannot set the action of signal %d: %w", sig, unix.Errno(-result))
	}
	return err
}

// bare takes the stand-ins away from a process that is about to have 32-bit handlers, and so ties it to the recorder.
func (k *Keeper) bare(t *proc.Task) error {
	p := k.processes[t.Process]
	before, err := *p, t.Tie(true)
	p.Bare = true
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		if before.StandsIn(sig) {
			err = cmp.Or(err, k.install(t, sig))
		}
	}
	k.putProcess(t.Process)
	return err
}

func (k *Keeper) answerSigaction(t *proc.Task, c *proc.Call) error {
	sig := unix.Signal(int32(c.Args[0]))
	action, readable := tracee.ReadSigaction(t.Space.Mem, linux.Addr(c.Args[1]))
	if sig < 1 || sig > lastSignal || sig == unix.SIGKILL || sig == unix.SIGSTOP || c.Args[3] != 8 || c.Args[1] != 0 && !readable {
		return nil // the kernel refuses it, or has the answer
	}
	p := k.processes[t.Process]
	old := p.Actions[sig-1]
	if c.Args[1] != 0 {
		p.Actions[sig-1] = action.Cleaned()
		k.putProcess(t.Process)
		if err := k.install(t, sig); err != nil {
			return err
		}
	}
	if c.Args[2] == 0 {
		return proc.Answer(0)
	}
	return t.AnswerWith(c, 0, c.Args[2], old.Bytes())
}

// BeforeDelivery reports whether a handler will run for the signal that t has stopped for. If that is fatal, it takes the stand-in away.
func (k *Keeper) BeforeDelivery(t *proc.Task, info *tracee.Siginfo, caught bool) (bool, error) {
	sig := info.Signal()
	if k == nil || !tracee.Traps.Has(sig) {
		return caught, nil
	}
	mask, _ := t.Blocked()
	if caught && (!mask.Has(sig) || !info.IsFault()) { // a fault that is blocked is fatal, and the kernel does not know that this one is
		return true, nil
	}
	if err := cmp.Or(setAction(t, sig, tracee.Sigaction{}), t.Block(mask&^tracee.Signals(sig))); err != nil {
		return false, err
	}
	return false, t.StopForSignal(sig)
}

// AfterDelivery moves t.Regs from the stand-in to the program's handler.
func (k *Keeper) AfterDelivery(t *proc.Task, sig unix.Signal) error {
	if k == nil || !k.processes[t.Process].StandsIn(sig) {
		return nil
	}
	action := &k.processes[t.Process].Actions[sig-1]
	t.Regs.Rip = action.Handler
	if action.Flags&tracee.SaResetHand == 0 {
		return nil
	}
	settled := t.Regs
	settled.OrigRax = tracee.Ran
	t.Settle(&settled) // or the rescuer would have the signal delivered again, to no handler
	action.Handler = 0
	k.putProcess(t.Process)
	return k.install(t, sig)
}
