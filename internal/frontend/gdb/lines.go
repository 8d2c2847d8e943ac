package gdb

import (
	"cmp"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

const (
	// loopVisits is how often steps come to an instruction before the rest of its loop is run at full speed.
	loopVisits = 4
	// mostSteps bounds the steps for one packet, between which a Ctrl-C is sure to be seen.
	mostSteps   = 256
	longestLine = 1 << 20
)

// lineSteps speeds up the commands that step by lines, for which GDB steps through each instruction of a
// line. When the line holds a loop, this skips the states at which GDB would do nothing but step on.
type lineSteps struct {
	// A hook sets announced for such a command, and overCalls too if it does not enter functions.
	announced, overCalls bool
	// wholeLines is set if GDB goes back through all rows of a line, as it does from version 15. Forwards it always has.
	wholeLines bool
	visits     map[visit]int
}

// visit is an instruction in one call of its function.
type visit struct{ pc, sp linux.Addr }

func visitOf(regs *linux.Regs) visit { return visit{regs.PC(), linux.Addr(regs.Rsp)} }

// stops is a breakpoint on the visit, and nothing else.
func (v visit) stops() *timeline.Stops {
	const rsp = 4
	var test probe.Test
	test.Reg(rsp, uint64(v.sp))
	return &timeline.Stops{Pass: everySignal, Breakpoints: []timeline.Breakpoint{{Addr: v.pc, Condition: test.Code()}}}
}

// looping notes a visit, and reports whether steps keep coming back to it.
func (l *lineSteps) looping(v visit) bool {
	if l.visits == nil {
		l.visits = map[visit]int{}
	}
	l.visits[v]++
	return l.visits[v] >= loopVisits
}

// exits lists the instructions by which a thread leaves a line, or else those that it comes to. It is empty unless the line has a loop around pc.
func (l *lineSteps) exits(mem linux.Memory, line linux.Range, pc linux.Addr) (exits []linux.Addr) {
	code, looped, seen := mem.Peek(line.Start, int(min(line.Len(), longestLine))), false, false
	for at := line.Start; at < line.End; {
		inst, ok := patch.For(mem).Decode(code[at-line.Start:])
		if !ok {
			return nil
		}
		switch to := inst.Target(at); inst.Kind {
		case patch.Jump, patch.Branch:
			if !line.Contains(to) {
				exits = append(exits, to)
			}
			looped = looped || line.Start <= to && to <= pc && pc <= at
		case patch.Call, patch.CallIndirect:
			if !l.overCalls {
				exits = append(exits, at)
			}
		case patch.JumpIndirect, patch.Return, patch.Trap:
			exits = append(exits, at)
		}
		seen = seen || at == pc
		at += linux.Addr(inst.Len)
		if at >= line.End && inst.Kind.FallsThrough() {
			exits = append(exits, at)
		}
	}
	if !looped || !seen || slices.Contains(exits, pc) {
		return nil
	}
	return exits
}

func breaksAt(stops *timeline.Stops, pc linux.Addr) bool {
	return slices.ContainsFunc(stops.Breakpoints, func(b timeline.Breakpoint) bool { return b.Addr == pc })
}

// withBreakpoints adds to stops. A condition at one of the addresses is left to GDB, which always checks it.
func withBreakpoints(stops timeline.Stops, addrs []linux.Addr) *timeline.Stops {
	stops.Breakpoints = slices.DeleteFunc(slices.Clone(stops.Breakpoints), func(b timeline.Breakpoint) bool { return slices.Contains(addrs, b.Addr) })
	for _, a := range slices.Compact(slices.Sorted(slices.Values(addrs))) {
		stops.Breakpoints = append(stops.Breakpoints, timeline.Breakpoint{Addr: a})
	}
	return &stops
}

// asStep hides from GDB a breakpoint that it did not ask for.
func asStep(stop timeline.Stop, tid trace.Tid, stops *timeline.Stops) timeline.Stop {
	if stop.Reason == timeline.AtBreakpoint && !breaksAt(stops, stop.Breakpoint) {
		return timeline.Stop{Reason: timeline.Stepped, Tid: tid}
	}
	return stop
}

// forward steps a thread for as long as it stays in a line. The protocol lets it stop sooner.
func (l *lineSteps) forward(s *session.Session, tid trace.Tid, line linux.Range, stops *timeline.Stops) (stop timeline.Stop, err error) {
	for range mostSteps {
		stop, err = s.Step(timeline.Forward, tid, stops)
		if err != nil || stop.Reason != timeline.Stepped || stop.Tid != tid {
			break
		}
		at := visitOf(s.Regs())
		if !line.Contains(at.pc) || breaksAt(stops, at.pc) {
			break
		}
		if l.looping(at) {
			loop := line
			if l.announced { // The compiler may have given each part of the loop a row of its own.
				loop = cmp.Or(s.Program().LineRange(at.pc, true), line)
			}
			if exits := l.exits(s.Space(), loop, at.pc); len(exits) > 0 {
				clear(l.visits)
				return runLoop(s, at, loop, exits, stops)
			}
		}
	}
	return stop, err
}

// runLoop runs the current thread from a visit to the end of its line.
func runLoop(s *session.Session, from visit, line linux.Range, exits []linux.Addr, stops *timeline.Stops) (timeline.Stop, error) {
	tid := s.Stop.Tid
	stop, err := s.Continue(timeline.Forward, withBreakpoints(*stops, exits))
	if err != nil || !isPassing(stop) || s.Thread(tid) == nil {
		return asStep(stop, tid, stops), err
	}
	if at := visitOf(&s.Thread(tid).Regs); at.sp == from.sp && (line.Contains(at.pc) || slices.Contains(exits, at.pc)) {
		return asStep(stop, tid, stops), nil
	}
	// The thread is in a function that GDB has not seen it enter. GDB must step through the last round itself.
	stop, err = s.Continue(timeline.Backward, from.stops())
	return asStep(stop, tid, &timeline.Stops{}), err
}

// isPassing reports whether GDB may go on with its command after a stop.
func isPassing(stop timeline.Stop) bool {
	return isBreakOrSignal(stop) || stop.Reason == timeline.AtCall || stop.Reason == timeline.AtReturn || stop.Reason == timeline.Forked
}

// backward undoes one instruction of a thread, and before that as many rounds of a loop within its line as it can.
// The protocol has no range for a step back, so the line is the one that GDB would find.
func (l *lineSteps) backward(s *session.Session, tid trace.Tid, stops *timeline.Stops) (timeline.Stop, error) {
	from := visitOf(&s.Thread(tid).Regs)
	if !l.announced || !l.looping(from) {
		return s.Step(timeline.Backward, tid, stops)
	}
	line := s.Program().LineRange(from.pc, l.wholeLines)
	exits := l.exits(s.Space(), line, from.pc)
	if len(exits) == 0 || from.pc == line.Start {
		return s.Step(timeline.Backward, tid, stops)
	}
	clear(l.visits)
	// After the last of these, the thread comes to the visit and then stays in the line.
	stop, err := s.Continue(timeline.Backward, withBreakpoints(*stops, append(exits, line.Start, s.Program().Entry(from.pc))))
	if t := s.Thread(tid); err != nil || stop.Reason == timeline.Interrupted || t != nil && visitOf(&t.Regs) == from {
		return asStep(stop, tid, stops), err
	}
	output := s.Output
	s.Output = nil
	stop, err = s.Continue(timeline.Forward, from.stops())
	s.Output = output
	if err != nil || stop.Reason != timeline.AtBreakpoint {
		return stop, err
	}
	return s.Step(timeline.Backward, tid, stops)
}
