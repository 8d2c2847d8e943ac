package agent

import (
	"strings"
	"unsafe"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Ring is what the recorder and a recording agent both know of one io_uring; c/ring.h mirrors it. It lies in
// memory that the two share. Only the side that has the turn changes it, and package record/async/uring says what it means.
type Ring struct {
	Next     linux.Addr
	Dev, Ino uint64
	// Serial is the last token, but for the index of its slot, which is in the low bits.
	Serial uint64
	// Filled counts the bytes that the agent has delivered. From MostFilled on it leaves a call to the recorder, which trims the mirror.
	Filled uint64
	// Views are the program's stand-ins for the ring's mappings. Real and RealRequests are the kernel's own.
	Views              [NumViews]linux.Range
	Real, RealRequests linux.Addr

	SQEntries, CQEntries, RequestSize, CompletionSize uint32
	// These are offsets. SQArray is 0 if there is no such array.
	SQTail, SQArray, CQHead, CQFlags, Completions uint32
	// Words are those that the kernel writes.
	Words [NumWords]Word
	// Tid is the last thread to have registered the ring, and Index what it calls it.
	Tid, Index uint32
	// Free is the first unused slot below NumSlots, plus one.
	Free, NumSlots, NumWindows, NumGroups uint32

	Mapped  bool // it has all its views
	Careful bool // only the recorder may submit and complete
	Drains  bool // a request has waited for all before it
	Counts  bool // a timeout has counted completions
	// KnowsWritable is cleared whenever the mappings may change.
	KnowsWritable bool
	// HoldsFiles is set once a registered file is one that could be written and mapped.
	HoldsFiles bool

	Operations [len(linux.RingOperations)]ringRule
	Groups     [8]Group
	_          [256]uint64 // pages that the agent has found writable
	Windows    [256]Window
	Registered [1 << 14]linux.Range
	Slots      [1 << 18]RingSlot
	Provided   [8][1 << 16]Provided
}

// RingSize is the size of a Ring.
const RingSize = 0x1642398

var _ [RingSize]byte = [unsafe.Sizeof(Ring{})]byte{}

// MostFilled bounds what passes through a mirror between trims.
const MostFilled = 64 << 20

// The views of a ring.
const (
	SQView = iota
	CQView
	RequestsView
	NumViews
)

// The words of a ring that the kernel writes. Those from CQOverflow on are read through CQView.
const (
	SQHead = iota
	SQFlags
	SQDropped
	CQOverflow
	CQTail
	NumWords
)

// Word is one of those, with the value that the program sees.
type Word struct{ Offset, Shown uint32 }

// Window says that the kernel is given Shift plus an address of the program's in this range.
type Window struct {
	linux.Range
	Shift linux.Addr
}

// Group is a group of provided buffers. If they come through a ring, that is at User, and the kernel's at Live.
type Group struct {
	User, Live linux.Addr
	Entries    uint32
	ID, Tail   uint16
}

// Provided is a provided buffer.
type Provided struct {
	User, Live linux.Addr
	Len        uint32
	Lent       bool // the kernel has it
}

// RingSlot describes a request in flight whose completion needs work.
type RingSlot struct {
	Token      uint64 // the user data that the kernel has
	UserData   uint64
	User, Live linux.Addr
	Len        uint32 // or what Kind says; or in an unused slot the next, plus one
	Kind       SlotKind
	Group      uint8
}

// SlotKind says what that work is.
type SlotKind uint8

// The kinds of slot.
const (
	SlotUnused          SlotKind = iota
	SlotBuffer                   // copying as many bytes as the result says
	SlotGroup                    // the same, for the provided buffer that the completion names
	SlotClose                    // forgetting a descriptor
	SlotWrite                    // nothing, unless the file is mapped meanwhile; User is the offset, and Len the file's WatchBit
	SlotWriteRegistered          // the same, but Len is the index of a registered file
	SlotRecorder                 // something that only the recorder knows
)

// ringRule tells the agent how to submit an operation. It leaves a request with any of these bits to the recorder.
type ringRule struct {
	kind    uint16
	ioprio  uint16
	opFlags uint32
}

// The kinds of ringRule. The recorder submits the others.
const (
	ringPlain = iota + 1
	ringSends
	ringReceives
	ringReceivesFixed
	ringAccepts // if its address is 0
	ringProvides
	ringCloses
	ringTimes
	ringWrites
	ringOpens
)

// LearnOperations tells the agent which requests it may submit.
func (r *Ring) LearnOperations() {
	for opcode := range r.Operations {
		if op := linux.RingOperation(uint8(opcode)); op != nil {
			r.Operations[opcode] = ringRuleFor(op)
		}
	}
}

func ringRuleFor(op *linux.Operation) ringRule {
	rule := ringRule{ioprio: op.Unknown}
	row, _ := op.Call(&linux.Request{})
	switch {
	case row == nil:
		rule.kind = map[linux.Use]uint16{linux.UseNone: ringPlain, linux.UseProvide: ringProvides, linux.UseClose: ringCloses,
			linux.UseTimeout: ringTimes, linux.UseMessage: ringAccepts}[op.Use]
		return rule
	case row.Sink != nil:
		if row.Sink.Kind <= linux.SinkIovec && row.Sink.Offset != 0 {
			rule.kind = ringWrites
		} else if row.Sink.Kind <= linux.SinkMsghdr {
			rule.kind = ringSends
		}
	case op.Use == linux.UseOpen:
		rule.kind = ringOpens
	case len(row.Out) == 0:
		rule.kind = ringPlain
	case row.Out[0].Kind == linux.Sized:
		rule.kind = ringAccepts
	case row.Out[0].Kind == linux.Result && op.Use == linux.UseFixed:
		rule.kind = ringReceivesFixed
	case row.Out[0].Kind == linux.Result && strings.HasPrefix(op.Fields, "fal"):
		rule.kind = ringReceives
	}
	if mux := linux.Row(op.Nr).Mux; mux != nil {
		for bits, exact := range mux.Cases {
			if (exact.Discards || exact.Sink != nil) && bits&(bits-1) == 0 {
				rule.opFlags |= bits
			}
		}
	}
	return rule
}

// SetBlind tells the agent whether the process has a ring that it cannot show. It then declines the calls that could tell of a completion.
func (c Control) SetBlind(on bool) error { return c.setFlag(offBlind, on) }

// SetRings tells the agent where its list of rings begins.
func (c Control) SetRings(first linux.Addr) error {
	return c.Mem.Write(control+offRings, le.AppendUint64(nil, uint64(first)))
}
