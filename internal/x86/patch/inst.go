package patch

import (
	"bytes"
	"fmt"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Kind says how an instruction passes control on, or why its result may differ between runs.
type Kind uint8

// The kinds of instruction. Cached sites store these numbers: see ScanVersion.
const (
	Plain  Kind = iota
	Jump        // direct and unconditional
	Branch      // jcc, loop, jrcxz
	Call
	JumpIndirect
	CallIndirect
	Return
	Syscall
	Cpuid
	Rdtsc
	Rdtscp
	Rdrand
	Rdseed
	Rdpid
	Lsl
	Xgetbv
	Pushf // or popf
	Rep   // a string instruction with a repeat prefix
	Trap  // int3, int n, hlt, cli, ud2, sysenter, xbegin, far transfers
)

var kindNames = [...]string{
	"plain", "jump", "branch", "call", "indirect jump", "indirect call", "return", "syscall", "cpuid",
	"rdtsc", "rdtscp", "rdrand", "rdseed", "rdpid", "lsl", "xgetbv", "pushf", "rep", "trap",
}

func (k Kind) String() string {
	if int(k) < len(kindNames) {
		return kindNames[k]
	}
	return fmt.Sprintf("kind %d", uint8(k))
}

func (k Kind) isSite() bool   { return Syscall <= k && k <= Lsl }
func (k Kind) isDirect() bool { return Jump <= k && k <= Call }

// FallsThrough reports whether the next instruction can run directly after this one.
func (k Kind) FallsThrough() bool {
	return k != Jump && k != JumpIndirect && k != Return && k != Trap
}

// Inst is a decoded instruction.
type Inst struct {
	Len           int
	Reg           int // the destination of Rdrand, Rdseed, Rdpid and Lsl, numbered as in encodings
	Width         int // of that destination, in bytes
	Kind          Kind
	WideImmediate bool // mov r64, imm64

	mode     Mode
	prefixes prefixSet
	rex      byte
	opcodeAt uint8  // the first byte after the prefixes
	ripAt    uint8  // the displacement of a rip-relative operand, or 0
	modrm    byte   // 0 if there is none
	opcode   uint16 // 0x0fxx in the two-byte map; otherMap beyond it
	rel      int32  // the displacement of a direct branch
}

// Target is where a Jump, Branch or Call that stands at pc leads.
func (i Inst) Target(pc linux.Addr) linux.Addr {
	return linux.Addr(linux.Arch(i.mode).Cut(uint64(pc) + uint64(int64(i.Len)+int64(i.rel))))
}

// SavesState reports whether this is fxsave, xsave, xsaveopt or xsavec.
func (i *Inst) SavesState() bool {
	digit := i.digit()
	return !i.direct() && i.prefixes&(prefixOperand|prefixRep|prefixRepne|prefixLock) == 0 &&
		(i.opcode == 0x0fae && (digit == 0 || digit == 6) || (i.opcode == 0x0fae || i.opcode == 0x0fc7) && digit == 4)
}

// FaultsMidway reports whether the instruction, whose bytes are code, may have done part of its work when it faults.
func (i *Inst) FaultsMidway(code []byte) bool {
	const vex3, evex, map0f38 = 0xc4, 0x62, 2
	var opcode byte
	switch b := code[i.opcodeAt:]; {
	case b[0] == vex3 && b[1]&0x1f == map0f38:
		opcode = b[3]
	case b[0] == evex && b[1]&7 == map0f38:
		opcode = b[4]
	}
	gathers, scatters := opcode&^3 == 0x90, opcode&^3 == 0xa0
	restores := i.opcode == 0x0fae && !i.direct() && (i.digit() == 1 || i.digit() == 5) // fxrstor, xrstor
	return i.Kind == Rep || i.SavesState() || restores || gathers || scatters
}

// Atomic reports whether this is a locked access to memory, as taking or releasing a mutex is.
func (i *Inst) Atomic() bool {
	return i.prefixes&prefixLock != 0 || (i.opcode == 0x86 || i.opcode == 0x87) && !i.direct()
}

// StoresEnvironment reports whether this is fnstenv, as compilers write it.
func (i *Inst) StoresEnvironment() bool {
	return i.opcode == 0xd9 && !i.direct() && i.digit() == 6 && i.prefixes == 0
}

// Source is the register that an instruction with no memory operand reads, numbered like Reg.
func (i *Inst) Source() int { return i.rm() }

// showsProcessor reports whether its result depends on the make of the processor, or on which registers it has.
func (i *Inst) showsProcessor() bool {
	return i.Kind == Xgetbv || i.SavesState() || i.StoresEnvironment()
}

// Rearm decodes an instruction whose escape byte has been changed to hlt, and returns it as it was.
func Rearm(code []byte) (original []byte, inst Inst, ok bool) {
	inst, ok = Decode(code)
	if !ok || inst.opcode != 0xf4 {
		return nil, Inst{}, false
	}
	original = bytes.Clone(code)
	original[inst.Len-1] = 0x0f
	inst, ok = Decode(original)
	return original[:inst.Len], inst, ok
}

// digit is the reg field of ModRM, which extends the opcode in some groups.
func (i *Inst) digit() byte { return i.modrm >> 3 & 7 }

// reg and rm are the registers that ModRM names. rm needs a direct operand.
func (i *Inst) reg() int { return int(i.digit() | i.rex&rexR<<1) }
func (i *Inst) rm() int  { return int(i.modrm&7 | i.rex&rexB<<3) }

// direct reports whether the r/m operand is a register.
func (i *Inst) direct() bool { return i.modrm >= 0xc0 }

// operandSize is the size in bytes of an operand that defaults to 32 bits.
func (i *Inst) operandSize() int {
	switch {
	case i.rex&rexW != 0:
		return 8
	case i.prefixes&prefixOperand != 0:
		return 2
	}
	return 4
}

// TouchesShared guesses whether an instruction reads or writes memory that is not its thread's own.
func (m Mode) TouchesShared(code []byte, writesOnly bool) bool {
	inst, err := x86asm.Decode(code, linux.Arch(m).Bits())
	stack, thread := x86asm.RSP, x86asm.FS
	if m.narrow() {
		stack, thread = x86asm.ESP, x86asm.GS
	}
	if err != nil || inst.Op == x86asm.LEA || inst.Op == x86asm.NOP || inst.Op == x86asm.JMP {
		return false
	}
	operands := inst.Args[:]
	if writesOnly {
		if slices.Contains([]x86asm.Op{x86asm.CMP, x86asm.TEST, x86asm.PUSH, x86asm.CALL}, inst.Op) {
			return false
		}
		operands = operands[:1]
	}
	for _, arg := range operands {
		if mem, ok := arg.(x86asm.Mem); ok && mem.Base != stack && mem.Segment != thread {
			return true
		}
	}
	return false
}

// MayHoldRdrand guesses whether code, which may be mixed with data, has an rdrand or rdseed.
func MayHoldRdrand(code []byte) bool {
	for at := range occurrences(code, []byte{0x0f, 0xc7}) {
		// Code tests the carry flag next, which rules out most chance matches.
		if rest := code[at+2:]; len(rest) > 2 && rest[0] >= 0xf0 && readsCarry(rest[1:]) {
			return true
		}
	}
	return false
}

// readsCarry reports whether code starts with jc, jnc, or a setcc or cmovcc on the carry flag.
func readsCarry(code []byte) bool {
	return code[0]&^1 == 0x72 || code[0] == 0x0f && bytes.IndexByte([]byte{0x42, 0x82, 0x92}, code[1]&^1) >= 0
}
