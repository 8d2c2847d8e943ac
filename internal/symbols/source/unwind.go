package source

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/op"
	"github.com/go-delve/delve/pkg/dwarf/regnum"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

const (
	rbp = regnum.AMD64_Rbp
	rsp = regnum.AMD64_Rsp
	rip = regnum.AMD64_Rip

	calleeSaved = 1<<regnum.AMD64_Rbx | 1<<rbp | 1<<regnum.AMD64_R12 | 1<<regnum.AMD64_R13 | 1<<regnum.AMD64_R14 | 1<<regnum.AMD64_R15
)

// Rules returns the unwind rules for the instruction at pc, or nil.
func (f *File) Rules(pc uint64) *frame.FrameContext {
	rules, known := f.rules[pc]
	if known {
		return rules
	}
	if entry := f.frameEntry(pc); entry != nil {
		f.Try(func() { // An opcode that Delve lacks is not damage.
			rules, _ = entry.EstablishFrame(pc)
		})
		f.rules[pc] = rules
	}
	return rules
}

func (f *File) frameEntry(pc uint64) *frame.FrameDescriptionEntry {
	entry, err := f.frames[0].get(f, f.readEHFrame).FDEForPC(pc)
	if err != nil {
		entry, _ = f.frames[1].get(f, f.readDebugFrame).FDEForPC(pc)
	}
	return entry
}

func (f *File) readEHFrame() (frame.FrameDescriptionEntries, error) {
	s := f.ELF.Section(".eh_frame")
	if s == nil {
		return nil, nil
	}
	entries, err := frame.Parse(sectionData(f.ELF, s.Name), le, 0, 8, s.Addr)
	return entries.Append(nil), err // Append sorts the entries.
}

func (f *File) readDebugFrame() (frame.FrameDescriptionEntries, error) {
	data, _ := f.DebugSection("frame") // Err reports damage
	entries, err := frame.Parse(data, le, 0, 8, 0)
	return entries.Append(nil), err
}

// unwind completes a, and returns its caller if it has one.
func (p *Program) unwind(mem linux.Memory, a *Activation) (caller Activation, ok bool) {
	if isSigreturn(mem.Peek(a.Regs.PC(), 9)) {
		return interrupted(mem, a)
	}
	var rules *frame.FrameContext
	var goFunction string
	m := p.ModuleAt(a.At)
	if m != nil {
		rules, goFunction = m.Rules(uint64(a.At)-m.Bias), m.GoFunction(uint64(a.At)-m.Bias)
	}
	if rules == nil && goFunction == "" {
		// Deduced rules count only if they lead to a return address.
		rules = p.deduceRules(mem, a.At)
		if rules != nil {
			if to, _ := Word(mem, a.Regs.SP()+linux.Addr(rules.CFA.Offset)-8); !p.followsCall(mem, linux.Addr(to)) {
				rules = nil
			}
		}
	}
	innermost := a.At == a.Regs.PC()
	switch strings.TrimSuffix(goFunction, ".abi0") {
	case "runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.mcall", "runtime.morestack", "runtime.clone":
		return caller, false
	case "runtime.systemstack", "runtime.asmcgocall", "runtime.nanotime1", "time.now":
		if !innermost {
			rules = nil // they have changed stacks, and only the frame pointer leads back
		}
	}
	switch top, _ := Word(mem, a.Regs.SP()); {
	case rules != nil:
		caller.Regs, ok = byRules(mem, a, rules, m.Bias)
		if ok && goFunction != "" {
			goRegisters(mem, a, &caller.Regs)
		}
	case innermost && p.followsCall(mem, linux.Addr(top)):
		// A call to where no code is, a linker's stub, or a function that has no frame yet.
		a.CFA, caller.Regs, ok = a.Regs.SP()+8, a.Regs, true
		caller.Regs.known &= calleeSaved
		caller.Regs.Set(rsp, uint64(a.CFA))
		caller.Regs.Set(rip, top)
	case !p.Executable(a.At):
		a.Lost = "there is no code at this address"
	default:
		caller.Regs, ok = p.byFramePointer(mem, a, goFunction != "")
	}
	// The Go runtime makes these look as if they were called from the instruction that a signal interrupted.
	caller.At = caller.Regs.PC()
	if goFunction != "runtime.sigpanic" && !strings.HasPrefix(goFunction, "runtime.asyncPreempt.") && goFunction != "runtime.asyncPreempt" {
		caller.At--
	}
	return caller, ok && caller.Regs.PC() != 0
}

// GoFunction names the function at pc, if it is Go's.
func (f *File) GoFunction(pc uint64) string {
	if !f.IsGo() {
		return ""
	}
	if s, ok := f.SymbolAt(pc); ok && strings.Contains(s.Name, ".") {
		if _, err := f.frames[0].get(f, f.readEHFrame).FDEForPC(pc); err != nil {
			return s.Name
		}
	}
	return f.goPlace(pc).Function
}

// goRegisters corrects a caller's registers: Go preserves only rbp, and its rules leave that out.
func goRegisters(mem linux.Memory, a *Activation, caller *Registers) {
	caller.known &= 1<<rsp | 1<<rip | 1<<rbp
	if saved, ok := Word(mem, a.CFA-16); ok && a.CFA-16 >= a.Regs.SP() {
		caller.Set(rbp, saved)
	}
}

func byRules(mem linux.Memory, a *Activation, rules *frame.FrameContext, bias uint64) (caller Registers, ok bool) {
	evaluate := func(code []byte) (uint64, bool) {
		regs := a.Regs.DWARF(bias)
		regs.CFA = int64(a.CFA)
		return execute(mem, regs, code)
	}
	cfa, ok := a.Regs.Get(rules.CFA.Reg)
	cfa += uint64(rules.CFA.Offset)
	if rules.CFA.Rule == frame.RuleExpression {
		cfa, ok = evaluate(rules.CFA.Expression)
	}
	if !ok {
		a.Lost = "its unwind rules need a value that is not known"
		return caller, false
	}
	a.CFA, caller = linux.Addr(cfa), a.Regs
	caller.known &= calleeSaved
	caller.Set(rsp, cfa)
	for number, rule := range rules.Regs {
		value, known := cfa+uint64(rule.Offset), true
		switch rule.Rule {
		case frame.RuleUndefined, frame.RuleSameVal:
			continue // Delve also says undefined for a register that has been restored
		case frame.RuleRegister:
			value, known = a.Regs.Get(rule.Reg)
		case frame.RuleExpression, frame.RuleValExpression:
			value, known = evaluate(append([]byte{byte(op.DW_OP_call_frame_cfa)}, rule.Expression...))
		}
		if known && (rule.Rule == frame.RuleOffset || rule.Rule == frame.RuleExpression) {
			value, known = Word(mem, linux.Addr(value))
		}
		if number <= rip && known {
			caller.Set(number, value)
		} else if number <= rip {
			caller.known &^= 1 << number
		}
	}
	if _, ok = caller.Get(rip); !ok && rules.Regs[rip].Rule != frame.RuleUndefined {
		a.Lost = fmt.Sprintf("the stack cannot be read at %v", a.CFA-8)
	}
	return caller, ok
}

func execute(mem linux.Memory, regs *op.DwarfRegisters, code []byte) (value uint64, ok bool) {
	defer func() { _ = recover() }() // the evaluator divides without looking
	result, _, err := op.ExecuteStackProgram(*regs, code, 8, func(buf []byte, addr uint64) (int, error) {
		if n := copy(buf, mem.Peek(linux.Addr(addr), len(buf))); n < len(buf) {
			return n, io.ErrUnexpectedEOF
		}
		return len(buf), nil
	})
	return uint64(result), err == nil
}

// byFramePointer unwinds code that has no rules, if what rbp points to looks like a frame.
func (p *Program) byFramePointer(mem linux.Memory, a *Activation, isGo bool) (caller Registers, ok bool) {
	base, known := a.Regs.Get(rbp)
	saved, _ := Word(mem, linux.Addr(base))
	to, _ := Word(mem, linux.Addr(base)+8)
	// Go makes up calls, so that its return addresses need not follow one.
	plausible := p.followsCall(mem, linux.Addr(to)) || isGo && p.Executable(linux.Addr(to)) || isSigreturn(mem.Peek(linux.Addr(to), 9))
	if !known || !plausible {
		a.Lost = "its code has no unwind information"
		return caller, false
	}
	a.CFA = linux.Addr(base) + 16
	caller.Set(rbp, saved)
	caller.Set(rsp, uint64(a.CFA))
	caller.Set(rip, to)
	return caller, true
}

// followsCall reports whether a could be a return address.
func (p *Program) followsCall(mem linux.Memory, a linux.Addr) bool {
	const longestCall = 8
	for n := 2; n <= longestCall && p.Executable(a); n++ {
		if inst, ok := patch.Decode(mem.Peek(a-linux.Addr(n), n)); ok && inst.Len == n && (inst.Kind == patch.Call || inst.Kind == patch.CallIndirect) {
			return true
		}
	}
	return false
}

// isSigreturn recognises "mov $SYS_rt_sigreturn, %rax; syscall", to which handlers return.
func isSigreturn(code []byte) bool {
	return bytes.HasPrefix(code, []byte("\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05")) || bytes.HasPrefix(code, []byte("\xb8\x0f\x00\x00\x00\x0f\x05"))
}

// interrupted reads the ucontext_t that the kernel left on the stack.
func interrupted(mem linux.Memory, a *Activation) (caller Activation, ok bool) {
	const gregs = 40 // offsetof(ucontext_t, uc_mcontext)
	order := []uint64{8, 9, 10, 11, 12, 13, 14, 15, regnum.AMD64_Rdi, regnum.AMD64_Rsi, rbp, regnum.AMD64_Rbx, regnum.AMD64_Rdx, regnum.AMD64_Rax, regnum.AMD64_Rcx, rsp, rip}
	a.Signal, a.At = true, a.Regs.PC()
	saved := mem.Peek(a.Regs.SP()+gregs, 8*len(order))
	if len(saved) < 8*len(order) {
		a.Lost = fmt.Sprintf("the stack cannot be read at %v", a.Regs.SP())
		return caller, false
	}
	for i, number := range order {
		caller.Regs.Set(number, le.Uint64(saved[8*i:]))
	}
	a.CFA, caller.At = caller.Regs.SP(), caller.Regs.PC()
	return caller, true
}
