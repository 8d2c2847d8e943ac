package source

import (
	"bytes"
	"fmt"

	"github.com/go-delve/delve/pkg/dwarf/regnum"

	"github.com/reprise-dev/reprise/internal/linux"
)

// context says where the kernel has left the registers that a signal interrupted.
type context struct {
	code   string     // to which the handler returns
	offset linux.Addr // from the stack pointer there
	order  []uint64
}

const (
	rax, rbx, rcx, rdx = regnum.AMD64_Rax, regnum.AMD64_Rbx, regnum.AMD64_Rcx, regnum.AMD64_Rdx
	rsi, rdi           = regnum.AMD64_Rsi, regnum.AMD64_Rdi
	unwanted           = rip + 1
)

// These follow struct sigcontext, in <asm/sigcontext.h>.
var (
	order64  = []uint64{8, 9, 10, 11, 12, 13, 14, 15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip}
	order32  = []uint64{rdi, rsi, rbp, rsp, rbx, rdx, rcx, rax, unwanted, unwanted, rip}
	contexts = [...][]context{
		linux.AMD64: {
			{"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", 40, order64}, // mov $SYS_rt_sigreturn, %rax; syscall
			{"\xb8\x0f\x00\x00\x00\x0f\x05", 40, order64},
		},
		linux.I386: {
			{"\xb8\xad\x00\x00\x00\xcd\x80", 12 + 128 + 20 + 16, order32}, // after three arguments, siginfo_t and the start of ucontext_t
			{"\x58\xb8\x77\x00\x00\x00\xcd\x80", 4 + 16, order32},         // pop %eax; mov $SYS_sigreturn, %eax; int $0x80
		},
	}
)

// signalContext returns nil unless handlers return to pc.
func signalContext(mem linux.Memory, pc linux.Addr) *context {
	code, all := mem.Peek(pc, 9), contexts[linux.ArchOf(mem)]
	for i := range all {
		if bytes.HasPrefix(code, []byte(all[i].code)) {
			return &all[i]
		}
	}
	return nil
}

// interrupted reads the registers that the kernel left on the stack.
func (c *context) interrupted(mem linux.Memory, a *Activation) (caller Activation, ok bool) {
	arch := linux.ArchOf(mem)
	a.Signal, a.At = true, a.Regs.PC()
	size := int(arch.Word()) * len(c.order)
	saved := mem.Peek(a.Regs.SP()+c.offset, size)
	if len(saved) < size {
		a.Lost = fmt.Sprintf("the stack cannot be read at %v", a.Regs.SP())
		return caller, false
	}
	for i, number := range c.order {
		if number != unwanted {
			caller.Regs.Set(number, arch.Get(saved, i))
		}
	}
	a.CFA, caller.At = caller.Regs.SP(), caller.Regs.PC()
	return caller, true
}
