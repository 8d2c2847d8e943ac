package agent

import (
	"bytes"
	"errors"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// MaxCounters is how many counters an address space can have at once.
const MaxCounters = 16

// The fields of struct counters, in c/counter.c, as offsets.
const (
	countersGo        = 0
	countersReview    = 4
	countersSpinsLeft = 8
	countersVisits    = 16
	countersTotal     = countersVisits + 8*MaxCounters
	countersStops     = countersTotal + 8*MaxCounters
	countersMemory    = countersStops + 8*MaxCounters
	countersPlanted   = countersMemory + 32*MaxCounters
	countersContended = countersPlanted + 4
	countersSavedRcx  = countersPlanted + 8
	countersReached   = countersPlanted + 16

	spins     = 128 // SPINS
	visitSize = trace.CallHeaderSize + 2*8
)

// CounterSize bounds the size of a counter's stub.
const CounterSize = 256

func visitsOf(index int) linux.Addr {
	return counters + countersVisits + linux.Addr(8*(index%MaxCounters))
}

// The opcodes of mov to and from a register.
const load, store = 0x8b, 0x89

func moveRcx(code []byte, opcode byte, a linux.Addr) []byte {
	return le.AppendUint32(append(code, 0x48, opcode, 0x0c, 0x25), uint32(a))
}

// counterHead returns the code with which a stub counts, and where each of its branches to the agent ends.
// It adds with lea and branches with jrcxz, which leave the flags alone, and it uses no stack.
func counterHead(index int, spin bool) (code []byte, exits []int) {
	stopIfZero := func() {
		code = append(code, 0xe3, 0) // jrcxz
		exits = append(exits, len(code))
	}
	add := func(a linux.Addr, n int8) {
		code = moveRcx(append(moveRcx(code, load, a), 0x48, 0x8d, 0x49, byte(n)), store, a) // lea n(%rcx), %rcx
		stopIfZero()
	}
	code = moveRcx(code, store, counters+countersSavedRcx)
	add(visitsOf(index), 1)
	if spin {
		add(counters+countersSpinsLeft, -1)
	}
	code = le.AppendUint32(append(code, load, 0x0c, 0x25), uint32(counters+countersGo)) // to ecx
	stopIfZero()
	return moveRcx(code, load, counters+countersSavedRcx), exits
}

// Counter returns the effect that plants a counter on the instructions in code, which stand at at, and the stub
// that it jumps to. A counter on a spin-wait also stops the thread of itself, if another waits for the turn.
func Counter(index int, spin bool, code []byte, at, stubAt linux.Addr) (op trace.Op, stub []byte, ok bool) {
	stub, exits := counterHead(index, spin)
	head := len(stub)
	moved, err := patch.Move(code, at, stubAt+linux.Addr(head))
	stub = append(stub, moved.Code...)
	back, _ := patch.Jmp(stubAt+linux.Addr(len(stub)), at+linux.Addr(len(code)))
	jump, _ := patch.Jmp(at, stubAt)
	if err != nil || back == nil || jump == nil {
		return op, nil, false
	}
	stub = append(stub, back...)
	for _, end := range exits {
		stub[end-1] = byte(len(stub) - end)
	}
	stub = moveRcx(stub, load, counters+countersSavedRcx)
	for _, word := range [][2]linux.Addr{{control + offSite, at}, {control + offSite + 4, at >> 32}, {counters + countersReached, linux.Addr(index)}} {
		stub = le.AppendUint32(le.AppendUint32(append(stub, 0xc7, 0x04, 0x25), uint32(word[0])), uint32(word[1])) // movl $imm, abs
	}
	stub = le.AppendUint32(append(stub, 0xff, 0x24, 0x25), uint32(entryTable+4*8)) // jmp *abs
	jump = append(jump, bytes.Repeat([]byte{0xcc}, len(code)-len(jump))...)
	return trace.Op{Kind: trace.OpPatch, Addr: at, Data: jump, Old: code, To: stubAt, Len: uint64(len(stub)),
		Prot: uint32(index + 1), Offset: uint64(head)}, stub, true
}

// CounterPlace returns the instruction that a thread at pc, in the stub of the counter that op planted, is about to run.
// It reports false within the stub's own code. The visit has been counted if the instruction is the counter's own.
func CounterPlace(op *trace.Op, pc linux.Addr) (linux.Addr, bool) {
	moved, _ := patch.Move(op.Old, op.Addr, op.To+linux.Addr(op.Offset))
	for _, place := range moved.Map {
		if place.New == pc {
			return place.Old, true
		}
	}
	return 0, false
}

// StopAtCounter has the thread enter the agent at its next counter. It stops there if SetStop is in force.
func (c Control) StopAtCounter() error { return c.Mem.Write(counters+countersGo, make([]byte, 4)) }

// AskForReview has the thread stop at its next counter, however long that takes, until Review.
func (c Control) AskForReview() error {
	return errors.Join(c.Mem.Write(counters+countersReview, []byte{1}), c.StopAtCounter())
}

// StartCounters lets threads pass their counters.
func (c Control) StartCounters() error {
	return c.Mem.Write(counters+countersGo, le.AppendUint64(nil, 1))
}

// SetContended tells spin counters whether a task waits for the turn.
func (c Control) SetContended(on bool) error {
	return c.setFlag(counters+countersContended-control, on)
}

// CounterUse is how often a counter has been visited, and how often a thread has stopped at it.
type CounterUse struct{ Visits, Stops uint64 }

// Review returns the use of each counter since the last review, and withdraws any request to stop at one.
func (c Control) Review() (uses [MaxCounters]CounterUse, err error) {
	var b [countersMemory - countersTotal]byte
	if err := c.Mem.Read(counters+countersTotal, b[:]); err != nil {
		return uses, err
	}
	for i := range uses {
		uses[i] = CounterUse{le.Uint64(b[8*i:]), le.Uint64(b[8*(MaxCounters+i):])}
	}
	return uses, errors.Join(c.Mem.Write(counters+countersTotal, make([]byte, len(b))), c.StartCounters())
}

// RestartCounts has visits count from here, which is a point, as restart_counts does. It withdraws StopAtCounter.
func (c Control) RestartCounts() error {
	var b [countersStops]byte
	if err := c.Mem.Read(counters, b[:]); err != nil {
		return err
	}
	visits, total := b[countersVisits:countersTotal], b[countersTotal:]
	for i := 0; i < len(visits); i += 8 {
		le.PutUint64(total[i:], le.Uint64(total[i:])+le.Uint64(visits[i:]))
	}
	clear(visits)
	le.PutUint64(b[countersSpinsLeft:], spins)
	if b[countersReview] == 0 {
		le.PutUint32(b[:], 1)
	}
	return c.Mem.Write(counters, b[:])
}

// PlaceCounter tells the agent which memory a counter depends on, so that it leaves changes there to the tracer.
// Empty ranges mean that there is none. No counter has an index of planted or more.
func (c Control) PlaceCounter(index, planted int, code, stub linux.Range) error {
	var b []byte
	for _, a := range []linux.Addr{code.Start, code.End, stub.Start, stub.End} {
		b = le.AppendUint64(b, uint64(a))
	}
	return errors.Join(c.Mem.Write(counters+countersMemory+linux.Addr(len(b)*index), b), c.Mem.Write(counters+countersPlanted, le.AppendUint32(nil, uint32(planted))))
}

// GivesWay reports whether the thread has stopped in order to give up the turn, and forgets that.
func (c Control) GivesWay() (bool, error) {
	if !bytes.Equal(c.Mem.Peek(control+offGiveWay, 1), []byte{1}) {
		return false, nil
	}
	return true, c.setFlag(offGiveWay, false)
}

// Visit is a counter's record: the thread is about to run the instruction at At for the Count-th time since its last record or event.
type Visit struct {
	At    linux.Addr
	Index int
	Count uint64
}

// FirstVisit decodes the first of some records, and reports whether it is a counter's.
func FirstVisit(records []byte) (Visit, bool) {
	if len(records) < visitSize || le.Uint16(records[4:]) != trace.NrVisit || le.Uint32(records) != visitSize {
		return Visit{}, false
	}
	return Visit{linux.Addr(le.Uint64(records[16:])), int(le.Uint64(records[24:]) % MaxCounters), le.Uint64(records[8:])}, true
}

// AppendVisit adds a record to the buffer, on behalf of a stopped thread.
func (c Control) AppendVisit(v Visit) error {
	used, err := c.Used()
	if err != nil {
		return err
	}
	b := append(le.AppendUint16(le.AppendUint32(nil, visitSize), trace.NrVisit), 2, 0)
	b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, v.Count), uint64(v.At)), uint64(v.Index))
	return errors.Join(c.Mem.Write(buffer+linux.Addr(used), b), c.setUsed(used+visitSize))
}

func (c Control) setUsed(used uint32) error {
	return c.Mem.Write(control+offUsed, le.AppendUint32(nil, used))
}

// SkipVisit has a replaying agent pass over the counter's record at an offset into its records, and returns the next offset.
func (c Control) SkipVisit(records []byte, offset uint32) (uint32, error) {
	v, _ := FirstVisit(records[offset:])
	offset += visitSize
	return offset, errors.Join(c.SetVisits(v.Index, 0), c.setUsed(offset), c.armCounter(records[offset:]))
}

// armCounter is arm_counter, for records that the agent has not come to by itself.
func (c Control) armCounter(records []byte) error {
	if v, ok := FirstVisit(records); ok {
		return c.SetVisits(v.Index, -int64(v.Count))
	}
	return nil
}

// Visits returns a counter's count. In replay, that of the next record's counter is negative, and reaches 0 at the recorded visit.
func (c Control) Visits(index int) (int64, error) {
	var b [8]byte
	err := c.Mem.Read(visitsOf(index), b[:])
	return int64(le.Uint64(b[:])), err
}

// SetVisits changes what Visits returns.
func (c Control) SetVisits(index int, n int64) error {
	return c.Mem.Write(visitsOf(index), le.AppendUint64(nil, uint64(n)))
}
