package replay

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// An event costs a stop or two, and a program may have one for each thread switch or each malloc.
// A stretch is a run of events of one space that the agent replays by itself, from one script.
// This file plans stretches, and stretchrun.go runs them.

const (
	// A stretch that is cut short has been planned in vain, so each may be
	// twice as many events as the last one came to, within these bounds.
	minReach, maxReach = 8, 4096
	// maxScript keeps a script within a core's L2 cache.
	maxScript = min(256<<10, agent.MaxScript)
	// Bounds on the bytes of script that an event needs beside its data, and that each of its effects does.
	eventOverhead, opOverhead = 640, 96
)

// stretch is the plan of one, whose memory serves for the next.
type stretch struct {
	script agent.Script
	events []scripted
	// lastPoint is the offset at which the last thread to run has made its calls.
	lastPoint uint32
	// saved is the number of stops that the events would cost one at a time.
	saved int

	// These are the state after the events so far.
	space  *Space
	runner *Thread
	live   *linux.Regs // the runner's registers at its last point, or nil if the trace lacks them
	bases  *linux.Regs // the last that it is known to have had, whose segment bases it still has
	regs   map[*Thread]*linux.Regs
}

// scripted says where an event lies in a script. Before its calls come the steps
// that resume its thread, and after them its entry to the kernel, if it has one.
type scripted struct {
	*trace.Event
	thread *Thread
	calls  uint32
	point  uint32 // the check of its registers, and then its effects
	end    uint32
}

// unfinished is the end of a stretch's last event, if the script only takes its thread to the point.
const unfinished = ^uint32(0)

// plan scripts up to reach events from the head of a stream, none later than last. That
// event's thread must be loaded, and must not have run yet. It reports whether the script would spare a stop.
func (st *stretch) plan(s *Space, from *stream, last trace.Seq, reach int, c *Control) bool {
	first := s.Threads[from.head.Tid]
	clear(st.regs)
	st.script.Reset()
	st.events, st.saved, st.space, st.runner, st.live, st.bases = st.events[:0], 0, s, first, &first.Regs, &first.Regs
	for e := from.head; e != nil && e.Seq <= last && len(st.events) < reach; {
		t, next := s.Threads[e.Tid], from.peek(len(st.events))
		// A debugger's probes are for one process, and a vfork child is another.
		if t == nil || t.Pid != first.Pid || !st.fits(e) || touches(e, c.Watches) || diag.Steps(uint64(e.Seq)) {
			break
		}
		if _, missing := s.uncounted(e, 0, c.Probes); missing {
			break
		}
		// The last event of a space ends it, which is left to Apply.
		whole := next != nil && next.Seq <= last && agentCanApply(e) && st.canChangeLayout(e, c)
		if !whole && (len(st.events) == 0 || e.Point != trace.AtSyscall) || !st.add(e, t, whole) || !whole {
			break
		}
		e = next
	}
	return st.saved > 1
}

// touches reports whether the agent would come upon watched memory in replaying e. A watch must fire only in the program's own code,
// since a stretch cannot end in the middle of a step.
func touches(e *trace.Event, watches []tracee.DebugReg) bool {
	if len(watches) == 0 {
		return false
	}
	watched := func(op trace.Op) bool {
		at := linux.Span(op.Addr, max(op.Len, uint64(len(op.Data))))
		return slices.ContainsFunc(watches, func(w tracee.DebugReg) bool { return at.Overlaps(linux.Span(w.Addr, uint64(w.Len))) })
	}
	for calls := e.Calls; len(calls) > 0; {
		call, err := trace.ParseCall(calls)
		if err != nil || slices.ContainsFunc(call.Writes, watched) {
			return true
		}
		calls = calls[call.Size:]
	}
	return slices.ContainsFunc(e.Ops, watched)
}

func (st *stretch) fits(e *trace.Event) bool {
	size := int(st.script.Len()) + eventOverhead + len(e.Calls)
	for i := range e.Ops {
		size += opOverhead + len(e.Ops[i].Data)
	}
	return size <= maxScript
}

// add scripts e, or only the way to its point, and reports whether it could.
func (st *stretch) add(e *trace.Event, t *Thread, whole bool) bool {
	runs := e.Point != trace.Here
	if st.live == nil && (!runs || t != st.runner) || runs && !st.resume(t) {
		return false
	}
	script := &st.script
	at := scripted{Event: e, thread: t, calls: script.Len(), point: unfinished, end: unfinished}
	if runs {
		script.Calls(e.Calls)
		st.lastPoint, st.live, st.regs[t] = script.Len(), e.Regs, e.Regs
		st.saved++
	}
	if whole {
		if e.Point == trace.AtSyscall {
			script.Entry(uint16(e.Regs.OrigRax))
		}
		at.point = script.Len()
		if runs && e.Regs != nil {
			script.Check(e.Regs)
		}
		st.addEffects(e.Ops)
		if e.After != nil {
			st.regs[t] = e.After
		}
		at.end = script.Len()
	}
	st.events = append(st.events, at)
	return true
}

// resume scripts the way to have t run, and reports whether there is one.
func (st *stretch) resume(t *Thread) bool {
	regs, planned := st.regs[t]
	if !planned {
		regs = &t.Regs
	}
	if t == st.runner && regs == st.live {
		return true
	}
	if !agent.CanResume(regs) || !agent.CanResume(st.bases) || t.segments != st.runner.segments {
		return false
	}
	var save, load linux.Addr
	if t != st.runner {
		if !st.space.lendVectors(st.runner) || !st.space.lendVectors(t) {
			return false
		}
		save, load = st.runner.area, t.area
	}
	st.script.Resume(st.bases, regs, save, load)
	st.runner, st.bases = t, regs
	return true
}

// addEffects changes the mappings first, as Apply does.
func (st *stretch) addEffects(ops []trace.Op) {
	for i := range ops {
		if call, ok := anonymousCall(&ops[i]); ok {
			st.script.Inject(call)
			st.saved++
		}
	}
	for i := range ops {
		if op := &ops[i]; op.Kind == trace.OpWrite {
			st.script.Write(op.Addr, op.Data)
		}
	}
}

// canChangeLayout reports whether e's changes to the mappings, if it has any, are sure to miss the pages of probes and save areas.
func (st *stretch) canChangeLayout(e *trace.Event, c *Control) bool {
	for i := range e.Ops {
		if op := &e.Ops[i]; op.Kind != trace.OpWrite {
			at := linux.Span(op.Addr, op.Len)
			return len(c.Probes) == 0 && !st.space.engine.Occupies(at) && !annex.Overlaps(at)
		}
	}
	return true
}

// agentCanApply reports whether the agent can find e's point and make it happen. If it
// fails part way, Apply does all of it again, so no effect may mind being repeated.
func agentCanApply(e *trace.Event) bool {
	if !slices.Contains([]trace.Kind{trace.KindEnter, trace.KindSyscall, trace.KindPause, trace.KindMemory}, e.Kind) ||
		e.Xstate != nil || e.Check != nil || e.Regs != nil && !agent.CanResume(e.Regs) {
		return false
	}
	switch e.Point {
	case trace.Here, trace.AfterCalls:
	case trace.AtSyscall: // only the syscall instruction leaves its return address in rcx
		if e.Regs == nil || e.Regs.OrigRax >= linux.NumCalls || e.Regs.Rcx != e.Regs.Rip {
			return false
		}
	default:
		return false
	}
	changes := 0
	for i := range e.Ops {
		if _, ok := anonymousCall(&e.Ops[i]); ok {
			changes++
		} else if e.Ops[i].Kind != trace.OpWrite {
			return false
		}
	}
	return changes <= 1
}

// anonymousCall returns the call that has the effect of op, if that changes the mappings and needs no file.
func anonymousCall(op *trace.Op) (call agent.Call, ok bool) {
	switch at := linux.Span(op.Addr, op.Len); op.Kind {
	case trace.OpMap:
		return mapAnonymous(at, op.Prot), op.File == "" && op.Object == 0
	case trace.OpUnmap:
		return unmap(at), true
	case trace.OpProtect:
		return agent.Call{Nr: unix.SYS_MPROTECT, Args: linux.Args{uint64(op.Addr), op.Len, uint64(op.Prot)}}, true
	case trace.OpAdvise:
		return agent.Call{Nr: unix.SYS_MADVISE, Args: linux.Args{uint64(op.Addr), op.Len, unix.MADV_DONTNEED}}, op.Prot != unix.MADV_REMOVE
	}
	return call, false
}
