package source

import (
	"iter"
	"math"

	"github.com/go-delve/delve/pkg/dwarf/op"
	"github.com/go-delve/delve/pkg/dwarf/regnum"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/python"
)

// Registers are the general registers and the PC, by the DWARF numbers of x86-64 in any code. A caller has only some.
type Registers struct {
	values [regnum.AMD64_Rip + 1]uint64
	known  uint32
	thread uint64 // the thread pointer
}

// DWARFNumbers gives the number that DWARF has for each general register, in the order of encodings.
var DWARFNumbers = [16]uint64{0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}

// Renumber turns a DWARF number of some architecture into that of x86-64. One that has no counterpart gets a number that nothing has.
func Renumber(arch linux.Arch, n uint64) uint64 {
	const eip, xmm0 = 8, 21
	switch {
	case arch == linux.AMD64:
		return n
	case n < eip:
		return DWARFNumbers[n]
	case n == eip:
		return rip
	case xmm0 <= n && n < xmm0+8:
		return regnum.AMD64_XMM0 + n - xmm0
	}
	return math.MaxUint32
}

// RegistersOf converts a thread's registers.
func RegistersOf(regs *linux.Regs) Registers {
	r := regs.Visible()
	return Registers{
		thread: r.ThreadPointer(),
		values: [...]uint64{r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15, r.Rip},
		known:  1<<(regnum.AMD64_Rip+1) - 1,
	}
}

// Get returns a register, if it is known.
func (r *Registers) Get(number uint64) (uint64, bool) {
	if number >= uint64(len(r.values)) || r.known&(1<<number) == 0 {
		return 0, false
	}
	return r.values[number], true
}

// Set makes a register known.
func (r *Registers) Set(number, value uint64) {
	r.values[number] = value
	r.known |= 1 << number
}

// PC is the instruction pointer; in a caller, the return address.
func (r *Registers) PC() linux.Addr { return linux.Addr(r.values[regnum.AMD64_Rip]) }

// SP is the stack pointer.
func (r *Registers) SP() linux.Addr { return linux.Addr(r.values[regnum.AMD64_Rsp]) }

// DWARF gives the registers to Delve's evaluator, for the expressions of a module. Those that are not known are nil there.
func (r *Registers) DWARF(m *Module) *op.DwarfRegisters {
	list := make([]*op.DwarfRegister, len(r.values))
	for i := range list {
		if value, ok := r.Get(Renumber(m.Arch(), uint64(i))); ok {
			list[i] = op.DwarfRegisterFromUint64(value)
		}
	}
	return op.NewDwarfRegisters(m.Bias, list, le, regnum.AMD64_Rip, regnum.AMD64_Rsp, regnum.AMD64_Rbp, 0)
}

// Activation is a call in progress, with the functions inlined in it.
type Activation struct {
	Regs Registers
	// At is an address within the instruction in progress, for finding lines, scopes and variables.
	At linux.Addr
	// CFA is the stack pointer before the call, or 0 if that is not known.
	CFA linux.Addr
	// Signal marks the kernel's frame between a handler and the code that it interrupted.
	Signal bool
	// Lost says why the caller is unknown. It is empty for the thread's first function.
	Lost string

	python *[]python.Frame
}

// Frame is a line of a backtrace. Inlined frames share an activation.
type Frame struct {
	Place
	Activation `json:"-"`
}

// Activations walks a stack from the innermost call outwards, without reading debug information.
func (p *Program) Activations(mem linux.Memory, regs Registers) iter.Seq[Activation] {
	return func(yield func(Activation) bool) {
		// Each change of stack may lower the stack pointer, so damage could make a loop of them.
		const maxSwitches = 64
		var calls interpreted
		for a, switches := (Activation{Regs: regs, At: regs.PC()}), 0; ; {
			caller, ok := p.unwind(mem, &a)
			caller.Regs.thread = regs.thread
			calls.attach(p.ModuleAt(a.At), mem, &a)
			if ok && caller.Regs.SP() <= a.Regs.SP() {
				switches++
				if switches > maxSwitches || caller.Regs == a.Regs {
					a.Lost, ok = "the stack leads back to itself", false
				}
			}
			if !yield(a) || !ok {
				return
			}
			a = caller
		}
	}
}

// Frames lists an activation's frames, innermost first.
func (p *Program) Frames(a Activation) []Frame {
	frames := p.pythonFrames(a)
	for _, place := range p.Places(a.At) {
		place.PC = a.Regs.PC()
		if a.Signal {
			place.Function, place.File, place.Line = "<signal handler called>", "", 0
		}
		frames = append(frames, Frame{place, a})
	}
	return frames
}

// BareFrames is Frames from the symbols alone, which is far quicker in a large file.
func (p *Program) BareFrames(a Activation) []Frame {
	place := Place{PC: a.Regs.PC(), Module: p.ModuleAt(a.At)}
	if s, ok := p.SymbolAt(a.At); ok {
		place.Function = Demangle(s.Name)
	}
	return append(p.pythonFrames(a), Frame{place, a})
}

// Backtrace returns a thread's frames, innermost first, up to a limit.
func (p *Program) Backtrace(mem linux.Memory, regs *linux.Regs, limit int) (frames []Frame) {
	for a := range p.Activations(mem, RegistersOf(regs)) {
		frames = append(frames, p.Frames(a)...)
		if len(frames) >= limit {
			return frames[:limit]
		}
	}
	return frames
}
