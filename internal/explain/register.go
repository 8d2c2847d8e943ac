package explain

import (
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/regnum"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/patch"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/timeline"
)

// lostError ends a trail that cannot be followed. It completes "It cannot be followed further: ".
type lostError string

func (e lostError) Error() string { return string(e) }

const (
	errBegin  lostError = "it comes from before the process, or the range of events, began"
	errTooFar lostError = "it has been passed on too many times"
)

// toDefinition goes back to just before the instruction that gave a register its present value.
//
// No hardware watches registers, and a loop may have run for seconds since. So it
// breaks on the few instructions of this call that could have done it, and runs backwards.
func (f *follower) toDefinition(c cell) (*state, effect, error) {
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
	}
}

// retreat goes back over instructions that leave c alone, and over one more.
func (f *follower) retreat(c cell, want uint64) error {
	call := f.innermost()
	pc, g := call.Regs.PC(), f.graphAt(call.Regs.PC())
	isGo := f.inGo(pc)
	// A callee may still damage the copy that it saved, so the first try is checked.
	for _, trusting := range []bool{c.bank.calleeSaved() && !isGo, false} {
		if g == nil || call.CFA == 0 {
			break
		}
		clobbers := func(in *instruction) bool { return !trusting && (c.bank.calleeSaved() || !f.leaves(in, c.bank, 2)) }
		justEntered := g.starts[pc] || len(g.before[pc]) == 0 && len(g.indirect) == 0
		if justEntered || slices.ContainsFunc(g.before[pc], func(in *instruction) bool {
			return (in.shape.Kind == patch.Call || in.shape.Kind == patch.CallIndirect) && clobbers(in)
		}) {
			break
		}
		if ok, err := f.leap(g.frontier(pc, c.bank, clobbers), call.CFA, c, want); ok || err != nil {
			return err
		}
		if !trusting {
			break
		}
	}
	if ok, err := f.stepBack(); ok || err != nil {
		return err
	}
	return errBegin
}

// leap runs back to the last of some instructions in the call with the given CFA.
// It stays where it is if that does not account for c's value.
func (f *follower) leap(frontier []linux.Addr, cfa linux.Addr, c cell, want uint64) (bool, error) {
	var stops timeline.Stops
	for _, pc := range frontier {
		b, ok := f.breakIn(pc, cfa)
		if !ok {
			return false, nil
		}
		stops.Breakpoints = append(stops.Breakpoints, b)
	}
	if len(frontier) == 0 || len(frontier) > probe.MaxProbes/2 {
		return false, nil
	}
	tid := f.tid
	mark, err := f.tl.Mark()
	if err != nil {
		return false, err
	}
	defer mark.Release()
	stop, ok, err := f.back(stops)
	if err != nil {
		return false, err
	}
	if !ok && stop.Reason != timeline.AtBegin {
		return false, errBegin
	}
	if ok && f.yields(c, want) {
		return true, nil
	}
	_, err = f.moved(f.tl.Goto(mark))
	f.tid = tid
	return false, err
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
func (s *session) tryOut(c cell) (uint64, bool) {
	d, err := s.tl.Divert()
	if err != nil {
		return 0, false
	}
	defer d.Close()
	if stop, err := d.Run(s.tid, true, nil); err != nil || stop.Reason != timeline.Stepped {
		return 0, false
	}
	thread := d.Space().Threads[s.tid]
	xstate, _ := d.Space().Xstate(thread) // without it, the cell cannot be read
	return readCell(c, d.Space(), &thread.Regs, xstate)
}

// breakIn makes a breakpoint for one call of a function: no other thread or recursion has its CFA.
func (s *session) breakIn(pc, cfa linux.Addr) (timeline.Breakpoint, bool) {
	m := s.program().ModuleAt(pc)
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

func (s *session) inGo(pc linux.Addr) bool {
	m := s.program().ModuleAt(pc)
	return m != nil && m.GoFunction(uint64(pc)-m.Bias) != ""
}
