package source

import (
	"maps"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/regnum"
	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

var pushable = map[x86asm.Arg]uint64{
	x86asm.RBX: regnum.AMD64_Rbx, x86asm.RBP: rbp,
	x86asm.EBX: regnum.AMD64_Rbx, x86asm.EBP: rbp, x86asm.ESI: regnum.AMD64_Rsi, x86asm.EDI: regnum.AMD64_Rdi,
	x86asm.R12: regnum.AMD64_R12, x86asm.R13: regnum.AMD64_R13, x86asm.R14: regnum.AMD64_R14, x86asm.R15: regnum.AMD64_R15,
}

// deduceRules makes unwind rules for a function that has only a symbol, as musl's do. It follows
// the code from the entry to pc, adding up the stack. It returns nil if that is not constant.
func (p *Program) deduceRules(mem linux.Memory, pc linux.Addr) *frame.FrameContext {
	const largest = 1 << 16
	s, ok := p.SymbolAt(pc)
	if !ok || !s.Func || s.Size > largest {
		return nil
	}
	type path struct {
		at    linux.Addr
		depth int64
		saved map[uint64]frame.DWRule
	}
	body, word := linux.Span(linux.Addr(s.Addr), s.Size), int64(p.Arch.Word())
	code, seen := mem.Peek(body.Start, int(s.Size)), map[linux.Addr]bool{}
	for todo := []path{{body.Start, word, map[uint64]frame.DWRule{rip: {Rule: frame.RuleOffset, Offset: -word}}}}; len(todo) > 0; todo = todo[1:] {
		for w := todo[0]; !seen[w.at] && uint64(w.at-body.Start) < uint64(len(code)); {
			seen[w.at] = true
			shape, ok := patch.In(p.Arch).Decode(code[w.at-body.Start:])
			if !ok {
				break
			}
			if linux.Span(w.at, uint64(shape.Len)).Contains(pc) {
				return &frame.FrameContext{CFA: frame.DWRule{Rule: frame.RuleCFA, Reg: rsp, Offset: w.depth}, Regs: w.saved}
			}
			inst, _ := x86asm.Decode(code[w.at-body.Start:], p.Arch.Bits()) // No instruction that x86asm lacks changes rsp.
			grown, known := growth(&inst, word)
			if !known {
				break
			}
			w.depth += grown
			if number, kept := pushable[inst.Args[0]]; kept && inst.Op == x86asm.PUSH && w.saved[number].Offset == 0 {
				w.saved = maps.Clone(w.saved)
				w.saved[number] = frame.DWRule{Rule: frame.RuleOffset, Offset: -w.depth}
			}
			if shape.Kind == patch.Jump || shape.Kind == patch.Branch {
				todo = append(todo, path{shape.Target(w.at), w.depth, w.saved})
			}
			if shape.Kind == patch.Jump || shape.Kind == patch.JumpIndirect || shape.Kind == patch.Return || shape.Kind == patch.Trap {
				break
			}
			w.at += linux.Addr(shape.Len)
		}
	}
	return nil
}

// growth is how many bytes an instruction adds to the stack.
func growth(inst *x86asm.Inst, word int64) (bytes int64, known bool) {
	n, constant := inst.Args[1].(x86asm.Imm)
	switch {
	case inst.Op == x86asm.PUSH:
		return word, true
	case inst.Op == x86asm.POP:
		return -word, true
	case inst.Args[0] != x86asm.RSP && inst.Args[0] != x86asm.ESP:
		return 0, inst.Op != x86asm.LEAVE
	case inst.Op == x86asm.SUB:
		return int64(n), constant
	}
	return -int64(n), constant && inst.Op == x86asm.ADD
}
