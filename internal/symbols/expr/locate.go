package expr

import (
	"bytes"
	"debug/dwarf"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
	"github.com/go-delve/delve/pkg/dwarf/op"
	"github.com/go-delve/delve/pkg/dwarf/regnum"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// opGNUUninit marks a variable that is not initialised yet.
const opGNUUninit op.Opcode = 0xf0

var dwarfOperators = map[op.Opcode]bytecode.Op{op.DW_OP_and: bytecode.BitAnd, op.DW_OP_div: bytecode.DivSigned, op.DW_OP_minus: bytecode.Sub,
	op.DW_OP_mod: bytecode.RemUnsigned, op.DW_OP_mul: bytecode.Mul, op.DW_OP_or: bytecode.BitOr, op.DW_OP_plus: bytecode.Add, op.DW_OP_shl: bytecode.Lsh,
	op.DW_OP_shr: bytecode.RshUnsigned, op.DW_OP_shra: bytecode.RshSigned, op.DW_OP_xor: bytecode.BitXor, op.DW_OP_eq: bytecode.Equal, op.DW_OP_lt: bytecode.LessSigned}

// locator runs a DWARF location expression on terms, where Delve's evaluator needs numbers.
type locator struct {
	*Scope
	module *source.Module
	unit   *source.Unit
	code   *bytes.Buffer
	stack  []*term
	// pieces is set once the value is known not to be in memory, and inFrame once its address depends on the frame.
	pieces  []part
	inFrame bool
	nested  bool // it computes the frame's base
}

func (s *Scope) variable(m *source.Module, v debuginfo.Variable) value {
	out := value{typ: v.Type(), variable: true}
	var pc uint64
	if s.Site != nil {
		pc = s.Site.Addr
	}
	code := v.Location(pc)
	if data, ok := v.Constant(); ok && len(code) == 0 {
		out.parts = partsOf(data)
		return out.referent()
	}
	const st0 = 11 // of i386
	if s.arch() == linux.I386 && len(code) == 1 && out.typ.Kind == debuginfo.Float {
		if n := int(code[0]) - int(op.DW_OP_reg0) - st0; 0 <= n && n < 8 {
			out.parts, out.local = x87Register(n, out.typ), true
			return out
		}
	}
	l := &locator{Scope: s, module: m, unit: v.Unit, code: bytes.NewBuffer(code)}
	// What needs a value from the function's entry, or an operation that we lack, cannot be recovered.
	if attempt(func() { out.addr, out.parts = l.run() }) != nil || len(code) == 0 {
		out.parts = []part{{max(out.typ.Size, 8), optimisedOut}}
	}
	out.local = l.inFrame
	return out.referent()
}

// run returns an address, or else parts.
func (l *locator) run() (addr *term, parts []part) {
	const longest, largestPiece = 256, 1 << 12
	for steps := 0; l.code.Len() > 0; steps++ {
		if steps > longest {
			fail("too long")
		}
		opcode := op.Opcode(l.code.Next(1)[0])
		if opcode != op.DW_OP_piece {
			l.step(opcode)
			continue
		}
		size, piece := int64(l.unsigned()), value{parts: l.pieces}
		if l.pieces == nil && len(l.stack) > 0 {
			piece.addr = l.popUnsigned()
		}
		if size < 0 || size > largestPiece {
			fail("too large")
		}
		for at := int64(0); at < size; at += 8 {
			parts = append(parts, part{min(size-at, 8), piece.word(at, min(size-at, 8))})
		}
		l.pieces, l.stack = nil, nil
	}
	if parts != nil || l.pieces != nil {
		return nil, append(parts, l.pieces...)
	}
	return l.popUnsigned(), nil
}

func (l *locator) push(t ...*term) { l.stack = append(l.stack, t...) }

func (l *locator) pick(depth int) *term {
	if depth >= len(l.stack) {
		fail("stack underflow")
	}
	return l.stack[len(l.stack)-1-depth]
}

// An entry of the stack is as wide as an address, and a term may have anything above that.
func (l *locator) pop() *term         { return l.popExtended(true) }
func (l *locator) popUnsigned() *term { return l.popExtended(false) }

func (l *locator) popExtended(sign bool) *term {
	top := l.pick(0)
	l.stack = l.stack[:len(l.stack)-1]
	return top.extend(8*l.word(), sign)
}

func (l *locator) unsigned() uint64 {
	n, _ := leb128.DecodeUnsigned(l.code)
	return n
}

func (l *locator) signed() int64 {
	n, _ := leb128.DecodeSigned(l.code)
	return n
}

func (l *locator) fixed(size int) *term { return partsOf(l.code.Next(size))[0].bits }

// dwarfRegister returns the contents of a register, by its DWARF number.
func (l *locator) dwarfRegister(n uint64) []part { return l.renumbered(source.Renumber(l.arch(), n)) }

// renumbered is dwarfRegister for the numbers of x86-64.
func (l *locator) renumbered(n uint64) []part {
	order := [...]string{"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"}
	l.inFrame = true
	switch {
	case l.Site == nil || n > regnum.AMD64_XMM0+15:
		return []part{{8, optimisedOut}}
	case n >= regnum.AMD64_XMM0:
		lane := 2 * (n - regnum.AMD64_XMM0)
		return []part{{8, &term{op: bytecode.Lane, k: lane}}, {8, &term{op: bytecode.Lane, k: lane + 1}}}
	case n < uint64(len(order)):
		n = uint64(slices.Index(registerNames[:], order[n]))
	}
	return []part{{8, &term{op: bytecode.Reg, k: n}}}
}

func (l *locator) step(opcode op.Opcode) {
	switch {
	case op.DW_OP_lit0 <= opcode && opcode <= op.DW_OP_lit31:
		l.push(constant(uint64(opcode - op.DW_OP_lit0)))
	case op.DW_OP_reg0 <= opcode && opcode <= op.DW_OP_reg31:
		l.pieces = l.dwarfRegister(uint64(opcode - op.DW_OP_reg0))
	case op.DW_OP_breg0 <= opcode && opcode <= op.DW_OP_breg31:
		l.push(l.dwarfRegister(uint64(opcode - op.DW_OP_breg0))[0].bits.plus(l.signed()))
	case op.DW_OP_const1u <= opcode && opcode <= op.DW_OP_const8s:
		n := opcode - op.DW_OP_const1u
		l.push(l.fixed(1<<(n/2)).extend(8<<(n/2), n%2 == 1))
	case dwarfOperators[opcode] != 0:
		sign := opcode != op.DW_OP_shr && opcode != op.DW_OP_mod
		b, a := l.popExtended(sign), l.popExtended(sign)
		l.push(apply(dwarfOperators[opcode], a, b))
	case !l.place(opcode):
		l.compute(opcode)
	}
}

// place runs the operations that name a place or a number, and reports whether this is one.
func (l *locator) place(opcode op.Opcode) bool {
	switch opcode {
	case op.DW_OP_addr:
		if addr := l.fixed(int(l.word())); addr.k > 1 {
			l.push(addr.plus(int64(l.module.Bias)))
		} else {
			fail("the linker dropped it")
		}
	case debuginfo.OpAddrx, debuginfo.OpAddrIndex:
		l.push(constant(l.unit.Address(l.unsigned()) + l.module.Bias))
	case debuginfo.OpConstx, debuginfo.OpConstIndex:
		l.push(l.threadOffset(l.unit.Address(l.unsigned())))
	case op.DW_OP_constu:
		l.push(constant(l.unsigned()))
	case op.DW_OP_consts:
		l.push(signed(l.signed()))
	case op.DW_OP_regx:
		l.pieces = l.dwarfRegister(l.unsigned())
	case op.DW_OP_bregx:
		l.push(l.dwarfRegister(l.unsigned())[0].bits.plus(l.signed()))
	case op.DW_OP_fbreg:
		l.push(l.frameBase().plus(l.signed()))
	case op.DW_OP_call_frame_cfa:
		l.push(l.cfa())
	case op.DW_OP_form_tls_address, debuginfo.OpGNUPushTLS:
		l.push(apply(bytecode.Add, l.threadBlock(l.module), l.pop()))
	case op.DW_OP_stack_value:
		l.pieces = []part{{8, l.pop()}}
	case op.DW_OP_implicit_value:
		l.pieces = partsOf(l.code.Next(int(l.unsigned())))
	default:
		return false
	}
	return true
}

func (l *locator) compute(opcode op.Opcode) {
	switch opcode {
	case op.DW_OP_nop, opGNUUninit:
	case op.DW_OP_deref:
		l.push(load(l.popUnsigned(), l.word()))
	case op.DW_OP_deref_size:
		l.push(load(l.popUnsigned(), min(int64(l.fixed(1).k), 8)))
	case op.DW_OP_plus_uconst:
		l.push(l.pop().plus(int64(l.unsigned())))
	case op.DW_OP_dup:
		l.push(l.pick(0))
	case op.DW_OP_over:
		l.push(l.pick(1))
	case op.DW_OP_pick:
		l.push(l.pick(int(l.fixed(1).k)))
	case op.DW_OP_drop:
		l.pop()
	case op.DW_OP_swap:
		l.push(l.pop(), l.pop())
	case op.DW_OP_rot:
		a, b, c := l.pop(), l.pop(), l.pop()
		l.push(a, c, b)
	case op.DW_OP_neg:
		l.push(l.pop().times(-1))
	case op.DW_OP_not:
		l.push(apply(bytecode.BitNot, l.pop()))
	case op.DW_OP_abs:
		a := l.pop()
		l.push(choose(apply(bytecode.LessSigned, a, constant(0)), a.times(-1), a))
	case op.DW_OP_ne:
		l.push(not(l.pop().equals(l.pop())))
	case op.DW_OP_gt:
		l.push(apply(bytecode.LessSigned, l.pop(), l.pop()))
	case op.DW_OP_le:
		l.push(not(apply(bytecode.LessSigned, l.pop(), l.pop())))
	case op.DW_OP_ge:
		b, a := l.pop(), l.pop()
		l.push(not(apply(bytecode.LessSigned, a, b)))
	default:
		fail("unknown operation")
	}
}

// inner runs an expression that gives an address, or a register that holds one.
func (l *locator) inner(code []byte) *term {
	addr, parts := (&locator{Scope: l.Scope, module: l.module, unit: l.unit, code: bytes.NewBuffer(code), nested: true}).run()
	if addr == nil {
		return parts[0].bits
	}
	return addr
}

func (l *locator) frameBase() *term {
	l.inFrame = true
	if l.nested || l.Site == nil || l.Site.Frame == nil {
		fail("no frame")
	}
	return l.inner(l.Site.Unit.Expression(l.Site.Frame.Val(dwarf.AttrFrameBase), l.Site.Addr))
}

func (l *locator) cfa() *term {
	l.inFrame = true
	if l.Site == nil {
		fail("no frame")
	}
	rules := l.Site.Rules(l.Site.Addr)
	switch {
	case rules == nil || rules.CFA.Rule == frame.RuleExpression && bytes.IndexByte(rules.CFA.Expression, byte(op.DW_OP_call_frame_cfa)) == 0:
		fail("no unwind rules")
	case rules.CFA.Rule == frame.RuleExpression:
		return l.inner(rules.CFA.Expression)
	}
	return l.renumbered(rules.CFA.Reg)[0].bits.plus(rules.CFA.Offset)
}
