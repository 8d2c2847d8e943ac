package trail

import (
	"cmp"
	"errors"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// ToSource follows a valid pointer back, through copies and offsets, until made reports that the thread is making
// it. If it cannot get that far, it stops at the earliest point at which it knows the pointer to have existed.
// It returns the pointer's value there.
func ToSource(s *scene.Scene, c insn.Loc, made func() bool) (value uint64, err error) {
	const most = 80
	f, errMade := newFollower(s, Options{}), lostError("")
	f.moves = maxMoves - most
	check := func(*insn.State) error {
		if !c.Bank.CalleeSaved(f.Arch()) && made() { // Any function may save and restore those.
			return errMade
		}
		return nil
	}
	for err == nil && c.Size == f.Word() {
		next, _ := f.Inst().Read(c)
		if !f.Program().Accessible(next) {
			break
		}
		value = next
		var e insn.Effect
		if c.Bank == insn.Memory {
			e, err = f.toStore(c)
		} else {
			_, e, err = f.toDefinition(c, check)
		}
		if err == nil && (c.Bank != insn.Memory || !f.isSpill(f.Inst(), e)) {
			err = check(nil)
		}
		if err == nil {
			c, err = f.pointerBehind(c, e)
		}
	}
	if _, lost := errors.AsType[lostError](err); lost {
		err = nil
	}
	return value, err
}

// toStore goes back to the instruction that last wrote c.
func (f *follower) toStore(c insn.Loc) (insn.Effect, error) {
	f.moves++
	if f.moves > maxMoves {
		return insn.Effect{}, errTooFar
	}
	if _, ok, err := f.ReverseContinue(timeline.Stops{Watchpoints: []timeline.Watchpoint{{Range: c.Span(), Writes: true}}}); !ok || err != nil {
		return insn.Effect{}, cmp.Or[error](err, errBegin)
	}
	e, _ := f.Inst().EffectOn(c)
	return e, nil
}

// pointerBehind returns the pointer from which the current instruction, whose effect on c is e, makes another.
func (f *follower) pointerBehind(c insn.Loc, e insn.Effect) (insn.Loc, error) {
	st := f.Inst()
	switch {
	case !e.To.Covers(c):
		return insn.Loc{}, nil
	case !e.Computed:
		return e.Source(c), nil
	case f.changedBy[st.PC] && st.Advances(c.Bank):
		return f.beforeLoop(c)
	case f.changedBy[st.PC]:
		return insn.Loc{}, nil
	}
	f.changedBy[st.PC] = true
	return Base(f.Scene, st.Inputs(c)), nil
}

// Base picks the term of a sum that is a valid pointer, if just one is.
func Base(s *scene.Scene, sum insn.Terms) insn.Loc {
	st := s.Inst()
	valid := func(c insn.Loc) bool {
		value, _ := st.Read(c)
		return c.Size == s.Word() && s.Program().Accessible(value)
	}
	switch a, b := valid(sum.A), valid(sum.B) && !sum.Scaled; {
	case a && !b:
		return sum.A
	case b && !a:
		return sum.B
	}
	return insn.Loc{}
}

// beforeLoop goes back over every pass of a loop that advances the pointer in c, and returns where that first came from.
func (f *follower) beforeLoop(c insn.Loc) (insn.Loc, error) {
	call := f.Innermost()
	g := f.Code().GraphAt(call.Regs.PC())
	if g == nil {
		return insn.Loc{}, nil
	}
	var others []linux.Addr
	clobbers := func(*insn.Inst) bool { return !c.Bank.CalleeSaved(f.Arch()) }
	advancing := []linux.Addr{call.Regs.PC()}
	for i := 0; i < len(advancing); i++ {
		for _, pc := range g.LastWriters(advancing[i], c.Bank, clobbers) {
			switch in := g.Insts[pc]; {
			case slices.Contains(advancing, pc) || slices.Contains(others, pc):
			case in != nil && in.Advances(c.Bank) && !g.IsEntry(pc):
				advancing = append(advancing, pc)
			default:
				others = append(others, pc)
			}
		}
	}
	if ok, err := f.tryReverseTo(f.BreakAll(others, call.CFA), func() bool { return true }); !ok || err != nil {
		return insn.Loc{}, err
	}
	if e, writes := f.Inst().EffectOn(c); writes {
		return f.pointerBehind(c, e)
	}
	return c, nil
}

// ToOutsider follows a word of some code's own bookkeeping back, for as long as inside reports that the thread is in
// that code. If it comes to a store from outside, it stops just before that, and returns what is written. Otherwise it returns nowhere.
// Of a computation's inputs it takes the largest, so what it finds is only a suspect.
func ToOutsider(s *scene.Scene, c insn.Loc, inside func() bool) (insn.Loc, error) {
	f := newFollower(s, Options{})
	for c.Bank != insn.Nowhere {
		var e insn.Effect
		var err error
		if c.Bank == insn.Memory {
			e, err = f.toStore(c)
		} else {
			_, e, err = f.toDefinition(c, func(*insn.State) error { return nil })
		}
		if _, lost := errors.AsType[lostError](err); lost {
			break
		}
		switch outside := err == nil && !inside(); {
		case err != nil:
			return insn.Loc{}, err
		case outside && c.Bank == insn.Memory && e.To.Overlaps(c):
			return c.Within(e.To), nil
		case outside && c.Bank == insn.Memory:
			return c, nil
		case outside:
			return insn.Loc{}, nil
		case e.Computed:
			c = f.largestInput(c)
		case e.To.Covers(c):
			c = e.Source(c)
		default:
			c = e.From
		}
	}
	return insn.Loc{}, nil
}

func (f *follower) largestInput(c insn.Loc) insn.Loc {
	st := f.Inst()
	if masked, ok := st.Unmasks(f.Program().Accessible); ok {
		return masked
	}
	inputs, _ := st.Sources(c)
	if len(inputs) == 0 {
		return insn.Loc{}
	}
	return slices.MaxFunc(inputs, func(a, b insn.Loc) int {
		x, _ := st.Read(a)
		y, _ := st.Read(b)
		return cmp.Compare(x, y)
	})
}
