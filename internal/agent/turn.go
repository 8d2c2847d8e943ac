package agent

import (
	"bytes"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// This file drives c/turn.c and c/switch.c, by which threads pass the turn with no stop.

// CanSwitch reports whether the agent can switch threads on this machine.
func CanSwitch() bool { return canDefer() }

// Slot is the index of a thread's struct thread.
type Slot int

// NoSlot stands for a thread that may not pass the turn.
const NoSlot Slot = -1

// Offsets into struct turn and struct thread.
const (
	offLocked, offWanted, offCount, offStates      = 0, 1, 16, 24
	offRecall, offOutputCount, offResult           = 4, 5, 8
	offWaited, offOutputs, outputSize, mostOutputs = 16, 24, 32, 6
)

// SlotSize is the logarithm of the size of a slot, which ends in its thread's stack.
type SlotSize uint8

// The usual size, and one whose stack also holds the frames of the signals that come once the tracer has gone.
const SmallSlots, LargeSlots SlotSize = 11, 14

// Memory is what a recorded process with threads needs: a slot for each, and then their scratch.
func (size SlotSize) Memory() uint64 { return MaxThreads<<size + 20<<20 }

func (c Control) slot(s Slot) linux.Addr { return c.Threads + linux.Addr(s)<<c.slots }

// SetThreads gives the agent size.Memory() bytes of zeros, without which no thread can have a slot.
func (c *Control) SetThreads(at linux.Addr, size SlotSize) error {
	c.Threads, c.slots = at, size
	fields := linux.AMD64.Append(nil, uint64(at), uint64(c.slot(MaxThreads)), uint64(at)+size.Memory(), uint64(size))
	return c.Mem.Write(turn+offStates+MaxThreads, fields)
}

// Want says whether the recorder wants the turn.
type Want uint8

// The values of Want. Under either of the last two, a thread stops instead of passing the turn on.
const (
	NotWanted Want = iota
	Wanted         // a task waits for it outside the agent
	Kept           // nor does a thread queue for it, but stops with ToFinish
)

// Grant describes a turn that the recorder gives to a thread.
type Grant struct {
	Slot Slot
	Want Want
	// Passes is how many queued threads may have the turn before it comes back, if it is Wanted.
	Passes int
	// InKernel holds every private futex on which a thread may be waiting in the kernel.
	InKernel FutexSet
}

// FutexSet has a bit for each bucket of futexes' addresses.
type FutexSet uint64

// The size of a FutexSet, and the full one.
const (
	FutexBuckets = 64
	AllFutexes   = ^FutexSet(0)
)

// FutexSetOf returns the set that holds one futex. It follows hash_of in c/futex.c.
func FutexSetOf(word linux.Addr) FutexSet { return 1 << (word * 0x9e3779b97f4a7c15 >> 58) }

// Grant sets up the turn, which the recorder or a stopped thread must hold.
func (c Control) Grant(g Grant) error {
	b := [offCount]byte{offLocked: 1, offWanted: byte(g.Want)}
	le.PutUint16(b[2:], uint16(g.Passes))
	le.PutUint32(b[4:], uint32(g.Slot+1))
	le.PutUint64(b[8:], uint64(g.InKernel))
	return c.Mem.Write(turn, b[:])
}

// SetWant is safe while threads run. After Wanted or Kept, a turn that is free stays so.
func (c Control) SetWant(w Want) error { return c.Mem.Write(turn+offWanted, []byte{byte(w)}) }

// ResetTurn makes the agent of a fork forget the threads of its parent, which had this many slots.
func (c Control) ResetTurn(slots int) error { return c.Mem.Write(turn, make([]byte, offStates+slots)) }

// AddSlot readies a slot for a new thread. count is the number of slots that have ever been used.
func (c Control) AddSlot(s Slot, count int) error {
	if err := c.SetRecall(s, false); err != nil {
		return err
	}
	return c.Mem.Write(turn+offCount, le.AppendUint32(nil, uint32(count)))
}

// Turn is a reading of struct turn.
type Turn []byte

// Values of a slot's state.
const stateQueued, stateWaiting = 1, 0x80

// ReadTurn reads the turn and the states of the first slots, reusing old.
func (c Control) ReadTurn(old Turn, slots int) (Turn, error) {
	b := append(old[:0], make([]byte, offStates+slots)...)
	return b, c.Mem.Read(turn, b)
}

// Locked reports whether some thread, or the recorder, holds the turn.
func (t Turn) Locked() bool { return t[offLocked] != 0 }

// Queued counts the threads that wait for the turn.
func (t Turn) Queued() int { return bytes.Count(t[offStates:], []byte{stateQueued}) }

// NextQueued returns the first of those after a slot, going round, or NoSlot.
func (t Turn) NextQueued(after Slot) Slot {
	if i := bytes.IndexByte(t[offStates+after+1:], stateQueued); i >= 0 {
		return after + 1 + Slot(i)
	}
	return Slot(bytes.IndexByte(t[offStates:], stateQueued))
}

// HasFutexWaiters reports whether a thread waits on a futex within the agent, out of the kernel's sight.
func (t Turn) HasFutexWaiters() bool {
	for _, state := range t[offStates:] {
		if state&stateWaiting != 0 {
			return true
		}
	}
	return false
}

// FinishFutex has a stopped thread do to those waiters what its futex call has done to the
// kernel's, and returns the call's full result. old is what its second futex held
// before the call. The caller must then Park the thread.
func FinishFutex(t *tracee.Thread, regs linux.Regs, args linux.Args, result int64, old uint32) (int64, error) {
	regs.Rip, regs.OrigRax, regs.R13, regs.R14 = uint64(finishFutex), tracee.NoCall, uint64(result), uint64(old)
	regs.SetArgs(args)
	_, err := t.RunOurs(&regs)
	return int64(regs.R13), err
}

// StopReason says why a thread that has left the turn has stopped. It is the first argument of its system call.
type StopReason uint64

// The reasons.
const (
	ToPassTurn       StopReason = iota // it hands the turn to the recorder, and must then be resumed
	ToFinish                           // the recorder is to finish its call
	ToFinishWithTurn                   // likewise, and it has taken the turn
)

// SetRecall has a thread that has left the turn stop with ToFinish or ToFinishWithTurn, when its call ends or before it begins.
func (c Control) SetRecall(s Slot, on bool) error {
	var b [1]byte
	if on {
		b[0] = 1
	}
	return c.Mem.Write(c.slot(s)+offRecall, b[:])
}

// Recall changes the registers of such a thread, so that a call that it has not yet begun, or that was interrupted, ends now.
func Recall(regs *linux.Regs) (changed bool) {
	switch pc := regs.PC(); {
	case pc > recallTest && pc < recallReturned:
		regs.Rip = uint64(recalled)
	case pc != recallReturned:
		return false
	}
	regs.OrigRax = tracee.Ran // so that the kernel does not restart it
	return true
}

// Outcome is how a call that was made without the turn has ended.
type Outcome struct {
	Result int64
	Waited time.Duration // if it was interrupted or cut short, and has a timeout
	// Writes are its outputs, which the program has yet to be given.
	Writes []trace.Op
}

// TakeOver reads the outcome of a thread that has queued, or has come to finish, and takes it out of the agent.
func (c Control) TakeOver(s Slot) (Outcome, error) {
	var b [offOutputs + mostOutputs*outputSize]byte
	if err := c.Mem.Read(c.slot(s), b[:]); err != nil {
		return Outcome{}, err
	}
	o := Outcome{Result: int64(le.Uint64(b[offResult:])), Waited: time.Duration(le.Uint64(b[offWaited:]))}
	for i := range min(int(b[offOutputCount]), mostOutputs) {
		field := func(n int) linux.Addr { return linux.Addr(le.Uint64(b[offOutputs+i*outputSize+8*n:])) }
		user, size, oldAt := field(0), int(min(field(2), bufferSize)), field(3)
		data := c.Mem.Peek(field(1), size)
		if oldAt != 0 {
			KeepUnwritten(data, c.Mem.Peek(oldAt, size), c.Mem.Peek(user, size))
		}
		o.Writes = append(o.Writes, trace.Op{Kind: trace.OpWrite, Addr: user, Data: data})
	}
	if b[offRecall] != 0 {
		if err := c.SetRecall(s, false); err != nil {
			return o, err
		}
	}
	return o, c.ClearSlot(s)
}

// ClearSlot has the agent forget that a thread waits, for the turn or on a futex.
func (c Control) ClearSlot(s Slot) error { return c.Mem.Write(turn+offStates+linux.Addr(s), []byte{0}) }

// KeepUnwritten readies data, an output in scratch that held old before the call, to replace the program's buffer,
// which holds now. Other threads may have changed the bytes that the kernel has left alone.
func KeepUnwritten(data, old, now []byte) {
	for i := range min(len(data), len(old), len(now)) {
		if data[i] == old[i] {
			data[i] = now[i]
		}
	}
}

// The numbers and the size of the records of a switch.
const (
	leaveNr, resumeNr = 0xfe80, 0xfe81
	leaveSize         = 16 + 8*(17+3)
)

// SwitchedAt returns the offset in the buffer at which the last record of a switch ends.
func (c Control) SwitchedAt() (uint32, error) {
	var b [4]byte
	err := c.Mem.Read(control+offSwitched, b[:])
	return le.Uint32(b[:]), err
}

// Switch is the record of a thread that has left the turn, or has taken it again.
type Switch []byte

// CutSwitch splits records at the first switch, which is nil if there is none.
func CutSwitch(records []byte) (before []byte, s Switch, after []byte) {
	for rest := records; len(rest) > 0; rest = after {
		size, nr := le.Uint32(rest), le.Uint16(rest[4:])
		after = rest[size:]
		if nr == resumeNr || nr == leaveNr && size == leaveSize {
			return records[:len(records)-len(rest)], Switch(rest[:size]), after
		}
	}
	return records, nil, nil
}

// Leaves reports whether the thread that had the turn has left it.
func (s Switch) Leaves() bool { return le.Uint16(s[4:]) == leaveNr }

// Left puts that thread's registers in regs, but for the segments. It reports whether the thread left in order to
// make a call, and regs are then those at its entry. Otherwise it has given way after the call before this record.
func (s Switch) Left(regs *linux.Regs) (inCall bool) {
	rest := readFrame(regs, s[trace.CallHeaderSize:])
	regs.Rip, regs.FsBase, regs.GsBase, regs.OrigRax = le.Uint64(rest), le.Uint64(rest[8:]), le.Uint64(rest[16:]), tracee.NoCall
	if inCall = le.Uint64(s[8:]) != 0; inCall {
		noCall := -int64(unix.ENOSYS)
		regs.Rip += 2
		regs.OrigRax, regs.Rax, regs.Rcx, regs.R11 = regs.Rax, uint64(noCall), regs.Rip, regs.Eflags
	}
	return inCall
}

// Resumed says which thread has taken the turn, and with what result and writes its call has ended.
func (s Switch) Resumed() (Slot, trace.Call, error) {
	call, err := trace.ParseCall(s)
	if err != nil || call.Args[0] >= MaxThreads {
		return NoSlot, call, ErrOverwritten
	}
	return Slot(call.Args[0]), call, nil
}
