package record

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

var le = binary.LittleEndian

// What signals do by default, from signal(7). The rest kill.
var (
	ignoredByDefault = tracee.Signals(unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH)
	stopping         = tracee.Signals(unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
)

func (r *recorder) onSignal(t *task) error {
	var info tracee.Siginfo
	if err := t.Siginfo(&info); err != nil {
		return err
	}
	if err := t.Regs(&t.regs); err != nil {
		return err
	}
	if ticket, ok := info.Ticket(); ok {
		if original, ours := t.tickets[ticket]; ours {
			info = original
			delete(t.tickets, ticket)
		}
	} else if info.IsTrappedCall() {
		return r.onTrappedCall(t)
	} else if info.IsFault() && t.regs.OrigRax == tracee.Ran {
		return r.onFault(t, &info)
	}
	sig := info.Signal()
	caught, ignored, err := t.Handlers()
	if err != nil {
		return err
	}
	if sig == unix.SIGTSTP && info.Code() == tracee.CodeKernel {
		r.suspending = true
	}
	if sig == unix.SIGCONT {
		t.held = slices.DeleteFunc(t.held, func(held tracee.Siginfo) bool { return stopping.Has(held.Signal()) })
	}
	// The first process of a pid namespace gets only the signals that it catches.
	spared := !caught.Has(sig) && sig != unix.SIGSTOP && !info.IsFault() && t.identity().init
	intercepted := t.intercepts(sig)
	if !intercepted && (spared || (ignored | ignoredByDefault&^caught).Has(sig)) {
		return r.ignore(t)
	}
	if t.wokenInAgent() {
		if err := r.adoptCall(t); err != nil {
			return err
		}
	}
	stops := (stopping &^ caught).Has(sig)
	switch {
	case intercepted && t.atPoint():
		t.reportSignal(&info)
		return r.proceed(t)
	case intercepted:
	case stops && (t.atPoint() || !t.space.domain.crowded() && r.Window == nil): // a window's snapshots need everyone at a point
		t.mode = inProgram
		return t.Continue(sig)
	case t.atPoint() && !t.starving(&info):
		return r.deliver(t, &info, r.begin(trace.KindSignal, trace.Here), caught.Has(sig))
	}
	t.held = append(t.held, info)
	if err := t.shelter(&info); err != nil {
		return err
	}
	return r.hasten(t)
}

// ignore drops the signal that t stopped for.
func (r *recorder) ignore(t *task) error {
	hidden := t.hideWakeUp()
	if hidden {
		if err := t.SetRegs(&t.regs); err != nil {
			return err
		}
		if !t.inAgent() {
			e := r.begin(trace.KindPause, trace.Here)
			e.After = resumeRegs(t.regs)
			if err := r.emit(t, e); err != nil {
				return err
			}
		}
	}
	// A restart within the agent would pass by its test, and wait the whole timeout again.
	if (t.asked || hidden) && t.wokenInAgent() {
		if err := r.adoptCall(t); err != nil {
			return err
		}
		return r.proceed(t)
	}
	return r.resume(t)
}

// releaseSignals gives held signals back to the kernel, which delivers them
// before t runs another instruction.
func (t *task) releaseSignals() error {
	for _, info := range t.held {
		if stopping.Has(info.Signal()) && t.continuePending() {
			continue
		}
		if t.tickets == nil {
			t.tickets = map[uint64]tracee.Siginfo{}
		}
		t.ticket++
		t.tickets[t.ticket] = info
		if err := t.Send(t.process.pid, info.Signal(), t.ticket); err != nil {
			return err
		}
	}
	t.held = nil
	return t.unshelter()
}

// continuePending reports whether a SIGCONT has come, which cancels a stop that we hold.
func (t *task) continuePending() bool {
	status, _ := t.Tid.Read("status")
	pending, _ := strconv.ParseUint(tracee.Field(status, "ShdPnd"), 16, 64)
	return tracee.Sigset(pending).Has(unix.SIGCONT)
}

// deliver lets the signal through, and completes e with what the kernel then does.
func (r *recorder) deliver(t *task, info *tracee.Siginfo, e *trace.Event, caught bool) error {
	r.Stats.Signals++
	t.retrying = false
	e.Siginfo, e.Fatal = info[:], !caught
	if err := errors.Join(t.SetSiginfo(info), t.unshelter()); err != nil {
		return err
	}
	if !caught {
		if err := r.emit(t, e); err != nil {
			return err
		}
		if t.mode = inKernel; t.identity().init { // traced, it would survive its own fault
			return unix.Kill(int(t.process.pid), unix.SIGKILL)
		}
		return t.Continue(info.Signal())
	}
	stop, err := t.Step(info.Signal())
	if err != nil {
		return err
	}
	if stop.Kind != tracee.Signalled {
		return t.Unexpected(stop)
	}
	if err := t.Regs(&t.regs); err != nil {
		return err
	}
	if stop.IsTrap() {
		t.regs.Eflags &^= linux.FlagTrap
		state, size := t.frameState()
		if err := r.narrowFrame(t, state, size); err != nil {
			return err
		}
		e.After, e.Ops = &t.regs, t.space.capture(e.Ops, linux.Addr(t.regs.Rsp), uint64(state)+size-t.regs.Rsp)
		if e.Xstate, err = t.Xstate(); err != nil {
			return err
		}
		return r.pause(t, e)
	}
	// The frame did not fit on the stack, and the kernel raised SIGSEGV in its place.
	if err := r.emit(t, e); err != nil {
		return err
	}
	if err := t.Park(&t.regs); err != nil {
		return err
	}
	return r.onSignal(t)
}

// frameState locates the vector registers in the frame of a handler that has
// just been entered. They come last in it, and say how long they are.
func (t *task) frameState() (at linux.Addr, size uint64) {
	const (
		fpstatePointer = 8 + 40 + 23*8 // rt_sigframe.uc.uc_mcontext.fpstate, from <asm/sigcontext.h>
		legacySize     = 512
	)
	fpstate, _ := t.space.mem.Word(linux.Addr(t.regs.Rsp + fpstatePointer))
	software, _ := t.space.mem.Word(linux.Addr(fpstate + cpu.SoftwareAt)) // a magic number, then extended_size
	return linux.Addr(fpstate), max(software>>32, legacySize)
}

// repairAction undoes what one of our traps does to a signal that is blocked
// or ignored: the kernel unblocks it, and resets its action.
func (t *task) repairAction(sig unix.Signal) error {
	action := t.process.actions[sig]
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

func (t *task) setAction(sig unix.Signal, action []byte) error {
	if err := t.space.mem.Write(agent.Strings, action); err != nil {
		return err
	}
	_, err := t.inject(agent.Call{Nr: unix.SYS_RT_SIGACTION, Args: linux.Args{uint64(sig), uint64(agent.Strings), 0, 8}})
	return err
}

func ignores(action []byte) bool { return action != nil && le.Uint64(action) == 1 }

// restoreIgnoredTrap repairs SIGTRAP after single steps, at a stop where a call can be injected.
func (t *task) restoreIgnoredTrap(canInject bool) error {
	if !canInject || !ignores(t.process.actions[unix.SIGTRAP]) {
		return nil
	}
	return t.repairAction(unix.SIGTRAP)
}

// inject has t make calls of ours, with its signals held off.
func (t *task) inject(calls ...agent.Call) (uint64, error) {
	mask, err := t.Blocked()
	if err != nil {
		return 0, err
	}
	if err := t.Block(^tracee.Sigset(0)); err != nil {
		return 0, err
	}
	result, err := t.space.agent.Inject(t.Thread, &t.regs, calls...)
	if err := t.Block(mask); err != nil {
		return 0, err
	}
	return result, err
}

func (r *recorder) onGroupStop(t *task, sig unix.Signal) error {
	if err := t.Regs(&t.regs); err != nil {
		return err
	}
	if t.space != nil && t.hasTurn() && t.atPoint() && !t.callTrapped() {
		if err := r.settle(t); err != nil {
			return err
		}
		r.yield(t)
	}
	if err := t.Listen(); err != nil || t.space == nil {
		return err
	}
	if err := r.schedule(t.space.domain); err != nil {
		return err
	}
	// The shell waits for us, so we stop with the program. Its SIGCONT goes to the whole job.
	// Whoever sends SIGSTOP may continue the program alone, unless it answers Ctrl-Z.
	if t.Tid == r.root.pid && (sig != unix.SIGSTOP || r.suspending) {
		r.suspending = false
		return unix.Kill(os.Getpid(), unix.SIGSTOP)
	}
	return nil
}
