package moment

import (
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Here is Name for a thread that must stay where it is, unless that is in our code.
// It learns nothing by running, so the caller says where the telling words are.
func (n *Namer) Here(t *tracee.Thread, pid tracee.Tid, regs *linux.Regs, telling []linux.Addr) (*trace.Moment, error) {
	return n.undisturbed(t, func() (*trace.Moment, error) { return (&naming{n, t, pid, regs}).here(telling) })
}

func (n *naming) here(telling []linux.Addr) (*trace.Moment, error) {
	m := &trace.Moment{}
	for m.Code == nil {
		code := n.Mem.Peek(n.regs.PC(), patch.MaxLen)
		inst, decoded := patch.Decode(code)
		if decoded && inst.Kind != patch.Syscall && inst.Kind != patch.Trap && !n.inAgent() &&
			!n.Ours(linux.Span(n.regs.PC(), uint64(max(inst.Len, patch.JmpLen)))) {
			m.Code = code[:inst.Len]
		} else if err := n.step(inst, decoded); err != nil {
			return nil, err
		}
	}
	for _, a := range telling {
		if value, ok := n.Mem.Word(a); ok {
			m.Words = append(m.Words, trace.Word{Addr: a, Value: value})
		}
	}
	s, err := n.startSurvey()
	if err != nil {
		return nil, err
	}
	defer s.pagemap.Close()
	m.Pages = HashPages(n.Mem, union(maxHashed, n.nearRegisters(s), s.written(), s.resident()))
	xstate, err := n.t.Xstate()
	m.Vector = HashVector(xstate)
	return m, err
}
