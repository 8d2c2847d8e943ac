package insn

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Effect is what an instruction puts in some bytes.
type Effect struct {
	To Loc
	// From is copied, and repeated if it is shorter. Nowhere means a constant.
	From Loc
	// Computed says that the bytes are neither a copy nor a constant.
	Computed bool
}

// Source narrows the effect's source to what ends up in c, which it covers.
func (e Effect) Source(c Loc) Loc {
	if e.From.Bank == Nowhere {
		return Loc{}
	}
	offset := (c.Start - e.To.Start) % e.From.Size
	return e.From.Part(offset, min(c.Size, e.From.Size-offset))
}

// EffectOn returns what the instruction does to c, if anything that is known.
func (st *State) EffectOn(c Loc) (Effect, bool) {
	all := st.effects()
	if i := slices.IndexFunc(all, func(e Effect) bool { return e.To.Overlaps(c) }); i >= 0 {
		return all[i], true
	}
	return Effect{}, false
}

// effects lists what the instruction writes. Where two overlap, the first holds.
func (st *State) effects() []Effect {
	to, from := st.Operand(0), st.Operand(1)
	top, below := st.OnStack(0), st.OnStack(-1)
	switch name := st.name(); {
	case st.isString():
		return st.stringEffects(to, from)
	case st.Op == x86asm.PUSH:
		return []Effect{{To: below, From: to}}
	case st.Op == x86asm.CALL:
		return []Effect{{To: below}}
	case st.Op == x86asm.POP:
		return []Effect{{To: to, From: top}}
	case st.Op == x86asm.LEAVE:
		return []Effect{{To: st.Reg(RBP), From: Loc{Memory, st.Regs.Rbp, top.Size}}, {To: st.Reg(RSP), Computed: true}}
	case st.Op == x86asm.XCHG:
		return []Effect{{To: to, From: from}, {To: from, From: to}}
	case st.Op == x86asm.CMPXCHG:
		old, _ := st.Read(to)
		if expected, _ := st.Read(Loc{RAX, 0, to.Size}); old != expected {
			return []Effect{{To: Loc{RAX, 0, to.Size}, From: to}, {To: to, From: to}}
		}
		return []Effect{{To: to, From: from}}
	case st.Op == x86asm.CDQE:
		return copies(st.Reg(RAX), Loc{RAX, 0, 4})
	case hasPrefix(name, "CMOV") && !st.holds():
		return nil
	case hasPrefix(name, "CMOV"), st.Op == x86asm.MOV, st.Op == x86asm.MOVZX, st.Op == x86asm.MOVSX, st.Op == x86asm.MOVSXD, st.Op == x86asm.MOVNTI:
		return copies(to, from)
	case hasPrefix(name, "XOR", "PXOR", "SUB") && st.zeroes():
		return []Effect{{To: Loc{to.Bank, 0, 64}}}
	}
	if list := st.vectorEffects(to, from); list != nil {
		return list
	}
	var list []Effect
	if st.writesFirst() && to.Bank != Nowhere {
		list = append(list, Effect{To: to, Computed: true})
	}
	for _, b := range st.implicit() {
		list = append(list, Effect{To: st.Reg(b), Computed: true})
	}
	return list
}

// copies describes a move that may widen. The bytes that it adds count as a constant.
func copies(to, from Loc) []Effect {
	if from.Bank == Nowhere {
		return []Effect{{To: to}}
	}
	n := min(to.Size, from.Size)
	return []Effect{{To: to.Part(0, n), From: from.Part(0, n)}, {To: to}}
}

// zeroes reports whether the two inputs are one register.
func (st *State) zeroes() bool {
	return st.Args[2] == nil && st.Args[0] == st.Args[1] || st.Args[2] != nil && st.Args[1] == st.Args[2]
}

func (st *State) stringEffects(to, from Loc) []Effect {
	const backwards = 1 << 10 // the direction flag
	size := to.Size
	if st.Shape.Kind == patch.Rep {
		size *= st.Regs.Rcx
	}
	grow := func(c Loc) Loc {
		if st.Regs.Eflags&backwards != 0 {
			return Loc{Memory, c.Start + c.Size - size, size}
		}
		return c.Part(0, size)
	}
	list := []Effect{{To: grow(to), From: from}, {To: st.Reg(RDI), Computed: true}}
	if from.Bank == Memory {
		list[0].From = grow(from)
		list = append(list, Effect{To: st.Reg(RSI), Computed: true})
	}
	if st.Shape.Kind == patch.Rep {
		list = append(list, Effect{To: st.Reg(RCX), Computed: true})
	}
	return list
}

// vectorEffects knows the instructions with which compilers and memcpy move pointers about.
func (st *State) vectorEffects(to, from Loc) []Effect {
	var inputs []Loc // without a mask, and with the destination where that is an input too
	var imm uint64
	for i, arg := range st.Args[1:] {
		if value, ok := arg.(x86asm.Imm); ok {
			imm = uint64(value)
		} else if c := st.Operand(i + 1); c.Bank != Nowhere {
			inputs = append(inputs, c)
		}
	}
	if len(inputs) == 0 {
		return nil
	}
	first, last := to, inputs[len(inputs)-1]
	if len(inputs) > 1 {
		first = inputs[0]
	}
	insert := func(offset, size uint64, from Loc) []Effect {
		return []Effect{{To: to.Part(offset, size), From: from.Part(0, size)}, {To: to, From: first}}
	}
	lanes := func(low, high func(lane uint64) Loc) (list []Effect) {
		for at := uint64(0); at < to.Size; at += 16 {
			list = append(list, Effect{To: to.Part(at, 8), From: low(at)}, Effect{To: to.Part(at+8, 8), From: high(at)})
		}
		return list
	}
	half := func(c Loc, i uint64) func(uint64) Loc { return func(lane uint64) Loc { return c.Part(lane+8*i, 8) } }
	switch name := st.name(); {
	case hasPrefix(name, "MOVDQ", "MOVUP", "MOVAP", "MOVNT", "LDDQU"):
		return copies(to, last)
	case name == "MOVQ", hasPrefix(name, "MOVSD") && (to.Bank == Memory || last.Bank == Memory):
		return copies(to, last.Part(0, 8))
	case name == "MOVD", name == "MOVSS" && (to.Bank == Memory || last.Bank == Memory):
		return copies(to, last.Part(0, 4))
	case hasPrefix(name, "MOVHP") && to.Bank == Memory:
		return copies(to, from.Part(8, 8))
	case hasPrefix(name, "MOVLP") && to.Bank == Memory:
		return copies(to, from.Part(0, 8))
	case hasPrefix(name, "MOVHP", "MOVLHPS"):
		return insert(8, 8, last)
	case hasPrefix(name, "MOVLP", "MOVSD"):
		return insert(0, 8, last)
	case name == "MOVHLPS":
		return insert(0, 8, last.Part(8, 8))
	case name == "PINSRQ":
		return insert(imm%2*8, 8, last)
	case name == "PEXTRQ":
		return copies(to, from.Part(imm%2*8, 8))
	case name == "INSERTI128", name == "INSERTF128":
		return insert(imm%2*16, 16, last)
	case name == "EXTRACTI128", name == "EXTRACTF128":
		return copies(to, from.Part(imm%2*16, 16))
	case name == "PUNPCKLQDQ", name == "UNPCKLPD":
		return lanes(half(first, 0), half(last, 0))
	case name == "PUNPCKHQDQ", name == "UNPCKHPD":
		return lanes(half(first, 1), half(last, 1))
	case name == "MOVDDUP":
		return lanes(half(last, 0), half(last, 0))
	case name == "SHUFPD" && to.Size == 16:
		return lanes(half(first, imm&1), half(last, imm>>1&1))
	case name == "PSHUFD" && imm&0x33 == imm>>2&0x22 && imm&0x55 == 0x44: // it moves whole halves
		return lanes(half(last, imm>>1&1), half(last, imm>>5&1))
	case hasPrefix(name, "PBROADCAST") && len(name) == len("PBROADCASTB"):
		return []Effect{{To: to, From: last.Part(0, map[byte]uint64{'B': 1, 'W': 2, 'D': 4, 'Q': 8}[name[len(name)-1]])}}
	}
	return nil
}
