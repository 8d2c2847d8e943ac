// Package proc describes the recorded program as every part of the recorder sees it: its
// threads, processes, address spaces and calls in progress. A part keeps its own state elsewhere.
package proc

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var le = binary.LittleEndian

// Task is a thread.
type Task struct {
	*tracee.Thread
	sched.Entity
	Process *Process
	Space   *Space // nil once it has left
	Creator tracee.Tid
	Name    string // if it has been given one
	// Regs holds its registers while it is stopped; see LoadRegs and StoreRegs.
	Regs linux.Regs
	// PendingStop is a stop that came while it did not have the turn, to be handled when it does.
	PendingStop tracee.Stop
	// Resumed is when it last had an event.
	Resumed time.Duration

	Call        *Call // in progress
	Previous    *Call // the last to end
	Interrupted *Call // which restart_syscall may resume
	spare       *Call // whose memory the next call reuses

	// Overdue is set once it has been interrupted because its grace period is over.
	Overdue bool
	// ReadsTSC is set while rdtsc does not trap.
	ReadsTSC bool
	// Nudged is set while an interrupt of ours may still wake a call.
	Nudged   bool
	retrying bool // its call starts again, after a wake-up that we hid

	signals  pendingSignals
	identity Identity // once it has been needed
}

// Process is a thread group.
type Process struct {
	trace.Process
	Tgid tracee.Tid
	// JobStop is the signal of its last group stop, until SIGCONT is taken.
	JobStop unix.Signal
	// actions holds the program's handlers for the signals that our own traps raise.
	actions map[unix.Signal][]byte
	// standIns are the signals that the kernel has a handler of ours for, though the program has none. It ignores those in ignoredTraps.
	standIns, ignoredTraps tracee.Sigset
	watchesMask            bool          // see WatchMask
	dropped                time.Duration // when one of its threads last took a signal that it ignores
}

// Kill ends the process. It is our tracee, so the id is still its own.
func (p *Process) Kill() { _ = p.Tgid.Signal(unix.SIGKILL) }

// ID is the task's id in the trace.
func (t *Task) ID() trace.Tid { return trace.Tid(t.Tid) }

// Move changes the task's state in its domain.
func (t *Task) Move(to sched.State) { t.Space.Domain.Move(t, to) }

// LoadRegs reads t.Regs from the thread.
func (t *Task) LoadRegs() error { return t.Thread.Regs(&t.Regs) }

// StoreRegs writes t.Regs to the thread.
func (t *Task) StoreRegs() error {
	if t.Regs.CallArch() == linux.I386 && t.Entering64() { // as after an injection
		if err := t.WithSignalsBlocked(func() error { return agent.EnterInt80(t.Thread, t.Regs) }); err != nil {
			return err
		}
	}
	return t.SetRegs(&t.Regs)
}

// InAgent reports whether t stopped in the agent's code.
func (t *Task) InAgent() bool { return agent.Region.Contains(t.Regs.PC()) && t.Regs.PC() < agent.Stubs }

// AtPoint reports whether t has run nothing since its last event.
func (t *Task) AtPoint() bool { return t.Regs.OrigRax != tracee.Ran && !t.InAgent() }

// WokenInAgent reports whether t was blocked in an untraced call, which has done nothing yet.
func (t *Task) WokenInAgent() bool {
	return t.Regs.OrigRax != tracee.Ran && agent.InCall(t.Regs.PC()) && linux.IsRestart(int64(t.Regs.Rax))
}

// InVDSO reports whether t is at a call that it would not make natively.
func (t *Task) InVDSO() bool {
	pc := t.Regs.PC()
	return t.Space.VDSO.Contains(pc) && (t.Space.Arch == linux.AMD64 || string(t.Space.Mem.Peek(pc, len(VDSOReturn386))) == VDSOReturn386)
}

// IsSibling reports whether other is another thread of t's process.
func (t *Task) IsSibling(other *Task) bool { return other != t && other.Process == t.Process }

// Inject has t make calls of ours, with its signals blocked.
func (t *Task) Inject(calls ...agent.Call) (result uint64, err error) {
	err = t.WithSignalsBlocked(func() error {
		result, err = t.Space.Agent.Inject(t.Thread, &t.Regs, calls...)
		return err
	})
	return result, err
}

// InjectAtEntry is Inject for a task that then stands at the entry to the call in t.Regs, wherever it stood before.
func (t *Task) InjectAtEntry(calls ...agent.Call) (uint64, error) {
	result, err := t.Inject(calls...)
	if err != nil && !agent.Refused(err) {
		return 0, err
	}
	return result, cmp.Or(t.StoreRegs(), err)
}

// Tolerable reports whether recording goes on after err. A task's death arrives as a stop of its own.
func Tolerable(err error) bool {
	return err == nil || errors.Is(err, tracee.ErrTimeout) || tracee.Gone(err)
}

// IgnoreDeath hides another task's death from a caller that would take it for its own.
func IgnoreDeath(err error) error {
	if Tolerable(err) {
		return nil
	}
	return err
}

// OwnCPUTime is the time for which the tracer's thread has run.
func OwnCPUTime() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ts)
	return time.Duration(ts.Nano())
}

// Without removes an item from a list, in place.
func Without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
