package debugger

import (
	"debug/dwarf"
	"debug/elf"
	"path"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/insn"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// mostLooks is how often a step looks where one indirect call leads. After that it takes it for a loop over library code.
const mostLooks = 64

// advance is a step by line forwards.
type advance struct {
	*stepper
	// entries are statements of the program's own in the functions that the line may call.
	entries map[linux.Addr]source.Place
	// unknown counts the looks at each call or jump whose destination shows only when it runs.
	unknown  map[linux.Addr]int
	explored map[*function]bool
	// landing is the handler that an exception is about to reach, or 0.
	landing linux.Addr
}

func newAdvance(s *stepper) *advance {
	return &advance{stepper: s, entries: map[linux.Addr]source.Place{}, unknown: map[linux.Addr]int{}, explored: map[*function]bool{}}
}

func (a *advance) run() (Stop, error) {
	// Where a function is inlined at the very start of the line, to enter it takes no move.
	if place, ok := a.newLineAt(a.call.pc()); ok && a.motion == Into && a.call.innermost && !slices.ContainsFunc(a.call.places, func(p source.Place) bool { return p.Scope == place.Scope }) {
		return a.done(place)
	}
	for {
		caller, hasCaller := a.callerOf(a.tid, a.call)
		stop, err := a.onwards(caller, hasCaller)
		if err != nil || stop.Reason != timeline.Stepped {
			return stop, err
		}
		if place, ok := a.entries[a.Regs().PC()]; ok {
			return a.done(place)
		}
		c, ok := a.ownCall(a.tid, func(c call) bool { return c.depth <= a.call.depth })
		switch {
		case !ok:
			return stop, nil
		case c.is(a.call) && c.function.tree == a.call.function.tree:
			c.places = a.call.places
		case hasCaller && c.is(caller):
			c.places = caller.places
		default: // An exception, a longjmp or a tail call has led here, and any line is a new one.
			c.places = nil
		}
		returned := a.motion == Out && c.innermost && c.places != nil && c.pc() == a.call.pc()
		a.call = c
		if place, ok := a.newLineAt(c.pc()); ok && c.innermost {
			return a.done(place)
		} else if returned {
			return a.done(c.places[len(c.places)-1])
		}
	}
}

// newLineAt returns the frame in which an instruction starts a line that ends the step.
func (a *advance) newLineAt(pc linux.Addr) (source.Place, bool) {
	from := a.call.places
	for i, place := range a.call.function.statements[pc] {
		known := i < len(from) && from[i].Scope == place.Scope
		switch {
		case !known && i > 0 && a.motion != Into && from != nil:
			return source.Place{}, false
		case known && sameLine(from[i], place):
		case a.isOwn(place):
			return place, true
		}
	}
	return source.Place{}, false
}

// onwards moves to the next instruction at which the step may be over, or must look where it is going.
func (a *advance) onwards(caller call, hasCaller bool) (Stop, error) {
	exits, returns, calls := a.exits()
	regs := &a.Thread(a.tid).Regs
	looks, unknown := a.unknown[regs.PC()]
	switch pc, in := regs.PC(), a.call.function.Insts[regs.PC()]; {
	case a.call.innermost && in != nil && in.Shape.Kind == patch.JumpIndirect:
		return a.lookAhead()
	case unknown && looks < mostLooks:
		a.unknown[pc]++
		return a.lookAhead()
	case slices.Contains(a.longjmps, pc):
		return a.throughLongjmp()
	case slices.Contains(a.setIP, pc):
		st := scene.InstOf(a.Space(), a.tid)
		handler, _ := st.Read(st.Argument(1))
		a.landing = linux.Addr(handler)
	case pc == a.landing:
		a.landing = 0
	}
	traps := a.trapsIn(a.call, exits...)
	if !hasCaller { // The step then ends in the library that started the thread.
		for c := range a.calls(a.tid) {
			if caller = c; c.depth < a.call.depth {
				break
			}
		}
	}
	if returns {
		traps = append(traps, a.trapsIn(caller, caller.pc())...)
	}
	var anywhere []linux.Addr
	if calls {
		anywhere = slices.Concat(a.setIP, a.longjmps)
	}
	if a.landing != 0 {
		anywhere = append(anywhere, a.landing)
	}
	for at := range a.entries {
		anywhere = append(anywhere, at)
	}
	for at, looks := range a.unknown {
		if looks < mostLooks {
			anywhere = append(anywhere, at)
		}
	}
	for _, at := range anywhere {
		traps = append(traps, timeline.Breakpoint{Addr: at})
	}
	stop, _, err := a.runTo(traps, func(c call) bool {
		return c.is(a.call) || c.depth < a.call.depth || slices.Contains(anywhere, c.pc())
	})
	return stop, err
}

// exits lists the instructions by which the step's call can leave its line. It also says whether it
// can return first, and whether it makes calls. For a step into those, it explores them.
func (a *advance) exits() (exits []linux.Addr, returns, calls bool) {
	f, start := a.call.function, a.call.pc()
	calls = !a.call.innermost
	if a.motion == Out && calls {
		return []linux.Addr{start}, false, true
	}
	follow := func(in *insn.Inst) []linux.Addr {
		returns, calls = returns || in.Shape.Kind == patch.Return, calls || in.IsCall()
		if a.motion == Into {
			a.exploreCall(f, in)
		}
		// What follows a call that never returns is another function.
		return slices.DeleteFunc(successors(in), func(to linux.Addr) bool { return to == in.Next() && !f.contains(to) })
	}
	from := []linux.Addr{start}
	if a.call.innermost && f.Insts[start] != nil {
		from = follow(f.Insts[start])
	}
	search(from, func(at linux.Addr) []linux.Addr {
		_, newLine := a.newLineAt(at)
		switch in := f.Insts[at]; {
		case !f.contains(at): // a tail call
			returns, calls = true, true
		case newLine || in == nil || in.Shape.Kind == patch.JumpIndirect:
			exits = append(exits, at)
		default:
			return follow(in)
		}
		return nil
	})
	return exits, returns, calls
}

// exploreCall notes where an instruction of f may enter the program's own code.
func (a *advance) exploreCall(f *function, in *insn.Inst) {
	switch kind, to := in.Shape.Kind, in.Shape.Target(in.PC); {
	case kind == patch.CallIndirect, kind == patch.JumpIndirect:
		a.unknown[in.PC] += 0
	case kind != patch.Call && (kind != patch.Jump && kind != patch.Branch || f.contains(to)):
	case a.inStub(to):
		a.unknown[in.PC] += 0
	default:
		a.explore(to)
	}
}

// explore looks through the templates and generics that are compiled into the program's own
// units, since they call its lambdas and closures. Other library code is stepped over.
func (a *advance) explore(entry linux.Addr) {
	if !a.inOwnUnit(entry) {
		return
	}
	f := a.functionAt(entry)
	if f == nil || a.explored[f] {
		return
	}
	a.explored[f] = true
	search([]linux.Addr{entry}, func(at linux.Addr) []linux.Addr {
		if i := slices.IndexFunc(f.statements[at], a.isOwn); i >= 0 {
			a.entries[at] = f.statements[at][i]
		} else if in := f.Insts[at]; in != nil && f.contains(at) {
			a.exploreCall(f, in)
			return successors(in)
		}
		return nil
	})
}

func (d *Debugger) isOwnUnit(m *source.Module, pc linux.Addr) bool {
	u := m.UnitAt(uint64(pc) - m.Bias)
	if u == nil || m.IsGo() {
		return u != nil && d.isOwn(d.Program().Places(pc)[0])
	}
	dir, _ := u.Entry.Val(dwarf.AttrCompDir).(string)
	name, _ := u.Entry.Val(dwarf.AttrName).(string)
	if !path.IsAbs(name) {
		name = path.Join(dir, name)
	}
	return d.isOwn(source.Place{Module: m, File: name, Line: 1})
}

// inStub recognises the procedure linkage table, and the loader's code that binds it.
func (d *Debugger) inStub(pc linux.Addr) bool {
	m := d.Program().ModuleAt(pc)
	return m != nil && m.ELF != nil && (strings.HasPrefix(path.Base(m.Name), "ld-linux") || slices.ContainsFunc(m.ELF.Sections, func(s *elf.Section) bool {
		return strings.HasPrefix(s.Name, ".plt") && uint64(pc)-m.Bias-s.Addr < s.Size
	}))
}

// lookAhead runs a call or a jump whose destination was not known, and explores that.
func (a *advance) lookAhead() (Stop, error) {
	stop, err := a.stepPastHandlers(false)
	if err != nil || stop.Reason != timeline.Stepped || a.motion != Into {
		return stop, err
	}
	for err == nil && stop.Reason == timeline.Stepped && a.inStub(a.Regs().PC()) {
		stop, err = a.stepPastHandlers(true)
	}
	if pc := a.Regs().PC(); err == nil && pc == a.Program().Entry(pc) {
		a.explore(pc)
	}
	return stop, err
}

// throughLongjmp steps until the stack has been cut.
func (a *advance) throughLongjmp() (stop Stop, err error) {
	for sp := a.Thread(a.tid).Regs.Rsp; ; {
		stop, err = a.stepPastHandlers(false)
		if err != nil || stop.Reason != timeline.Stepped {
			return stop, err
		}
		// From a handler's own stack, the jump may be to a lower address.
		if c := a.nthCall(a.tid, 0); a.Regs().Rsp > sp || a.resolve(&c) {
			return stop, nil
		}
	}
}

// stepPastHandlers runs the thread's next instruction, and before it any handlers of signals.
func (a *advance) stepPastHandlers(overCalls bool) (Stop, error) {
	for {
		from := a.nthCall(a.tid, 0)
		stop, err := a.instruction(a.tid, overCalls)
		if err != nil || stop.Reason != timeline.Stepped || !a.nthCall(stop.Tid, 1).Signal || a.nthCall(stop.Tid, 2).Regs != from.Regs {
			return stop, err
		}
		if stop, ended, err := a.runTo(a.trapsIn(from, from.pc()), from.is); ended {
			return stop, err
		}
	}
}
