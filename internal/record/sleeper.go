package record

import (
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// A thread that is alone in its domain blocks within the agent, and keeps the turn. A snapshot must not
// interrupt it, since that would cut a write short or stretch a timeout. It has been asked to stop when
// its call ends, so it stands still as it is, and the snapshot shows it just before that call.

// sleepsInAgent reports whether t, which has been asked to stop, is in a call that can block.
func (t *task) sleepsInAgent() bool {
	waiting, _ := t.space.agent.Waiting(new(linux.Regs)) // a death shows up as a stop
	return waiting
}

// lull records a point before the call in which t sleeps. Only a round that cannot do without t's domain needs that.
func (r *recorder) lull(t *task) error {
	if delete(r.hurried, t); !r.round.everything {
		return nil
	}
	s, before := t.space, t.replayed
	if err := r.flushRunning(t); err != nil {
		return err
	}
	if waiting, err := s.agent.Waiting(&before); !waiting { // then it is about to stop
		return err
	}
	entry := entryRegs(before)
	e := r.begin(trace.KindSnapshot, trace.AtSyscall)
	e.Regs, e.After = &entry, &before
	r.append(s, t, e)
	t.asleep = true
	return nil
}
