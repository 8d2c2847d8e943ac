package proc

import (
	"bytes"
	"cmp"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// SyscallLen is the length of the syscall instruction.
	SyscallLen = 2
	maxString  = 512 // of a path, as kept for dump
)

// Call is a traced system call in progress.
type Call struct {
	trace.Syscall
	Row     *linux.Call
	Entry   linux.Regs
	Outputs *outputs.Set
	Arrived bool // its KindEnter event is in the trace
	Atomic  bool // no call in any domain begins until it has ended
	// Effects add to the call's event what copying its outputs does not cover.
	Effects []func(e *trace.Event) error
	// Echo, if set, adds to the event what the call wrote to stdout or stderr.
	Echo func(e *trace.Event)
	// ExitWrites is what a successful exec writes to the space that it leaves.
	ExitWrites []trace.Op

	// Effects can write events of their own, so the call's event cannot be the journal's reusable one.
	Event trace.Event
	After linux.Regs

	// Began is when the program made the call, and Attempted when the kernel last began on it.
	Began, Attempted time.Duration
	// Woken is set if it starts again after an EINTR that we have hidden.
	Woken   bool
	retried bool
	direct  *linux.Regs // see Unpack
}

// Role prepares a call for which copying outputs is not enough. It may return an Answer or a Postponement.
type Role = func(t *Task, c *Call) error

// Roles gives the function for each role that a part of the recorder plays.
type Roles = map[linux.Role]Role

// Then adds an effect, which runs when the call has ended.
func (c *Call) Then(effect func(e *trace.Event) error) { c.Effects = append(c.Effects, effect) }

// OnSuccess is Then, for a call that does nothing when it fails.
func (c *Call) OnSuccess(effect func(e *trace.Event) error) {
	c.Then(func(e *trace.Event) error {
		if linux.Failed(c.Result) {
			return nil
		}
		return effect(e)
	})
}

// RunEffects completes the event of a call that has ended.
func (c *Call) RunEffects(e *trace.Event) error {
	if c.Echo != nil && !linux.Failed(c.Result) {
		c.Echo(e)
	}
	for _, effect := range c.Effects {
		if err := effect(e); err != nil {
			return err
		}
	}
	return nil
}

// KeepTurn keeps other threads from running during a call that changes their memory.
func (c *Call) KeepTurn() {
	row := *c.Row
	row.Block, c.Row = linux.BlockNever, &row
}

// MayBlock reports whether the call's thread should give up the turn while it lasts.
func MayBlock(row *linux.Call) bool {
	return row != nil && row.Block != linux.BlockNever && !row.Opaque
}

// Answer is the result with which the recorder completes a call without making it.
type Answer int64

func (Answer) Error() string { return "answered by the recorder" }

// Refuse is the Answer that fails a call.
func Refuse(errno syscall.Errno) Answer { return Answer(-int64(errno)) }

// AnswerWith is the answer of a call that also stores data at an address.
func (t *Task) AnswerWith(c *Call, result int64, at uint64, data []byte) Answer {
	if t.Space.Mem.Store(linux.Addr(at), data) < len(data) {
		result = -int64(unix.EFAULT)
	}
	c.Then(func(e *trace.Event) error {
		e.Ops = t.Space.Capture(e.Ops, linux.Addr(at), uint64(len(data)))
		return nil
	})
	return Answer(result)
}

// Postponement says why a call cannot be made yet. Its task gives up the turn, and the call is prepared afresh later.
type Postponement uint8

// The reasons to postpone a call.
const (
	ForMerge  Postponement = iota // the threads of a newly merged domain must stop first
	ForStream                     // another task is writing to the same stdout or stderr
	ForTracer                     // a tracer within the recording must see the call first
	ForDetach                     // it is not to begin until the process has been let go
	ForTurn                       // its task has come to it while running ahead
)

func (Postponement) Error() string { return "postponed" }

// RepeatCall has t make the call that is ending again.
func (t *Task) RepeatCall(c *Call) { t.Regs.Rip, t.Regs.Rax = c.Entry.Rip-SyscallLen, c.Entry.Number() }

// CloneFlags returns the flags of clone, or those that fork or vfork stand for.
func CloneFlags(nr uint32, args linux.Args) uint64 {
	switch nr {
	case unix.SYS_FORK:
		return 0
	case unix.SYS_VFORK:
		return unix.CLONE_VM | unix.CLONE_VFORK
	}
	return args[0]
}

// UnknownCall is the row of a call that the table lacks.
var UnknownCall = &linux.Call{Refuse: unix.ENOSYS}

// RowAtEntry returns the row of the call at whose entry t has stopped, or nil.
func (t *Task) RowAtEntry() *linux.Call {
	return cmp.Or(t.directCall(), &t.Regs).Row()
}

// BeginCall makes t.Call the call at whose entry t has stopped.
func (t *Task) BeginCall() *Call {
	c := t.spare
	if c == nil {
		c = &Call{Outputs: &outputs.Set{}}
	}
	c.Outputs.Reset()
	now := tracee.Now()
	*c = Call{Outputs: c.Outputs, Effects: c.Effects[:0], Entry: t.Regs, Began: now, Attempted: now, direct: t.directCall()}
	made := cmp.Or(c.direct, &t.Regs)
	c.Nr, c.Args, c.Row = made.Call(), made.Args(), cmp.Or(made.Row(), UnknownCall)
	for i, letter := range c.Row.Args {
		if letter == 's' {
			var room [maxString]byte
			text, _, _ := bytes.Cut(t.Space.Mem.Append(room[:0], linux.Addr(c.Args[i]), maxString), []byte{0})
			c.Strings = append(c.Strings, string(text))
		}
	}
	t.Call, t.spare = c, nil
	return c
}

// EndCall makes t.Call the previous call. One that restart_syscall may resume keeps its scratch memory.
func (t *Task) EndCall() {
	t.DropInterrupted()
	t.Call, t.Previous, t.spare = nil, t.Call, t.Previous
	if t.Previous.Result == linux.RestartBlock {
		t.Interrupted = t.Previous
	} else {
		t.Previous.Outputs.Free()
	}
}

// DropInterrupted forgets the call that restart_syscall could have resumed.
func (t *Task) DropInterrupted() {
	if t.Interrupted != nil {
		t.Interrupted.Outputs.Free()
		t.Interrupted = nil
	}
}

// DropCalls forgets the calls of a task that is leaving its space.
func (t *Task) DropCalls() {
	t.DropInterrupted()
	if t.Call != nil {
		t.Call.Outputs.Free()
		t.Call = nil
	}
}

// EntryRegs turns registers that stand before a system call into those at its entry stop.
func EntryRegs(regs linux.Regs) linux.Regs {
	noCall := -int64(unix.ENOSYS)
	regs.Rip += SyscallLen
	regs.OrigRax, regs.Rax, regs.Rcx, regs.R11 = regs.Rax, uint64(noCall), regs.Rip, regs.Eflags
	return regs
}

// ResumeRegs returns the registers with which a thread comes out of a call if no handler runs.
func ResumeRegs(regs linux.Regs) *linux.Regs {
	rewind(&regs) // This function must stay small enough to inline, or else it allocates.
	return &regs
}

func rewind(regs *linux.Regs) {
	if result := int64(regs.Rax); linux.IsRestart(result) {
		regs.Rip, regs.Rax = regs.Rip-SyscallLen, regs.Number()
		if result == linux.RestartBlock {
			regs.Rax = regs.CallArch().Cut(regs.CallArch().Number(unix.SYS_RESTART_SYSCALL))
		}
	}
}

// WasInterrupted reports whether after this result of a call the kernel may have a restart, or a
// temporary signal mask, pending. Injecting a call or stepping would disturb either.
func WasInterrupted(result int64) bool {
	return linux.IsRestart(result) || result == -int64(unix.EINTR)
}
