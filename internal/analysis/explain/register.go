package explain

import (
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/regnum"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/insn"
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
// passing is called at each instruction where it stops on the way.
func (f *follower) toDefinition(c insn.Loc, passing func(*insn.State) error) (*insn.State, insn.Effect, error) {
	want, _ := f.state().Read(c)
	for {
		f.moves++
		if f.moves > maxMoves {
			return nil, insn.Effect{}, errTooFar
		}
		if err := f.reverseToWriter(c, want); err != nil {
			return nil, insn.Effect{}, err
		}
		st := f.state()
		if e, ok := st.EffectOn(c); ok {
			return st, e, nil
		}
		if had, _ := st.Read(c); had != want {
			return st, insn.Effect{To: c, Computed: true}, nil
		}
		if err := passing(st); err != nil {
			return nil, insn.Effect{}, err
		}
	}
}

// reverseToWriter goes back over instructions that leave c alone, and over one more. A step
// backwards would do, but costs far more than a breakpoint and goes less far.
func (f *follower) reverseToWriter(c insn.Loc, want uint64) error {
	call := f.innermost()
	if g := f.code().GraphAt(call.Regs.PC()); g != nil && call.CFA != 0 {
		if ok, err := f.reverseInFunction(g, call, c, want); ok || err != nil {
			return err
		}
	}
	if ok, err := f.reverseStep(); ok || err != nil {
		return err
	}
	return errBegin
}

func (f *follower) reverseInFunction(g *insn.Graph, call source.Activation, c insn.Loc, want uint64) (bool, error) {
	pc := call.Regs.PC()
	hasValue := func() bool { return f.hasValue(c, want) }
	if g.IsEntry(pc) {
		return f.toCall(call, hasValue)
	}
	// Calls preserve this register, unless a callee corrupts the copy that it saved, so the result is checked.
	if c.Bank.CalleeSaved() && !f.inGo(pc) {
		if ok, err := f.tryReverseTo(f.breakAll(g.LastWriters(pc, c.Bank, func(*insn.Inst) bool { return false }), call.CFA), hasValue); ok || err != nil {
			return ok, err
		}
	}
	clobbers := func(in *insn.Inst) bool { return !f.code().Preserves(in, c.Bank, 2) }
	i := slices.IndexFunc(g.Preds[pc], func(in *insn.Inst) bool { return in.IsCall() && clobbers(in) })
	switch {
	case i < 0:
		return f.tryReverseTo(f.breakAll(g.LastWriters(pc, c.Bank, clobbers), call.CFA), hasValue)
	case len(g.Preds[pc]) == 1 && len(g.Indirect) == 0:
		return f.toReturn(g.Preds[pc][i], call, hasValue)
	}
	return false, nil
}

// toCall goes from a function's entry to the call, if that led straight there.
func (f *follower) toCall(call source.Activation, hasValue func() bool) (bool, error) {
	to, _ := source.Word(f.Space(), call.CFA-8)
	g := f.code().GraphAt(linux.Addr(to))
	if g == nil || call.CFA != call.Regs.SP()+8 {
		return false, nil
	}
	i := slices.IndexFunc(g.Preds[linux.Addr(to)], (*insn.Inst).IsCall)
	if i < 0 {
		return false, nil
	}
	return f.tryReverseTo([]timeline.Breakpoint{breakIf(g.Preds[linux.Addr(to)][i].PC, insn.RSP, uint64(call.CFA))}, func() bool {
		st := f.state()
		target, _ := st.Read(st.Target())
		if st.Shape.Kind == patch.Call {
			target = uint64(st.Shape.Target(st.PC))
		}
		return f.code().ResolvePLT(linux.Addr(target)) == call.Regs.PC() && hasValue()
	})
}

// toReturn goes from just after a direct call to the callee's return.
func (f *follower) toReturn(in *insn.Inst, caller source.Activation, hasValue func() bool) (bool, error) {
	if in.Shape.Kind != patch.Call {
		return false, nil
	}
	g := f.code().GraphAt(f.code().ResolvePLT(in.Shape.Target(in.PC)))
	// The call ends the search if the callee left by a way that is not in its graph.
	stops := f.breakAll([]linux.Addr{in.PC}, caller.CFA)
	if g == nil || stops == nil {
		return false, nil
	}
	for _, in := range g.Insts {
		if in.Shape.Kind == patch.Return {
			stops = append(stops, breakIf(in.PC, insn.RSP, uint64(caller.Regs.SP()-8)))
		}
	}
	return f.tryReverseTo(stops, func() bool {
		st := f.state()
		to, _ := st.Read(st.Target())
		return st.Shape.Kind == patch.Return && linux.Addr(to) == in.Next() && hasValue()
	})
}

// tryReverseTo runs back to the last of some breakpoints, and returns to the present unless that is accepted.
func (f *follower) tryReverseTo(breakpoints []timeline.Breakpoint, accept func() bool) (bool, error) {
	if len(breakpoints) == 0 || len(breakpoints) > probe.MaxProbes/2 {
		return false, nil
	}
	tid := f.Stop.Tid
	mark, err := f.Mark()
	if err != nil {
		return false, err
	}
	defer mark.Release()
	stop, ok, err := f.reverseContinue(timeline.Stops{Breakpoints: breakpoints})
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

// hasValue reports whether c has a value before or after the current instruction.
func (f *follower) hasValue(c insn.Loc, want uint64) bool {
	st := f.state()
	e, writes := st.EffectOn(c)
	switch {
	case st.Shape.Kind != patch.Plain && writes: // a system call or the like, which cannot be tried out
		return true
	case writes && !e.Computed && e.From.Bank != insn.Nowhere && e.To.Covers(c) && e.Source(c).Size == c.Size:
		c = e.Source(c)
	case writes || !st.Known():
		after, ok := f.valueAfterStep(c)
		return ok && after == want
	}
	had, _ := st.Read(c)
	return had == want
}

// valueAfterStep returns what c holds after the current instruction.
func (s *explainer) valueAfterStep(c insn.Loc) (uint64, bool) {
	d, err := s.Divert()
	if err != nil {
		return 0, false
	}
	defer d.Close()
	if stop, err := d.Run(s.Stop.Tid, true, nil); err != nil || stop.Reason != timeline.Stepped {
		return 0, false
	}
	return stateOf(d.Space(), s.Stop.Tid).Read(c)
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
	b, ok := map[uint64]insn.Bank{regnum.AMD64_Rsp: insn.RSP, regnum.AMD64_Rbp: insn.RBP, regnum.AMD64_Rbx: insn.RBX}[rules.CFA.Reg]
	if !ok {
		return timeline.Breakpoint{}, false
	}
	return breakIf(pc, b, uint64(cfa)-uint64(rules.CFA.Offset)), true
}

// breakIf makes a breakpoint that stops only while a register holds a value.
func breakIf(pc linux.Addr, register insn.Bank, value uint64) timeline.Breakpoint {
	var test probe.Test
	test.Reg(register.Number(), value)
	return timeline.Breakpoint{Addr: pc, Condition: test.Code()}
}

func (s *explainer) inGo(pc linux.Addr) bool {
	m := s.Program().ModuleAt(pc)
	return m != nil && m.GoFunction(uint64(pc)-m.Bias) != ""
}
