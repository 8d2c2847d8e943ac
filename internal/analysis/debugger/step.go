package debugger

import (
	"maps"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// A step by line single-steps almost nothing. It reads in the function's graph by which
// instructions the line can be left or reached, and runs to those, on condition of the
// call's frame address. So loops, calls, handlers and other threads all run at full speed.

// stepper is one step by line.
type stepper struct {
	*runner
	unwinders
	tid    trace.Tid
	motion Motion
	// call is where the step is under way. Its places are the lines that it is to leave.
	call call
}

func stepByLine(r *runner, tid trace.Tid, motion Motion) (Stop, error) {
	s := &stepper{runner: r, unwinders: r.findUnwinders(), tid: tid, motion: motion}
	var found bool
	s.call, found = r.ownCall(tid, func(call) bool { return true })
	if !found {
		return s.fromOutside()
	}
	inLibrary := !s.call.innermost || !r.isOwn(r.Program().Places(s.call.At)[0]) && r.Program().Places(s.call.At)[0].Line != 0
	if shown := r.shown; shown != nil && tid == r.Stop.Tid && s.call.innermost {
		if i := slices.IndexFunc(s.call.places, func(p source.Place) bool { return p.Scope == shown.Scope }); i >= 0 {
			s.call.places, inLibrary = append(s.call.places[:i], *shown), false
		}
	}
	switch n := len(s.call.places); {
	case motion != Out:
	case !s.call.innermost:
		return s.toCaller(s.call)
	case inLibrary: // That is inlined, so there is no return to run to.
		s.motion = Over
	case n > 1:
		s.motion, s.call.places = Over, s.call.places[:n-1]
	default:
		caller, ok := r.callerOf(tid, s.call)
		if !ok {
			return s.stay("No caller of this function has source lines.")
		}
		return s.toCaller(caller)
	}
	if r.dir == timeline.Backward {
		return s.backward()
	}
	return newAdvance(s).run()
}

// stay ends a step that has nowhere to go.
func (s *stepper) stay(why string) (Stop, error) {
	return Stop{Stop: timeline.Stop{Reason: timeline.Stepped, Tid: s.Stop.Tid}, Text: why}, nil
}

// done ends the step in one of the frames at the present instruction.
func (s *stepper) done(place source.Place) (Stop, error) {
	s.shown, s.Stop.Tid = &place, s.tid
	return Stop{Stop: timeline.Stop{Reason: timeline.Stepped, Tid: s.tid}}, nil
}

// runTo moves until the step's thread or goroutine stands on a trap, in a call that accept agrees to.
func (s *stepper) runTo(traps []timeline.Breakpoint, accept func(call) bool) (stop Stop, ended bool, err error) {
	stop, err = s.run(traps, func() bool {
		c := s.nthCall(s.Stop.Tid, 0)
		return c.owner == s.call.owner && accept(c)
	})
	if ended = err != nil || stop.Reason != timeline.Stepped; !ended {
		s.tid = stop.Tid
	}
	return stop, ended, err
}

// toCaller goes to the return to a caller, or back to its call.
func (s *stepper) toCaller(caller call) (Stop, error) {
	s.call = caller
	if s.dir == timeline.Forward {
		s.motion = Out
		return newAdvance(s).run()
	}
	if stop, ended, err := s.runTo(s.trapsIn(caller, caller.callSites()...), caller.is); ended {
		return stop, err
	}
	return s.done(caller.places[len(caller.places)-1])
}

// fromOutside steps a thread that has none of the program's own code on its stack. The first
// thread is then before or after main, and goes to that.
func (s *stepper) fromOutside() (Stop, error) {
	switch {
	case s.tid == s.Process().Pid || s.motion == Out:
	case s.dir == timeline.Forward:
		return s.toOwnCode()
	default:
		return s.backWithinThread()
	}
	var main *function
	for _, m := range s.Program().Modules {
		if m.File != s.executable() {
			continue
		}
		if symbol, ok := m.Lookup(mainOf(m.File)); ok {
			main = s.functionAt(linux.Addr(symbol.Addr + m.Bias))
		}
	}
	if main == nil || s.motion == Out {
		return s.instruction(s.tid, s.motion != Into)
	}
	var traps []timeline.Breakpoint
	for _, at := range slices.Sorted(maps.Keys(main.statements)) {
		if s.dir == timeline.Backward || at == main.prologue.End {
			traps = append(traps, timeline.Breakpoint{Addr: at})
		}
	}
	stop, err := s.run(traps, func() bool { return true })
	if err != nil || stop.Reason != timeline.Stepped {
		return stop, err
	}
	s.tid = stop.Tid
	return s.done(main.statements[s.Regs().PC()][0]) // That is main's own frame, and not what is inlined there.
}

// toOwnCode follows a new thread to its first line. System libraries reach that by indirect calls, so direct ones to them are stepped over.
func (s *stepper) toOwnCode() (Stop, error) {
	const mostInstructions = 20_000
	for range mostInstructions {
		pc := s.Thread(s.tid).Regs.PC()
		in, _ := patch.In(s.Arch()).Decode(s.Space().Peek(pc, patch.MaxLen))
		over := in.Kind == patch.Call && (!s.mayBeOwn(s.Program().ModuleAt(in.Target(pc))) || s.inStub(in.Target(pc)))
		if stop, err := s.instruction(s.tid, over); err != nil || stop.Reason != timeline.Stepped || s.Thread(s.tid) == nil {
			return stop, err
		}
		if c := s.nthCall(s.tid, 0); s.inOwnUnit(c.pc()) && s.resolve(&c) {
			if i := slices.IndexFunc(c.function.statements[c.pc()], s.isOwn); i >= 0 {
				return s.done(c.function.statements[c.pc()][i])
			}
		}
	}
	return s.stay("This thread has not yet come to a line that has source.")
}

func (d *Debugger) inOwnUnit(pc linux.Addr) bool {
	m := d.Program().ModuleAt(pc)
	return d.mayBeOwn(m) && d.isOwnUnit(m, pc)
}

// backWithinThread undoes one instruction. If the thread has run none, the search for one ends at the start of the recording, and is undone.
func (s *stepper) backWithinThread() (Stop, error) {
	from := s.Stop
	mark, err := s.Mark()
	if mark == nil {
		return Stop{}, err
	}
	defer mark.Release()
	stop, err := s.instruction(s.tid, false)
	if err != nil || stop.Reason != timeline.AtBegin {
		return stop, err
	}
	echo := s.Output
	s.Output = nil
	stop, err = s.arrive(s.Goto(mark))
	s.Output = echo
	if err != nil || stop.Reason == timeline.Diverged || stop.Reason == timeline.Interrupted {
		return stop, err
	}
	s.Stop, s.Stop.Tid = from, s.tid
	return s.stay("This thread begins here.")
}

// mainOf names the symbol of a program's own main function. Rust's main is only a stub for it.
func mainOf(f *source.File) string {
	if f.IsGo() {
		return "main.main"
	}
	if _, ok := f.Lookup("rust_eh_personality"); ok {
		for _, symbol := range f.Symbols() {
			if !symbol.Func || !strings.Contains(symbol.Name, "4main") {
				continue
			}
			if _, rest, _ := strings.Cut(source.Demangle(symbol.Name), "::"); rest == "main" {
				return symbol.Name
			}
		}
	}
	return "main"
}

func sameLine(a, b source.Place) bool {
	return a.Scope == b.Scope && a.Line == b.Line && a.File == b.File
}
