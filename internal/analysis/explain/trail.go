package explain

import (
	"errors"
	"fmt"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/insn"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Each move backwards costs some tens of milliseconds, and each step a replay of its event.
const (
	maxMoves = 300
	maxSteps = 8
)

// follower traces one value back to where it was made.
type follower struct {
	*explainer
	moves int
	// changedBy holds the instructions that have changed the value. One that recurs is in a loop.
	changedBy map[linux.Addr]bool
	// corruptedAt is the index in the trail of the earliest store that corrupted a pointer, or -1.
	corruptedAt int
	// protected says that no store should change the memory being followed, as for a return address.
	// The first store found is then to blame, and sets blameFixed.
	protected, blameFixed bool
	// unmappedAt is the event that took away the memory which the value points to, or 0.
	unmappedAt trace.Seq
}

func (s *explainer) newFollower() *follower {
	return &follower{explainer: s, changedBy: map[linux.Addr]bool{}, corruptedAt: -1}
}

// follow adds the history of the value that c has now, and blames a step of it.
func (f *follower) follow(c insn.Loc) error {
	var err error
	for c.Bank != insn.Nowhere && err == nil {
		switch {
		case len(f.report.Trail) >= maxSteps:
			err = errTooFar
		case c.Bank == insn.Memory:
			c, err = f.throughMemory(c)
		default:
			c, err = f.throughRegister(c)
		}
	}
	if lost, ok := errors.AsType[lostError](err); ok {
		f.report.Trail, err = append(f.report.Trail, Step{Kind: Unknown, Summary: "The value cannot be followed further: " + string(lost) + "."}), nil
	}
	f.blame()
	return err
}

// blame prefers the earliest store that corrupted a pointer, then the earliest store, and then the origin.
func (f *follower) blame() {
	trail, i := f.report.Trail, f.corruptedAt
	if i < 0 && f.Event() < f.unmappedAt { // The pointer was valid when it was made, so the unmapping is to blame.
		f.report.Earlier[0].Blamed = true
		return
	}
	if i < 0 && len(trail) > 0 && trail[len(trail)-1].Kind != Unknown {
		for j, step := range trail {
			if step.Kind == Stored || i < 0 && step.Site != nil {
				i = j
			}
		}
	}
	if i >= 0 && i < len(trail) {
		trail[i].Blamed = true
	}
}

// add appends a step to the trail, with the current position and backtrace.
func (f *follower) add(step Step) (err error) {
	step.Site, err = f.site()
	if err == nil {
		f.report.Trail = append(f.report.Trail, step)
	}
	return err
}

// origin adds the last step of the trail. It leaves out the backtrace if the previous step has the same line.
func (f *follower) origin(kind StepKind, format string, args ...any) error {
	step := Step{Kind: kind, Summary: fmt.Sprintf(format, args...)}
	if trail := f.report.Trail; len(trail) > 0 {
		last, here := trail[len(trail)-1].Site.Backtrace.Own(), f.backtrace(f.stack()).Own()
		if last.Line != 0 && last.File == here.File && last.Line == here.Line {
			f.report.Trail = append(trail, step)
			return nil
		}
	}
	return f.add(step)
}

func (f *follower) throughRegister(c insn.Loc) (insn.Loc, error) {
	value, _ := f.state().Read(c)
	if c.Bank == insn.Vector+15 && value == 0 && f.inGo(f.Regs().PC()) { // Go keeps this register zero
		return insn.Loc{}, f.origin(Constant, "The value is the constant 0.")
	}
	st, e, err := f.toDefinition(c, func(st *insn.State) error { return f.noteReturn(st, c, value) })
	switch {
	case err != nil:
		return insn.Loc{}, err
	case st.IsSyscall():
		return insn.Loc{}, f.add(Step{Kind: ByCall, Summary: fmt.Sprintf("The value %s is the result of %s.", number(value), describeCall(st))})
	case e.Computed:
		return f.throughArithmetic(st, c, value)
	case e.From.Bank == insn.Nowhere:
		return insn.Loc{}, f.origin(Constant, "The value is the constant %s.", number(value))
	case e.To.Covers(c):
		return f.copied(e.Source(c), value)
	case e.To.Start == c.Start && st.Extends(e):
		return f.copied(e.From, value)
	}
	return insn.Loc{}, f.origin(Computed, "The value %s is put together from parts.", number(value))
}

// noteReturn adds a step where a system library hands the value to the program.
func (f *follower) noteReturn(st *insn.State, c insn.Loc, value uint64) error {
	if st.Shape.Kind != patch.Return || c.Bank != insn.RAX || !f.isSystemLibrary(f.Program().ModuleAt(st.PC)) {
		return nil
	}
	if to, _ := st.Read(st.Target()); f.isSystemLibrary(f.Program().ModuleAt(linux.Addr(to))) {
		return nil
	}
	callee := f.backtrace(f.stack()).callee()
	return f.add(Step{Kind: Returned, New: hex(value), Summary: fmt.Sprintf("A call of %s returned %s.", callee, number(value))})
}

// copied goes on to the source of a copy, having checked that it holds the value.
func (f *follower) copied(from insn.Loc, value uint64) (insn.Loc, error) {
	st := f.state()
	if had, ok := st.Read(from); !ok || had != value&(1<<(8*from.Size)-1) {
		return insn.Loc{}, lostError(fmt.Sprintf("reprise cannot tell what %q did with it", st.String()))
	}
	return f.loaded(from)
}

// loaded ends the trail if c is memory that nothing can have written. Otherwise it returns c.
func (f *follower) loaded(c insn.Loc) (insn.Loc, error) {
	if c.Bank != insn.Memory {
		return c, nil
	}
	if symbol, _ := f.Program().SymbolAt(linux.Addr(c.Start)); symbol.Name == "runtime.zeroVal" {
		return insn.Loc{}, f.origin(Constant, "The value is the zero value that Go gives for a key that a map lacks.")
	}
	if f.Program().ReadOnly(linux.Addr(c.Start)) {
		value, _ := f.state().Read(c)
		return insn.Loc{}, f.origin(Constant, "The value %s is read from constant data, at %s.", number(value), f.describe(c))
	}
	return c, nil
}

func describeCall(st *insn.State) string { return linux.FormatCall(st.Regs.Rax, st.Regs.Args(), nil) }

// number shows small numbers in decimal, and what may be addresses in hex.
func number(v uint64) string {
	if n := int64(v); -4096 < n && n < 4096 {
		return fmt.Sprint(n)
	}
	return hex(v)
}
