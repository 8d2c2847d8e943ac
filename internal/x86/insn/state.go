package insn

import (
	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// State is a thread that is about to run an instruction. It holds until the thread runs.
type State struct {
	Inst
	Regs   linux.Regs
	mem    linux.Memory
	xstate func() ([]byte, error)
}

// StateOf decodes a thread's next instruction. xstate gives its vector registers, in the XSAVE layout.
func StateOf(mem linux.Memory, regs *linux.Regs, xstate func() ([]byte, error)) *State {
	in, _ := Decode(regs.Arch(), mem.Peek(regs.PC(), patch.MaxLen), regs.PC()) // Bytes that are no instruction give one that is not Known.
	return &State{in, regs.Visible(), mem, xstate}
}

// OnStack is a word of the stack, counting from the top one.
func (st *State) OnStack(i int) Loc {
	return Mem(st.Regs.Rsp+uint64(i)*st.Arch.Word(), st.Arch.Word())
}

// Argument is one of the first three of a C function, at its entry.
func (st *State) Argument(i int) Loc {
	if st.Arch == linux.I386 {
		return st.OnStack(1 + i)
	}
	return st.Reg([...]Bank{RDI, RSI, RDX}[i])
}

// Passed is Argument at the instruction that calls the function.
func (st *State) Passed(i int) Loc {
	if st.Arch == linux.I386 {
		return st.OnStack(i)
	}
	return st.Argument(i)
}

// Syscall returns the registers with which the kernel is about to be entered, at an instruction for which IsSyscall holds.
func (st *State) Syscall() *linux.Regs {
	entry := st.Regs
	entry.OrigRax = entry.Rax
	if st.Op == x86asm.INT {
		entry.OrigRax = linux.I386.Mark(linux.I386.Cut(entry.Rax))
	}
	entry.Unpack(st.mem)
	return &entry
}

// Load returns the value of up to eight bytes of memory.
func (c Loc) Load(mem linux.Memory) (uint64, bool) {
	var value [8]byte
	if c.Size > 8 || copy(value[:], mem.Peek(linux.Addr(c.Start), int(c.Size))) < int(c.Size) {
		return 0, false
	}
	return le.Uint64(value[:]), true
}

// Read returns the value of up to eight bytes.
func (st *State) Read(c Loc) (uint64, bool) {
	var value [8]byte
	switch {
	case c.Bank == Nowhere || c.Size > 8:
		return 0, false
	case c.Bank == Memory:
		return c.Load(st.mem)
	case c.Bank < Vector:
		copy(value[:c.Size], le.AppendUint64(nil, *st.Regs.GPR(c.Bank.Number())>>(8*c.Start)))
	default:
		xstate, _ := st.xstate() // Without it, every offset is out of range.
		for i := range c.Size {
			at := vectorOffset(int(c.Bank-Vector), int(c.Start+i))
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

// Value returns what a general register holds.
func (st *State) Value(r x86asm.Reg) uint64 {
	if r == x86asm.RIP {
		return uint64(st.Next())
	}
	v, _ := st.Read(registerLoc(r))
	return v
}

func (st *State) address(m x86asm.Mem) uint64 {
	disp := uint64(m.Disp)
	if m.Disp>>32 == 0 && (m.Base != 0 || m.Index != 0 || m.Segment == x86asm.FS) {
		disp = uint64(int32(m.Disp)) // x86asm does not extend the sign of four bytes
	}
	a := st.Value(m.Base) + st.Value(m.Index)*uint64(m.Scale) + disp
	switch m.Segment {
	case x86asm.FS:
		a += st.Regs.FsBase
	case x86asm.GS:
		a += st.Regs.GsBase
	}
	return st.Arch.Cut(a)
}

// Operand returns the bytes that an operand names. An immediate is nowhere.
func (st *State) Operand(i int) Loc {
	switch arg := st.Args[i].(type) {
	case x86asm.Reg:
		return registerLoc(arg)
	case x86asm.Mem:
		size := uint64(st.MemBytes)
		if st.isString() {
			size = map[byte]uint64{'B': 1, 'W': 2, 'D': 4, 'Q': 8}[st.name()[4]]
		}
		return Loc{Memory, st.address(arg), max(size, 1)}
	}
	return Loc{}
}

// holds evaluates the condition of a cmov.
func (st *State) holds() bool { return satisfies(&st.Regs, byte(st.Opcode>>16)) }

// Jumps reports whether a direct jump, with or without a condition, is taken. It is false for those that test rcx.
func Jumps(code []byte, regs *linux.Regs) bool {
	const short, near, escape = 0x70, 0x80, 0x0f
	switch n := len(code); {
	case n >= 6 && code[n-6] == escape && code[n-5]&0xf0 == near:
		return satisfies(regs, code[n-5])
	case n >= 5:
		return true
	default:
		return code[n-2] == 0xeb || code[n-2]&0xf0 == short && satisfies(regs, code[n-2])
	}
}

// satisfies evaluates the condition in the low bits of an opcode.
func satisfies(regs *linux.Regs, opcode byte) bool {
	flag := func(bit int) bool { return regs.Eflags>>bit&1 != 0 }
	carry, parity, zero, sign, overflow := flag(0), flag(2), flag(6), flag(7), flag(11)
	code := opcode & 15
	return [...]bool{overflow, carry, zero, carry || zero, sign, parity, sign != overflow, zero || sign != overflow}[code/2] != (code&1 != 0)
}

// Target is where a return, or an indirect call or jump, takes its destination from.
func (st *State) Target() Loc {
	switch st.Shape.Kind {
	case patch.Return:
		return st.OnStack(0)
	case patch.CallIndirect, patch.JumpIndirect:
		return st.Operand(0)
	}
	return Loc{}
}

// Access is an instruction's use of memory.
type Access struct {
	Loc
	x86asm.Mem
	Writes bool
}

// Accesses lists the memory that the instruction reads or writes.
func (st *State) Accesses() (list []Access) {
	for i, arg := range st.Args {
		if mem, ok := arg.(x86asm.Mem); ok {
			list = append(list, Access{st.Operand(i), mem, i == 0 && st.writesFirst()})
		}
	}
	sp, bp := x86asm.RSP, x86asm.RBP
	if st.Arch == linux.I386 {
		sp, bp = x86asm.ESP, x86asm.EBP
	}
	switch st.Op {
	case x86asm.PUSH, x86asm.CALL:
		list = append(list, Access{st.OnStack(-1), x86asm.Mem{Base: sp}, true})
	case x86asm.POP, x86asm.RET:
		list = append(list, Access{st.OnStack(0), x86asm.Mem{Base: sp}, false})
	case x86asm.LEAVE:
		list = append(list, Access{Mem(st.Regs.Rbp, st.Arch.Word()), x86asm.Mem{Base: bp}, false})
	}
	return list
}

// Terms are the registers whose sum is the address.
func (a Access) Terms() Terms { return addressTerms(a.Mem, 8) }

// Fixed reports whether the address is part of the instruction.
func (a Access) Fixed() bool { return a.Index == 0 && (a.Base == 0 || a.Base == x86asm.RIP) }

// StoresInFrame reports whether the instruction's destination is in the stack frame that has the given CFA.
func (st *State) StoresInFrame(cfa linux.Addr) bool {
	mem, _ := st.Args[0].(x86asm.Mem)
	const realigned = 32 // A 32-bit main aligns its stack before it makes its frame.
	base, below := BankOf(mem.Base), uint64(cfa)-st.Regs.Rbp
	hasFramePointer := st.Regs.Rsp <= st.Regs.Rbp && (below == 16 || st.Arch == linux.I386 && below <= realigned)
	return st.Op == x86asm.PUSH || st.Op == x86asm.CALL || mem.Index == 0 && (base == RSP || base == RBP && hasFramePointer)
}

// FrameCanary finds the frame's copy of the stack protector's canary, at an instruction for which ReadsCanary holds.
// GCC compares a register with the canary. Clang loads the canary, and then compares that with the frame.
func (st *State) FrameCanary() Loc {
	if st.Op != x86asm.MOV {
		return st.Operand(0)
	}
	compare := *st
	compare.Inst = decodeAt(st.mem, st.Next())
	for i := range 2 {
		if c := compare.Operand(i); compare.Op == x86asm.CMP && c.Bank == Memory {
			return c
		}
	}
	return Loc{}
}
