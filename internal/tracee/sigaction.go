package tracee

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Sigaction is the kernel's struct sigaction.
type Sigaction struct {
	Handler, Flags, Restorer uint64
	Mask                     Sigset
}

// SigIgnore is the handler SIG_IGN.
const SigIgnore = 1

// Its flags.
const (
	saNoStop    = 1 // SA_NOCLDSTOP
	SaSiginfo   = 4
	SaRestorer  = 0x04000000
	SaOnStack   = 0x08000000
	SaRestart   = 0x10000000
	SaResetHand = 0x80000000
)

// ReadSigaction reads one from a process, and reports whether it could.
func ReadSigaction(mem *Memory, at linux.Addr) (Sigaction, bool) {
	var b [unsafe.Sizeof(Sigaction{})]byte
	err, word := mem.Read(at, b[:]), linux.AMD64.Get
	return Sigaction{word(b[:], 0), word(b[:], 1), word(b[:], 2), Sigset(word(b[:], 3))}, err == nil
}

// Bytes lays it out for a process.
func (a Sigaction) Bytes() []byte {
	return linux.AMD64.Append(nil, a.Handler, a.Flags, a.Restorer, uint64(a.Mask))
}

// Catches reports whether it has a handler.
func (a Sigaction) Catches() bool { return a.Handler > SigIgnore }

// Ignores reports whether it is SIG_IGN.
func (a Sigaction) Ignores() bool { return a.Handler == SigIgnore }

// Cleaned returns it as the kernel stores it, without unknown flags and the signals that cannot be blocked.
func (a Sigaction) Cleaned() Sigaction {
	const knownFlags = 0xdc000807 // UAPI_SA_FLAGS
	a.Flags, a.Mask = a.Flags&knownFlags, a.Mask&^Signals(unix.SIGKILL, unix.SIGSTOP)
	return a
}

// editAction changes the flags of one of our own handlers.
func editAction(sig unix.Signal, set, clear uint64) {
	var a Sigaction
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&a)), 8, 0, 0)
	a.Flags = a.Flags&^clear | set
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&a)), 0, 8, 0, 0)
}

// Frame is where a signal's frame keeps the registers that its handler returns to.
type Frame struct {
	At     linux.Addr // of rsp, which rip follows
	SP, PC linux.Addr
}

// Frames finds the handlers that a thread with this stack pointer and mask is in, innermost first. Nothing marks a frame as
// live, so one counts if it would restore another mask. That misses handlers which block nothing, and those that use much stack.
func (m *Memory) Frames(sp linux.Addr, mask Sigset) (frames []Frame) {
	// In words from rsp's place in a ucontext_t.
	const pc, flags, segments, savedMask, searched, deepest = 1, 2, 3, 17, 32 << 10, 8
	for len(frames) < deepest {
		sp &^= 7
		stack, word, found := m.Peek(sp, searched), linux.AMD64.Get, len(frames)
		for i := 0; 8*(i+savedMask) < len(stack) && len(frames) == found; i++ {
			const selectors, interruptible = 0x2b<<48 | linux.Code64, 0x202
			if word(stack, i+segments) == selectors && word(stack, i+flags)&^0x3ffdfd == interruptible && Sigset(word(stack, i+savedMask)) != mask {
				frames = append(frames, Frame{sp + linux.Addr(8*i), linux.Addr(word(stack, i)), linux.Addr(word(stack, i+pc))})
				sp, mask = frames[found].SP, Sigset(word(stack, i+savedMask))
			}
		}
		if len(frames) == found {
			break
		}
	}
	return frames
}
