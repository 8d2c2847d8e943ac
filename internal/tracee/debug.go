package tracee

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// NumDebugRegs is the number of debug address registers.
const NumDebugRegs = 4

// Access is what a debug register reacts to.
type Access uint8

// The kinds of access. The zero DebugReg is unused.
const (
	Execute Access = iota + 1
	Write
	ReadOrWrite
)

// DebugReg is the setting of one debug register. Len is 1, 2, 4 or 8, and divides Addr.
type DebugReg struct {
	Access Access
	Addr   linux.Addr
	Len    uint8
}

// Cover returns the debug registers that watch exactly r.
func Cover(r linux.Range, access Access) (regs []DebugReg) {
	for at := r.Start; at < r.End && len(regs) <= NumDebugRegs; {
		n := linux.Addr(8)
		for at%n != 0 || at+n > r.End {
			n /= 2
		}
		regs = append(regs, DebugReg{access, at, uint8(n)})
		at += n
	}
	return regs
}

// debugRegister is the offset of u_debugreg[n] in struct user, from <sys/user.h>.
func debugRegister(n int) uintptr { return uintptr(848 + 8*n) }

// SetDebugRegs loads the debug registers with at most NumDebugRegs settings.
func (t *Thread) SetDebugRegs(regs ...DebugReg) error {
	var want [NumDebugRegs]DebugReg
	copy(want[:], regs)
	if want == t.debug {
		return nil
	}
	// The kernel checks each address against the length that is in force.
	if t.debug != [NumDebugRegs]DebugReg{} {
		if err := t.command(unix.PTRACE_POKEUSR, debugRegister(7), 0); err != nil {
			return err
		}
	}
	t.debug = want
	var enable uintptr
	for i, reg := range regs {
		if err := t.command(unix.PTRACE_POKEUSR, debugRegister(i), uintptr(reg.Addr)); err != nil {
			return err
		}
		access := [...]uintptr{Execute: 0, Write: 1, ReadOrWrite: 3}[reg.Access]
		length := [...]uintptr{2: 1, 4: 3, 8: 2}[reg.Len]
		enable |= 1<<(2*i) | (access|length<<2)<<(16+4*i)
	}
	if enable == 0 {
		return nil
	}
	return t.command(unix.PTRACE_POKEUSR, debugRegister(7), enable)
}

// FiredDebugRegs returns a bit for each debug register that caused this SIGTRAP, and clears them.
func (t *Thread) FiredDebugRegs() (uint8, error) {
	if t.debug == [NumDebugRegs]DebugReg{} {
		return 0, nil
	}
	var status uint64
	if err := t.request(unix.PTRACE_PEEKUSR, debugRegister(6), unsafe.Pointer(&status)); err != nil || status&15 == 0 {
		return 0, err
	}
	return uint8(status & 15), t.command(unix.PTRACE_POKEUSR, debugRegister(6), 0)
}

// ClearDebugRegs disables the debug registers, whichever tracer has set them.
func (t *Thread) ClearDebugRegs() error { return t.command(unix.PTRACE_POKEUSR, debugRegister(7), 0) }
