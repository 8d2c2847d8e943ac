package rescue

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// This file finds out where a thread stands in the program, given where the kernel has it and what the ledger says.

type thread struct {
	*tracee.Thread
	process *process
	space   *space
	ledger  *ledger.Ledger
	id      tracee.Tid // under which the ledger has its lists; its creator's, if it is newborn
	noted   ledger.Thread
	known   bool
	newborn bool
	inVfork bool

	// regs is where it stands. A call that has yet to be made, or has been interrupted, has a result that restarts it.
	regs     linux.Regs
	mask     tracee.Sigset
	faulted  bool // the instruction at regs has just done so
	deadline time.Duration
	failed   bool // its transfer is short for a reason of its own
	owed     []tracee.Siginfo
	filters  []linux.Filter // that it has been given back
	strict   bool
}

const allSignals = ^tracee.Sigset(0)

// inherit is for a thread that the ledger lacks. With no creator, the recorder has yet to do anything to it.
func (t *thread) inherit(creator tracee.Tid) {
	if creator != 0 {
		t.id, t.newborn = creator, true
		t.noted, t.known = ledger.Threads.Get(t.ledger, creator)
	}
}

// take reads the thread at a stop, and keeps any signal that has caused that.
func (t *thread) take(stop tracee.Stop) error {
	for !stop.Dying() {
		if err := t.Regs(&t.regs); err != nil {
			return err
		}
		if stop.Kind == tracee.Signalled {
			var info tracee.Siginfo
			err := t.Siginfo(&info)
			t.noteSignal(&info)
			return err
		}
		if stop.Kind == tracee.CallReturned {
			entering, err := t.AtEntry()
			if entering {
				t.setResult(linux.RestartNoIntr)
			}
			return err
		}
		// A stop can overtake a signal that an instruction has just raised.
		if raised, err := t.FaultPending(); err != nil || !raised {
			return err
		}
		err := t.Continue(0)
		if err == nil {
			stop, err = t.Wait()
		}
		if err != nil {
			return err
		}
	}
	return tracee.ErrGone
}

func (t *thread) setResult(result int64) { t.regs.Rax = uint64(result) }

func (t *thread) result() int64 { return int64(t.regs.Rax) }

// noteSignal is told of a signal that came when the thread stood at regs. An instruction that has faulted will do so again, if it still should.
func (t *thread) noteSignal(info *tracee.Siginfo) {
	if arch, ok := info.IsDispatch(); ok {
		t.regs.OrigRax = arch.Mark(t.regs.Rax)
		t.setResult(linux.RestartNoIntr)
	} else if !info.IsFault() || info.IsPastInstruction() {
		t.owed = append(t.owed, *info)
	} else {
		t.faulted = info.Signal() != unix.SIGTRAP
	}
}

func (t *thread) takeMask() (err error) {
	t.mask, err = t.Blocked()
	return cmp.Or(err, t.Block(allSignals))
}

// unpark takes a thread from the code in which it waits for us to where it was before, or to the end of its traced call.
func (t *thread) unpark() error {
	if err := cmp.Or(t.takeMask(), t.Undispatch(), t.ClearDebugRegs()); err != nil {
		return err
	}
	setsMask := t.noted.Phase == tracee.Calling && changesMask(&t.noted.Entry)
	for looked := false; ; {
		why, result, parked, err := t.parking()
		switch {
		case err != nil:
			return err
		case parked && why == agent.ParkedBySignal:
			err = t.unwind()
		case looked && parked, parked && !t.known:
			return errors.New("a thread waits for the recorder, and the ledger does not say why")
		case !looked && (parked || t.noted.Injecting):
			looked, setsMask = true, setsMask && why == agent.ParkedAfterCall && !linux.IsRestart(result)
			t.recall(why == agent.ParkedAfterCall, result)
		default:
			if setsMask {
				t.mask |= t.noted.Unmasked
			} else if t.known {
				t.mask = t.noted.Mask
				t.EditSavedMask(linux.Addr(t.noted.Entry.Rsp)+tracee.ContextMask, t.noted.Unmasked, 0)
			}
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func changesMask(entry *linux.Regs) bool {
	row := entry.Row()
	return row != nil && (entry.Call() == unix.SYS_RT_SIGPROCMASK || row.Role == linux.RoleSigreturn)
}

// parking reports whether the thread waits for us, and why.
func (t *thread) parking() (why agent.Parking, result int64, parked bool, err error) {
	gates, boot := agent.Gates(), linux.Span(t.space.BootGate(), uint64(len(ledger.BootCode)))
	switch pc := t.regs.PC(); {
	case boot.Contains(pc):
		return agent.ParkedByTracer, 0, true, nil
	case !t.space.Installed || !agent.IsParking(pc):
		return 0, 0, false, nil
	case pc == gates.Handler:
		return agent.ParkedBySignal, 0, true, nil
	case pc == gates.Landing:
		return agent.ParkedAfterCall, t.result(), true, nil
	case pc == gates.Landing-proc.SyscallLen: // the kernel is restarting the call
		return agent.ParkedAfterCall, linux.RestartNoIntr, true, nil
	}
	for {
		if why, result, asleep := agent.Parked(&t.regs); asleep {
			return why, result, true, nil
		}
		t.regs.OrigRax = tracee.Ran // the calls on its way there need not be made
		if err := t.run(); err != nil {
			return 0, 0, false, err
		}
	}
}

// run lets the thread go on from regs, until its next call or for a moment.
func (t *thread) run() error {
	const moment = time.Millisecond
	t.faulted = false
	if err := cmp.Or(t.SetRegs(&t.regs), t.FinishCall()); err != nil {
		return err
	}
	stop, _, err := t.WaitOrInterrupt(tracee.Now() + moment)
	if err != nil {
		return err
	}
	return t.take(stop)
}

// recall takes the registers from the ledger. If the thread has come back from a call since, result is that call's.
func (t *thread) recall(returned bool, result int64) {
	switch noted, found := &t.noted, t.regs; {
	case t.newborn:
		t.regs = noted.Entry
		t.regs.Rax, t.regs.OrigRax, t.regs.Rsp, t.regs.FsBase, t.regs.GsBase = 0, tracee.Ran, found.Rsp, found.FsBase, found.GsBase
		t.noted = ledger.Thread{Standing: tracee.Standing{Mask: noted.Mask}}
	case noted.Phase == tracee.Resting, noted.Phase == tracee.Returned && noted.Entry.Row().Role == linux.RoleSigreturn:
		t.regs = noted.Regs
	case noted.Phase == tracee.Returned:
		t.finishCall(&noted.Regs, int64(noted.Regs.Rax))
	case returned:
		t.finishCall(&found, result)
	default:
		t.finishCall(&found, linux.RestartNoIntr)
	}
	t.faulted = false
}

// finishCall gives the program the outputs and the result of its traced call, after which the kernel had these registers.
func (t *thread) finishCall(after *linux.Regs, result int64) {
	noted, mem := &t.noted, t.space.mem
	t.regs = noted.Entry
	t.regs.FsBase, t.regs.GsBase, t.regs.Fs, t.regs.Gs = after.FsBase, after.GsBase, after.Fs, after.Gs
	made := noted.Entry
	made.Unpack(mem)
	if made.Call() == unix.SYS_RESTART_SYSCALL && noted.Unfinished != 0 {
		made.OrigRax = made.CallArch().Number(uint64(noted.Unfinished - 1))
	}
	row := made.Row()
	switch {
	case noted.Moved > 0 && noted.Polling:
		result = int64(noted.Moved)
	case noted.Moved > 0:
		result = int64(noted.Moved) + max(result, 0)
	case row.Role == linux.RolePriorityLock && t.ownsLock(linux.Addr(made.Args()[0])):
		result = 0
	case result == -int64(unix.ETIMEDOUT):
	case row.Role == linux.RolePriorityLock, row.Role == linux.RoleRequeueWait, row.Role == linux.RoleFilter:
		result = linux.RestartNoIntr // the kernel has been given another call in its place
	}
	if noted.Redirected && result != linux.RestartNoIntr {
		var set outputs.Set
		set.Recover(t.Thread, mem, row, made.Args(), ledger.Moves.List(t.ledger, t.id), ledger.Originals.List(t.ledger, t.id))
		_, result = set.Collect(result)
	}
	t.setResult(result)
}

// ownsLock reports whether the recorder has handed the thread a priority-inheriting lock.
func (t *thread) ownsLock(at linux.Addr) bool {
	const owner = 1<<30 - 1
	word, _ := t.space.mem.Word(at)
	tid, err := t.call(unix.SYS_GETTID)
	return err == nil && word&owner == uint64(tid)
}

// call has the thread make a call of ours, and leaves regs as they are.
func (t *thread) call(nr uint64, args ...uint64) (int64, error) {
	var all linux.Args
	copy(all[:], args)
	regs := t.regs
	err := t.MakeCall(&regs, t.space.gate(), nr, all)
	return int64(regs.Rax), err
}
