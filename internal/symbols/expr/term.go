package expr

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

var le = binary.LittleEndian

// term computes 64 bits from a thread's state. It can be evaluated here, or
// turned into bytecode that runs in the process, with the same result.
type term struct {
	op   bytecode.Op // IfGoto chooses between its second and third arguments
	args []*term
	k    uint64 // the operand
	why  string // of a failure
	call func(*State) uint64
}

// Operations that have no bytecode, and are left to eval.
const (
	opFail      bytecode.Op = 0xff
	opSameBytes bytecode.Op = 0xfe // at two addresses, for a length
	opCall      bytecode.Op = 0xfd
)

// GDB's numbers for registers.
const regRip = 16

var registerNames = [...]string{"rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip"}

var optimisedOut = failing("optimised out")

func failing(why string) *term { return &term{op: opFail, why: why} }
func constant(k uint64) *term  { return &term{op: bytecode.Const64, k: k} }
func signed(k int64) *term     { return constant(uint64(k)) }
func choose(test, yes, no *term) *term {
	return &term{op: bytecode.IfGoto, args: []*term{test, yes, no}}
}
func not(t *term) *term                                  { return apply(bytecode.LogNot, t) }
func both(a, b *term) *term                              { return choose(a, b, constant(0)) }
func (t *term) plus(k int64) *term                       { return apply(bytecode.Add, t, signed(k)) }
func (t *term) times(k int64) *term                      { return apply(bytecode.Mul, t, signed(k)) }
func (t *term) isConstant() bool                         { return t.op == bytecode.Const64 }
func (t *term) is(k uint64) bool                         { return t.isConstant() && t.k == k }
func (t *term) equals(other *term) *term                 { return apply(bytecode.Equal, t, other) }
func (t *term) shifted(op bytecode.Op, bits int64) *term { return apply(op, t, signed(bits)) }

// calling is a term that f computes. The terms that it depends on are only noted.
func calling(f func(*State) uint64, needs ...*term) *term {
	return &term{op: opCall, call: f, args: needs}
}

// apply folds what it can, since a condition may run many millions of times.
func apply(op bytecode.Op, args ...*term) *term {
	a, b := args[0], args[len(args)-1]
	switch shift := op == bytecode.Lsh || op == bytecode.RshUnsigned; {
	case (op == bytecode.Add || shift) && b.is(0), op == bytecode.Mul && b.is(1):
		return a
	case op == bytecode.BitOr && a.is(0):
		return b
	case op == bytecode.Add && b.isConstant() && a.op == op && a.args[1].isConstant():
		return apply(op, a.args[0], constant(a.args[1].k+b.k))
	case a.isConstant() && b.isConstant() && (op < bytecode.DivSigned || op > bytecode.RemUnsigned || b.k != 0) && op != opSameBytes:
		return constant(compute(op, a.k, b.k))
	}
	return &term{op: op, args: args}
}

// extend keeps the low bits.
func (t *term) extend(bits int64, sign bool) *term {
	out := &term{op: bytecode.ZeroExt, args: []*term{t}, k: uint64(bits)}
	if sign {
		out.op = bytecode.Ext
	}
	switch {
	case bits >= 64, t.op == out.op && t.k <= out.k:
		return t
	case t.isConstant():
		return constant(new(State).eval(out))
	}
	return out
}

// load reads up to 8 bytes.
func load(addr *term, size int64) *term {
	sum := constant(0)
	for done := int64(0); done < size; {
		op, n := bytecode.Ref64, int64(8)
		for n > size-done {
			op, n = op-1, n/2
		}
		sum = apply(bytecode.BitOr, sum, (&term{op: op, args: []*term{addr.plus(done)}}).shifted(bytecode.Lsh, 8*done))
		done += n
	}
	return sum
}

// State is a stopped thread.
type State struct {
	Mem    linux.Memory
	Regs   *linux.Regs
	Xstate func() ([]byte, error)
	// Kept is for an expression that names a function's result.
	Kept Kept

	loaded func(linux.Range) // is told of each read
}

func (s *State) read(addr uint64, n int) []byte {
	if s.loaded != nil {
		s.loaded(linux.Span(linux.Addr(addr), uint64(n)))
	}
	data := s.Mem.Peek(linux.Addr(addr), n)
	if len(data) < n {
		fail("cannot read %#x", addr+uint64(len(data)))
	}
	return data
}

func (s *State) xstate() []byte {
	xstate, err := s.Xstate()
	if err != nil {
		fail("%v", err)
	}
	return xstate
}

func (s *State) eval(t *term) uint64 {
	switch t.op {
	case opFail:
		fail("%s", t.why)
	case opCall:
		return t.call(s)
	case bytecode.Const64:
		return t.k
	case bytecode.Reg:
		r := s.Regs.Visible()
		return [...]uint64{r.Rax, r.Rbx, r.Rcx, r.Rdx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15, r.Rip}[t.k]
	case bytecode.ThreadPointer, bytecode.ThreadPointer32:
		return s.Regs.ThreadPointer()
	case bytecode.Lane:
		return le.Uint64(s.xstate()[cpu.Parts()[cpu.SSE].Offset+8*int(t.k):])
	}
	a := s.eval(t.args[0])
	switch t.op {
	case bytecode.IfGoto:
		if a != 0 {
			return s.eval(t.args[1])
		}
		return s.eval(t.args[2])
	case bytecode.Ext:
		return uint64(int64(a<<(64-t.k)) >> (64 - t.k))
	case bytecode.ZeroExt:
		return a & (1<<t.k - 1)
	case bytecode.Ref8, bytecode.Ref16, bytecode.Ref32, bytecode.Ref64:
		var word [8]byte
		copy(word[:], s.read(a, 1<<(t.op-bytecode.Ref8)))
		return le.Uint64(word[:])
	case opSameBytes:
		const longest = 1 << 26
		n := s.eval(t.args[2])
		if n > longest {
			fail("a string of %d bytes is too long to compare", n)
		}
		return bit(bytes.Equal(s.read(a, int(n)), s.read(s.eval(t.args[1]), int(n))))
	}
	if len(t.args) == 1 {
		return compute(t.op, a, 0)
	}
	return compute(t.op, a, s.eval(t.args[1]))
}

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func compute(op bytecode.Op, a, b uint64) uint64 {
	if op >= bytecode.DivSigned && op <= bytecode.RemUnsigned && b == 0 {
		fail("division by zero")
	}
	switch op {
	case bytecode.Add:
		return a + b
	case bytecode.Sub:
		return a - b
	case bytecode.Mul:
		return a * b
	case bytecode.DivSigned:
		return uint64(int64(a) / int64(b))
	case bytecode.DivUnsigned:
		return a / b
	case bytecode.RemSigned:
		return uint64(int64(a) % int64(b))
	case bytecode.RemUnsigned:
		return a % b
	case bytecode.Lsh:
		return a << (b & 63)
	case bytecode.RshSigned:
		return uint64(int64(a) >> (b & 63))
	case bytecode.RshUnsigned:
		return a >> (b & 63)
	case bytecode.LogNot:
		return bit(a == 0)
	case bytecode.BitAnd:
		return a & b
	case bytecode.BitOr:
		return a | b
	case bytecode.BitXor:
		return a ^ b
	case bytecode.BitNot:
		return ^a
	case bytecode.Equal:
		return bit(a == b)
	case bytecode.LessSigned:
		return bit(int64(a) < int64(b))
	case bytecode.LessUnsigned:
		return bit(a < b)
	}
	return computeFloat(op, a, b)
}

func computeFloat(op bytecode.Op, a, b uint64) uint64 {
	x, y := math.Float64frombits(a), math.Float64frombits(b)
	switch op {
	case bytecode.FloatAdd:
		x += y
	case bytecode.FloatSub:
		x -= y
	case bytecode.FloatMul:
		x *= y
	case bytecode.FloatDiv:
		x /= y
	case bytecode.FloatOfInt:
		x = float64(int64(a))
	case bytecode.FloatOfSingle:
		x = float64(math.Float32frombits(uint32(a)))
	case bytecode.FloatEqual:
		return bit(x == y)
	case bytecode.FloatLess:
		return bit(x < y)
	case bytecode.IntOfFloat:
		return uint64(int64(x))
	case bytecode.SingleOfFloat:
		return uint64(math.Float32bits(float32(x)))
	}
	return math.Float64bits(x)
}

// emit appends the bytecode of t. It gives up beyond what a jump can span, which is more than can be compiled.
func (t *term) emit(code []byte) []byte {
	if len(code) > math.MaxUint16 {
		return code
	}
	switch t.op {
	case opFail, opSameBytes, opCall: // Dividing by zero stops the process, and eval then decides.
		return append(code, bytecode.Const8, 0, bytecode.Const8, 0, bytecode.DivUnsigned)
	case bytecode.IfGoto:
		code = append(t.args[0].emit(code), bytecode.IfGoto, 0, 0)
		first := len(code)
		code = append(t.args[2].emit(code), bytecode.Goto, 0, 0)
		second := len(code)
		code = t.args[1].emit(code)
		binary.BigEndian.PutUint16(code[first-2:], uint16(second))
		binary.BigEndian.PutUint16(code[second-2:], uint16(len(code)))
		return code
	}
	for _, arg := range t.args {
		code = arg.emit(code)
	}
	code = append(code, t.op)
	switch t.op {
	case bytecode.Const64:
		return binary.BigEndian.AppendUint64(code, t.k)
	case bytecode.Reg:
		return append(code, 0, byte(t.k))
	case bytecode.Lane, bytecode.Ext, bytecode.ZeroExt:
		return append(code, byte(t.k))
	}
	return code
}

// uses reports whether any part of t is the given operation.
func (t *term) uses(op bytecode.Op) bool {
	for _, arg := range t.args {
		if arg.uses(op) {
			return true
		}
	}
	return t.op == op
}
