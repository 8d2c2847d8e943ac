package gdb

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
)

// Agent bytecodes, from "Bytecode Descriptions" in GDB's manual.
const (
	opDivSigned   = 0x05
	opRemUnsigned = 0x08
	opExt         = 0x16
	opIfGoto      = 0x20
	opGoto        = 0x21
	opConst8      = 0x22
	opConst16     = 0x23
	opConst32     = 0x24
	opConst64     = 0x25
	opReg         = 0x26
	opEnd         = 0x27
	opDup         = 0x28
	opPop         = 0x29
	opZeroExt     = 0x2a
	opSwap        = 0x2b
	opPick        = 0x32
	opRot         = 0x33
)

var operandSizes = map[byte]int{opExt: 1, opIfGoto: 2, opGoto: 2, opConst8: 1, opConst16: 2, opConst32: 4, opConst64: 8,
	opReg: 2, opZeroExt: 1, opPick: 1}

// binaryOps compute rax from rax and rcx, and unaryOps from rax.
var binaryOps = map[byte]string{
	0x02: "\x48\x01\xc8",                         // add
	0x03: "\x48\x29\xc8",                         // sub
	0x04: "\x48\x0f\xaf\xc1",                     // imul
	0x05: "\x48\x99\x48\xf7\xf9",                 // cqo; idiv
	0x06: "\x31\xd2\x48\xf7\xf1",                 // xor %edx, %edx; div
	0x07: "\x48\x99\x48\xf7\xf9\x48\x89\xd0",     // cqo; idiv; mov %rdx, %rax
	0x08: "\x31\xd2\x48\xf7\xf1\x48\x89\xd0",     // xor %edx, %edx; div; mov %rdx, %rax
	0x09: "\x48\xd3\xe0",                         // shl
	0x0a: "\x48\xd3\xf8",                         // sar
	0x0b: "\x48\xd3\xe8",                         // shr
	0x0f: "\x48\x21\xc8",                         // and
	0x10: "\x48\x09\xc8",                         // or
	0x11: "\x48\x31\xc8",                         // xor
	0x13: "\x48\x39\xc8\x0f\x94\xc0\x0f\xb6\xc0", // cmp; sete; movzbl
	0x14: "\x48\x39\xc8\x0f\x9c\xc0\x0f\xb6\xc0", // cmp; setl; movzbl
	0x15: "\x48\x39\xc8\x0f\x92\xc0\x0f\xb6\xc0", // cmp; setb; movzbl
}

var unaryOps = map[byte]string{
	0x0e: testRax + "\x0f\x94\xc0\x0f\xb6\xc0", // sete; movzbl
	0x12: "\x48\xf7\xd0",                       // not
	0x17: "\x0f\xb6\x00",                       // movzbl (%rax), %eax
	0x18: "\x0f\xb7\x00",                       // movzwl (%rax), %eax
	0x19: "\x8b\x00",                           // mov (%rax), %eax
	0x1a: "\x48\x8b\x00",                       // mov (%rax), %rax
}

const (
	testRax = "\x48\x85\xc0"
	jmp     = "\xe9"
	jz      = "\x0f\x84"
	jnz     = "\x0f\x85"

	rax, rcx, rdx = 0, 1, 2
	maxDepth      = 1024 // what probe.Condition allows at TestData
	maxBytecode   = 2048 // keeps a probe to a few pages
)

// machineNumbers turns GDB's register numbers into those of instruction encodings.
var machineNumbers = [16]int{0, 3, 1, 2, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15}

// compiler turns bytecode into machine code. It accepts only forward jumps, so
// the code ends, and the stack's depth is known at every instruction.
type compiler struct {
	pc      linux.Addr
	code    []byte
	depth   int // -1 where nothing falls through
	bad     bool
	labels  map[int]*label // by bytecode offset
	success label
}

type label struct {
	depth int
	jumps []int // where each ends
}

// compileConditions returns a body for probe.Condition that passes if any of
// the expressions holds at pc. It returns nil, which always passes and so
// leaves the decision to the debugger, for anything that it cannot compile.
func compileConditions(pc linux.Addr, expressions [][]byte) []byte {
	if n := len(slices.Concat(expressions...)); n == 0 || n > maxBytecode {
		return nil
	}
	c := &compiler{pc: pc}
	for _, e := range expressions {
		if c.expression(e); c.bad {
			return nil
		}
	}
	c.emit("\xb9\x01\x00\x00\x00\xeb\x02") // mov $1, %ecx; jmp past the xor
	c.bind(&c.success)
	c.emit("\x31\xc9") // xor %ecx, %ecx
	return c.code
}

func (c *compiler) expression(bytecode []byte) {
	var end label
	c.depth, c.labels = 0, map[int]*label{}
	for at := 0; at < len(bytecode) && !c.bad; {
		if l := c.labels[at]; l != nil {
			c.bad = c.depth >= 0 && c.depth != l.depth
			c.depth = l.depth
			c.bind(l)
			delete(c.labels, at)
		}
		op := bytecode[at]
		next := at + 1 + operandSizes[op]
		if next > len(bytecode) {
			c.bad = true
			return
		}
		var operand uint64
		for _, b := range bytecode[at+1 : next] {
			operand = operand<<8 | uint64(b)
		}
		if at = next; c.depth >= 0 {
			c.instruction(op, operand, &end)
		}
	}
	c.bad = c.bad || c.depth >= 0 || len(c.labels) > 0
	c.bind(&end)
}

func (c *compiler) instruction(op byte, operand uint64, end *label) {
	switch op {
	case opConst8, opConst16, opConst32, opConst64:
		c.constant(operand)
	case opReg:
		c.register(operand)
	case opExt, opZeroExt:
		c.extend(operand, op == opExt)
	case opIfGoto:
		c.pop(rax)
		c.emit(testRax)
		c.jump(jnz, c.label(int(operand)))
	case opGoto:
		c.jump(jmp, c.label(int(operand)))
		c.depth = -1
	case opEnd:
		c.pop(rax)
		c.emit(testRax)
		c.jump(jnz, &c.success)
		c.jump(jmp, end)
		c.depth = -1
	case opDup, opPick:
		c.code = probe.Load(c.code, rax, c.slot(c.depth-1-int(operand)))
		c.push(rax)
	case opPop:
		c.pop(rax)
	case opSwap:
		c.pop(rax, rcx)
		c.push(rax, rcx)
	case opRot:
		c.pop(rax, rcx, rdx)
		c.push(rax, rdx, rcx)
	default:
		c.arithmetic(op)
	}
}

func (c *compiler) arithmetic(op byte) {
	code, ok := unaryOps[op]
	if !ok {
		code, ok = binaryOps[op]
		c.pop(rcx)
	}
	c.bad = c.bad || !ok
	c.pop(rax)
	if opDivSigned <= op && op <= opRemUnsigned {
		// Dividing by 0 or -1 can trap, so the debugger decides those.
		c.emit("\x48\x8d\x51\x01\x48\xd1\xea") // lea 1(%rcx), %rdx; shr %rdx
		c.jump(jz, &c.success)
	}
	c.emit(code)
	c.push(rax)
}

func (c *compiler) constant(value uint64) {
	c.code = le.AppendUint64(append(c.code, 0x48, 0xb8), value) // movabs $value, %rax
	c.push(rax)
}

func (c *compiler) register(n uint64) {
	switch {
	case n == regRip:
		c.constant(uint64(c.pc))
	case n > regRip:
		c.bad = true
	case machineNumbers[n] <= rdx:
		c.code = probe.Load(c.code, rax, [...]linux.Addr{probe.SavedRax, probe.SavedRcx, probe.SavedRdx}[machineNumbers[n]])
		c.push(rax)
	default:
		c.push(machineNumbers[n])
	}
}

func (c *compiler) extend(bits uint64, signed bool) {
	if c.bad = c.bad || bits == 0; bits >= 64 {
		return
	}
	right := byte(0xe8) // shr
	if signed {
		right = 0xf8 // sar
	}
	c.pop(rax)
	c.code = append(c.code, 0x48, 0xc1, 0xe0, byte(64-bits), 0x48, 0xc1, right, byte(64-bits))
	c.push(rax)
}

func (c *compiler) emit(code string) { c.code = append(c.code, code...) }

func (c *compiler) slot(i int) linux.Addr {
	c.bad = c.bad || i < 0 || i >= maxDepth
	return probe.TestData + linux.Addr(8*i)
}

func (c *compiler) push(regs ...int) {
	for _, reg := range regs {
		c.code = probe.Store(c.code, reg, c.slot(c.depth))
		c.depth++
	}
}

func (c *compiler) pop(regs ...int) {
	for _, reg := range regs {
		c.depth--
		c.code = probe.Load(c.code, reg, c.slot(c.depth))
	}
}

func (c *compiler) label(at int) *label {
	if c.labels[at] == nil {
		c.labels[at] = &label{depth: c.depth}
	}
	c.bad = c.bad || c.labels[at].depth != c.depth
	return c.labels[at]
}

func (c *compiler) jump(opcode string, to *label) {
	c.emit(opcode + "\x00\x00\x00\x00")
	to.jumps = append(to.jumps, len(c.code))
}

func (c *compiler) bind(l *label) {
	for _, end := range l.jumps {
		le.PutUint32(c.code[end-4:], uint32(len(c.code)-end))
	}
}
