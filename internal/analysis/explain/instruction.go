package explain

import (
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

var le = binary.LittleEndian

// bank is somewhere that bytes are kept: memory, or one register.
type bank int

const (
	nowhere bank = iota
	memory
	rax // the general registers, in the order of encodings
	rcx
	rdx
	rbx
	rsp
	rbp
	rsi
	rdi
	r12    = rax + 12
	vector = rax + 16 // the first of 32
)

// cell is some bytes of a bank.
type cell struct {
	bank        bank
	start, size uint64
}

func (c cell) overlaps(o cell) bool { return c.bank == o.bank && c.span().Overlaps(o.span()) }

func (c cell) covers(o cell) bool {
	return c.bank == o.bank && c.start <= o.start && o.start+o.size <= c.start+c.size
}

func (c cell) span() linux.Range { return linux.Span(linux.Addr(c.start), c.size) }

// part is size bytes of c, from an offset.
func (c cell) part(offset, size uint64) cell { return cell{c.bank, c.start + offset, size} }

func whole(b bank) cell { return cell{b, 0, 8} }

func (b bank) calleeSaved() bool { return b == rbx || b == rbp || b == rsp || r12 <= b && b < vector }

func registerCell(r x86asm.Reg) cell {
	for _, group := range []struct {
		first, last x86asm.Reg
		cell
	}{
		{x86asm.AL, x86asm.BL, cell{rax, 0, 1}}, {x86asm.AH, x86asm.BH, cell{rax, 1, 1}}, {x86asm.SPB, x86asm.R15B, cell{rsp, 0, 1}},
		{x86asm.AX, x86asm.R15W, cell{rax, 0, 2}}, {x86asm.EAX, x86asm.R15L, cell{rax, 0, 4}}, {x86asm.RAX, x86asm.R15, cell{rax, 0, 8}},
		{x86asm.X0, x86asm.X31, cell{vector, 0, 16}}, {x86asm.Y0, x86asm.Y31, cell{vector, 0, 32}}, {x86asm.Z0, x86asm.Z31, cell{vector, 0, 64}},
	} {
		if group.first <= r && r <= group.last {
			group.bank += bank(r - group.first)
			return group.cell
		}
	}
	return cell{}
}

// instruction is decoded by x86asm for its operands, and by patch for its length
// and flow. Op is 0 for the few that x86asm lacks.
type instruction struct {
	x86asm.Inst
	pc    linux.Addr
	shape patch.Inst
}

func decode(code []byte, pc linux.Addr) (in instruction, ok bool) {
	if in.shape, ok = patch.Decode(code); !ok {
		return in, false
	}
	in.pc, code = pc, code[:in.shape.Len]
	if string(code) == "\xf3\x0f\x1e\xfa" { // endbr64
		in.Op = x86asm.NOP
		return in, true
	}
	// The padding is for x86asm's VEX decoder, which takes a ModRM byte even where there is none.
	inst, err := x86asm.Decode(append(slices.Clip(code), 0), 64)
	if err == nil && (inst.Len == len(code) || inst.Op == x86asm.VZEROUPPER) {
		in.Inst = inst
	}
	if slices.Contains([]byte{0xc4, 0xc5, 0x62}, code[0]) {
		for i, arg := range in.Args {
			// It also leaves out the base of an operand that is relative to rip.
			if m, isMem := arg.(x86asm.Mem); isMem && m.Base == 0 && m.Scale == 0 {
				m.Base = x86asm.RIP
				in.Args[i] = m
			}
		}
	}
	return in, true
}

func (in *instruction) next() linux.Addr { return in.pc + linux.Addr(in.shape.Len) }

func (in *instruction) String() string {
	if in.Op == 0 {
		return ""
	}
	return x86asm.GNUSyntax(in.Inst, uint64(in.pc), nil)
}

func (in *instruction) isCall() bool {
	return in.shape.Kind == patch.Call || in.shape.Kind == patch.CallIndirect
}

// name is the mnemonic, the same for the SSE and the AVX form.
func (in *instruction) name() string { return strings.TrimPrefix(in.Op.String(), "V") }

// isString reports whether the instruction is a movs or a stos, which write at rdi.
func (in *instruction) isString() bool {
	switch in.Op {
	case x86asm.MOVSB, x86asm.MOVSW, x86asm.MOVSD, x86asm.MOVSQ, x86asm.STOSB, x86asm.STOSW, x86asm.STOSD, x86asm.STOSQ:
		return true
	}
	return false
}

// writesFirst reports whether the first operand is a destination.
func (in *instruction) writesFirst() bool {
	switch in.Op {
	case x86asm.CMP, x86asm.TEST, x86asm.BT, x86asm.PUSH, x86asm.CALL, x86asm.JMP, x86asm.NOP, x86asm.DIV, x86asm.IDIV, x86asm.MUL:
		return false
	case x86asm.IMUL:
		return in.Args[1] != nil
	}
	return !hasPrefix(in.name(), "UCOMIS", "COMIS", "PTEST", "FLD", "FILD", "CMPSB", "CMPSW", "CMPSQ", "PCMPISTR", "PCMPESTR")
}

// implicit lists the registers that an instruction writes without naming them first.
func (in *instruction) implicit() []bank {
	switch name := in.name(); {
	case in.Op == x86asm.SYSCALL:
		return []bank{rax, rcx, rax + 11}
	case in.Op == x86asm.CPUID:
		return []bank{rax, rbx, rcx, rdx}
	case in.Op == x86asm.LEAVE:
		return []bank{rbp, rsp}
	case in.isString() || hasPrefix(name, "LODS", "SCAS", "CMPSB", "CMPSW", "CMPSQ"):
		return []bank{rsi, rdi, rcx}
	case hasPrefix(name, "DIV", "IDIV", "MUL", "IMUL") && in.Args[1] == nil, hasPrefix(name, "RDTSC", "XGETBV", "CMPXCHG8B", "CMPXCHG16B"):
		return []bank{rax, rdx}
	case hasPrefix(name, "CDQE", "CWDE", "CBW", "CMPXCHG", "LAHF"):
		return []bank{rax}
	case hasPrefix(name, "CQO", "CDQ", "CWD"):
		return []bank{rdx}
	case hasPrefix(name, "PCMPISTRI", "PCMPESTRI", "LOOP"):
		return []bank{rcx}
	case in.Op == x86asm.XCHG || in.Op == x86asm.XADD:
		r, _ := in.Args[1].(x86asm.Reg)
		return []bank{registerCell(r).bank}
	}
	return nil
}

// mayWrite reports whether the instruction itself can change a register.
func (in *instruction) mayWrite(b bank) bool {
	first, _ := in.Args[0].(x86asm.Reg)
	return in.Op == 0 || registerCell(first).bank == b && in.writesFirst() || slices.Contains(in.implicit(), b) ||
		b >= vector && hasPrefix(in.name(), "FXRSTOR", "XRSTOR", "ZEROALL")
}

// state is a thread that is about to run an instruction. It holds until the next move.
type state struct {
	instruction
	*explainer
	cpu linux.Regs
}

func (s *explainer) state() *state {
	st := &state{explainer: s, cpu: *s.Regs()}
	st.instruction, _ = decode(s.Space().Peek(st.cpu.PC(), patch.MaxLen), st.cpu.PC())
	return st
}

// read returns up to eight bytes.
func (st *state) read(c cell) (uint64, bool) {
	space := st.Space()
	if c.bank < vector {
		return readCell(c, space, &st.cpu, nil)
	}
	xstate, _ := space.Xstate(st.Thread(st.Stop.Tid)) // without it, the cell cannot be read
	return readCell(c, space, &st.cpu, xstate)
}

type peeker interface{ Peek(linux.Addr, int) []byte }

func readCell(c cell, mem peeker, regs *linux.Regs, xstate []byte) (uint64, bool) {
	var value [8]byte
	switch {
	case c.bank == nowhere || c.size > 8:
		return 0, false
	case c.bank == memory:
		if copy(value[:], mem.Peek(linux.Addr(c.start), int(c.size))) < int(c.size) {
			return 0, false
		}
	case c.bank < vector:
		copy(value[:c.size], le.AppendUint64(nil, *regs.GPR(int(c.bank - rax))>>(8*c.start)))
	default:
		for i := range c.size {
			at := vectorOffset(int(c.bank-vector), int(c.start+i))
			if at >= len(xstate) {
				return 0, false
			}
			value[i] = xstate[at]
		}
	}
	return le.Uint64(value[:]), true
}

// vectorOffset finds byte i of vector register n in the XSAVE layout.
func vectorOffset(n, i int) int {
	switch parts := cpu.Parts(); {
	case n >= 16:
		return parts[cpu.ZMMExtra].Offset + 64*(n-16) + i
	case i >= 32:
		return parts[cpu.ZMMHigh].Offset + 32*n + i - 32
	case i >= 16:
		return parts[cpu.AVX].Offset + 16*n + i - 16
	default:
		return parts[cpu.SSE].Offset + 16*n + i
	}
}

// value is a general register's.
func (st *state) value(r x86asm.Reg) uint64 {
	if r == x86asm.RIP {
		return uint64(st.next())
	}
	v, _ := st.read(registerCell(r))
	return v
}

func (st *state) address(m x86asm.Mem) uint64 {
	disp := uint64(m.Disp)
	if m.Disp>>32 == 0 && (m.Base != 0 || m.Index != 0 || m.Segment == x86asm.FS) {
		disp = uint64(int32(m.Disp)) // x86asm does not extend the sign of four bytes
	}
	a := st.value(m.Base) + st.value(m.Index)*uint64(m.Scale) + disp
	switch m.Segment {
	case x86asm.FS:
		a += st.cpu.FsBase
	case x86asm.GS:
		a += st.cpu.GsBase
	}
	return a
}

// operand returns the bytes that an operand names. An immediate is nowhere.
func (st *state) operand(i int) cell {
	switch arg := st.Args[i].(type) {
	case x86asm.Reg:
		return registerCell(arg)
	case x86asm.Mem:
		size := uint64(st.MemBytes)
		if st.isString() {
			size = map[byte]uint64{'B': 1, 'W': 2, 'D': 4, 'Q': 8}[st.name()[4]]
		}
		return cell{memory, st.address(arg), max(size, 1)}
	}
	return cell{}
}

// holds evaluates the condition of a cmov.
func (st *state) holds() bool {
	flag := func(bit int) bool { return st.cpu.Eflags>>bit&1 != 0 }
	carry, parity, zero, sign, overflow := flag(0), flag(2), flag(6), flag(7), flag(11)
	code := st.Opcode >> 16 & 15 // the low bits of the opcode's second byte
	return [...]bool{overflow, carry, zero, carry || zero, sign, parity, sign != overflow, zero || sign != overflow}[code/2] != (code&1 != 0)
}
