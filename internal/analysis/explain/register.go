package explain

import (
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/regnum"
	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// lostError ends a trail that cannot be followed. It completes "It cannot be followed further: ".
type lostError string

func (e lostError) Error() string { return string(e) }

const (
	errBegin  lostError = "it was in a register at the first event that can be searched"
	errTooFar lostError = "it has been passed on too many times"
)

// toDefinition goes back to just before the instruction that gave a register its present value.
//
// No hardware watches registers, and a loop may have run for seconds since. So it
// breaks on the few instructions of this call that could have done it, and runs backwards.
// passing is told of each instruction that it stops at on the way.
func (f *follower) toDefinition(c cell, passing func(*state) error) (*state, effect, error) {
	want, _ := f.state().read(c)
	for {
		if f.moves++; f.moves > mostMoves {
			return nil, effect{}, errTooFar
		}
		if err := f.retreat(c, want); err != nil {
			return nil, effect{}, err
		}
		st := f.state()
		if e, ok := st.effectOn(c); ok {
			return st, e, nil
		}
		if had, _ := st.read(c); had != want {
			return st, effect{to: c, computed: true}, nil
		}
		if err := passing(st); err != nil {
			return nil, effect{}, err
		}
	}
}

// retreat goes back over instructions that leave c alone, and over one more. A step
// backwards would do, but costs far more than a breakpoint and goes less far.
func (f *follower) retreat(c cell, want uint64) error {
	call := f.innermost()
	if g := f.graphAt(call.Regs.PC()); g != nil && call.CFA != 0 {
		if ok, err := f.retreatIn(g, call, c, want); ok || err != nil {
			return err
		}
	}
	if ok, err := f.stepBack(); ok || err != nil {
		return err
	}
	return errBegin
}

func (f *follower) retreatIn(g *graph, call source.Activation, c cell, want uint64) (bool, error) {
	pc := call.Regs.PC()
	yields := func() bool { return f.yields(c, want) }
	if g.isWayIn(pc) {
		return f.toCall(call, yields)
	}
	// A callee may still damage the copy that it saved, so the result is checked.
	if c.bank.calleeSaved() && !f.inGo(pc) {
		if ok, err := f.leap(f.breakAll(g.frontier(pc, c.bank, func(*instruction) bool { return false }), call.CFA), yields); ok || err != nil {
			return ok, err
		}
	}
	clobbers := func(in *instruction) bool { return !f.leaves(in, c.bank, 2) }
	i := slices.IndexFunc(g.before[pc], func(in *instruction) bool { return in.isCall() && clobbers(in) })
	switch {
	case i < 0:
		return f.leap(f.breakAll(g.frontier(pc, c.bank, clobbers), call.CFA), yields)
	case len(g.before[pc]) == 1 && len(g.indirect) == 0:
		return f.toReturn(g.before[pc][i], call, yields)
	}
	return false, nil
}

// toCall goes from a function's entry to the call, if that led straight there.
func (f *follower) toCall(call source.Activation, yields func() bool) (bool, error) {
	to, _ := source.Word(f.Space(), call.CFA-8)
	g := f.graphAt(linux.Addr(to))
	if g == nil || call.CFA != call.Regs.SP()+8 {
		return false, nil
	}
	i := slices.IndexFunc(g.before[linux.Addr(to)], (*instruction).isCall)
	if i < 0 {
		return false, nil
	}
	var test probe.Test
	test.Reg(int(rsp-rax), uint64(call.CFA))
	return f.leap([]timeline.Breakpoint{{Addr: g.before[linux.Addr(to)][i].pc, Condition: test.Code()}}, func() bool {
		st := f.state()
		target, _ := st.read(st.target())
		if st.shape.Kind == patch.Call {
			target = uint64(st.shape.Target(st.pc))
		}
		return f.pastStub(linux.Addr(target)) == call.Regs.PC() && yields()
	})
}

// toReturn goes from just after a direct call to the callee's return.
func (f *follower) toReturn(in *instruction, caller source.Activation, yields func() bool) (bool, error) {
	if in.shape.Kind != patch.Call {
		return false, nil
	}
	g := f.graphAt(f.pastStub(in.shape.Target(in.pc)))
	// The call ends the search if the callee left by a way that is not in its graph.
	stops := f.breakAll([]linux.Addr{in.pc}, caller.CFA)
	if g == nil || stops == nil {
		return false, nil
	}
	var test probe.Test
	test.Reg(int(rsp-rax), uint64(caller.Regs.SP()-8))
	for _, in := range g.code {
		if in.shape.Kind == patch.Return {
			stops = append(stops, timeline.Breakpoint{Addr: in.pc, Condition: test.Code()})
		}
	}
	return f.leap(stops, func() bool {
		st := f.state()
		to, _ := st.read(st.target())
		return st.shape.Kind == patch.Return && linux.Addr(to) == in.next() && yields()
	})
}

// pastStub returns where a linker's stub leads, and any other address as it is.
func (s *explainer) pastStub(pc linux.Addr) linux.Addr {
	in, _ := decode(s.Space().Peek(pc, patch.MaxLen), pc)
	if in.Op == x86asm.NOP {
		in, _ = decode(s.Space().Peek(in.next(), patch.MaxLen), in.next())
	}
	if mem, _ := in.Args[0].(x86asm.Mem); in.Op == x86asm.JMP && mem.Base == x86asm.RIP {
		to, _ := source.Word(s.Space(), in.next()+linux.Addr(int32(mem.Disp)))
		return linux.Addr(to)
	}
	return pc
}

// leap runs back to the last of some breakpoints, and returns to the present unless that is accepted.
func (f *follower) leap(breakpoints []timeline.Breakpoint, accept func() bool) (bool, error) {
	if len(breakpoints) == 0 || len(breakpoints) > probe.MaxProbes/2 {
		return false, nil
	}
	tid := f.Stop.Tid
	mark, err := f.Mark()
	if err != nil {
		return false, err
	}
	defer mark.Release()
	stop, ok, err := f.back(timeline.Stops{Breakpoints: breakpoints})
	switch {
	case err != nil:
		return false, err
	case !ok && stop.Reason != timeline.AtBegin:
		return false, errBegin
	case ok && accept():
		return true, nil
	}
	_, err = f.Goto(mark)
	f.Stop.Tid = tid
	return false, err
}

// breakAll is breakIn for several instructions. It returns nil unless it can break on them all.
func (s *explainer) breakAll(pcs []linux.Addr, cfa linux.Addr) (all []timeline.Breakpoint) {
	for _, pc := range pcs {
		b, ok := s.breakIn(pc, cfa)
		if !ok {
			return nil
		}
		all = append(all, b)
	}
	return all
}

// yields reports whether c has a value before or after the present instruction.
func (f *follower) yields(c cell, want uint64) bool {
	st := f.state()
	e, writes := st.effectOn(c)
	switch {
	case st.shape.Kind != patch.Plain && writes: // a system call or the like, which cannot be tried out
		return true
	case writes && !e.computed && e.from.bank != nowhere && e.to.covers(c) && e.source(c).size == c.size:
		c = e.source(c)
	case writes || st.Op == 0:
		after, ok := f.tryOut(c)
		return ok && after == want
	}
	had, _ := st.read(c)
	return had == want
}

// tryOut returns what c holds after the present instruction.
func (s *explainer) tryOut(c cell) (uint64, bool) {
	d, err := s.Divert()
	if err != nil {
		return 0, false
	}
	defer d.Close()
	if stop, err := d.Run(s.Stop.Tid, true, nil); err != nil || stop.Reason != timeline.Stepped {
		return 0, false
	}
	thread := d.Space().Threads[s.Stop.Tid]
	xstate, _ := d.Space().Xstate(thread) // without it, the cell cannot be read
	return readCell(c, d.Space(), &thread.Regs, xstate)
}

// breakIn makes a breakpoint for one call of a function: no other thread or recursion has its CFA.
func (s *explainer) breakIn(pc, cfa linux.Addr) (timeline.Breakpoint, bool) {
	m := s.Program().ModuleAt(pc)
	if m == nil {
		return timeline.Breakpoint{}, false
	}
	rules := m.Rules(uint64(pc) - m.Bias)
	if rules == nil || rules.CFA.Rule != frame.RuleCFA {
		return timeline.Breakpoint{}, false
	}
	b, ok := map[uint64]bank{regnum.AMD64_Rsp: rsp, regnum.AMD64_Rbp: rbp, regnum.AMD64_Rbx: rbx}[rules.CFA.Reg]
	var test probe.Test
	if ok {
		test.Reg(int(b-rax), uint64(cfa)-uint64(rules.CFA.Offset))
	}
	return timeline.Breakpoint{Addr: pc, Condition: test.Code()}, ok
}

func (s *explainer) inGo(pc linux.Addr) bool {
	m := s.Program().ModuleAt(pc)
	return m != nil && m.GoFunction(uint64(pc)-m.Bias) != ""
}
