// Package bytecode compiles conditions to machine code that runs inside a
// replayed process. They come as GDB's agent expressions, from GDB or from us.
package bytecode

import (
	"sync"

	"github.com/reprise-dev/reprise/internal/probe"
)

// Op is the first byte of an instruction. Its operand follows, in big-endian order.
type Op = byte

// The instructions of "Bytecode Descriptions" in GDB's manual.
const (
	Add          Op = 0x02
	Sub          Op = 0x03
	Mul          Op = 0x04
	DivSigned    Op = 0x05
	DivUnsigned  Op = 0x06
	RemSigned    Op = 0x07
	RemUnsigned  Op = 0x08
	Lsh          Op = 0x09
	RshSigned    Op = 0x0a
	RshUnsigned  Op = 0x0b
	LogNot       Op = 0x0e
	BitAnd       Op = 0x0f
	BitOr        Op = 0x10
	BitXor       Op = 0x11
	BitNot       Op = 0x12
	Equal        Op = 0x13
	LessSigned   Op = 0x14
	LessUnsigned Op = 0x15
	Ext          Op = 0x16
	Ref8         Op = 0x17
	Ref16        Op = 0x18
	Ref32        Op = 0x19
	Ref64        Op = 0x1a
	IfGoto       Op = 0x20
	Goto         Op = 0x21
	Const8       Op = 0x22
	Const16      Op = 0x23
	Const32      Op = 0x24
	Const64      Op = 0x25
	Reg          Op = 0x26
	End          Op = 0x27
	Dup          Op = 0x28
	Pop          Op = 0x29
	ZeroExt      Op = 0x2a
	Swap         Op = 0x2b
	Pick         Op = 0x32
	Rot          Op = 0x33
)

// Our own instructions. Those for floating point work on the bits of doubles.
const (
	Lane            Op = 0x80 + iota // pushes a half of an XMM register: the operand is twice its number, plus 1 for the upper
	ThreadPointer                    // pushes the word at %fs:0
	ThreadPointer32                  // pushes the four bytes at %gs:0
	FloatAdd
	FloatSub
	FloatMul
	FloatDiv
	FloatEqual
	FloatLess
	FloatOfInt
	IntOfFloat
	FloatOfSingle
	SingleOfFloat
)

var operandSizes = map[Op]int{Ext: 1, IfGoto: 2, Goto: 2, Const8: 1, Const16: 2, Const32: 4, Const64: 8,
	Reg: 2, ZeroExt: 1, Pick: 1, Lane: 1}

// binaryOps compute rax from rax and rcx, and unaryOps from rax.
var binaryOps = sync.OnceValue(func() map[Op]string {
	return map[Op]string{
		Add:          "\x48\x01\xc8",
		Sub:          "\x48\x29\xc8",
		Mul:          "\x48\x0f\xaf\xc1",
		DivSigned:    "\x48\x99\x48\xf7\xf9",             // cqo; idiv
		DivUnsigned:  "\x31\xd2\x48\xf7\xf1",             // xor %edx, %edx; div
		RemSigned:    "\x48\x99\x48\xf7\xf9\x48\x89\xd0", // cqo; idiv; mov %rdx, %rax
		RemUnsigned:  "\x31\xd2\x48\xf7\xf1\x48\x89\xd0", // xor %edx, %edx; div; mov %rdx, %rax
		Lsh:          "\x48\xd3\xe0",
		RshSigned:    "\x48\xd3\xf8",
		RshUnsigned:  "\x48\xd3\xe8",
		BitAnd:       "\x48\x21\xc8",
		BitOr:        "\x48\x09\xc8",
		BitXor:       "\x48\x31\xc8",
		Equal:        "\x48\x39\xc8\x0f\x94\xc0\x0f\xb6\xc0", // cmp; sete; movzbl
		LessSigned:   "\x48\x39\xc8\x0f\x9c\xc0\x0f\xb6\xc0", // cmp; setl; movzbl
		LessUnsigned: "\x48\x39\xc8\x0f\x92\xc0\x0f\xb6\xc0", // cmp; setb; movzbl
		FloatAdd:     sse("\xf2\x0f\x58\xc1"),
		FloatSub:     sse("\xf2\x0f\x5c\xc1"),
		FloatMul:     sse("\xf2\x0f\x59\xc1"),
		FloatDiv:     sse("\xf2\x0f\x5e\xc1"),
		FloatEqual:   sse("\xf2\x0f\xc2\xc1\x00") + "\x83\xe0\x01", // cmpeqsd; and $1, %eax
		FloatLess:    sse("\xf2\x0f\xc2\xc1\x01") + "\x83\xe0\x01", // cmpltsd; and $1, %eax
	}
})

var unaryOps = sync.OnceValue(func() map[Op]string {
	return map[Op]string{
		LogNot:        testRax + "\x0f\x94\xc0\x0f\xb6\xc0", // sete; movzbl
		BitNot:        "\x48\xf7\xd0",
		Ref8:          "\x0f\xb6\x00",
		Ref16:         "\x0f\xb7\x00",
		Ref32:         "\x8b\x00",
		Ref64:         "\x48\x8b\x00",
		FloatOfInt:    sse("\xf2\x48\x0f\x2a\xc0"),                     // cvtsi2sd %rax, %xmm0
		IntOfFloat:    sse("\xf2\x48\x0f\x2c\xc0\x66\x48\x0f\x6e\xc0"), // cvttsd2si %xmm0, %rax; movq %rax, %xmm0
		FloatOfSingle: sse("\xf3\x0f\x5a\xc0"),                         // cvtss2sd
		SingleOfFloat: sse("\xf2\x0f\x5a\xc0") + "\x89\xc0",            // cvtsd2ss; mov %eax, %eax
	}
})

// sse wraps code that computes xmm0 from xmm0 and xmm1, so that it computes rax
// from rax and rcx, in the default mode, and leaves the program's state alone.
func sse(code string) string {
	const (
		area         = probe.TestData + 8*maxDepth
		defaultMXCSR = "\x80\x1f\x00\x00"
	)
	at := func(opcode string, reg byte, offset uint32) string {
		return opcode + string(le.AppendUint32([]byte{reg<<3 | 4, 0x25}, uint32(area.Addr())+offset))
	}
	return at("\x0f\x11", 0, 0) + at("\x0f\x11", 1, 16) + at("\x0f\xae", 3, 32) + // movups; movups; stmxcsr
		at("\xc7", 0, 36) + defaultMXCSR + at("\x0f\xae", 2, 36) + // movl; ldmxcsr
		"\x66\x48\x0f\x6e\xc0\x66\x48\x0f\x6e\xc9" + code + "\x66\x48\x0f\x7e\xc0" + // movq in, twice; movq out
		at("\x0f\x10", 0, 0) + at("\x0f\x10", 1, 16) + at("\x0f\xae", 2, 32)
}
