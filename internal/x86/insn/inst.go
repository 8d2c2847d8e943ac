// Package insn says what x86-64 instructions do: which bytes they read and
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
	PC    linux.Addr
	Shape patch.Inst
}

func decodeAt(mem linux.Memory, pc linux.Addr) Inst {
	in, _ := decode(mem.Peek(pc, patch.MaxLen), pc) // Bytes that are no instruction give one that is not Known.
	return in
}

func decode(code []byte, pc linux.Addr) (in Inst, ok bool) {
	in.Shape, ok = patch.Decode(code)
	if !ok {
		return in, false
	}
	in.PC, code = pc, code[:in.Shape.Len]
	if string(code) == "\xf3\x0f\x1e\xfa" { // endbr64
		in.Op = x86asm.NOP
		return in, true
	}
	// The padding is for x86asm's VEX decoder, which takes a ModRM byte even where there is none.
	inst, err := x86asm.Decode(append(slices.Clip(code), 0), 64)
	if err == nil && (inst.Len == len(code) || inst.Op == x86asm.VZEROUPPER) {
		in.Inst = inst
	}
	if slices.Contains([]byte{0xc4, 0xc5, 0x62}, code[0]) {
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

func (in *Inst) String() string {
	if in.Op == 0 {
		return ""
	}
	return x86asm.GNUSyntax(in.Inst, uint64(in.PC), nil)
}

// Known reports whether the operands have been decoded.
func (in *Inst) Known() bool { return in.Op != 0 }

// IsSyscall reports whether the instruction makes a system call.
func (in *Inst) IsSyscall() bool { return in.Op == x86asm.SYSCALL }

// IsDivision reports whether the instruction divides integers. Its operand is then the divisor.
func (in *Inst) IsDivision() bool { return in.Op == x86asm.DIV || in.Op == x86asm.IDIV }

// ReadsCanary reports whether the instruction reads the stack protector's canary, at %fs:0x28.
func (in *Inst) ReadsCanary() bool {
	mem, _ := in.Args[1].(x86asm.Mem)
	return mem.Segment == x86asm.FS && mem.Disp == 0x28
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
	return !hasPrefix(in.name(), "UCOMIS", "COMIS", "PTEST", "FLD", "FILD", "CMPSB", "CMPSW", "CMPSQ", "PCMPISTR", "PCMPESTR")
}

// implicit lists the registers that an instruction writes without naming them first.
func (in *Inst) implicit() []Bank {
	switch name := in.name(); {
	case in.Op == x86asm.SYSCALL:
		return []Bank{RAX, RCX, RAX + 11}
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
