package explain

import (
	"errors"
	"slices"

	"golang.org/x/arch/x86/x86asm"
)

// throughArithmetic picks the input that is to blame for a bad result, if there is just one.
func (f *follower) throughArithmetic(st *state, c cell, value uint64) (cell, error) {
	text, pc := st.String(), st.pc
	if f.adjusted[pc] {
		return cell{}, f.origin(Computed, "The value comes from a loop, which changes it on each pass (%s).", text)
	}
	f.adjusted[pc] = true
	to, from := st.operand(0), st.operand(1)
	_, immediate := st.Args[1].(x86asm.Imm)
	var input cell
	var err error
	switch mem, _ := st.Args[1].(x86asm.Mem); {
	case st.isString():
		input = c
	case !to.overlaps(c):
	case st.Op == x86asm.LEA:
		input, err = f.suspect(st, registerCell(mem.Base), registerCell(mem.Index), mem.Scale > 1)
		input.size = min(input.size, to.size)
	case st.Op == x86asm.ADD && !immediate:
		input, err = f.suspect(st, to, from, false)
	case st.Op == x86asm.IMUL && st.Args[2] != nil:
		input = from
	case st.Op == x86asm.INC, st.Op == x86asm.DEC, immediate && slices.Contains([]x86asm.Op{x86asm.ADD, x86asm.SUB, x86asm.SHL}, st.Op),
		immediate && st.Op == x86asm.AND && st.Args[1].(x86asm.Imm) < 0: // aligning
		input = to
	}
	before, _ := f.state().read(input)
	switch {
	case err != nil:
		return cell{}, err
	case input.bank == nowhere && st.Op == x86asm.LEA && st.Args[1].(x86asm.Mem).Base == x86asm.RIP:
		return cell{}, f.origin(Constant, "The value is a fixed address, %s.", f.describe(cell{memory, value, 1}))
	case input.bank == nowhere:
		return cell{}, f.origin(Computed, "The value %s is computed (%s), and reprise cannot tell which input was wrong.", number(value), text)
	case input.size == 8 && f.Program().Accessible(before):
		return cell{}, f.origin(Computed, "The value %s is computed from the valid pointer %s (%s).", number(value), hex(before), text)
	}
	return f.loaded(input)
}

// suspect picks the part of a sum that makes it a bad address: the offset if the pointer is valid,
// and otherwise the pointer. It returns nowhere if it cannot tell which is which.
func (f *follower) suspect(st *state, a, b cell, scaled bool) (cell, error) {
	first, _ := st.read(a)
	second, _ := st.read(b)
	switch validA, validB := a.size == 8 && f.Program().Accessible(first), b.size == 8 && f.Program().Accessible(second) && !scaled; {
	case a.bank == nowhere:
		return b, nil
	case b.bank == nowhere || a == b:
		return a, nil
	case validA && validB:
		return cell{}, nil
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
		return cell{}, errors.Join(errA, errB)
	case offsetA:
		return b, errors.Join(errA, errB)
	}
	return a, errors.Join(errA, errB)
}

// isOffset reports whether a register's value was made in a way that no pointer is.
func (f *follower) isOffset(c cell) (is bool, err error) {
	if c.bank == memory || c.size < 8 {
		return c.size < 8, nil
	}
	err = f.aside(func() error {
		for {
			st, e, err := f.toDefinition(c, func(*state) error { return nil })
			if _, lost := errors.AsType[lostError](err); lost {
				return nil
			} else if err != nil {
				return err
			}
			if !e.computed && e.to.covers(c) && e.from.bank > memory {
				c = e.source(c)
				continue
			}
			mem, _ := st.Args[1].(x86asm.Mem)
			_, immediate := st.Args[1].(x86asm.Imm)
			counts := immediate && st.Args[1] == x86asm.Imm(1) && st.Op == x86asm.ADD || st.Op == x86asm.INC
			is = counts || e.to.size < 8 && e.from.bank != nowhere || e.to.size < 8 && e.computed || st.Op == x86asm.SHL || st.Op == x86asm.IMUL ||
				st.Op == x86asm.LEA && mem.Base == 0
			return nil
		}
	})
	return is, err
}
