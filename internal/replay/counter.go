package replay

import (
	"errors"
	"slices"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// A counter's record says that the thread came to an instruction for the Nth time. The counter's stub and the agent
// find that with no stop. A counter that is in a debugger's way is removed like a detour, and a probe then
// counts in its place. Either way the count is in the agent's memory, so a fork has it.
//
// The record is consumed as soon as the thread stands at that visit, so no one sees the same state on both sides of it.

// nextVisit returns the next record of the event, if that is a counter's.
func (m *Machine) nextVisit() (agent.Visit, bool) {
	return agent.FirstVisit(m.Next.Calls[min(int(m.Consumed), len(m.Next.Calls)):])
}

func isVisit(records []byte) bool {
	_, ok := agent.FirstVisit(records)
	return ok
}

// hasCounter reports whether a counter stands at an address, and is in the way of none of the probes.
func (s *Space) hasCounter(at linux.Addr, probes []*probe.Probe) bool {
	i := slices.IndexFunc(s.counters, func(op trace.Op) bool { return op.Addr == at })
	return i >= 0 && !slices.ContainsFunc(probes, func(p *probe.Probe) bool { return covers(&s.counters[i], linux.Span(p.At, patch.JmpLen)) })
}

func covers(op *trace.Op, r linux.Range) bool {
	return linux.Span(op.Addr, uint64(len(op.Old))).Overlaps(r)
}

// uncounted returns the offset of the first record, from an offset on, whose counter will not be there for a run with these probes.
func (s *Space) uncounted(e *trace.Event, from uint32, probes []*probe.Probe) (offset uint32, found bool) {
	for offset = from; s.counted && int(offset) < len(e.Calls); offset += callSize(e, offset) {
		if v, ok := agent.FirstVisit(e.Calls[offset:]); ok && !s.hasCounter(v.At, probes) {
			return offset, true
		}
	}
	return 0, false
}

// notePatch follows an effect on the program's code.
func (s *Space) notePatch(op *trace.Op) error {
	switch {
	case op.Restores():
		s.counters, s.counted = without(s.counters, linux.Span(op.Addr, 1)), true
	case op.Counts():
		s.counters, s.counted = append(slices.Clip(s.counters), *op), true
		return s.agent.StartCounters()
	default:
		s.patches = append(s.patches, *op)
	}
	return nil
}

// removeCounters puts back the code of the counters that cover any of r.
func (s *Space) removeCounters(r linux.Range) error {
	for _, op := range s.counters {
		if covers(&op, r) {
			s.counters = without(s.counters, linux.Span(op.Addr, 1))
			if err := s.unpatch(&op); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Space) counterAround(pc linux.Addr) *trace.Op {
	for i := range s.counters {
		if op := &s.counters[i]; linux.Span(op.To, op.Len).Contains(pc) {
			return op
		}
	}
	return nil
}

// leaveCounter is leaveStub for the stub of the counter that op planted.
func (s *Space) leaveCounter(op *trace.Op, regs *linux.Regs) (bool, error) {
	pc, ok := agent.CounterPlace(op, regs.PC())
	if !ok {
		return false, nil
	}
	regs.Rip = uint64(pc)
	if pc == op.Addr { // the visit is still to come
		return true, s.addVisits(int(op.Prot-1), -1)
	}
	return true, s.removeCounters(linux.Span(pc, 1))
}

// hideCounterFault moves a thread that has faulted in a counter's stub to the original instruction, as the recorder did.
func (s *Space) hideCounterFault(regs *linux.Regs) {
	if op := s.counterAround(regs.PC()); op != nil {
		if pc, ok := agent.CounterPlace(op, regs.PC()); ok {
			regs.Rip = uint64(pc)
		}
	}
}

func (s *Space) addVisits(index int, n int64) error {
	visits, err := s.agent.Visits(index)
	if err != nil {
		return err
	}
	return s.agent.SetVisits(index, visits+n)
}

// consumeVisits consumes the next records for as long as they are of the visit that t stands at.
func (m *Machine) consumeVisits(s *Space, t *Thread) error {
	for {
		v, ok := m.nextVisit()
		if !ok || v.At != t.Regs.PC() {
			return nil
		}
		visits, err := s.agent.Visits(v.Index)
		if err != nil || visits != -1 {
			return err
		}
		m.Consumed, err = s.agent.SkipVisit(m.Next.Calls, m.Consumed)
		if err != nil {
			return err
		}
	}
}

// countStep counts the visit that a single step is about to make, with the counter removed.
func (r *run) countStep() error {
	if v, ok := r.nextVisit(); ok && v.At == r.thread.Regs.PC() {
		return r.space.addVisits(v.Index, 1)
	}
	return nil
}

// runCounting is runProbed while the next record is that of a counter which is not there.
func (r *run) runCounting(v agent.Visit) (probe.Outcome, error) {
	s := r.space
	visits, err := s.agent.Visits(v.Index)
	if err := errors.Join(err, s.removeDetours(linux.Span(v.At, patch.JmpLen))); err != nil {
		return probe.Outcome{}, err
	}
	if visits >= 0 {
		return probe.Outcome{}, r.damaged("it holds a visit that has no count")
	}
	counter := &probe.Probe{At: v.At, Skip: uint64(-visits) - 1, Unranked: true}
	out, err := r.runProbed(counter)
	if err != nil {
		return out, err
	}
	if out.Reason == probe.Hit && out.Probe.At == v.At { // the thread has yet to make this visit
		counter.Passes--
	}
	if out.Reason == probe.Hit && out.Probe == counter {
		out.Reason, out.Probe = probe.Stepped, nil
	}
	return out, s.agent.SetVisits(v.Index, visits+int64(counter.Passes))
}
