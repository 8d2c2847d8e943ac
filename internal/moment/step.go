package moment

import (
	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// maxSplitSteps bounds a split, at 15 µs a step.
const maxSplitSteps = 400

// Accesses says how far a split lets a thread go. It counts accesses to memory that other
// threads may see: all that are atomic, and the others by the code in Within.
type Accesses struct {
	Count      int
	Within     linux.Range
	WritesOnly bool
}

// Split is Name for a thread that has just had an event. It steps past the accesses, and names
// the point before the next. Few visits lie on the way, so replay needs no words to filter them.
func (n *Namer) Split(t *tracee.Thread, pid tracee.Tid, regs *linux.Regs, past Accesses) (*trace.Moment, error) {
	return n.undisturbed(t, func() (*trace.Moment, error) { return (&naming{n, t, pid, regs}).split(past) })
}

func (n *naming) split(past Accesses) (*trace.Moment, error) {
	m := &trace.Moment{}
	for steps := 0; m.Code == nil; steps++ {
		code := n.Mem.Peek(n.regs.PC(), patch.MaxLen)
		inst, decoded := n.mode().Decode(code)
		shared := decoded && (inst.Atomic() || past.Within.Contains(n.regs.PC()) && n.mode().TouchesShared(code, past.WritesOnly))
		if due := shared && past.Count <= 0 || steps >= maxSplitSteps; due && decoded && len(code) >= patch.JmpLen &&
			!n.inAgent() && !n.Ours(linux.Span(n.regs.PC(), patch.MaxLen)) {
			m.Code = code[:inst.Len]
		} else if err := n.step(inst, decoded); err != nil {
			return nil, err
		}
		if shared {
			past.Count--
		}
	}
	return m, n.hashState(m)
}

// Here is Name for a thread that must stay where it is, unless that is in our code. It cannot
// run the thread to see what changes, so the caller lists the words that tell visits apart.
func (n *Namer) Here(t *tracee.Thread, pid tracee.Tid, regs *linux.Regs, words []linux.Addr) (*trace.Moment, error) {
	return n.undisturbed(t, func() (*trace.Moment, error) { return (&naming{n, t, pid, regs}).here(words) })
}

func (n *naming) here(words []linux.Addr) (*trace.Moment, error) {
	m := &trace.Moment{}
	for m.Code == nil {
		code := n.Mem.Peek(n.regs.PC(), patch.MaxLen)
		inst, decoded := n.mode().Decode(code)
		if n.CanStayAt(n.regs.PC()) {
			m.Code = code[:inst.Len]
		} else if err := n.step(inst, decoded); err != nil {
			return nil, err
		}
	}
	for _, a := range words {
		if value, ok := n.Mem.Word(a); ok {
			m.Words = append(m.Words, trace.Word{Addr: a, Value: value})
		}
	}
	return m, n.hashState(m)
}

// CanStayAt reports whether Here would leave a thread at this instruction.
func (n *Namer) CanStayAt(pc linux.Addr) bool {
	inst, decoded := n.mode().Decode(n.Mem.Peek(pc, patch.MaxLen))
	return decoded && inst.Kind != patch.Syscall && inst.Kind != patch.Trap && !agent.Region.Contains(pc) &&
		!n.Ours(linux.Span(pc, uint64(max(inst.Len, patch.JmpLen))))
}

// ByRegisters is Here for a thread that can stay, and has not been at this instruction with
// these registers since its last event. No memory then needs to be compared.
func (n *Namer) ByRegisters(t *tracee.Thread, regs *linux.Regs) (*trace.Moment, error) {
	n.Spinning, n.Pause, n.Faults = false, 0, 0
	code := n.Mem.Peek(regs.PC(), patch.MaxLen)
	inst, _ := n.mode().Decode(code)
	xstate, err := t.Xstate()
	return &trace.Moment{Code: code[:inst.Len], Vector: HashVector(xstate)}, err
}

// hashState completes m with the hashes of memory and of the vector registers.
func (n *naming) hashState(m *trace.Moment) error {
	s, err := n.startScan()
	if err != nil {
		return err
	}
	defer s.pagemap.Close()
	m.Pages = n.hashWritten(s, s.written())
	xstate, err := n.t.Xstate()
	m.Vector = HashVector(xstate)
	return err
}
