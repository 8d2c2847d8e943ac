package trail

import (
	"errors"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// throughArithmetic picks the input that is to blame for a bad result, if there is just one.
func (f *follower) throughArithmetic(st *insn.State, c insn.Loc, value uint64) (insn.Loc, error) {
	text, pc := st.String(), st.PC
	if f.changedBy[pc] {
		return insn.Loc{}, f.origin(Computed, "The value comes from a loop, which changes it on each pass (%s).", text)
	}
	f.changedBy[pc] = true
	if f.Any {
		return f.throughComputation(st, c, value)
	}
	if masked, ok := st.Unmasks(f.Program().Accessible); ok {
		return f.loaded(masked)
	}
	terms := st.Inputs(c)
	input, err := f.suspect(st, terms)
	input.Size = min(input.Size, terms.Width)
	before, _ := f.Inst().Read(input)
	switch {
	case err != nil:
		return insn.Loc{}, err
	case input.Bank == insn.Nowhere && st.LoadsFixedAddress(f.Program()):
		return insn.Loc{}, f.origin(Constant, "The value is a fixed address, %s.", f.Describe(insn.Mem(value, 1)))
	case input.Bank == insn.Nowhere:
		return insn.Loc{}, f.origin(Computed, "The value %s is computed (%s), and reprise cannot tell which input was wrong.", f.number(value), text)
	case input.Size == f.Word() && f.Program().Accessible(before):
		return insn.Loc{}, f.origin(Computed, "The value %s is computed from the valid pointer %s (%s).", f.number(value), scene.Hex(before), text)
	}
	return f.loaded(input)
}

// Suspect picks the register that is to blame for the address of an access by the current instruction.
// It returns nowhere if it cannot tell.
func Suspect(s *scene.Scene, a insn.Access) (insn.Loc, error) {
	return newFollower(s, Options{}).suspect(s.Inst(), a.Terms())
}

// suspect picks the part of a sum that makes it a bad address: the offset if the pointer is valid,
// and otherwise the pointer. It returns nowhere if it cannot tell which is which.
func (f *follower) suspect(st *insn.State, sum insn.Terms) (insn.Loc, error) {
	a, b, scaled := sum.A, sum.B, sum.Scaled
	first, _ := st.Read(a)
	second, _ := st.Read(b)
	switch validA, validB := a.Size == f.Word() && f.Program().Accessible(first), b.Size == f.Word() && f.Program().Accessible(second) && !scaled; {
	case a.Bank == insn.Nowhere:
		return b, nil
	case b.Bank == insn.Nowhere || a == b:
		return a, nil
	case validA && validB:
		return insn.Loc{}, nil
	case validA && second == 0, validB && first != 0:
		return a, nil
	case validA, validB:
		return b, nil
	case scaled:
		return a, nil
	}
	offsetA, errA := f.isOffset(a)
	offsetB, errB := f.isOffset(b)
	switch {
	case offsetA == offsetB:
		return insn.Loc{}, errors.Join(errA, errB)
	case offsetA:
		return b, errors.Join(errA, errB)
	}
	return a, errors.Join(errA, errB)
}

// isOffset reports whether a register's value was made in a way that no pointer is.
func (f *follower) isOffset(c insn.Loc) (is bool, err error) {
	if c.Bank == insn.Memory || c.Size < f.Word() {
		return c.Size < f.Word(), nil
	}
	err = f.LookAround(func() error {
		for {
			st, e, err := f.toDefinition(c, func(*insn.State) error { return nil })
			if _, lost := errors.AsType[lostError](err); lost {
				return nil
			} else if err != nil {
				return err
			}
			if !e.Computed && e.To.Covers(c) && e.From.Bank > insn.Memory {
				c = e.Source(c)
				continue
			}
			is = st.MakesIndex(e)
			return nil
		}
	})
	return is, err
}
