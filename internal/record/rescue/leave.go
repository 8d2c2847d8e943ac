package rescue

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// leaveOurCode runs a thread out of the agent, a stub or a patch. The agent has been asked to stop, and nothing leads into it any more.
func (t *thread) leaveOurCode() (err error) {
	if t.noted.Unfinished != 0 {
		t.deadline = t.noted.Deadline
	}
	for s := t.space; s.Installed && err == nil; {
		switch pc := t.regs.PC(); {
		case agent.Region.Contains(pc) && pc < agent.Stubs:
			err = t.leaveAgent()
		case !s.isOurs(pc):
			return nil
		case t.faulted:
			t.regs.Rip = uint64(s.originalOf(pc))
			return nil
		default:
			err = t.step()
		}
	}
	return err
}

func (t *thread) inCall() bool { return int64(t.regs.OrigRax) >= 0 && linux.IsRestart(t.result()) }

func (t *thread) step() error {
	if t.inCall() {
		t.regs = *proc.ResumeRegs(t.regs)
	}
	t.regs.OrigRax = tracee.Ran
	// A trap would reset the action of a SIGTRAP that is blocked.
	if err := cmp.Or(t.SetRegs(&t.regs), t.Block(allSignals&^tracee.Traps)); err != nil {
		return err
	}
	stop, err := t.Step(0)
	if err != nil {
		return err
	}
	return cmp.Or(t.take(stop), t.Block(allSignals))
}

// leaveAgent takes a thread out of the agent, or some of the way.
func (t *thread) leaveAgent() error {
	control, pc := t.space.agent, t.regs.PC()
	slot, stopsForTracer := control.SlotOf(&t.regs), t.inCall() && pc >= agent.UntracedEnd
	switch result := t.result(); {
	case slot != agent.NoSlot && (t.faulted || stopsForTracer && agent.StopReason(t.regs.Rdi) != agent.ToPassTurn):
		return t.leaveSlot(slot)
	case slot == agent.NoSlot && (t.faulted || stopsForTracer):
		_, err := control.Leave(&t.regs)
		t.regs.OrigRax, t.faulted = tracee.Ran, false
		return err
	case agent.InCall(pc) && (linux.IsRestart(result) || result == -int64(unix.EINTR) || t.isShort()):
		waited := control.Waited()
		_, err := control.Leave(&t.regs)
		t.endCall(result, waited)
		return err
	case t.inCall() && !stopsForTracer && !agent.InCallWithoutTurn(pc):
		if err := t.makeOwnCall(); err != nil {
			return err
		}
	}
	t.regs.OrigRax = tracee.Ran
	return t.run()
}

// makeOwnCall makes a call of the agent's own. Its only wait is for the turn, which no thread is going to pass on.
func (t *thread) makeOwnCall() (err error) {
	const futexWait = 128
	args, result := t.regs.Args(), int64(0)
	if t.regs.OrigRax == unix.SYS_FUTEX && args[1] == futexWait {
		err = t.space.agent.FreeTurn()
	} else {
		result, err = t.call(t.regs.OrigRax, args[:]...)
	}
	t.setResult(result)
	return err
}

func (t *thread) leaveSlot(slot agent.Slot) error {
	outcome, inCall, err := t.space.agent.LeaveSlot(slot, &t.regs)
	t.regs.OrigRax, t.faulted = tracee.Ran, false
	if err != nil || !inCall {
		return err
	}
	for _, op := range outcome.Writes {
		if t.space.mem.Store(op.Addr, op.Data) < len(op.Data) {
			outcome.Result = -int64(unix.EFAULT)
		}
	}
	if outcome.Result == linux.RestartBlock { // the kernel would go on with the agent's memory
		outcome.Result = linux.RestartNoHand
	}
	t.endCall(outcome.Result, outcome.Waited)
	return nil
}

// endCall moves regs, which stand before the program's call, past it.
func (t *thread) endCall(result int64, waited time.Duration) {
	t.regs, t.deadline, t.noted.Unfinished = proc.EntryRegs(t.regs), 0, 0
	t.setResult(result)
	if timeout, ok := t.regs.Row().TimeoutIn(t.space.mem, t.regs.Args()); ok && waited > 0 {
		t.deadline = ledger.Now() - waited + timeout
	}
}
