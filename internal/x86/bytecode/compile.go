package bytecode

import (
	"encoding/binary"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
)

var le = binary.LittleEndian

const (
	testRax = "\x48\x85\xc0"
	jmp     = "\xe9"
	jz      = "\x0f\x84"
	jnz     = "\x0f\x85"

	rax, rcx, rdx = 0, 1, 2
	regRip        = 16
	maxDepth      = 1000 // with what sse saves, this fits in what probe.Condition allows at TestData
	maxBytecode   = 8192 // keeps a probe to a few pages
)

// machineNumbers turns GDB's register numbers into those of instruction encodings.
var machineNumbers = [16]int{0, 3, 1, 2, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15}

// compiler turns bytecode into machine code. It accepts only forward jumps, so
// the code ends, and the stack's depth is known at every instruction.
type compiler struct {
	pc        linux.Addr
	numbering linux.Arch
	code      []byte
	depth     int // -1 where nothing falls through
	// pending holds the values on top of the stack that are not in memory yet. Only the lowest can be in rax.
	pending []func(reg int)
	bad     bool
	labels  map[int]*label // by bytecode offset
	success label
}

type label struct {
	depth int
	jumps []int // where each ends
}

// Compile returns a body for probe.Condition that passes if any of
// the expressions holds at pc. It returns nil, which always passes and so
// leaves the decision to the caller, for anything that it cannot compile.
// Registers have the numbers of x86-64, in any code.
func Compile(pc linux.Addr, expressions [][]byte) []byte {
	return CompileNumbered(linux.AMD64, pc, expressions)
}

// CompileNumbered is Compile for expressions that number registers as GDB does for some architecture.
func CompileNumbered(arch linux.Arch, pc linux.Addr, expressions [][]byte) []byte {
	if n := len(slices.Concat(expressions...)); n == 0 || n > maxBytecode {
		return nil
	}
	c := &compiler{pc: pc, numbering: arch}
	for _, e := range expressions {
		c.expression(e)
		if c.bad {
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
			c.flush()
			c.bad = c.bad || c.depth >= 0 && c.depth != l.depth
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
		at = next
		if c.depth >= 0 {
			c.instruction(op, operand, &end)
		}
	}
	c.bad = c.bad || c.depth >= 0 || len(c.labels) > 0
	c.bind(&end)
}

func (c *compiler) instruction(op Op, operand uint64, end *label) {
	switch op {
	case Const8, Const16, Const32, Const64:
		c.constant(operand)
	case Reg:
		c.register(operand)
	case Ext, ZeroExt:
		c.extend(operand, op == Ext)
	case IfGoto:
		c.pop(rax)
		c.emit(testRax)
		c.jump(jnz, c.label(int(operand)))
	case Goto:
		c.flush()
		c.jump(jmp, c.label(int(operand)))
		c.depth = -1
	case End:
		c.pop(rax)
		c.emit(testRax)
		c.jump(jnz, &c.success)
		c.jump(jmp, end)
		c.depth = -1
	case Dup, Pick:
		c.flush()
		c.code = probe.Load(c.code, rax, c.slot(c.depth-1-int(operand)))
		c.pushRax()
	case Pop:
		c.pop(rax)
	case Swap:
		c.reorder(rax, rcx)
	case Rot:
		c.reorder(rax, rdx, rcx)
	case Lane:
		c.lane(byte(operand))
	case ThreadPointer:
		c.flush()
		c.emit("\x64\x48\x8b\x04\x25\x00\x00\x00\x00") // mov %fs:0, %rax
		c.pushRax()
	case ThreadPointer32:
		c.flush()
		c.emit("\x65\x8b\x04\x25\x00\x00\x00\x00") // mov %gs:0, %eax
		c.pushRax()
	default:
		c.arithmetic(op)
	}
}

func (c *compiler) arithmetic(op Op) {
	code, ok := unaryOps()[op]
	if !ok {
		code, ok = binaryOps()[op]
		c.pop(rcx)
	}
	c.bad = c.bad || !ok
	c.pop(rax)
	if DivSigned <= op && op <= RemUnsigned {
		// Dividing by 0 or -1 can trap, so the caller decides those.
		c.emit("\x48\x8d\x51\x01\x48\xd1\xea") // lea 1(%rcx), %rdx; shr %rdx
		c.jump(jz, &c.success)
	}
	c.emit(code)
	c.pushRax()
}

func (c *compiler) constant(value uint64) {
	c.postpone(func(reg int) { c.code = le.AppendUint64(append(c.code, 0x48, 0xb8|byte(reg)), value) }) // movabs
}

func (c *compiler) register(n uint64) {
	const regEip = 8 // Those before it are in the order of encodings.
	switch {
	case c.numbering == linux.AMD64:
	case n < regEip:
		n = uint64(slices.Index(machineNumbers[:], int(n)))
	default:
		n += regRip - regEip
	}
	switch {
	case n == regRip:
		c.constant(uint64(c.pc))
	case n > regRip:
		c.bad = true
	case machineNumbers[n] <= rdx:
		saved := [...]probe.Datum{probe.SavedRax, probe.SavedRcx, probe.SavedRdx}[machineNumbers[n]]
		c.postpone(func(reg int) { c.code = probe.Load(c.code, reg, saved) })
	default:
		c.postpone(func(reg int) { c.move(machineNumbers[n], reg) })
	}
}

func (c *compiler) lane(n byte) {
	c.bad = c.bad || n >= 32
	c.postpone(func(reg int) { c.code = probe.LoadLane(c.code, reg, n) })
}

func (c *compiler) move(from, to int) {
	if from != to {
		c.code = append(c.code, 0x48|byte(from>>3)<<2, 0x89, 0xc0|byte(from&7)<<3|byte(to))
	}
}

func (c *compiler) extend(bits uint64, signed bool) {
	c.bad = c.bad || bits == 0
	if bits >= 64 {
		return
	}
	right := byte(0xe8) // shr
	if signed {
		right = 0xf8 // sar
	}
	c.pop(rax)
	c.code = append(c.code, 0x48, 0xc1, 0xe0, byte(64-bits), 0x48, 0xc1, right, byte(64-bits))
	c.pushRax()
}

func (c *compiler) emit(code string) { c.code = append(c.code, code...) }

func (c *compiler) slot(i int) probe.Datum {
	c.bad = c.bad || i < 0 || i >= maxDepth
	return probe.TestData + probe.Datum(8*i)
}

// postpone pushes a value that load can put in any of rax, rcx and rdx.
func (c *compiler) postpone(load func(reg int)) {
	c.slot(c.depth)
	c.pending = append(c.pending, load)
	c.depth++
}

// pushRax follows a pop into rax, so that nothing pending lies below it.
func (c *compiler) pushRax() { c.postpone(func(reg int) { c.move(rax, reg) }) }

// flush stores what is pending.
func (c *compiler) flush() {
	for i, load := range c.pending {
		load(rax)
		c.code = probe.Store(c.code, rax, c.slot(c.depth-len(c.pending)+i))
	}
	c.pending = nil
}

func (c *compiler) pop(reg int) {
	c.depth--
	n := len(c.pending) - 1
	if n < 0 {
		c.code = probe.Load(c.code, reg, c.slot(c.depth))
		return
	}
	load := c.pending[n]
	c.pending = c.pending[:n]
	if reg == rax {
		c.flush()
	}
	load(reg)
}

// reorder pops as many values as order has, the first into rax, and pushes those registers in that order.
func (c *compiler) reorder(order ...int) {
	for reg := range order {
		c.pop(reg)
	}
	for _, reg := range order {
		c.code = probe.Store(c.code, reg, c.slot(c.depth))
		c.depth++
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
