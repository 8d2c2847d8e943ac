package explain

import (
	"errors"
	"fmt"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Each move backwards costs some tens of milliseconds, and each step a replay of its event.
const (
	mostMoves = 300
	mostSteps = 8
)

// follower traces one value back to where it was made.
type follower struct {
	*explainer
	moves int
	// adjusted holds the instructions that have changed the value. One that recurs is in a loop.
	adjusted map[linux.Addr]bool
	// spoiled is the index in the trail of the earliest store that spoiled a pointer, or -1.
	spoiled int
	// untouchable says that no store may change the memory being followed, as for a return address. The first one found then settles the blame.
	untouchable, settled bool
	// revoked is the event that took away the memory which the value points to, or 0.
	revoked trace.Seq
}

func (s *explainer) newFollower() *follower {
	return &follower{explainer: s, adjusted: map[linux.Addr]bool{}, spoiled: -1}
}

func (s *explainer) follow(c cell) error { return s.newFollower().follow(c) }

// follow adds the history of the value that c has now, and blames a step of it.
func (f *follower) follow(c cell) error {
	var err error
	for c.bank != nowhere && err == nil {
		switch {
		case len(f.report.Trail) >= mostSteps:
			err = errTooFar
		case c.bank == memory:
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

// blame prefers the earliest store that spoiled a pointer, then the earliest store, and then the origin.
func (f *follower) blame() {
	trail, i := f.report.Trail, f.spoiled
	if i < 0 && f.Event() < f.revoked { // the pointer was made while it was good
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

// add makes the present a step of the trail.
func (f *follower) add(step Step) (err error) {
	if step.Site, err = f.site(); err == nil {
		f.report.Trail = append(f.report.Trail, step)
	}
	return err
}

// origin ends the trail at the present, unless that is the line of the last store.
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

func (f *follower) throughRegister(c cell) (cell, error) {
	value, _ := f.state().read(c)
	if c.bank == vector+15 && value == 0 && f.inGo(f.Regs().PC()) { // Go keeps this register zero
		return cell{}, f.origin(Constant, "The value is the constant 0.")
	}
	st, e, err := f.toDefinition(c, func(st *state) error { return f.noteReturn(st, c, value) })
	switch {
	case err != nil:
		return cell{}, err
	case st.Op == x86asm.SYSCALL:
		return cell{}, f.add(Step{Kind: ByCall, Summary: fmt.Sprintf("The value %s is the result of %s.", number(value), st.call())})
	case e.computed:
		return f.throughArithmetic(st, c, value)
	case e.from.bank == nowhere:
		return cell{}, f.origin(Constant, "The value is the constant %s.", number(value))
	case e.to.covers(c):
		return f.copied(e.source(c), value)
	case e.to.start == c.start && (e.to.size >= 4 || st.Op != x86asm.MOV): // it is widened
		return f.copied(e.from, value)
	}
	return cell{}, f.origin(Computed, "The value %s is put together from parts.", number(value))
}

// noteReturn adds a step where a system library hands the value to the program.
func (f *follower) noteReturn(st *state, c cell, value uint64) error {
	if st.shape.Kind != patch.Return || c.bank != rax || !f.inSystem(f.Program().ModuleAt(st.pc)) {
		return nil
	}
	if to, _ := st.read(st.target()); f.inSystem(f.Program().ModuleAt(linux.Addr(to))) {
		return nil
	}
	callee := f.backtrace(f.stack()).callee()
	return f.add(Step{Kind: Returned, New: hex(value), Summary: fmt.Sprintf("A call of %s returned %s.", callee, number(value))})
}

// copied goes on to the source of a copy, having checked that it holds the value.
func (f *follower) copied(from cell, value uint64) (cell, error) {
	st := f.state()
	if had, ok := st.read(from); !ok || had != value&(1<<(8*from.size)-1) {
		return cell{}, lostError(fmt.Sprintf("reprise cannot tell what %q did with it", st.String()))
	}
	return f.loaded(from)
}

// loaded ends the trail at memory that nothing can have written.
func (f *follower) loaded(c cell) (cell, error) {
	if c.bank != memory {
		return c, nil
	}
	if symbol, _ := f.Program().SymbolAt(linux.Addr(c.start)); symbol.Name == "runtime.zeroVal" {
		return cell{}, f.origin(Constant, "The value is the zero value that Go gives for a key that a map lacks.")
	}
	if f.Program().ReadOnly(linux.Addr(c.start)) {
		value, _ := f.state().read(c)
		return cell{}, f.origin(Constant, "The value %s is read from constant data, at %s.", number(value), f.describe(c))
	}
	return c, nil
}

func (st *state) call() string { return linux.FormatCall(st.cpu.Rax, st.cpu.Args(), nil) }

// number shows small numbers in decimal, and what may be addresses in hex.
func number(v uint64) string {
	if n := int64(v); -4096 < n && n < 4096 {
		return fmt.Sprint(n)
	}
	return hex(v)
}
