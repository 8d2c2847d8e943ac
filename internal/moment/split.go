package moment

import (
	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/patch"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// mostSplitSteps bounds a split, at 15 µs a step.
const mostSplitSteps = 400

// Split is Name for a thread that has just had an event. It steps past a number
// of accesses, by the code in within, to memory that other threads may see, and
// names the point before the next. So few visits lie on the way that replay needs no telling words.
func (n *Namer) Split(t *tracee.Thread, pid tracee.Tid, regs *linux.Regs, accesses int, within linux.Range) (*trace.Moment, error) {
	return n.undisturbed(t, func() (*trace.Moment, error) { return (&naming{n, t, pid, regs}).split(accesses, within) })
}

func (n *naming) split(accesses int, within linux.Range) (*trace.Moment, error) {
	m := &trace.Moment{}
	for steps := 0; m.Code == nil; steps++ {
		code := n.Mem.Peek(n.regs.PC(), patch.MaxLen)
		inst, decoded := patch.Decode(code)
		shared := decoded && within.Contains(n.regs.PC()) && touchesShared(code)
		if due := shared && accesses <= 0 || steps >= mostSplitSteps; due && decoded && len(code) >= patch.JmpLen &&
			!n.inAgent() && !n.Ours(linux.Span(n.regs.PC(), patch.MaxLen)) {
			m.Code = code[:inst.Len]
		} else if err := n.step(inst, decoded); err != nil {
			return nil, err
		}
		if shared {
			accesses--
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
func touchesShared(code []byte) bool {
	inst, err := x86asm.Decode(code, 64)
	if err != nil || inst.Op == x86asm.LEA || inst.Op == x86asm.NOP || inst.Op == x86asm.JMP {
		return false
	}
	for _, arg := range inst.Args {
		if mem, ok := arg.(x86asm.Mem); ok && mem.Base != x86asm.RSP && mem.Segment != x86asm.FS {
			return true
		}
	}
	return false
}
