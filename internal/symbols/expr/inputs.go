package expr

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// banks gives the register that each of GDB's numbers stands for.
var banks = [regRip]insn.Bank{insn.RAX, insn.RBX, insn.RCX, insn.RDX, insn.RSI, insn.RDI, insn.RBP, insn.RSP,
	insn.RAX + 8, insn.RAX + 9, insn.RAX + 10, insn.RAX + 11, insn.R12, insn.R12 + 1, insn.R12 + 2, insn.R12 + 3}

// Inputs lists the registers and the memory that hold a number or a pointer, or that it is computed from.
// What only leads to that memory is left out.
func (v *Value) Inputs(state *State) (list []insn.Loc, err error) {
	var visit func(t *term, offset, size uint64)
	visit = func(t *term, offset, size uint64) {
		switch t.op {
		case bytecode.Reg:
			if t.k < regRip {
				list = append(list, insn.Loc{Bank: banks[t.k], Start: offset, Size: min(size, uint64(v.scope.word())-offset)})
			}
		case bytecode.Lane:
			list = append(list, insn.Loc{Bank: insn.Vector + insn.Bank(t.k/2), Start: t.k%2*8 + offset, Size: min(size, 8-offset)})
		case bytecode.Ref8, bytecode.Ref16, bytecode.Ref32, bytecode.Ref64:
			list = append(list, insn.Mem(state.eval(t.args[0]), 1<<(t.op-bytecode.Ref8)))
		case bytecode.IfGoto:
			visit(t.args[2-bit(state.eval(t.args[0]) != 0)], offset, size)
		case bytecode.Ext, bytecode.ZeroExt:
			visit(t.args[0], 0, (t.k+7)/8)
		case bytecode.FloatOfSingle:
			visit(t.args[0], 0, 4)
		default:
			if t.op == bytecode.RshUnsigned && t.args[1].isConstant() && t.args[1].k%8 == 0 && t.args[1].k < 64 {
				visit(t.args[0], t.args[1].k/8, size)
				return
			}
			for _, arg := range t.args {
				visit(arg, 0, size)
			}
		}
	}
	return list, v.scope.guard(func() {
		bits := v.number()
		state.eval(bits) // This fails for what is optimised out, or cannot be read.
		visit(bits, 0, 8)
	})
}

// number is the value as a number, or the pointer within a smart pointer.
func (v *Value) number() *term {
	if p, ok := v.pointer(); ok {
		return p.scalar()
	}
	inner := v.unwrapped()
	if inner.typ.Kind == debuginfo.Array {
		fail("an array cannot be used as a number")
	}
	return inner.scalar()
}

// BitField gives the bytes that hold a bit field, and its bits among them. The mask is 0 for any other value, or one in a register.
func (v *Value) BitField(state *State) (c insn.Loc, mask uint64) {
	if v.bits > 0 && v.bit+v.bits <= 64 && v.addr != nil {
		_ = v.scope.guard(func() { // Inputs reports what cannot be read.
			c, mask = insn.Mem(state.eval(v.addr), uint64(v.bit+v.bits+7)/8), (1<<v.bits-1)<<v.bit
		})
	}
	return c, mask
}

// IsFloat reports whether the value is a floating-point number.
func (v *Value) IsFloat() bool { return v.typ.Kind == debuginfo.Float }

// IsPointer reports whether the value is a pointer, smart or not.
func (v *Value) IsPointer() bool {
	_, ok := v.pointer()
	return ok
}

// Address is where a pointer or an integer leads, and for anything else where it lies.
func (v *Value) Address(state *State) (addr linux.Addr, err error) {
	err = v.scope.guard(func() {
		switch {
		case v.IsPointer(), v.typ.Kind == debuginfo.Integer && (v.addr == nil || v.typ.Size == v.scope.word()):
			addr = linux.Addr(state.eval(v.number()))
		case v.addr != nil:
			addr = linux.Addr(state.eval(v.addr))
		default:
			fail("it is neither an address nor in memory")
		}
	})
	return addr, err
}

// Needs reports whether the value depends on a register for which lost holds.
func (v *Value) Needs(lost func(insn.Bank) bool) bool {
	var needs func(t *term) bool
	needs = func(t *term) bool {
		return t != nil && (t.op == bytecode.Reg && t.k < regRip && lost(banks[t.k]) || t.op == bytecode.Lane && lost(insn.Vector) || slices.ContainsFunc(t.args, needs))
	}
	return needs(v.addr) || slices.ContainsFunc(v.parts, func(p part) bool { return needs(p.bits) })
}
