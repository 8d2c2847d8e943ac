package ledger

import (
	"bytes"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// The tables. Each change to a process is noted before it is made, so the rescuer checks what it finds.
const (
	Recorders Table[uint32, Recorder] = iota // only 0

	Spaces  Table[trace.SpaceID, Space]       = iota
	Patches Table[trace.SpaceID, Patch]       = iota
	Stubs   Table[trace.SpaceID, linux.Range] = iota
	Scratch Table[trace.SpaceID, linux.Range] = iota

	Processes Table[tracee.Tid, Process] = iota
	Forks     Table[tracee.Tid, uint64]  = iota // snapshots' forks that the process has yet to reap, as it knows them

	Threads    Table[tracee.Tid, Thread]          = iota
	Moves      Table[tracee.Tid, outputs.Move]    = iota // of its last call that was redirected
	Originals  Table[tracee.Tid, byte]            = iota // what those buffers held
	Signals    Table[tracee.Tid, proc.HeldSignal] = iota
	Rseqs      Table[tracee.Tid, tracee.Rseq]     = iota
	Affinities Table[tracee.Tid, Affinity]        = iota
	Filters    Table[tracee.Tid, uint64]          = iota // for each, its length and then its instructions; a length of 0 is strict mode
)

// Recorder describes the writer.
type Recorder struct {
	Tracer    tracee.Tid
	AgentBase linux.Addr
	Left      bool // of its own accord, and so not in the middle of anything
}

// Space is an address space.
type Space struct {
	Arch linux.Arch
	VDSO linux.Range
	// Installed says that the agent's code is there. Until then, calls are made at BootGate.
	Installed bool
}

// BootCode is a syscall instruction, and a jump to itself.
const BootCode = "\x0f\x05\xeb\xfe"

// BootGate is where BootCode is put: in the padding of the vDSO's ELF header, which is executable, and which nothing reads.
func (s *Space) BootGate() linux.Addr { return s.VDSO.Start + 9 }

// Patch is a trace.OpPatch, or a piece of a long one.
type Patch struct {
	Addr, Stub linux.Addr
	Offset     uint64
	Len        int
	Data, Old  [PatchPiece]byte
	// A springboard lies inside one of the program's instructions, and a later piece may begin inside one.
	Springboard, Continues bool
}

// IsIn reports whether memory holds the patch.
func (p *Patch) IsIn(mem *tracee.Memory) bool {
	return bytes.Equal(mem.Peek(p.Addr, p.Len), p.Data[:p.Len])
}

// PatchPiece holds any patch that has a stub.
const PatchPiece = 32

// Process is a thread group.
type Process struct {
	Space trace.SpaceID
	// Actions are the program's. Unless the process is Bare, the kernel has a stand-in for each that StandsIn says.
	Actions    [64]tracee.Sigaction
	Bare       bool
	Undumpable bool
	// Doomed is set if it cannot run without the recorder.
	Doomed bool
}

// StandsIn reports whether a signal would have a parked thread run the program's code, or die of one of our traps.
func (p *Process) StandsIn(sig unix.Signal) bool {
	return !p.Bare && (p.Actions[sig-1].Catches() || tracee.Traps.Has(sig))
}

// Thread is a thread.
type Thread struct {
	tracee.Standing
	// The rest is about its traced call. Entry has the program's arguments.
	Entry      linux.Regs
	Redirected bool
	// Moved is what earlier attempts have transferred. With Polling, this one only waits.
	Moved   uint64
	Polling bool
	// Unfinished is the number, plus one, of the call that it has yet to see the end of, and Deadline is when that times out, unless it is 0.
	Unfinished uint32
	Deadline   time.Duration
}

// Now reads the clock of deadlines, which all processes share.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail
	return time.Duration(now.Nano())
}

// Affinity describes a thread that is kept on one core.
type Affinity struct{ Own, Pinned unix.CPUSet }
