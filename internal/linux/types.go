// Package linux describes the kernel ABIs of x86-64 and i386 as data. It makes no system
// call itself. Each call is described once, in a row that the recorder, the
// agent and dump all read.
package linux

import (
	"fmt"
	"unsafe"
)

// Addr is an address in a traced process. It is never dereferenced by us.
type Addr uint64

// PageSize is the size of a small page.
const PageSize = 4096

// UserEnd is the end of user space with four-level paging, the kernel's TASK_SIZE. Programs get higher addresses only by asking.
const UserEnd = 1<<47 - PageSize

func (a Addr) String() string { return fmt.Sprintf("%#x", uint64(a)) }

// PageDown rounds a down to the start of its page.
func (a Addr) PageDown() Addr { return a &^ (PageSize - 1) }

// PageUp rounds a up to a page boundary.
func (a Addr) PageUp() Addr { return (a + PageSize - 1).PageDown() }

// Range is the addresses from Start up to, but excluding, End.
type Range struct{ Start, End Addr }

// Span is the range of n bytes at a.
func Span(a Addr, n uint64) Range { return Range{a, a + Addr(n)} }

// Len is the number of bytes in r.
func (r Range) Len() uint64 { return uint64(r.End - r.Start) }

// Contains reports whether a lies in r.
func (r Range) Contains(a Addr) bool { return r.Start <= a && a < r.End }

// Overlaps reports whether r and o share a byte.
func (r Range) Overlaps(o Range) bool { return r.Start < o.End && o.Start < r.End }

// Intersect returns the addresses that are in both of two ranges that overlap.
func (r Range) Intersect(o Range) Range { return Range{max(r.Start, o.Start), min(r.End, o.End)} }

// Without returns what is left of some ranges once r is taken out.
func Without(list []Range, r Range) (left []Range) {
	for _, o := range list {
		if below := (Range{o.Start, min(o.End, r.Start)}); below.Start < below.End {
			left = append(left, below)
		}
		if above := (Range{max(o.Start, r.End), o.End}); above.Start < above.End {
			left = append(left, above)
		}
	}
	return left
}

// Regs is struct user_regs_struct from <sys/user.h>.
type Regs struct {
	R15, R14, R13, R12, Rbp, Rbx, R11, R10, R9, R8 uint64
	Rax, Rcx, Rdx, Rsi, Rdi, OrigRax, Rip, Cs      uint64
	Eflags, Rsp, Ss, FsBase, GsBase                uint64
	Ds, Es, Fs, Gs                                 uint64
}

// NumRegs is the number of fields in Regs.
const NumRegs = 27

// RegNames names the fields of Regs, in order.
var RegNames = [NumRegs]string{
	"r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8",
	"rax", "rcx", "rdx", "rsi", "rdi", "orig_rax", "rip", "cs",
	"eflags", "rsp", "ss", "fs_base", "gs_base", "ds", "es", "fs", "gs",
}

var _ [NumRegs * 8]byte = [unsafe.Sizeof(Regs{})]byte{}

// Words views the registers as an array, in the order of RegNames.
func (r *Regs) Words() *[NumRegs]uint64 { return (*[NumRegs]uint64)(unsafe.Pointer(r)) }

// GPR returns general register n in the order of instruction encodings: rax, rcx, rdx, rbx...
func (r *Regs) GPR(n int) *uint64 {
	return &r.Words()[[16]int{10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0}[n]]
}

// PC is the instruction pointer.
func (r *Regs) PC() Addr { return Addr(r.Rip) }

// Bits of eflags.
const (
	FlagTrap   = 1 << 8
	FlagResume = 1 << 16
	// ProgramFlags are the flags that compiled code computes with: CF, PF, AF, ZF, SF, DF and OF.
	ProgramFlags = 0xcd5
)

// Results of an interrupted call, from the kernel's <linux/errno.h>. Only a tracer sees them.
const (
	RestartSys    = -512
	RestartNoIntr = -513
	RestartNoHand = -514
	RestartBlock  = -516
)

// IsRestart reports whether result means that the kernel may run the call again.
func IsRestart(result int64) bool {
	return result <= RestartSys && result >= RestartNoHand || result == RestartBlock
}

// Failed reports whether result is a negated errno.
func Failed(result int64) bool { return result < 0 && result > -4096 }
