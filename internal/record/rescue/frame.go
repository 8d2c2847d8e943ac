package rescue

import (
	"cmp"
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// frame is struct rt_sigframe, from the kernel's <asm/sigframe.h>.
type frame struct {
	_, _, _ uint64
	Stack   struct{ Base, Flags, Size uint64 }

	R8, R9, R10, R11, R12, R13, R14, R15   uint64
	Rdi, Rsi, Rbp, Rbx, Rdx, Rax, Rcx, Rsp uint64
	Rip, Eflags                            uint64
	Cs, _, _, Ss                           uint16
	_                                      [4]uint64
	Vectors                                linux.Addr
	_                                      [8]uint64

	Mask tracee.Sigset
	Info tracee.Siginfo
}

// unwind takes the thread back out of the stand-in for a handler, and keeps the signal.
// It does the work of sigreturn, which would make the kernel forget how to go on with an interrupted poll or sleep.
func (t *thread) unwind() error {
	const stackAt, autoDisarm = 24, 1 << 31 // SS_AUTODISARM
	var f frame
	at, raw := t.regs.Rsp, make([]byte, binary.Size(&f))
	if err := t.space.mem.Read(linux.Addr(at), raw); err != nil {
		return err
	}
	if _, err := binary.Decode(raw, binary.LittleEndian, &f); err != nil {
		return err
	}
	r := &t.regs
	r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15 = f.R8, f.R9, f.R10, f.R11, f.R12, f.R13, f.R14, f.R15
	r.Rdi, r.Rsi, r.Rbp, r.Rbx, r.Rdx, r.Rax, r.Rcx, r.Rsp = f.Rdi, f.Rsi, f.Rbp, f.Rbx, f.Rdx, f.Rax, f.Rcx, f.Rsp
	r.Rip, r.Eflags, r.Cs, r.Ss, r.OrigRax = f.Rip, f.Eflags, uint64(f.Cs), uint64(f.Ss), tracee.Ran
	t.mask = f.Mask
	t.noteSignal(&f.Info)
	var err error
	if f.Stack.Flags&autoDisarm != 0 {
		_, err = t.call(unix.SYS_SIGALTSTACK, at+stackAt)
	}
	return cmp.Or(err, t.loadVectors(f.Vectors))
}

// loadVectors gives the thread the vector registers of a frame. They may be fewer than ptrace has room for.
func (t *thread) loadVectors(at linux.Addr) error {
	const sizeAt = cpu.SoftwareAt + 16 // xstate_size in struct _fpx_sw_bytes
	state, err := t.Xstate()
	if err != nil {
		return err
	}
	size, _ := t.space.mem.Word(at + sizeAt)
	return cmp.Or(t.space.mem.Read(at, state[:min(int(uint32(size)), len(state))]), t.SetXstate(state))
}
