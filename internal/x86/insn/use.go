package insn

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Use is what an instruction is sure to do to its memory operand.
type Use struct {
	Reads, Writes bool
	// Locked is set if the processor makes the read and the write one step.
	Locked bool
	// Vector is set for an operand of more than eight bytes.
	Vector bool
	// Operand is the operand, and Index its place among the instruction's.
	Operand x86asm.Mem
	Index   int
}

// Divisible reports whether another core's write can come between the instruction's read and its write.
func (u Use) Divisible() bool { return u.Reads && u.Writes && !u.Locked }

var (
	updates = []x86asm.Op{x86asm.ADD, x86asm.ADC, x86asm.SUB, x86asm.SBB, x86asm.INC, x86asm.DEC, x86asm.AND, x86asm.OR, x86asm.XOR,
		x86asm.NOT, x86asm.NEG, x86asm.SHL, x86asm.SHR, x86asm.SAR, x86asm.ROL, x86asm.ROR, x86asm.XCHG, x86asm.XADD,
		x86asm.CMPXCHG, x86asm.CMPXCHG8B, x86asm.CMPXCHG16B}
	tests = []x86asm.Op{x86asm.CMP, x86asm.TEST, x86asm.PUSH, x86asm.CALL, x86asm.MUL, x86asm.IMUL, x86asm.DIV, x86asm.IDIV, x86asm.FLD}
)

// Use reports false if the instruction has no memory operand, or may leave some of it untouched, as masked and repeated ones do.
func (in *Inst) Use() (u Use, ok bool) {
	u.Index = slices.IndexFunc(in.Args[:], func(arg x86asm.Arg) bool { _, ok := arg.(x86asm.Mem); return ok })
	if u.Index < 0 || in.MemBytes == 0 || in.AddrSize != in.Arch.Bits() && in.AddrSize != 0 || in.Op == x86asm.LEA || in.isString() {
		return u, false
	}
	if slices.ContainsFunc(in.Args[:], isMask) {
		return u, false
	}
	u.Operand, u.Locked, u.Vector = in.Args[u.Index].(x86asm.Mem), in.Shape.Atomic(), in.MemBytes > 8
	_, constantBit := in.Args[1].(x86asm.Imm)
	switch name := in.name(); {
	case hasPrefix(name, "MASKMOV", "PMASKMOV", "GATHER", "PGATHER", "LODS", "SCAS", "CMPSB", "CMPSW", "CMPSQ"):
	case slices.Contains(updates, in.Op) && (u.Index == 0 || u.Locked), hasPrefix(name, "BTS", "BTR", "BTC") && constantBit:
		u.Reads, u.Writes = true, true
	case u.Index > 0, slices.Contains(tests, in.Op), in.Op == x86asm.BT && constantBit:
		u.Reads = true
	case hasPrefix(name, "MOV", "SET", "PEXTR", "EXTRACT", "FST", "FIST"):
		u.Writes = true
	}
	return u, u.Reads || u.Writes
}

func isMask(arg x86asm.Arg) bool {
	r, _ := arg.(x86asm.Reg)
	return x86asm.K0 <= r && r <= x86asm.K7
}

// ChecksNil reports whether this is the test by which Go makes a nil pointer fault. Nothing uses the byte that it reads.
func (in *Inst) ChecksNil() bool { return in.Op == x86asm.TEST && in.Args[1] == x86asm.AL }

// MayDiscard reports whether the instruction is a read that an optimiser may have made ahead of the test that guards it in the source.
// That is so if a conditional move is the first to decide what becomes of the value.
func (st *State) MayDiscard(mem linux.Memory) bool {
	const lookAhead = 16
	if hasPrefix(st.name(), "CMOV") {
		return !st.holds()
	}
	loaded, ok := st.Args[0].(x86asm.Reg)
	if !ok || !st.writesFirst() {
		return false
	}
	derived := map[Bank]bool{registerLoc(loaded).Bank: true}
	isDerived := func(arg x86asm.Arg) bool {
		r, _ := arg.(x86asm.Reg)
		m, _ := arg.(x86asm.Mem)
		return derived[registerLoc(r).Bank] || derived[registerLoc(m.Base).Bank] || derived[registerLoc(m.Index).Bank]
	}
	delete(derived, Nowhere)
	for i, in := 0, st.Inst; i < lookAhead; i++ {
		if in = decodeAt(mem, in.Next()); !in.Known() || in.Shape.Kind != patch.Plain {
			break
		}
		to, toRegister := in.Args[0].(x86asm.Reg)
		bank := registerLoc(to).Bank
		switch uses := slices.ContainsFunc(in.Args[:], isDerived); {
		case !uses:
		case hasPrefix(in.name(), "CMOV"):
			return true
		case !toRegister || bank == Nowhere || !in.writesFirst():
			return false
		default:
			derived[bank] = slices.ContainsFunc(in.Args[1:], isDerived) || !hasPrefix(in.name(), "MOV", "LEA")
		}
	}
	return false
}

// IsFenced reports whether mfence comes next, which is how some compilers make a store sequentially consistent.
func (in *Inst) IsFenced(mem linux.Memory) bool { return decodeAt(mem, in.Next()).Op == x86asm.MFENCE }
