// Package trail follows a value backwards, through registers, memory, forks and pipes, to where it was made.
// Every step that it reports is something that happened, and it says so where it can go no further.
package trail

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/insn"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Each move backwards costs some tens of milliseconds, and each step a replay of its event.
const (
	maxMoves = 300
	maxSteps = 8
	// maxAnySteps is higher, since arithmetic and local variables count too.
	maxAnySteps = 24
)

// Options says what is known of a value. The zero value is for a pointer that has caused a fault.
type Options struct {
	// Any says that the value need not be a bad pointer, so that nothing tells a wrong input from a right one.
	Any bool
	// Float and Pointer, with Any, say what type it has.
	Float, Pointer bool
	// Shown, with Any, is the value as its type shows it, which tells whether it has a sign.
	Shown string
	// Both, with Any, is how many computations deep all inputs are followed. Beyond that, a trail ends at one that has several.
	Both int
	// Protected says that no store should change the memory being followed, as for a return address.
	// The first store found is then to blame.
	Protected bool
	// UnmappedAt is the event that took away the memory which the value points to, or 0.
	UnmappedAt trace.Seq
	// Accessed, if set, is told of each load and store of the value in this process, just before it happens.
	Accessed func(Access) error
}

// Access is a load or a store by the current instruction.
type Access struct {
	insn.Loc
	Writes bool
	// Site is that of a store which has a step.
	Site *scene.Site
}

// Trail is a value's history.
type Trail struct {
	// Steps has the latest first.
	Steps []Step
	// PredatesUnmap says that the pointer was valid when it was made, so that no step is to blame.
	PredatesUnmap bool
}

// follower traces one value back to where it was made.
type follower struct {
	*scene.Scene
	Options
	steps []Step
	moves int
	size  uint64 // of the value as it is now
	// changedBy holds the instructions that have changed the value. One that recurs is in a loop.
	changedBy map[linux.Addr]bool
	// corruptedAt is the index in the trail of the earliest store that corrupted a pointer, or -1.
	corruptedAt int
	// blameFixed is set once a store to protected memory has been found.
	blameFixed bool
}

func newFollower(s *scene.Scene, o Options) *follower {
	return &follower{Scene: s, Options: o, changedBy: map[linux.Addr]bool{}, corruptedAt: -1, size: s.Word()}
}

// Follow gives the history of the value that c has now, and blames a step of it. It leaves the scene somewhere
// in the past. After an error, the trail has what was found before.
func Follow(s *scene.Scene, c insn.Loc, o Options) (Trail, error) {
	f := newFollower(s, o)
	return f.finish(f.follow(c))
}

func (f *follower) finish(err error) (Trail, error) {
	if f.corruptedAt < 0 && f.Event() < f.UnmappedAt {
		return Trail{f.steps, true}, err
	}
	if i := f.blamed(); i >= 0 && i < len(f.steps) {
		f.steps[i].Blamed = true
	}
	return Trail{Steps: f.steps}, err
}

func (f *follower) follow(c insn.Loc) (err error) {
	for c.Bank != insn.Nowhere && err == nil {
		f.size = c.Size
		switch {
		case len(f.steps) >= maxAnySteps, len(f.steps) >= maxSteps && !f.Any:
			err = errTooFar
		case c.Bank == insn.Memory:
			c, err = f.throughMemory(c)
		default:
			c, err = f.throughRegister(c)
		}
	}
	return f.settle(err)
}

// settle turns the reason for which the trail was lost into its last step.
func (f *follower) settle(err error) error {
	if lost, ok := errors.AsType[lostError](err); ok {
		f.steps, err = append(f.steps, Step{Kind: Unknown, Summary: "The value cannot be followed further: " + string(lost) + "."}), nil
	}
	return err
}

// blamed prefers the earliest store that corrupted a pointer. Next, for any value, comes the computation
// that made it; then the earliest store, and then the origin. It returns -1 if no step is to blame.
func (f *follower) blamed() int {
	if f.corruptedAt >= 0 {
		return f.corruptedAt
	}
	stored, first, latest := -1, -1, -1
	for i, step := range f.steps {
		if step.Site != nil {
			latest = i
		}
		switch {
		case f.Any && (step.Kind == Computed || step.Kind == Constant):
			return latest
		case step.Kind == Unknown:
			return -1
		case step.Kind == Stored:
			stored = i
		case first < 0 && step.Site != nil && step.Kind != Forked:
			first = i
		}
	}
	if stored >= 0 {
		return stored
	}
	return first
}

// add appends a step to the trail, with the current position and backtrace.
func (f *follower) add(step Step) (err error) {
	step.Site, err = f.Site()
	if err == nil {
		f.steps = append(f.steps, step)
	}
	return err
}

// origin adds the step at which a value is made. It leaves out the backtrace if the last one has the same line.
func (f *follower) origin(kind StepKind, format string, args ...any) error {
	step := Step{Kind: kind, Summary: fmt.Sprintf(format, args...)}
	if f.onLastLine() {
		f.steps = append(f.steps, step)
		return nil
	}
	return f.add(step)
}

func (f *follower) onLastLine() bool {
	for _, step := range slices.Backward(f.steps) {
		if step.Site != nil {
			last, here := step.Site.Backtrace.Own(), f.Backtrace(f.Stack()).Own()
			return last.Line != 0 && last.File == here.File && last.Line == here.Line
		}
	}
	return false
}

func (f *follower) throughRegister(c insn.Loc) (insn.Loc, error) {
	value, _ := f.Inst().Read(c)
	if c.Bank == insn.Vector+15 && value == 0 && f.InGo(f.Regs().PC()) { // Go keeps this register zero
		return insn.Loc{}, f.origin(Constant, "The value is the constant 0.")
	}
	st, e, err := f.toDefinition(c, func(st *insn.State) error { return f.noteReturn(st, c, value) })
	switch {
	case errors.Is(err, errBegin) && f.atFork():
		return insn.Loc{}, f.beforeFork(c, value)
	case err != nil:
		return insn.Loc{}, err
	case st.IsSyscall():
		return insn.Loc{}, f.add(Step{Kind: ByCall, Summary: fmt.Sprintf("The value %s is the result of %s.", f.number(value), describeCall(st))})
	case e.Computed:
		return f.throughArithmetic(st, c, value)
	case e.From.Bank == insn.Nowhere:
		return insn.Loc{}, f.origin(Constant, "The value is the constant %s.", f.number(value))
	case e.To.Covers(c):
		return f.copied(e.Source(c), value)
	case e.To.Start == c.Start && st.Extends(e):
		return f.copied(e.From, value)
	}
	return insn.Loc{}, f.origin(Computed, "The value %s is put together from parts.", f.number(value))
}

// noteReturn adds a step where a system library hands the value to the program.
func (f *follower) noteReturn(st *insn.State, c insn.Loc, value uint64) error {
	if st.Shape.Kind != patch.Return || c.Bank != insn.RAX || !f.IsSystemLibrary(f.Program().ModuleAt(st.PC)) {
		return nil
	}
	if to, _ := st.Read(st.Target()); f.IsSystemLibrary(f.Program().ModuleAt(linux.Addr(to))) {
		return nil
	}
	callee := f.Backtrace(f.Stack()).Callee()
	return f.add(Step{Kind: Returned, New: scene.Hex(value), Summary: fmt.Sprintf("A call of %s returned %s.", callee, f.number(value))})
}

// copied goes on to the source of a copy, having checked that it holds the value.
func (f *follower) copied(from insn.Loc, value uint64) (insn.Loc, error) {
	st := f.Inst()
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
		value, _ := f.Inst().Read(c)
		return insn.Loc{}, f.origin(Constant, "The value %s is read from constant data, at %s.", f.number(value), f.Describe(c))
	}
	return c, f.accessed(Access{Loc: c})
}

func (f *follower) accessed(a Access) error {
	if f.Accessed == nil {
		return nil
	}
	return f.Accessed(a)
}

func describeCall(st *insn.State) string { return st.Syscall().FormatCall() }

// number shows the value that is being followed.
func (f *follower) number(v uint64) string {
	if !f.Float && f.Shown != "" && (f.Shown == fmt.Sprint(v) || f.Shown == fmt.Sprint(int64(v<<(64-8*f.size))>>(64-8*f.size))) {
		return f.Shown
	}
	return f.show(v, f.size, f.Float)
}

// show gives what may be an address in hex, and other numbers in decimal.
func (f *follower) show(v, size uint64, float bool) string {
	n := int64(v)
	if (f.Any || f.Word() == 4) && size == 4 && int32(v) > -1<<24 {
		n = int64(int32(v))
	}
	switch {
	case float && size == 8:
		return fmt.Sprint(math.Float64frombits(v))
	case float && size == 4:
		return fmt.Sprint(math.Float32frombits(uint32(v)))
	case f.Any && size == 1 && ' ' <= v && v <= '~':
		return fmt.Sprintf("%d (%q)", v, rune(v))
	case -4096 < n && n < 4096, f.Any && -1<<40 < n && n < 1<<40 && (size != f.Word() || !f.Program().Accessible(v)):
		return fmt.Sprint(n)
	}
	return scene.Hex(v)
}
