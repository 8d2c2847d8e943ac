package probe

import (
	"slices"
	"strings"
	"sync"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// A rep instruction counts as one, so no run may end between two of its rounds:
// a later run could neither step nor probe its way to that state.

// marksRounds reports whether a trap between two rounds sets the resume flag. Only Intel's manual promises that.
var marksRounds = sync.OnceValue(func() bool { return strings.Contains(cpu.Model(), "Intel") })

func (e *Engine) atRep(regs *linux.Regs) bool {
	inst, ok := e.mode().Decode(e.Mem.Peek(regs.PC(), patch.MaxLen))
	return ok && inst.Kind == patch.Rep
}

// finishRep completes a rep instruction that may be half done when a run ends.
func (s *probeSet) finishRep(regs *linux.Regs, watches []tracee.DebugReg, out Outcome) (Outcome, error) {
	switch {
	case s.leftRep:
	// A rep with a probe runs in a copy, so this one has not begun.
	case slices.ContainsFunc(s.probes, func(p *Probe) bool { return p.At == regs.PC() }), !s.atRep(regs):
		return out, nil
	case out.Reason == Paused, regs.Eflags&linux.FlagResume != 0:
	case marksRounds() || !mayHaveFired(regs, watches, out.Fired):
		return out, nil
	}
	stepped, err := s.Step(regs, watches)
	stepped.Fired |= out.Fired
	if err != nil || stepped.Reason != Stepped {
		return stepped, err
	}
	return out, nil
}

// mayHaveFired reports whether a string instruction has passed memory whose watch has fired.
// If it was the instruction before that fired it, the watch is reported one instruction late.
func mayHaveFired(regs *linux.Regs, watches []tracee.DebugReg, fired uint8) bool {
	// Fast strings report a watch only after a whole group of rounds.
	const flagDirection, longestGroup = 1 << 10, 1 << 20
	for i, w := range watches {
		for _, pointer := range []uint64{regs.Rdi, regs.Rsi} {
			behind := pointer - uint64(w.Addr) - 1
			if regs.Eflags&flagDirection != 0 {
				behind = uint64(w.Addr) + uint64(w.Len) - pointer - 1
			}
			if fired>>i&1 != 0 && behind < longestGroup {
				return true
			}
		}
	}
	return false
}
