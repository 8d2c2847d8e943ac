package moment

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// mostSplitSteps bounds a split, at 15 µs a step.
const mostSplitSteps = 400

// Accesses says how far a split lets a thread go. It counts accesses to memory that other
// threads may see: all that are atomic, and the others by the code in Within.
type Accesses struct {
	Count      int
	Within     linux.Range
	WritesOnly bool
}

// Split is Name for a thread that has just had an event. It steps past the accesses, and names
// the point before the next. So few visits lie on the way that replay needs no telling words.
func (n *Namer) Split(t *tracee.Thread, pid tracee.Tid, regs *linux.Regs, past Accesses) (*trace.Moment, error) {
	return n.undisturbed(t, func() (*trace.Moment, error) { return (&naming{n, t, pid, regs}).split(past) })
}

func (n *naming) split(past Accesses) (*trace.Moment, error) {
	m := &trace.Moment{}
	for steps := 0; m.Code == nil; steps++ {
		code := n.Mem.Peek(n.regs.PC(), patch.MaxLen)
		inst, decoded := patch.Decode(code)
		shared := decoded && (inst.Atomic() || past.Within.Contains(n.regs.PC()) && touchesShared(code, past.WritesOnly))
		if due := shared && past.Count <= 0 || steps >= mostSplitSteps; due && decoded && len(code) >= patch.JmpLen &&
			!n.inAgent() && !n.Ours(linux.Span(n.regs.PC(), patch.MaxLen)) {
			m.Code = code[:inst.Len]
		} else if err := n.step(inst, decoded); err != nil {
			return nil, err
		}
		if shared {
			past.Count--
		}
	}
	s, err := n.startSurvey()
	if err != nil {
		return nil, err
	}
	defer s.pagemap.Close()
	xstate, err := n.t.Xstate()
	m.Vector, m.Pages = HashVector(xstate), HashPages(n.Mem, union(maxHashed, n.nearRegisters(s), s.written(), s.resident()))
	return m, err
}

// touchesShared guesses whether an instruction reads or writes memory that is not its thread's own.
func touchesShared(code []byte, writesOnly bool) bool {
	inst, err := x86asm.Decode(code, 64)
	if err != nil || inst.Op == x86asm.LEA || inst.Op == x86asm.NOP || inst.Op == x86asm.JMP {
		return false
	}
	operands := inst.Args[:]
	if writesOnly {
		if slices.Contains([]x86asm.Op{x86asm.CMP, x86asm.TEST, x86asm.PUSH, x86asm.CALL}, inst.Op) {
			return false
		}
		operands = operands[:1]
	}
	for _, arg := range operands {
		if mem, ok := arg.(x86asm.Mem); ok && mem.Base != x86asm.RSP && mem.Segment != x86asm.FS {
			return true
		}
	}
	return false
}
