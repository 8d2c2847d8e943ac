package tracee

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// NumTriggers is the number of debug address registers.
const NumTriggers = 4

// Access is what a debug register reacts to.
type Access uint8

// The kinds of access. The zero Trigger is unused.
const (
	Execute Access = iota + 1
	Write
	ReadOrWrite
)

// Trigger is the setting of one debug register. Len is 1, 2, 4 or 8, and divides Addr.
type Trigger struct {
	Access Access
	Addr   linux.Addr
	Len    uint8
}

// Cover returns the triggers that watch exactly r.
func Cover(r linux.Range, access Access) (triggers []Trigger) {
	for at := r.Start; at < r.End && len(triggers) <= NumTriggers; {
		n := linux.Addr(8)
		for at%n != 0 || at+n > r.End {
			n /= 2
		}
		triggers = append(triggers, Trigger{access, at, uint8(n)})
		at += n
	}
	return triggers
}

// debugRegister is the offset of u_debugreg[n] in struct user, from <sys/user.h>.
func debugRegister(n int) uintptr { return uintptr(848 + 8*n) }

// SetTriggers loads the debug registers with at most NumTriggers triggers.
func (t *Thread) SetTriggers(triggers ...Trigger) error {
	var want [NumTriggers]Trigger
	copy(want[:], triggers)
	if want == t.debug {
		return nil
	}
	// The kernel checks each address against the length that is in force.
	if t.debug != [NumTriggers]Trigger{} {
		if err := t.command(unix.PTRACE_POKEUSR, debugRegister(7), 0); err != nil {
			return err
		}
	}
	t.debug = want
	var enable uintptr
	for i, tr := range triggers {
		if err := t.command(unix.PTRACE_POKEUSR, debugRegister(i), uintptr(tr.Addr)); err != nil {
			return err
		}
		access := [...]uintptr{Execute: 0, Write: 1, ReadOrWrite: 3}[tr.Access]
		length := [...]uintptr{2: 1, 4: 3, 8: 2}[tr.Len]
		enable |= 1<<(2*i) | (access|length<<2)<<(16+4*i)
	}
	if enable == 0 {
		return nil
	}
	return t.command(unix.PTRACE_POKEUSR, debugRegister(7), enable)
}

// Triggered returns a bit for each trigger that caused this SIGTRAP, and clears them.
func (t *Thread) Triggered() (uint8, error) {
	if t.debug == [NumTriggers]Trigger{} {
		return 0, nil
	}
	var status uint64
	if err := t.request(unix.PTRACE_PEEKUSR, debugRegister(6), unsafe.Pointer(&status)); err != nil || status&15 == 0 {
		return 0, err
	}
	return uint8(status & 15), t.command(unix.PTRACE_POKEUSR, debugRegister(6), 0)
}
