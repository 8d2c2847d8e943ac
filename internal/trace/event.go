// Package trace is the format on disk. It knows nothing of ptrace, and it
// treats every trace as input that may be damaged.
//
// An event says "run this thread up to this point, then apply these effects".
// Replay needs no knowledge of what any system call does.
package trace

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// Seq numbers events across the whole recording, from 1. Each call recorded by
// the agent has a number too: those in Event.Calls precede their event's.
type Seq uint64

// Tid is a thread or process id as the recorder saw it. It never goes to the kernel in a replay.
type Tid int32

// SpaceID numbers address spaces from 1. Each fork and each exec makes one,
// and each has its own stream of events.
type SpaceID uint32

// ObjectID numbers pieces of shared memory from 1.
type ObjectID uint32

// FileID names a file in the trace's folder by its contents.
type FileID = blob.ID

// Point says how far the thread runs before an event's effects apply.
type Point uint8

// The kinds of point.
const (
	Here       Point = iota // it does not run
	AtSyscall               // to its next system call that is not in Calls
	AtFault                 // until an instruction traps
	AfterCalls              // until the last of Calls has returned
	AtMoment                // until its state is the one in Moment
	AtAccess                // until it faults on a page that the event before has protected, however far its instruction has come
)

// Kind says what happened. The point and the effects say nearly all that replay does; it needs
// the kind to begin and end threads, and to know which call each is in.
type Kind uint8

// The kinds of event.
const (
	KindExec        Kind = iota // the first event of a new program: its image
	KindStart                   // the first event of a new thread or forked process
	KindEnter                   // a system call began, and other events come before its end
	KindSyscall                 // a system call ended; the point is Here if a KindEnter preceded it
	KindInstruction             // cpuid, rdtsc or the like was emulated
	KindSignal                  // a signal was delivered
	KindPause                   // the thread was stopped, for a switch, a signal or a flush
	KindMemory                  // a call in progress, perhaps in another process, changed this address space
	KindExit                    // the thread ended, or left this address space by exec
	KindSnapshot                // a snapshot was taken of this address space, or this thread woke and its vector registers complete one
)

// Event is one step of one thread.
type Event struct {
	Seq   Seq
	Space SpaceID // the stream that holds it
	Time  int64   // nanoseconds since the recording began
	Tid   Tid
	Kind  Kind
	Point Point

	// Calls holds NumCalls records of the agent, which the thread consumes on its way to the point.
	Calls    []byte
	NumCalls uint32
	// Regs are the registers at the point, if they were seen.
	Regs   *linux.Regs
	Moment *Moment

	// Ops are applied in order; then After and Xstate, if present, replace the thread's registers.
	Ops    []Op
	After  *linux.Regs
	Xstate []byte

	Syscall *Syscall // for KindEnter and KindSyscall
	Siginfo []byte   // for KindSignal: a 128-byte siginfo_t
	Fatal   bool     // for KindSignal: the process dies of it
	Status  int32    // for KindExit: a wait status, or StatusExec
	// Ahead is the nanoseconds for which the thread ran to this point beside others, without the turn.
	Ahead int64

	// Check, under record --checksum, describes all writable memory after the effects.
	Check []Page
	Chaos *Chaos
}

// StatusExec is the Status of a thread that left its address space by exec.
const StatusExec = -1

// Syscall describes a system call for people. One of i386 is given as linux.Regs.Call and Args give it.
type Syscall struct {
	Nr      uint32
	Args    linux.Args
	Result  int64
	Strings []string // the values of its string arguments, in order
}

// Moment names a point by the state there; the event's Regs are part of that state.
type Moment struct {
	Code   []byte // the instruction at the point
	Words  []Word // memory that differs between visits of the instruction, the most useful first
	Lanes  []Word // likewise for vector and x87 registers; Addr is an offset into the XSAVE layout
	Vector uint64 // hash of the vector registers
	Pages  []Page
	Nanos  int64 // how long the thread had run since its previous event
}

// Word is eight bytes at an address.
type Word struct {
	Addr  linux.Addr
	Value uint64
}

// Page is the hash of one page, and sometimes its contents.
type Page struct {
	Addr linux.Addr
	Hash uint64
	Data []byte
}

// OpKind selects an effect.
type OpKind uint8

// The effects, and the fields of Op that each uses.
const (
	OpWrite       OpKind = iota // Addr, Data; see Completed
	OpMap                       // Addr, Len, Prot, Name; anonymous, or File at Offset, or shared Object at Offset, privately if To is MapPrivate
	OpUnmap                     // Addr, Len
	OpProtect                   // Addr, Len, Prot
	OpRemap                     // Addr, Len become To, Offset (the new length); Prot holds mremap's flags
	OpAdvise                    // Addr, Len; Prot holds the advice
	OpObject                    // gives Object, which may be new, Len bytes, or else the contents of File
	OpObjectWrite               // Object, Offset, Data; zeroes Len bytes if Data is empty
	OpSpawn                     // thread Tid of process Pid begins, in this address space or in its fork Space
	OpOutput                    // Len bytes at Addr, whose hash is To, or else Data, went to stdout (Prot 1) or stderr (Prot 2)
	OpStubs                     // maps Addr, Len for our own code
	OpPatch                     // Data replaces the program's code Old at Addr; if To is set, Data jumps to a stub of Len bytes there; see Counts
	OpCloned                    // Len bytes at Offset in the trace's cloned blocks, whose hash is To, are written at Addr
	OpName                      // thread Tid takes Name
	OpSegment                   // Data, a struct user_desc, is passed to the function Prot of modify_ldt
	OpThreadAreas               // Data, a tracee.ThreadAreas, becomes the thread's
)

// byRequest is the Prot of an OpWrite that Completed has made.
const byRequest = 1

// Completed is the effect by which an asynchronous request writes data. The call whose event has it may be unrelated.
func Completed(at linux.Addr, data []byte) Op {
	return Op{Kind: OpWrite, Addr: at, Data: data, Prot: byRequest}
}

// CompletesIn reports whether op is such an effect, on a part of r.
func (op *Op) CompletesIn(r linux.Range) bool {
	return op.Kind == OpWrite && op.Prot == byRequest && linux.Span(op.Addr, uint64(len(op.Data))).Overlaps(r)
}

// MapPrivate, as the To of an OpMap of an object, makes the mapping copy-on-write.
const MapPrivate = 1

// Private reports whether an OpMap of an object keeps its own stores to itself.
func (op *Op) Private() bool { return op.To == MapPrivate }

// Counts reports whether an OpPatch plants a counter. Its index is Prot-1, and Old runs from Offset in its stub.
func (op *Op) Counts() bool { return op.To != 0 && op.Prot != 0 }

// Restores reports whether an OpPatch puts the program's own code back, in place of a counter.
func (op *Op) Restores() bool { return op.To == 0 && slices.Equal(op.Data, op.Old) }

// Op is one effect of an event.
type Op struct {
	Kind   OpKind
	Addr   linux.Addr
	Len    uint64
	Prot   uint32
	To     linux.Addr
	Offset uint64
	File   FileID
	Object ObjectID
	Name   string // the path or label in the process's memory map
	Data   []byte
	Old    []byte
	Tid    Tid
	Pid    Tid
	Space  SpaceID
}

// Header describes the recording as a whole.
type Header struct {
	Version   string // of reprise
	Argv      []string
	Dir       string
	Started   int64 // Unix time in nanoseconds
	CPU       CPU
	Agent     []byte     // the agent's machine code
	AgentBase linux.Addr // where that runs, if not at the usual address
	Checksum  bool
	Chaos     bool
	Seed      uint64 // of the chaos
	Confined  bool   // it was recorded under an outer seccomp filter, such as a container's
	// Window is set if a flight recorder made it, so that it may lack the start of the run.
	Window bool
	// Attached is set for a window of a process that was already running. It can begin only at a snapshot.
	Attached bool
}

// CPU describes the recording machine's processor.
type CPU struct {
	Model         string
	XCR0          uint64
	CPUIDFaulting bool
	Leaves        []Leaf // what the program was told
}

// Leaf is one answer of the cpuid instruction.
type Leaf struct {
	Leaf, Subleaf      uint32
	Eax, Ebx, Ecx, Edx uint32
}

// Space describes one address space.
type Space struct {
	ID     SpaceID
	Pid    Tid     // the process that it was made for
	Parent SpaceID // the space that forked it or called exec; 0 for the first
	Forked bool    // it began as a copy of Parent, not from an image
	First  Seq     // its first event
	Exe    string
	File   FileID // the trace's copy of Exe
	Argv   []string
	// Shares lists other spaces that it must be replayed together with.
	Shares []SpaceID
	// Core is the core that it was pinned to, plus one; 0 if it was not.
	Core int
	// Arch is that of its executable.
	Arch linux.Arch
}

// Process describes one process. Ids can be reused, so First tells processes apart.
type Process struct {
	Pid, Parent Tid // Parent is 0 for the first process
	First, Last Seq // Last is 0 until it ends
	// Spaces lists where it ran, in order. A vfork child begins in its parent's.
	Spaces []SpaceID
	Execed bool
	Argv   []string // of its latest exec
	Status int32    // a wait status, valid once Last is set
	// Survivor is set if reprise killed it because the first process had ended.
	Survivor bool
}

// Alarming reports whether a process with this wait status died of a signal other than those that ordinarily stop one.
func Alarming(status int32) bool {
	s := unix.WaitStatus(status)
	return s.Signaled() && !slices.Contains([]unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGPIPE}, s.Signal())
}

// String summarises an event for diagnostics.
func (e *Event) String() string {
	text := fmt.Sprintf("event %d: space %d, thread %d, kind %d, point %d, %d calls, %d effects",
		e.Seq, e.Space, e.Tid, e.Kind, e.Point, e.NumCalls, len(e.Ops))
	if e.Regs != nil {
		text += fmt.Sprintf(", at %v", e.Regs.PC())
	}
	if c := e.Syscall; c != nil {
		text += fmt.Sprintf(", %s = %d", linux.FormatCall(uint64(c.Nr), c.Args, c.Strings), c.Result)
	}
	return text
}
