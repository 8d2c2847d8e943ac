package agent

import (
	"encoding/binary"
	"errors"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

var le = binary.LittleEndian

// ErrOverwritten means that the agent's memory no longer makes sense.
var ErrOverwritten = errors.New("the program overwrote reprise's memory at " + Base.String())

// Control drives the agent of one address space.
type Control struct {
	Mem *tracee.Memory
	// Threads is where the threads' slots lie, or 0.
	Threads linux.Addr
	slots   SlotSize
}

func (c Control) setFlag(offset linux.Addr, on bool) error {
	if on {
		return c.Mem.Write(control+offset, []byte{1})
	}
	return c.Mem.Write(control+offset, []byte{0})
}

// SetStop asks the thread to stop for the tracer, or withdraws the request. A call in
// progress ends at Trapped; while recording, the agent declines later ones.
func (c Control) SetStop(on bool) error { return c.setFlag(offStop, on) }

// SetMultithreaded tells the agent whether blocking would hold up other threads.
func (c Control) SetMultithreaded(on bool) error { return c.setFlag(offMultithreaded, on) }

// SetKeyed tells the agent whether protection keys may deny its thread some pages. It then declines most calls.
func (c Control) SetKeyed(on bool) error { return c.setFlag(offKeyed, on) }

// TraceWakes has the agent decline the calls on these futexes, and on a few others, unless it passes the turn itself.
func (c Control) TraceWakes(words []linux.Addr) error {
	var bits uint64
	for _, word := range words {
		bits |= 1 << (word / 4 % 64)
	}
	return c.Mem.Write(control+offStarved, le.AppendUint64(nil, bits))
}

// Records reads the records from offset from onwards into buf, which it may grow.
// It is safe while the thread runs.
func (c Control) Records(from uint32, buf []byte) (records []byte, err error) {
	used, err := c.Used()
	if err != nil {
		return buf[:0], err
	}
	if used < from || used > bufferSize {
		return buf[:0], ErrOverwritten
	}
	n := int(used - from)
	if cap(buf) < n {
		buf = make([]byte, bufferSize)
	}
	records = buf[:n]
	if err := c.Mem.Read(buffer+linux.Addr(from), records); err != nil {
		return buf[:0], err
	}
	for rest := records; len(rest) > 0; {
		if len(rest) < 16 || le.Uint32(rest) < 16 || int(le.Uint32(rest)) > len(rest) {
			return buf[:0], ErrOverwritten
		}
		rest = rest[le.Uint32(rest):]
	}
	return records, nil
}

// Used is the number of bytes of records written or consumed.
func (c Control) Used() (uint32, error) {
	var b [4]byte
	err := c.Mem.Read(control+offUsed, b[:])
	return le.Uint32(b[:]), err
}

// Reset empties the buffer and withdraws any request to stop. No thread may be in the agent.
func (c Control) Reset() error {
	var zero [offStop + 1]byte
	return c.Mem.Write(control, zero[:])
}

// Load gives a replaying agent its next records.
func (c Control) Load(records []byte) error {
	return errors.Join(c.LoadFrom(records, 0), c.armCounter(records))
}

// LoadFrom is Load for records of which some bytes have been consumed. A count that is under way goes on.
func (c Control) LoadFrom(records []byte, used uint32) error {
	if len(records) > bufferSize {
		return errors.New("an event holds more calls than the agent's buffer")
	}
	var b [offReplay + 1]byte
	le.PutUint32(b[offUsed:], used)
	le.PutUint32(b[offLimit:], uint32(len(records)))
	b[offReplay] = 1
	if err := c.Mem.Write(control, b[:]); err != nil {
		return err
	}
	return c.Mem.Write(buffer+linux.Addr(used), records[used:])
}

// StopAt makes a replaying agent stop once it has consumed this many bytes; 0 means never.
func (c Control) StopAt(offset uint32) error {
	var b [offStop + 1 - offUntil]byte
	le.PutUint32(b[:], offset)
	return c.Mem.Write(control+offUntil, b[:])
}

// Frame is what the agent knows of the program while it handles a call.
type Frame struct {
	Site     linux.Addr // the instruction that it stands in for
	Used     uint32
	Mismatch bool // the call is not the recorded one
}

// Leave replaces the agent's registers in regs by the program's. The thread
// is then past the call if that was completed, and before it otherwise.
func (c Control) Leave(regs *linux.Regs) (Frame, error) {
	var b [controlSize]byte
	if err := c.Mem.Read(control, b[:]); err != nil {
		return Frame{}, err
	}
	readFrame(regs, b[offFrame:])
	regs.Rip = le.Uint64(b[offTarget:])
	frame := Frame{linux.Addr(le.Uint64(b[offSite:])), le.Uint32(b[offUsed:]), b[offMismatch] != 0}
	if b[offReplay] == 0 && b[offWaiting] != 0 { // the tracer is taking over a blocked call
		return frame, c.setFlag(offWaiting, false)
	}
	return frame, nil
}

// Waiting reports whether a running thread is in a call that can block, and if
// so makes regs the program's, standing before that call. SetStop must be in force,
// so that no later call can begin. The call may end at any time afterwards.
// Where the agent cannot read the segment bases, they are left as they are.
func (c Control) Waiting(regs *linux.Regs) (bool, error) {
	// One read is not atomic. The frame holds still for as long as the flag is set.
	var b [controlSize]byte
	var before, after [1]byte
	err := errors.Join(c.Mem.Read(control+offWaiting, before[:]), c.Mem.Read(control, b[:]), c.Mem.Read(control+offWaiting, after[:]))
	if err != nil || before[0] == 0 || after[0] == 0 {
		return false, err
	}
	readFrame(regs, b[offFrame:])
	regs.Rip = le.Uint64(b[offSite:])
	if canDefer() {
		regs.FsBase, regs.GsBase = le.Uint64(b[offBases:]), le.Uint64(b[offBases+8:])
	}
	return true, nil
}

// Enter points regs, which stand at an instruction of the given kind, into the agent.
func (c Control) Enter(regs *linux.Regs, kind patch.Kind) error {
	err := c.Mem.Write(control+offSite, le.AppendUint64(nil, regs.Rip))
	regs.Rip = uint64(entries) + 16*uint64(entryIndex[kind])
	return err
}

var entryIndex = map[patch.Kind]int{patch.Syscall: 0, patch.Cpuid: 1, patch.Rdtsc: 2, patch.Rdtscp: 3}

// Handles reports whether the agent can stand in for this kind of instruction.
func Handles(kind patch.Kind) bool {
	_, ok := entryIndex[kind]
	return ok
}

// InCall reports whether a thread at pc is in, or just back from, the program's own call.
func InCall(pc linux.Addr) bool { return pc == callReturned }

// Retest moves a thread that has just passed a test of the stop request back to that test.
func Retest(regs *linux.Regs) (moved bool) {
	switch pc := regs.PC(); {
	case pc > callTest && pc < callReturned:
		regs.Rip = uint64(callTest)
	case pc > leaveTest && pc < leaveEnd:
		regs.Rip = uint64(leaveTest)
	default:
		return false
	}
	return true
}

// readFrame loads regs from a struct frame, and returns what follows it.
func readFrame(regs *linux.Regs, saved []byte) []byte {
	for n := range 16 {
		if n != 4 { // rsp comes last
			*regs.GPR(n) = le.Uint64(saved)
			saved = saved[8:]
		}
	}
	regs.Eflags, regs.Rsp = le.Uint64(saved), le.Uint64(saved[8:])
	return saved[16:]
}
