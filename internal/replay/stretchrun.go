package replay

import (
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// A stretch ends at any stop: for a breakpoint, a watchpoint, a deadline, a fault, or a step that failed. How far the
// agent has read then tells which events have happened. The machine is brought to the state that it would have
// reached one event at a time, and goes on in that way, so divergences are found and reported there alone.

// planStretch reports whether there is a stretch to run from here.
func (r *run) planStretch() bool {
	e := r.Next
	if r.stretch == nil || r.ran || r.Consumed > 0 || e.Seq >= r.Through || r.Step || len(r.LargeWatches) > 0 {
		return false
	}
	if slices.ContainsFunc(r.Watches, func(w tracee.DebugReg) bool { return !isWriteWatch(w) }) { // The agent may read what a call was given.
		return false
	}
	// No event of another stream may come in between.
	last := min(r.Through, r.plan[e.Space])
	if len(r.unopened) > 0 {
		last = min(last, r.Trace.Space(r.unopened[0]).First)
	}
	var from *stream
	for i := range r.streams {
		if s := &r.streams[i]; s.head == e {
			from = s
		} else {
			last = min(last, s.head.Seq)
		}
	}
	return r.stretch.plan(r.space, from, last, max(r.reach, minReach), r.Control)
}

// runStretch runs the stretch that has been planned, and reports whether it ended between two events.
func (r *run) runStretch() (between bool, err error) {
	s, st, regs := r.space, r.stretch, r.thread.Regs
	if err := s.agent.Load(st.script.Records()); err != nil {
		return false, err
	}
	if st.events[len(st.events)-1].end != unfinished {
		if err := s.agent.StopAt(st.script.Len()); err != nil {
			return false, err
		}
	}
	out, used, err := r.runScript(&regs)
	if err != nil {
		return false, err
	}
	left := st.events
	for len(left) > 0 && left[0].end <= used {
		left = left[1:]
	}
	done := st.events[:len(st.events)-len(left)]
	r.reach = min(2*len(done), maxReach)
	if len(left) == 0 || left[0].point <= used { // it stopped in a step
		if _, err := s.agent.Leave(&regs); err != nil {
			return false, err
		}
	}
	for i := range done {
		if err := r.commit(&done[i], &regs); err != nil {
			return false, err
		}
	}
	r.space, r.thread = r.Current()
	if len(left) == 0 || left[0].Point == trace.Here {
		s.hasCalls = false
		return true, s.agent.Load(nil)
	}
	return false, r.takeOver(&left[0], &regs, used, out)
}

// runScript resumes the thread until it stops for something that the agent cannot deal with.
func (r *run) runScript(regs *linux.Regs) (out probe.Outcome, used uint32, err error) {
	s, deadline := r.space, r.deadline()
	s.engine.LargeWatches = nil
	if err := r.clearWayForProbes(); err != nil {
		return out, 0, err
	}
	for {
		if out, err = s.engine.Run(regs, r.Probes, r.Watches, deadline); err != nil {
			return out, 0, err
		}
		paused := out.Reason == probe.Paused
		if paused && (deadline == r.Deadline || tracee.Now() < deadline) {
			r.due = out
		} else if paused {
			out.Reason = probe.Stepped // what follows sees to a thread that is lost
		}
		if paused && inAgent(regs) {
			if out, err = s.finishAgent(regs, nil); err != nil {
				return out, 0, err
			}
		}
		used, err = s.agent.Used()
		if err != nil || paused || used >= r.stretch.lastPoint || inAgent(regs) {
			return out, used, err
		}
		if entered, err := s.enterAgent(regs, out); !entered || err != nil {
			return out, used, err
		}
	}
}

// deadline is when a run must next be looked at.
func (r *run) deadline() time.Duration {
	if deadline := tracee.Now() + time.Second; r.Deadline == 0 || deadline < r.Deadline {
		return deadline
	}
	return r.Deadline
}

// clearWayForProbes removes the detours that would bypass one.
func (r *run) clearWayForProbes() error {
	for _, p := range r.Probes {
		if err := r.space.removeDetours(linux.Span(p.At, patch.JmpLen)); err != nil {
			return err
		}
	}
	return nil
}

// commit takes the machine past an event that the agent has applied. The real thread has the registers in live.
func (r *run) commit(e *scripted, live *linux.Regs) error {
	s, t := r.space, e.thread
	if e.Point != trace.Here {
		s.loaded = t.Tid
		if e.Regs != nil {
			t.Regs = *e.Regs
		} else { // nothing else has run since, but for this thread
			t.Regs = *live
		}
	}
	for i := range e.Ops {
		if op := &e.Ops[i]; op.Kind == trace.OpMap || op.Kind == trace.OpUnmap {
			s.forget(linux.Span(op.Addr, op.Len))
		}
	}
	return r.finishEvent(s, t)
}

// takeOver goes on with an event in which a stretch has ended, as if it had been run by itself.
func (r *run) takeOver(e *scripted, regs *linux.Regs, used uint32, out probe.Outcome) error {
	if used < e.calls {
		return r.damaged("its thread's registers cannot be loaded")
	}
	s, t := r.space, r.thread
	s.loaded, s.hasCalls, t.Regs = t.Tid, len(e.Calls) > 0, *regs
	r.start()
	r.ran, r.Consumed = true, min(used-e.calls, uint32(len(e.Calls)))
	if err := s.agent.LoadFrom(e.Calls, r.Consumed); err != nil {
		return err
	}
	if used < e.point {
		return r.interpret(out)
	}
	if e.Point == trace.AtSyscall {
		t.Regs.OrigRax = e.Regs.OrigRax
	}
	r.Arrived = true
	return r.checkRegs(t)
}

func inAgent(regs *linux.Regs) bool { return regs.PC() >= agent.Base && regs.PC() < agent.Stubs }
