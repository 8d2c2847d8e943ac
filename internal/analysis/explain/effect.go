package explain

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// effect is what an instruction puts in some bytes.
type effect struct {
	to cell
	// from is copied, and repeated if it is shorter. Nowhere means a constant.
	from     cell
	computed bool
}

// source narrows the effect's source to what ends up in c, which it covers.
func (e effect) source(c cell) cell {
	if e.from.bank == nowhere {
		return cell{}
	}
	offset := (c.start - e.to.start) % e.from.size
	return e.from.part(offset, min(c.size, e.from.size-offset))
}

// effectOn returns what the instruction does to c, if anything that is known.
func (st *state) effectOn(c cell) (effect, bool) {
	all := st.effects()
	if i := slices.IndexFunc(all, func(e effect) bool { return e.to.overlaps(c) }); i >= 0 {
		return all[i], true
	}
	return effect{}, false
}

// effects lists what the instruction writes. Where two overlap, the first holds.
func (st *state) effects() []effect {
	to, from := st.operand(0), st.operand(1)
	top := cell{memory, st.cpu.Rsp, 8}
	below := cell{memory, st.cpu.Rsp - 8, 8}
	switch name := st.name(); {
	case st.isString():
		return st.stringEffects(to, from)
	case st.Op == x86asm.PUSH:
		return []effect{{to: below, from: to}}
	case st.Op == x86asm.CALL:
		return []effect{{to: below}}
	case st.Op == x86asm.POP:
		return []effect{{to: to, from: top}}
	case st.Op == x86asm.LEAVE:
		return []effect{{to: whole(rbp), from: cell{memory, st.cpu.Rbp, 8}}, {to: whole(rsp), computed: true}}
	case st.Op == x86asm.XCHG:
		return []effect{{to: to, from: from}, {to: from, from: to}}
	case st.Op == x86asm.CMPXCHG:
		old, _ := st.read(to)
		if expected, _ := st.read(cell{rax, 0, to.size}); old != expected {
			return []effect{{to: cell{rax, 0, to.size}, from: to}, {to: to, from: to}}
		}
		return []effect{{to: to, from: from}}
	case st.Op == x86asm.CDQE:
		return copies(whole(rax), cell{rax, 0, 4})
	case hasPrefix(name, "CMOV") && !st.holds():
		return nil
	case hasPrefix(name, "CMOV"), st.Op == x86asm.MOV, st.Op == x86asm.MOVZX, st.Op == x86asm.MOVSX, st.Op == x86asm.MOVSXD, st.Op == x86asm.MOVNTI:
		return copies(to, from)
	case hasPrefix(name, "XOR", "PXOR", "SUB") && st.zeroes():
		return []effect{{to: cell{to.bank, 0, 64}}}
	}
	if list := st.vectorEffects(to, from); list != nil {
		return list
	}
	var list []effect
	if st.writesFirst() && to.bank != nowhere {
		list = append(list, effect{to: to, computed: true})
	}
	for _, b := range st.implicit() {
		list = append(list, effect{to: whole(b), computed: true})
	}
	return list
}

// copies describes a move that may widen. The bytes that it adds count as a constant.
func copies(to, from cell) []effect {
	if from.bank == nowhere {
		return []effect{{to: to}}
	}
	n := min(to.size, from.size)
	return []effect{{to: to.part(0, n), from: from.part(0, n)}, {to: to}}
}

// zeroes reports whether the two inputs are one register.
func (st *state) zeroes() bool {
	return st.Args[2] == nil && st.Args[0] == st.Args[1] || st.Args[2] != nil && st.Args[1] == st.Args[2]
}

func (st *state) stringEffects(to, from cell) []effect {
	const backwards = 1 << 10 // the direction flag
	size := to.size
	if st.shape.Kind == patch.Rep {
		size *= st.cpu.Rcx
	}
	grow := func(c cell) cell {
		if st.cpu.Eflags&backwards != 0 {
			return cell{memory, c.start + c.size - size, size}
		}
		return c.part(0, size)
	}
	list := []effect{{to: grow(to), from: from}, {to: whole(rdi), computed: true}}
	if from.bank == memory {
		list[0].from, list = grow(from), append(list, effect{to: whole(rsi), computed: true})
	}
	if st.shape.Kind == patch.Rep {
		list = append(list, effect{to: whole(rcx), computed: true})
	}
	return list
}

// vectorEffects knows the instructions with which compilers and memcpy move pointers about.
func (st *state) vectorEffects(to, from cell) []effect {
	var inputs []cell // without a mask, and with the destination where that is an input too
	var imm uint64
	for i, arg := range st.Args[1:] {
		if value, ok := arg.(x86asm.Imm); ok {
			imm = uint64(value)
		} else if c := st.operand(i + 1); c.bank != nowhere {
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
	insert := func(offset, size uint64, from cell) []effect {
		return []effect{{to: to.part(offset, size), from: from.part(0, size)}, {to: to, from: first}}
	}
	lanes := func(low, high func(lane uint64) cell) (list []effect) {
		for at := uint64(0); at < to.size; at += 16 {
			list = append(list, effect{to: to.part(at, 8), from: low(at)}, effect{to: to.part(at+8, 8), from: high(at)})
		}
		return list
	}
	half := func(c cell, i uint64) func(uint64) cell { return func(lane uint64) cell { return c.part(lane+8*i, 8) } }
	switch name := st.name(); {
	case hasPrefix(name, "MOVDQ", "MOVUP", "MOVAP", "MOVNT", "LDDQU"):
		return copies(to, last)
	case name == "MOVQ", hasPrefix(name, "MOVSD") && (to.bank == memory || last.bank == memory):
		return copies(to, last.part(0, 8))
	case name == "MOVD":
		return copies(to, last.part(0, 4))
	case hasPrefix(name, "MOVHP") && to.bank == memory:
		return copies(to, from.part(8, 8))
	case hasPrefix(name, "MOVLP") && to.bank == memory:
		return copies(to, from.part(0, 8))
	case hasPrefix(name, "MOVHP", "MOVLHPS"):
		return insert(8, 8, last)
	case hasPrefix(name, "MOVLP", "MOVSD"):
		return insert(0, 8, last)
	case name == "MOVHLPS":
		return insert(0, 8, last.part(8, 8))
	case name == "PINSRQ":
		return insert(imm%2*8, 8, last)
	case name == "PEXTRQ":
		return copies(to, from.part(imm%2*8, 8))
	case name == "INSERTI128", name == "INSERTF128":
		return insert(imm%2*16, 16, last)
	case name == "EXTRACTI128", name == "EXTRACTF128":
		return copies(to, from.part(imm%2*16, 16))
	case name == "PUNPCKLQDQ", name == "UNPCKLPD":
		return lanes(half(first, 0), half(last, 0))
	case name == "PUNPCKHQDQ", name == "UNPCKHPD":
		return lanes(half(first, 1), half(last, 1))
	case name == "MOVDDUP":
		return lanes(half(last, 0), half(last, 0))
	case name == "SHUFPD" && to.size == 16:
		return lanes(half(first, imm&1), half(last, imm>>1&1))
	case name == "PSHUFD" && imm&0x33 == imm>>2&0x22 && imm&0x55 == 0x44: // it moves whole halves
		return lanes(half(last, imm>>1&1), half(last, imm>>5&1))
	case hasPrefix(name, "PBROADCAST") && len(name) == len("PBROADCASTB"):
		return []effect{{to: to, from: last.part(0, map[byte]uint64{'B': 1, 'W': 2, 'D': 4, 'Q': 8}[name[len(name)-1]])}}
	}
	return nil
}
