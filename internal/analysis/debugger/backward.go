package debugger

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// backward goes to where a step forwards would last have stopped: the first statement of a line,
// since the thread was on another. Each run backwards is dear, so the usual step takes only one.
func (s *stepper) backward() (Stop, error) {
	passed := s.barelyBegun()
	for looks, entered := 0, false; ; passed = nil {
		f, pc := s.call.function, s.call.pc()
		returnsTo := func(at linux.Addr) bool {
			return s.motion == Into && looks < mostLooks && f.returnsTo(at, s.mayCallOwn)
		}
		switch past := f.before(pc, func(at linux.Addr) bool {
			other, _ := s.arrivals(at)
			return other && !slices.Contains(passed, at) || returnsTo(at)
		}); {
		case s.call.innermost && returnsTo(pc) && entered: // The callee's last act was another call. That takes another step.
			places := s.Program().Places(pc - 1)
			return s.done(places[max(slices.IndexFunc(places, s.isOwn), 0)])
		case s.call.innermost && returnsTo(pc):
			if stop, err := s.instruction(s.tid, false); err != nil || stop.Reason != timeline.Stepped {
				return stop, err
			}
			caller := s.call
			if !s.refind(func(call) bool { return true }) {
				return s.stay("")
			}
			looks, entered = looks+1, !s.call.is(caller)
		case past.entered && len(past.ends) == 0:
			caller, ok := s.callerOf(s.tid, s.call)
			if !ok {
				return s.stay("This thread has run no earlier line that has source.")
			}
			s.call = caller
			continue
		default:
			if stop, ended, err := s.runBackTo(past); ended {
				return stop, err
			}
			if !s.refind(s.call.is) {
				return s.stay("")
			}
		}
		if other, same := s.arrivals(s.call.pc()); other && s.call.innermost {
			place, _ := s.lineAt(s.call.pc())
			if same {
				return s.toFirstStatement(place)
			}
			return s.done(place)
		}
	}
}

// barelyBegun lists the starts of the present line if that has made no call yet, as at a
// fault or a store. To stop there would look like no move at all.
func (s *stepper) barelyBegun() []linux.Addr {
	starts := func(at linux.Addr) bool {
		other, _ := s.arrivals(at)
		return other
	}
	past := s.call.function.before(s.call.pc(), starts)
	if !s.call.innermost || starts(s.call.pc()) || len(past.calls) > 0 {
		return nil
	}
	return slices.DeleteFunc(past.ends, func(at linux.Addr) bool {
		line, _ := s.lineAt(at)
		return !sameLine(line, s.call.places[len(s.call.places)-1])
	})
}

// runBackTo goes to the last of the ways into what has been searched. Beyond those in the
// graph there are indirect jumps, and the exceptions and longjmps that end some other call.
func (s *stepper) runBackTo(p past) (stop Stop, ended bool, err error) {
	f, ways := s.call.function, slices.Clone(p.ends)
	if p.entered {
		ways = append(ways, f.prologue.Start)
	}
	for _, in := range f.Indirect {
		if f.contains(in.PC) {
			ways = append(ways, in.PC)
		}
	}
	traps := s.trapsIn(s.call, ways...)
	for _, at := range s.setIP {
		for _, r := range f.tree.Ranges {
			traps = append(traps, s.breakIfWithin(at, linux.Span(linux.Addr(r[0]+f.module.Bias), r[1]-r[0])))
		}
	}
	if slices.ContainsFunc(p.calls, s.callsSetjmp) {
		for _, at := range s.longjmps {
			traps = append(traps, timeline.Breakpoint{Addr: at})
		}
	}
	return s.runTo(traps, func(c call) bool {
		return c.is(s.call) || slices.Contains(s.setIP, c.pc()) || slices.Contains(s.longjmps, c.pc())
	})
}

// breakIfWithin makes a breakpoint at a function's entry, for when its second argument lies in a range.
func (s *stepper) breakIfWithin(entry linux.Addr, r linux.Range) timeline.Breakpoint {
	return scene.BreakWhen(entry, bytecode.Argument(s.Arch(), 1).In(r))
}

// refind brings the step's call up to date after a move. Within one call, it keeps to the frames that it started in.
func (s *stepper) refind(from func(call) bool) bool {
	c, ok := s.ownCall(s.tid, from)
	if ok && c.is(s.call) {
		c.places = s.call.places
	}
	s.call = c
	return ok
}

func (s *stepper) mayCallOwn(in *insn.Inst) bool {
	to := s.callee(in)
	return to == 0 || s.mayBeOwn(s.Program().ModuleAt(to)) && slices.ContainsFunc(s.Program().Places(to), s.isOwn)
}

// lineAt returns the frame in which the step would show a statement.
func (s *stepper) lineAt(pc linux.Addr) (line source.Place, ok bool) {
	for i, place := range s.call.function.statements[pc] {
		if i > 0 && s.motion != Into && (i >= len(s.call.places) || s.call.places[i].Scope != place.Scope) {
			break
		}
		if s.isOwn(place) {
			line, ok = place, true
		}
	}
	return line, ok
}

// arrivals says whether a statement can follow one of another line, and whether it can follow one of its own.
func (s *stepper) arrivals(pc linux.Addr) (other, same bool) {
	line, ok := s.lineAt(pc)
	if !ok {
		return false, false
	}
	past := s.call.function.before(pc, func(at linux.Addr) bool {
		_, ok := s.lineAt(at)
		return ok
	})
	for _, at := range past.ends {
		before, _ := s.lineAt(at)
		other, same = other || !sameLine(before, line), same || sameLine(before, line)
	}
	return other || past.entered || !same, same
}

// toFirstStatement goes from a statement, such as a loop's test, that may not be where the
// thread came to its line. It goes back to the line before, and then forwards to this one.
func (s *stepper) toFirstStatement(line source.Place) (Stop, error) {
	f := s.call.function
	statements := []linux.Addr{s.call.pc()}
	past := f.before(s.call.pc(), func(at linux.Addr) bool {
		place, ok := s.lineAt(at)
		if ok && sameLine(place, line) {
			statements = append(statements, at)
		}
		return ok && !sameLine(place, line)
	})
	stop, ended, err := s.runBackTo(past)
	if ended && (err != nil || !s.overshot(stop, line)) {
		return stop, err
	}
	if !ended && slices.Contains(statements, s.Regs().PC()) {
		return s.done(line)
	}
	echo := s.Output
	s.dir, s.deaf, s.Output = timeline.Forward, true, nil
	defer func() { s.Output = echo }()
	if stop, ended, err := s.runTo(s.trapsIn(s.call, statements...), s.call.is); ended {
		return stop, err
	}
	return s.done(line)
}

// overshot reports whether one of the user's stops lies before the step's call came to a line.
func (s *stepper) overshot(stop Stop, line source.Place) bool {
	if stop.Reason != timeline.AtBreakpoint && stop.Reason != timeline.AtWatchpoint && stop.Reason != timeline.AtSignal || s.Thread(s.tid) == nil {
		return false
	}
	c, ok := s.ownCall(s.tid, s.call.is)
	return ok && !slices.ContainsFunc(c.places, func(p source.Place) bool { return sameLine(p, line) })
}
