package insn

import (
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

// Sources lists what the instruction computes c from, without its constants. It reports
// false if that is not known. For a comparison, c may be nowhere.
func (st *State) Sources(c Loc) (list []Loc, known bool) {
	name, first := st.name(), st.Operand(0)
	for i := range st.Args {
		if operand := st.Operand(i); operand.Bank != Nowhere && (i > 0 || st.readsFirst()) {
			list = append(list, operand)
		}
	}
	switch mem, _ := st.Args[1].(x86asm.Mem); {
	case st.Op == x86asm.LEA:
		list = []Loc{registerLoc(mem.Base), registerLoc(mem.Index)}
		for i := range list {
			list[i].Size = min(list[i].Size, first.Size)
		}
	case hasPrefix(name, "DIV", "IDIV", "MUL", "IMUL") && st.Args[1] == nil:
		list = []Loc{{RAX, 0, first.Size}, first}
	case st.Op == x86asm.CQO, st.Op == x86asm.CDQ, st.Op == x86asm.CWDE:
		list = []Loc{{RAX, 0, map[x86asm.Op]uint64{x86asm.CQO: 8, x86asm.CDQ: 4, x86asm.CWDE: 2}[st.Op]}}
	case st.Op == x86asm.XADD && !first.Overlaps(c):
		list = []Loc{first}
	case !st.Known() || len(st.implicit()) > 0 && st.Op != x86asm.XADD || hasPrefix(name, "F") && !st.isFused():
		return nil, false
	case hasPrefix(name, "CVT", "SQRTS", "ROUNDS") && len(list) > 0: // The AVX forms also name a register for the upper lanes.
		list = list[len(list)-1:]
	}
	for i, operand := range list {
		switch size := st.FloatSize(); {
		case operand.Size <= 8:
		case size > 0:
			list[i] = operand.Part(0, size)
		case first.Covers(c) && hasPrefix(name, "PADD", "PSUB", "PMULL", "PAND", "POR", "PXOR", "PMAX", "PMIN", "PSLLD", "PSLLQ", "PSRAD", "ADDP", "SUBP", "MULP", "DIVP", "ANDP", "ORP", "XORP") &&
			!hasPrefix(name, "PSLLDQ") && operand.Size == first.Size:
			list[i] = operand.Part(c.Start-first.Start, c.Size)
		default:
			return nil, false // Lanes may have changed places.
		}
	}
	return slices.Compact(slices.DeleteFunc(list, func(c Loc) bool { return c.Bank == Nowhere })), true
}

// Reads reports whether an operand of the instruction is loaded, and not only stored to or used for its address.
func (st *State) Reads(a Access) bool {
	return st.Op != x86asm.LEA && st.Op != x86asm.NOP && !hasPrefix(st.name(), "PREFETCH") && (!a.Writes || st.readsFirst())
}

func (in *Inst) isFused() bool { return hasPrefix(in.name(), "FMADD", "FMSUB", "FNMADD", "FNMSUB") }

// readsFirst reports whether the first operand is an input.
func (in *Inst) readsFirst() bool {
	hasThree := in.Args[2] != nil && (in.Op == x86asm.IMUL || in.name() != in.Op.String()) && !in.isFused()
	return !hasThree && !hasPrefix(in.name(), "MOV", "PMOV", "POPCNT", "LZCNT", "TZCNT", "BSF", "BSR", "PEXTR", "SET")
}

// FloatSize is the size of the inputs of an instruction that works on single floating-point numbers, and otherwise 0.
func (in *Inst) FloatSize() uint64 {
	name := strings.TrimSuffix(in.name(), "_XMM")
	if hasPrefix(name, "CVT") {
		name, _, _ = strings.Cut(name, "2")
	}
	switch {
	case in.isString() || hasPrefix(name, "P"):
	case strings.HasSuffix(name, "SD"):
		return 8
	case strings.HasSuffix(name, "SS"):
		return 4
	}
	return 0
}

// TakesFlags reports whether the instruction's result says only how the last comparison came out.
func (st *State) TakesFlags() bool {
	return hasPrefix(st.name(), "SET") || st.Op == x86asm.SBB && st.zeroes()
}

// SetsFlags reports whether a conditional jump could act on the instruction's result.
func (in *Inst) SetsFlags() bool {
	switch in.Op {
	case x86asm.CMP, x86asm.TEST, x86asm.BT, x86asm.ADD, x86asm.SUB, x86asm.ADC, x86asm.SBB, x86asm.AND, x86asm.OR, x86asm.XOR, x86asm.INC, x86asm.DEC,
		x86asm.NEG, x86asm.SHL, x86asm.SHR, x86asm.SAR, x86asm.MUL, x86asm.IMUL, x86asm.XADD, x86asm.CMPXCHG, x86asm.BSF, x86asm.BSR, x86asm.POPCNT:
		return true
	}
	return hasPrefix(in.name(), "UCOMIS", "COMIS", "PTEST", "FCOMI", "FUCOMI")
}

// Advances reports whether the instruction only adds to a register or takes from it, as a loop does to its pointer.
func (in *Inst) Advances(b Bank) bool {
	to, _ := in.Args[0].(x86asm.Reg)
	mem, _ := in.Args[1].(x86asm.Mem)
	_, immediate := in.Args[1].(x86asm.Imm)
	return registerLoc(to) == in.Reg(b) && (in.Op == x86asm.INC || in.Op == x86asm.DEC ||
		immediate && (in.Op == x86asm.ADD || in.Op == x86asm.SUB) || in.Op == x86asm.LEA && mem.Base == to && mem.Index == 0)
}

// Unmasks returns the pointer that the instruction recovers, if it is an xor with its own address's page number.
// glibc masks the links between free blocks in that way.
func (st *State) Unmasks(isPointer func(uint64) bool) (masked Loc, ok bool) {
	for i := range 2 {
		if key, _ := st.Read(st.Operand(i)); st.Op == x86asm.XOR && key>>36 == 0 && isPointer(key<<12) {
			return st.Operand(1 - i), true
		}
	}
	return Loc{}, false
}
