// Package insn says what x86 instructions do: which bytes they read and
// write, where their results come from, and how control flows among them.
// It only reads registers and memory, and knows nothing of traces or replay.
package insn

import (
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

var le = binary.LittleEndian

// Inst is decoded by x86asm for its operands, and by patch for its length
// and flow. Op is 0 for the few that x86asm lacks.
type Inst struct {
	x86asm.Inst
	Arch  linux.Arch
	PC    linux.Addr
	Shape patch.Inst
}

func decodeAt(mem linux.Memory, pc linux.Addr) Inst {
	in, _ := Decode(linux.ArchOf(mem), mem.Peek(pc, patch.MaxLen), pc) // Bytes that are no instruction give one that is not Known.
	return in
}

// Decode decodes the instruction that code begins with, and reports whether there is one.
func Decode(arch linux.Arch, code []byte, pc linux.Addr) (in Inst, ok bool) {
	in.Arch = arch
	in.Shape, ok = patch.In(arch).Decode(code)
	if !ok {
		return in, false
	}
	in.PC, code = pc, code[:in.Shape.Len]
	if string(code) == "\xf3\x0f\x1e\xfa" || string(code) == "\xf3\x0f\x1e\xfb" { // endbr64, endbr32
		in.Op = x86asm.NOP
		return in, true
	}
	// The padding is for x86asm's VEX decoder, which takes a ModRM byte even where there is none.
	inst, err := x86asm.Decode(append(slices.Clip(code), 0), arch.Bits())
	if err == nil && (inst.Len == len(code) || inst.Op == x86asm.VZEROUPPER) {
		in.Inst = inst
	}
	if arch == linux.AMD64 && slices.Contains([]byte{0xc4, 0xc5, 0x62}, code[0]) {
		for i, arg := range in.Args {
			// x86asm also leaves out the base of an operand that is relative to rip.
			if m, isMem := arg.(x86asm.Mem); isMem && m.Base == 0 && m.Scale == 0 {
				m.Base = x86asm.RIP
				in.Args[i] = m
			}
		}
	}
	return in, true
}

// Next is the address of the instruction that follows.
func (in *Inst) Next() linux.Addr { return in.PC + linux.Addr(in.Shape.Len) }

func (in *Inst) String() string { return in.Text(nil) }

// Text is the instruction in GNU syntax, with the names that symbols gives, unless that is nil.
func (in *Inst) Text(symbols x86asm.SymLookup) string {
	if in.Op == 0 {
		return ""
	}
	// x86asm prints nothing for the address 0, so it gets one that no other operand can equal.
	const standIn, printed = -1 << 62, "-0x4000000000000000"
	shown := in.Inst
	for i, arg := range shown.Args {
		if m, ok := arg.(x86asm.Mem); ok && m.Base == 0 && m.Index == 0 && m.Disp == 0 {
			m.Disp = standIn
			shown.Args[i] = m
			return strings.Replace(x86asm.GNUSyntax(shown, uint64(in.PC), nil), printed, "0x0", 1)
		}
	}
	return x86asm.GNUSyntax(shown, uint64(in.PC), symbols)
}

// Known reports whether the operands have been decoded.
func (in *Inst) Known() bool { return in.Op != 0 }

// IsSyscall reports whether the instruction makes a system call.
func (in *Inst) IsSyscall() bool {
	return in.Op == x86asm.SYSCALL || in.Op == x86asm.INT && in.Args[0] == x86asm.Imm(0x80)
}

// Reg is all of a general register.
func (in *Inst) Reg(b Bank) Loc { return Loc{b, 0, in.Arch.Word()} }

// IsThreadLocal reports whether an operand lies in the thread's own storage.
func (in *Inst) IsThreadLocal(m x86asm.Mem) bool {
	return m.Segment == [...]x86asm.Reg{linux.AMD64: x86asm.FS, linux.I386: x86asm.GS}[in.Arch]
}

// IsDivision reports whether the instruction divides integers. Its operand is then the divisor.
func (in *Inst) IsDivision() bool { return in.Op == x86asm.DIV || in.Op == x86asm.IDIV }

// ReadsCanary reports whether the instruction reads the stack protector's canary, which is the sixth word of the thread's storage.
func (in *Inst) ReadsCanary() bool {
	mem, _ := in.Args[1].(x86asm.Mem)
	return in.IsThreadLocal(mem) && uint64(mem.Disp) == 5*in.Arch.Word()
}

// IsCall reports whether the instruction is a call, direct or not.
func (in *Inst) IsCall() bool {
	return in.Shape.Kind == patch.Call || in.Shape.Kind == patch.CallIndirect
}

// name is the mnemonic, the same for the SSE and the AVX form.
func (in *Inst) name() string { return strings.TrimPrefix(in.Op.String(), "V") }

// isString reports whether the instruction is a movs or a stos, which write at rdi.
func (in *Inst) isString() bool {
	switch in.Op {
	case x86asm.MOVSB, x86asm.MOVSW, x86asm.MOVSD, x86asm.MOVSQ, x86asm.STOSB, x86asm.STOSW, x86asm.STOSD, x86asm.STOSQ:
		return true
	}
	return false
}

// writesFirst reports whether the first operand is a destination.
func (in *Inst) writesFirst() bool {
	switch in.Op {
	case x86asm.CMP, x86asm.TEST, x86asm.BT, x86asm.PUSH, x86asm.CALL, x86asm.JMP, x86asm.NOP, x86asm.DIV, x86asm.IDIV, x86asm.MUL:
		return false
	case x86asm.IMUL:
		return in.Args[1] != nil
	}
	if _, inMemory := in.Args[0].(x86asm.Mem); inMemory && hasPrefix(in.name(), "F") { // the x87's arithmetic names only its input
		return hasPrefix(in.name(), "FST", "FIST", "FBSTP", "FNS", "FXSAVE")
	}
	return !hasPrefix(in.name(), "UCOMIS", "COMIS", "PTEST", "FLD", "CMPSB", "CMPSW", "CMPSQ", "PCMPISTR", "PCMPESTR")
}

// implicit lists the registers that an instruction writes without naming them first.
func (in *Inst) implicit() []Bank {
	switch name := in.name(); {
	case in.Op == x86asm.SYSCALL:
		return []Bank{RAX, RCX, RAX + 11}
	case in.IsSyscall():
		return []Bank{RAX}
	case in.Op == x86asm.CPUID:
		return []Bank{RAX, RBX, RCX, RDX}
	case in.Op == x86asm.LEAVE:
		return []Bank{RBP, RSP}
	case in.isString() || hasPrefix(name, "LODS", "SCAS", "CMPSB", "CMPSW", "CMPSQ"):
		return []Bank{RSI, RDI, RCX}
	case hasPrefix(name, "DIV", "IDIV", "MUL", "IMUL") && in.Args[1] == nil, hasPrefix(name, "RDTSC", "XGETBV", "CMPXCHG8B", "CMPXCHG16B"):
		return []Bank{RAX, RDX}
	case hasPrefix(name, "CDQE", "CWDE", "CBW", "CMPXCHG", "LAHF"):
		return []Bank{RAX}
	case hasPrefix(name, "CQO", "CDQ", "CWD"):
		return []Bank{RDX}
	case hasPrefix(name, "PCMPISTRI", "PCMPESTRI", "LOOP"):
		return []Bank{RCX}
	case in.Op == x86asm.XCHG || in.Op == x86asm.XADD:
		r, _ := in.Args[1].(x86asm.Reg)
		return []Bank{registerLoc(r).Bank}
	}
	return nil
}

// mayWrite reports whether the instruction itself can change a register.
func (in *Inst) mayWrite(b Bank) bool {
	first, _ := in.Args[0].(x86asm.Reg)
	return in.Op == 0 || registerLoc(first).Bank == b && in.writesFirst() || slices.Contains(in.implicit(), b) ||
		b >= Vector && hasPrefix(in.name(), "FXRSTOR", "XRSTOR", "ZEROALL")
}

func hasPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}
