package trail

import (
	"debug/elf"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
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
	want, _ := f.Inst().Read(c)
	for {
		f.moves++
		if f.moves > maxMoves {
			return nil, insn.Effect{}, errTooFar
		}
		if err := f.reverseToWriter(c, want); err != nil {
			return nil, insn.Effect{}, err
		}
		st := f.Inst()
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
	call := f.Innermost()
	if g := f.Code().GraphAt(call.Regs.PC()); g != nil && call.CFA != 0 && !f.inLinkageTable(call.Regs.PC()) {
		if ok, err := f.reverseInFunction(g, call, c, want); ok || err != nil {
			return err
		}
	}
	if ok, err := f.ReverseStep(); ok || err != nil {
		return err
	}
	return errBegin
}

// inLinkageTable reports whether pc is in the PLT. That has one set of unwind rules, but is no function, since calls enter it anywhere.
func (f *follower) inLinkageTable(pc linux.Addr) bool {
	m := f.Program().ModuleAt(pc)
	return m != nil && m.ELF != nil && slices.ContainsFunc(m.ELF.Sections, func(s *elf.Section) bool {
		return scene.HasPrefix(s.Name, ".plt", ".iplt") && uint64(pc)-m.Bias-s.Addr < s.Size
	})
}

func (f *follower) reverseInFunction(g *insn.Graph, call source.Activation, c insn.Loc, want uint64) (bool, error) {
	pc := call.Regs.PC()
	hasValue := func() bool { return f.hasValue(c, want) }
	if g.IsEntry(pc) {
		return f.toCall(call, hasValue)
	}
	// Calls preserve this register, unless a callee corrupts the copy that it saved, so the result is checked.
	if c.Bank.CalleeSaved(f.Arch()) && !f.InGo(pc) {
		if ok, err := f.tryReverseTo(f.BreakAll(g.LastWriters(pc, c.Bank, func(*insn.Inst) bool { return false }), call.CFA), hasValue); ok || err != nil {
			return ok, err
		}
	}
	clobbers := func(in *insn.Inst) bool { return !f.Code().Preserves(in, c.Bank, 2) }
	i := slices.IndexFunc(g.Preds[pc], func(in *insn.Inst) bool { return in.IsCall() && clobbers(in) })
	switch {
	case i < 0:
		return f.tryReverseTo(f.BreakAll(g.LastWriters(pc, c.Bank, clobbers), call.CFA), hasValue)
	case len(g.Preds[pc]) == 1 && len(g.Indirect) == 0:
		return f.toReturn(g.Preds[pc][i], call, hasValue)
	}
	return false, nil
}

// toCall goes from a function's entry to the call, if that led straight there.
func (f *follower) toCall(call source.Activation, hasValue func() bool) (bool, error) {
	to, _ := source.Word(f.Space(), f.ReturnSlot(call))
	g := f.Code().GraphAt(linux.Addr(to))
	if g == nil || f.ReturnSlot(call) != call.Regs.SP() {
		return false, nil
	}
	i := slices.IndexFunc(g.Preds[linux.Addr(to)], (*insn.Inst).IsCall)
	if i < 0 {
		return false, nil
	}
	return f.tryReverseTo([]timeline.Breakpoint{scene.BreakIf(g.Preds[linux.Addr(to)][i].PC, insn.RSP, uint64(call.CFA))}, func() bool {
		st := f.Inst()
		target, _ := st.Read(st.Target())
		if st.Shape.Kind == patch.Call {
			target = uint64(st.Shape.Target(st.PC))
		}
		return f.Code().ResolvePLT(linux.Addr(target)) == call.Regs.PC() && hasValue()
	})
}

// toReturn goes from just after a direct call to the callee's return.
func (f *follower) toReturn(in *insn.Inst, caller source.Activation, hasValue func() bool) (bool, error) {
	if in.Shape.Kind != patch.Call {
		return false, nil
	}
	g := f.Code().GraphAt(f.Code().ResolvePLT(in.Shape.Target(in.PC)))
	// The call ends the search if the callee left by a way that is not in its graph.
	stops := f.BreakAll([]linux.Addr{in.PC}, caller.CFA)
	if g == nil || stops == nil {
		return false, nil
	}
	for _, in := range g.Insts {
		if in.Shape.Kind == patch.Return {
			stops = append(stops, scene.BreakIf(in.PC, insn.RSP, uint64(caller.Regs.SP())-f.Word()))
		}
	}
	return f.tryReverseTo(stops, func() bool {
		st := f.Inst()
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
	stop, ok, err := f.ReverseContinue(timeline.Stops{Breakpoints: breakpoints})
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

// hasValue reports whether c has a value before or after the current instruction.
func (f *follower) hasValue(c insn.Loc, want uint64) bool {
	st := f.Inst()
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
func (f *follower) valueAfterStep(c insn.Loc) (uint64, bool) {
	d, err := f.Divert()
	if err != nil {
		return 0, false
	}
	defer d.Close()
	if stop, err := d.Run(f.Stop.Tid, true, nil); err != nil || stop.Reason != timeline.Stepped {
		return 0, false
	}
	return scene.InstOf(d.Space(), f.Stop.Tid).Read(c)
}
