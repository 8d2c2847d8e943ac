package source

import (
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
)

var calleeSaved = [...]uint32{
	linux.AMD64: 1<<regnum.AMD64_Rbx | 1<<rbp | 1<<regnum.AMD64_R12 | 1<<regnum.AMD64_R13 | 1<<regnum.AMD64_R14 | 1<<regnum.AMD64_R15,
	linux.I386:  1<<regnum.AMD64_Rbx | 1<<rbp | 1<<regnum.AMD64_Rsi | 1<<regnum.AMD64_Rdi,
}

// Rules returns the unwind rules for the instruction at pc, or nil. Outside expressions, they number registers as Registers does.
func (f *File) Rules(pc uint64) *frame.FrameContext {
	rules, known := f.rules[pc]
	if known {
		return rules
	}
	if entry := f.frameEntry(pc); entry != nil {
		f.Try(func() { // An opcode that Delve lacks is not damage.
			rules, _ = entry.EstablishFrame(pc)
			renumberRules(f.Arch(), rules)
		})
		f.rules[pc] = rules
	} else if rules = f.goRules(pc); rules != nil {
		f.rules[pc] = rules
	}
	return rules
}

func renumberRules(arch linux.Arch, rules *frame.FrameContext) {
	if rules == nil || arch == linux.AMD64 {
		return
	}
	own := rules.Regs
	rules.CFA.Reg, rules.Regs = Renumber(arch, rules.CFA.Reg), map[uint64]frame.DWRule{}
	for n, rule := range own {
		rule.Reg = Renumber(arch, rule.Reg)
		rules.Regs[Renumber(arch, n)] = rule
	}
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
	entries, err := frame.Parse(sectionData(f.ELF, s.Name), le, 0, int(f.Arch().Word()), s.Addr)
	return entries.Append(nil), err // Append sorts the entries.
}

func (f *File) readDebugFrame() (frame.FrameDescriptionEntries, error) {
	data, _ := f.DebugSection("frame") // Err reports damage
	entries, err := frame.Parse(data, le, 0, int(f.Arch().Word()), 0)
	return entries.Append(nil), err
}

// unwind completes a, and returns its caller if it has one.
func (p *Program) unwind(mem linux.Memory, a *Activation) (caller Activation, ok bool) {
	if context := signalContext(mem, a.Regs.PC()); context != nil {
		return context.interrupted(mem, a)
	}
	word := linux.Addr(p.Arch.Word())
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
			if to, _ := Word(mem, a.Regs.SP()+linux.Addr(rules.CFA.Offset)-word); !p.followsCall(mem, linux.Addr(to)) {
				rules = nil
			}
		}
	}
	innermost := a.At == a.Regs.PC()
	switch strings.TrimSuffix(goFunction, ".abi0") {
	case "runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.mcall", "runtime.morestack", "runtime.clone":
		return caller, false
	case "runtime.systemstack", "runtime.asmcgocall", "runtime.nanotime1", "time.now":
		if !innermost && p.Arch == linux.AMD64 {
			rules = nil // they have changed stacks, and only the frame pointer leads back
		}
	}
	if goFunction != "" && !innermost && p.Arch == linux.I386 {
		rules = p.acrossGoStacks(mem, a, goFunction, rules)
	}
	switch top, _ := Word(mem, a.Regs.SP()); {
	case rules != nil:
		caller.Regs, ok = byRules(mem, a, rules, m)
		if ok && goFunction != "" {
			goRegisters(mem, a, &caller.Regs)
		}
	case innermost && p.followsCall(mem, linux.Addr(top)):
		// A call to where no code is, a linker's stub, or a function that has no frame yet.
		a.CFA, caller.Regs, ok = a.Regs.SP()+word, a.Regs, true
		caller.Regs.known &= calleeSaved[p.Arch]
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
	if linux.ArchOf(mem) == linux.I386 { // It has no frame pointer there.
		caller.known &^= 1 << rbp
	} else if saved, ok := Word(mem, a.CFA-16); ok && a.CFA-16 >= a.Regs.SP() {
		caller.Set(rbp, saved)
	}
}

func byRules(mem linux.Memory, a *Activation, rules *frame.FrameContext, m *Module) (caller Registers, ok bool) {
	evaluate := func(code []byte) (uint64, bool) {
		regs := a.Regs.DWARF(m)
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
	caller.known &= calleeSaved[m.Arch()]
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
		a.Lost = fmt.Sprintf("the stack cannot be read at %v", a.CFA-linux.Addr(m.Arch().Word()))
	}
	return caller, ok
}

func execute(mem linux.Memory, regs *op.DwarfRegisters, code []byte) (value uint64, ok bool) {
	defer func() { _ = recover() }() // the evaluator divides without looking
	arch := linux.ArchOf(mem)
	result, _, err := op.ExecuteStackProgram(*regs, code, int(arch.Word()), func(buf []byte, addr uint64) (int, error) {
		if n := copy(buf, mem.Peek(linux.Addr(arch.Cut(addr)), len(buf))); n < len(buf) {
			return n, io.ErrUnexpectedEOF
		}
		return len(buf), nil
	})
	return arch.Cut(uint64(result)), err == nil
}

// byFramePointer unwinds code that has no rules, if what rbp points to looks like a frame.
func (p *Program) byFramePointer(mem linux.Memory, a *Activation, isGo bool) (caller Registers, ok bool) {
	base, known := a.Regs.Get(rbp)
	saved, _ := Word(mem, linux.Addr(base))
	to, _ := Word(mem, linux.Addr(base+p.Arch.Word()))
	// Go makes up calls, so that its return addresses need not follow one.
	plausible := p.followsCall(mem, linux.Addr(to)) || isGo && p.Executable(linux.Addr(to)) || signalContext(mem, linux.Addr(to)) != nil
	if !known || !plausible {
		a.Lost = "its code has no unwind information"
		return caller, false
	}
	a.CFA = linux.Addr(base + 2*p.Arch.Word())
	caller.Set(rbp, saved)
	caller.Set(rsp, uint64(a.CFA))
	caller.Set(rip, to)
	return caller, true
}

// followsCall reports whether a could be a return address.
func (p *Program) followsCall(mem linux.Memory, a linux.Addr) bool {
	const longestCall = 8
	for n := 2; n <= longestCall && p.Executable(a); n++ {
		if inst, ok := patch.In(p.Arch).Decode(mem.Peek(a-linux.Addr(n), n)); ok && inst.Len == n && (inst.Kind == patch.Call || inst.Kind == patch.CallIndirect) {
			return true
		}
	}
	return false
}
