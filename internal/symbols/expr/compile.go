package expr

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

var (
	boolType   = &debuginfo.Type{Kind: debuginfo.Bool, Name: "bool", Size: 1}
	charType   = &debuginfo.Type{Kind: debuginfo.Char, Name: "char", Size: 1, Signed: true}
	floatType  = &debuginfo.Type{Kind: debuginfo.Float, Name: "float", Size: 4}
	doubleType = &debuginfo.Type{Kind: debuginfo.Float, Name: "double", Size: 8}
	voidType   = &debuginfo.Type{Name: "void"}
	intType    = integer(4, true)
	longType   = integer(8, true)
)

func integer(size int64, signed bool) *debuginfo.Type {
	name := map[bool]string{true: "int", false: "uint"}[signed] + strconv.FormatInt(8*size, 10)
	return &debuginfo.Type{Kind: debuginfo.Integer, Name: name, Size: size, Signed: signed}
}

// untyped is the type of memory of which only the size is known.
func untyped(size int64) *debuginfo.Type {
	if size == 1 || size == 2 || size == 4 || size == 8 {
		return integer(size, size > 1)
	}
	return debuginfo.ArrayOf(integer(1, false), size)
}

var sizedInteger = pattern.Lazy(`^(u|i|uint|int)(8|16|32|64)(?:_t)?$`)

// builtin returns a type that can be named without debug information, or nil.
func builtin(name string, word int64) *debuginfo.Type {
	if m := sizedInteger().FindStringSubmatch(name); m != nil {
		bits, _ := strconv.ParseInt(m[2], 10, 8) // the pattern has checked it
		return integer(bits/8, m[1][0] == 'i')
	}
	if t := map[string]*debuginfo.Type{"bool": boolType, "char": charType, "float": floatType, "double": doubleType, "void": voidType, "size_t": integer(word, false)}[name]; t != nil {
		return t
	}
	size, words := int64(4), strings.Fields(name)
	if strings.Contains(name, "long long") {
		word = 8
	}
	for _, part := range words {
		n, ok := map[string]int64{"char": 1, "short": 2, "long": word, "int": size, "signed": size, "unsigned": size}[part]
		size = n
		if !ok {
			return nil
		}
	}
	return integer(size, !slices.Contains(words, "unsigned"))
}

func literal(text string) value {
	switch text[0] {
	case '"':
		if s, err := strconv.Unquote(text); err == nil {
			return value{typ: debuginfo.ArrayOf(charType, int64(len(s))), parts: partsOf([]byte(s)), literal: &s}
		}
	case '\'':
		r, _, rest, err := strconv.UnquoteChar(strings.Replace(text[1:], `\0'`, `\x00'`, 1), '\'')
		if err == nil && rest == "'" {
			return number(intType, signed(int64(r)))
		} else if s, ok := unquote(text); ok {
			return literal(strconv.Quote(s))
		}
	default:
		digits := strings.TrimRight(text, "uUlL")
		if n, err := strconv.ParseUint(digits, 0, 64); err == nil {
			unsigned := n > math.MaxInt64 || strings.ContainsAny(text, "uU")
			if n > math.MaxInt32 || strings.ContainsAny(text, "lL") {
				return number(integer(8, !unsigned), constant(n))
			}
			return number(integer(4, !unsigned), constant(n))
		}
		if x, err := strconv.ParseFloat(strings.TrimSuffix(text, "f"), 64); err == nil {
			return number(doubleType, constant(math.Float64bits(x)))
		}
	}
	fail("%s is not a number, a character or a string", text)
	return value{}
}

func (s *Scope) compile(n *node) value {
	switch n.op {
	case nodeLiteral:
		return literal(n.text)
	case nodeName:
		return s.resolve(n.text)
	case nodeMember:
		// Go's package.Variable looks like a field.
		if base := n.args[0]; base.op == nodeName {
			if _, isLocal := s.local(base.text); !isLocal && s.isGo() {
				if v, ok := s.global(base.text + "." + n.text); ok {
					return v
				}
			}
		}
	}
	args := make([]value, len(n.args))
	for i, arg := range n.args {
		args[i] = s.compile(arg)
	}
	return s.combine(n, args)
}

// combine applies an operator to its operands.
func (s *Scope) combine(n *node, args []value) value {
	if v, ok := s.postponed(n, args); ok {
		return v
	}
	switch a := args[0]; n.op {
	case nodeMember:
		return a.member(n.text)
	case nodeCast:
		return a.convert(s.typeNamed(n.text))
	case nodeLength:
		return a.length()
	case nodeIndex:
		return s.element(a, args[1])
	case nodeSlice:
		return a.slice(args[1].whole(), args[2].whole())
	case "==":
		return number(boolType, s.equal(a, args[1]))
	case "!=":
		return number(boolType, not(s.equal(a, args[1])))
	}
	if len(args) == 1 {
		return unary(n.op, args[0])
	}
	return binaryOp(n.op, args[0], args[1])
}

// operand is what a value stands for in arithmetic.
func (v value) operand() value {
	if v = v.unwrapped(); v.isOptional() {
		return v.deref().unwrapped()
	}
	return v
}

// whole returns an integer.
func (v value) whole() *term {
	v = v.operand()
	if v.typ.Kind == debuginfo.Float {
		fail("%s is not an integer", describe(v.typ))
	}
	return v.scalar()
}

func (v value) double() *term {
	switch bits := v.scalar(); {
	case v.typ.Kind == debuginfo.Float:
		return bits
	case v.typ.Signed || v.typ.Size < 8:
		return apply(bytecode.FloatOfInt, bits)
	default:
		high := apply(bytecode.FloatMul, apply(bytecode.FloatOfInt, bits.shifted(bytecode.RshUnsigned, 32)), constant(math.Float64bits(1<<32)))
		return apply(bytecode.FloatAdd, high, apply(bytecode.FloatOfInt, bits.extend(32, false)))
	}
}

func (v value) convert(t *debuginfo.Type) value {
	if t.Kind != debuginfo.Pointer {
		v = v.unwrapped()
	}
	switch {
	case t.Kind == debuginfo.Opaque || t.Kind > debuginfo.Pointer || t.Size > 8:
		fail("nothing can be converted to %s; cast an address to a pointer instead", describe(t))
	case t.Kind == debuginfo.Bool:
		return number(t, not(not(v.truth())))
	case t.Kind == debuginfo.Float && t.Size == 4:
		return number(t, apply(bytecode.SingleOfFloat, v.double()))
	case t.Kind == debuginfo.Float:
		return number(t, v.double())
	case v.typ.Kind == debuginfo.Float:
		return number(t, apply(bytecode.IntOfFloat, v.scalar()))
	}
	out := number(t, v.scalar())
	out.local = v.local && (!v.variable || v.typ.Kind == debuginfo.Array)
	return out
}

func unary(op string, v value) value {
	switch op {
	case "*":
		return v.deref()
	case "&":
		if v.addr == nil && !v.variable || v.bits > 0 {
			fail("only what is in memory has an address")
		} else if v.addr == nil {
			v.addr = optimisedOut
		}
		out := number(debuginfo.PointerTo(v.typ), v.addr)
		out.local = v.local
		return out
	case "!":
		return number(boolType, not(v.truth()))
	case "~":
		return binaryOp("^", v, number(intType, signed(-1)))
	}
	return binaryOp("*", v, number(intType, signed(-1)))
}

// common is the type in which C computes with two numbers.
func common(a, b *debuginfo.Type) *debuginfo.Type {
	if a.Kind == debuginfo.Float || b.Kind == debuginfo.Float {
		if a.Kind == debuginfo.Float && a.Size == 8 || b.Kind == debuginfo.Float && b.Size == 8 {
			return doubleType
		}
		return floatType
	}
	size := min(max(a.Size, b.Size, 4), 8)
	return integer(size, (a.Signed || a.Size < size) && (b.Signed || b.Size < size))
}

// decayed turns an array or a smart pointer into a plain one.
func (v value) decayed() value {
	if v.typ.Kind == debuginfo.Array || v.typ.Kind == debuginfo.Function {
		elem := voidType
		if v.typ.Kind == debuginfo.Array {
			elem = v.typ.Elem()
		}
		return v.convert(debuginfo.PointerTo(elem))
	}
	if p, ok := v.pointer(); ok {
		return p
	}
	return v
}

func binaryOp(op string, a, b value) value {
	switch op {
	case "&&":
		return number(boolType, both(a.truth(), not(not(b.truth()))))
	case "||":
		return number(boolType, choose(a.truth(), constant(1), not(not(b.truth()))))
	case ">":
		return binaryOp("<", b, a)
	case ">=":
		return binaryOp("<=", b, a)
	}
	a, b = a.operand(), b.operand()
	if op == "==" {
		if same, ok := sameText(a, b); ok {
			return number(boolType, same)
		}
	}
	if a.literal != nil || b.literal != nil {
		fail("strings can only be compared, with == or !=")
	}
	a, b = a.decayed(), b.decayed()
	if op == "+" && b.typ.Kind == debuginfo.Pointer {
		a, b = b, a
	}
	if a.typ.Kind == debuginfo.Pointer && (op == "+" || op == "-") {
		return pointerArithmetic(op, a, b)
	}
	t := common(a.typ, b.typ)
	if op == "<<" || op == ">>" {
		t = common(a.typ, intType)
	}
	if t.Kind == debuginfo.Float {
		return floatArithmetic(op, a, b, t)
	}
	x, y := a.convert(t).scalar(), b.convert(t).scalar()
	less, ops := bytecode.LessUnsigned, [...]bytecode.Op{bytecode.DivUnsigned, bytecode.RemUnsigned, bytecode.RshUnsigned}
	if t.Signed {
		less, ops = bytecode.LessSigned, [...]bytecode.Op{bytecode.DivSigned, bytecode.RemSigned, bytecode.RshSigned}
	}
	switch op {
	case "==":
		return number(boolType, x.equals(y))
	case "<":
		return number(boolType, apply(less, x, y))
	case "<=":
		return number(boolType, not(apply(less, y, x)))
	}
	return number(t, apply(map[string]bytecode.Op{"+": bytecode.Add, "-": bytecode.Sub, "*": bytecode.Mul, "/": ops[0], "%": ops[1], ">>": ops[2],
		"<<": bytecode.Lsh, "&": bytecode.BitAnd, "|": bytecode.BitOr, "^": bytecode.BitXor}[op], x, y))
}

func pointerArithmetic(op string, p, n value) value {
	size := max(p.typ.Elem().Size, 1)
	if op == "-" && n.typ.Kind == debuginfo.Pointer {
		return number(longType, apply(bytecode.DivSigned, apply(bytecode.Sub, p.scalar(), n.scalar()), signed(size)))
	}
	if op == "-" {
		size = -size
	}
	out := number(p.typ, apply(bytecode.Add, p.scalar(), n.whole().times(size)))
	out.local = p.local && !p.variable
	return out
}

func floatArithmetic(op string, a, b value, t *debuginfo.Type) value {
	// So that x == 0.1 can hold for a float, a literal takes the precision of the other side.
	if a.typ.Kind == debuginfo.Float && a.typ.Size == 4 && b.scalar().isConstant() || b.typ.Kind == debuginfo.Float && b.typ.Size == 4 && a.scalar().isConstant() {
		t = floatType
	}
	x, y := a.convert(t).scalar(), b.convert(t).scalar()
	switch op {
	case "==":
		return number(boolType, apply(bytecode.FloatEqual, x, y))
	case "<":
		return number(boolType, apply(bytecode.FloatLess, x, y))
	case "<=":
		return number(boolType, apply(bytecode.BitOr, apply(bytecode.FloatLess, x, y), apply(bytecode.FloatEqual, x, y)))
	}
	code, ok := map[string]bytecode.Op{"+": bytecode.FloatAdd, "-": bytecode.FloatSub, "*": bytecode.FloatMul, "/": bytecode.FloatDiv}[op]
	if !ok {
		fail("%s needs integers", op)
	}
	return number(doubleType, apply(code, x, y)).convert(t)
}
