// Package agent is the machine code that every traced process carries, and the
// tracer's side of its interface. The agent's memory is ours, not the
// program's: it differs between recording and replay, and no hash covers it.
package agent

import (
	_ "embed"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

//go:generate c/build agent.bin

// builds holds the agent, built from the sources in c/, once for UsualBase and once for LowBase.
//
//go:embed agent.bin
var builds []byte

// Code is the agent that runs at Base.
var Code = codeFor(UsualBase)

// The agent's memory; c/abi.h mirrors this. It lies below 2 GiB so that code
// can address it without a register, and below AddressSanitizer's shadow.
// Each address must be listed in Place, which can move them all.
var (
	Base = UsualBase

	tables  = Base + 0x7000
	known   = Base + 0xb000
	watched = Base + 0xc000
	fds     = Base + 0xe000

	// VectorImage is where lazy binding saves the vector registers, on their way to the stack.
	VectorImage = known - 0x700

	// ProbeData is where probes save registers and count.
	ProbeData = Base + 0x10000
	// Work holds the lists and strings of calls that the tracer injects.
	Work = Base + 0x20000

	control = Base + 0x30000
	buffer  = control + 0x100

	// Stubs holds the stubs of detours in the low 2 GiB.
	Stubs    = Base + 0x130000
	StubsEnd = counters
	counters = Base + 0x1ff000
	// Scratch receives the outputs of blocked calls while recording, and more is mapped on demand. Replay keeps threads' vector registers there.
	Scratch    = Base + 0x200000
	ScratchEnd = turn
	// turn is what threads need in order to pass the turn among themselves, while recording.
	turn = Base + 0x240000

	End = turn + 0x2000
)

// The sizes of those parts.
const (
	CodeSize   = 0x6000
	numFds     = 2048
	WorkSize   = 0x10000
	bufferSize = 0x100000 - 0x100
)

// MaxThreads is how many threads of a space can pass the turn. Any others stop for each switch.
const MaxThreads = 6144

// Hidden is the protection of our data in a recorded process. The processor can read whatever it can
// write, but a program that goes through /proc/self/maps leaves alone what it is told that it cannot read.
const Hidden = unix.PROT_WRITE

// Region is all of the agent's memory.
var Region = linux.Range{Start: Base, End: End}

// Places in c/entry.S.
var (
	// CallOne makes the system call in the registers; CallList makes a list of them.
	CallOne  = Base
	CallList = Base + 0x10
	// UntracedEnd bounds the code whose system calls seccomp lets through.
	UntracedEnd = Base + 0x100
	// Trap stops for the tracer, which then sees the thread at Trapped.
	Trap    = Base + 0x100
	Trapped = Base + 0x107

	callTest       = Base + 0xa0
	callReturned   = Base + 0xac
	recallTest     = Base + 0xe0
	recallReturned = Base + 0xe8
	recalled       = Base + 0xe9
	finishFutex    = Base + 0x108
	int80          = Base + 0x10d
	entries        = Base + 0x110
	entryTable     = Base + 0x150
	leaveTest      = Base + 0x1c0
	leaveEnd       = Base + 0x210

	landing   = Base + 0x52
	hold      = Base + 0x57
	holdInt80 = Base + 0x72
	nap       = Base + 0x79
	parkEnd   = Base + 0x270
)

// Offsets into struct control.
const (
	offUsed          = 0
	offLimit         = 4
	offSwitched      = offLimit // so that Reset clears it
	offUntil         = 8
	offWaiting       = offUntil // so that Reset clears it
	offStop          = 12
	offMultithreaded = 13
	offReplay        = 14
	offSite          = 16
	offTarget        = 24
	offMismatch      = 36
	offClock         = 40
	offFrame         = 64
	offBases         = offFrame + 17*8
	controlSize      = offBases + 2*8
	offGiveWay       = controlSize
	offExposed       = offGiveWay + 1
	offKeyed         = offGiveWay + 2
	offBlind         = offGiveWay + 3
	offCode          = offGiveWay + 8
	offStarved       = offCode + 8
	offRings         = offStarved + 8
)

// Present reports whether the agent is in our own memory, which means that we are being recorded.
// Unlike an environment variable, it cannot be lost or inherited by mistake.
func Present() bool {
	mapped := func(a linux.Addr) bool {
		_, _, errno := unix.Syscall(unix.SYS_MSYNC, uintptr(a), linux.PageSize, unix.MS_ASYNC)
		return errno == 0
	}
	return mapped(UsualBase) || mapped(LowBase)
}
