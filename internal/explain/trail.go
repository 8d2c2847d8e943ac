package explain

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Each move backwards costs some tens of milliseconds, and each step a replay of its event.
const (
	mostMoves = 300
	mostSteps = 8
)

// follower traces one value back to where it was made.
type follower struct {
	*session
	moves int
	// adjusted holds the instructions that have changed the value. One that recurs is in a loop.
	adjusted map[linux.Addr]bool
	// spoiled is the index in the trail of the earliest store that spoiled a pointer, or -1.
	spoiled int
	// revoked is the event that took away the memory which the value points to, or 0.
	revoked trace.Seq
}

func (s *session) newFollower() *follower {
	return &follower{session: s, adjusted: map[linux.Addr]bool{}, spoiled: -1}
}

func (s *session) follow(c cell) error { return s.newFollower().follow(c) }

// follow adds the history of the value that c has now, and blames a step of it.
func (f *follower) follow(c cell) error {
	s := f.session
	var err error
	for c.bank != nowhere && err == nil {
		switch {
		case len(s.report.Trail) >= mostSteps:
			err = errTooFar
		case c.bank == memory:
			c, err = f.throughMemory(c)
		default:
			c, err = f.throughRegister(c)
		}
	}
	if lost, ok := errors.AsType[lostError](err); ok {
		s.report.Trail, err = append(s.report.Trail, Step{Kind: Unknown, Summary: "The value cannot be followed further: " + string(lost) + "."}), nil
	}
	f.blame()
	return err
}

// blame prefers the earliest store that spoiled a pointer, then the earliest store, and then the origin.
func (f *follower) blame() {
	trail, i := f.report.Trail, f.spoiled
	if i < 0 && f.tl.Event() < f.revoked { // the pointer was made while it was good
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
	if i >= 0 {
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
	if c.bank == vector+15 && value == 0 && f.inGo(f.regs().PC()) { // Go keeps this register zero
		return cell{}, f.origin(Constant, "The value is the constant 0.")
	}
	st, e, err := f.toDefinition(c)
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
		return f.loaded(e.source(c))
	case e.to.start == c.start && (e.to.size >= 4 || st.Op != x86asm.MOV): // it is widened
		return f.loaded(e.from)
	}
	return cell{}, f.origin(Computed, "The value %s is put together from parts.", number(value))
}

// loaded ends the trail at memory that nothing can have written.
func (f *follower) loaded(c cell) (cell, error) {
	if m := f.program().MappingAt(linux.Addr(c.start)); c.bank == memory && m != nil && m.File != "" && f.program().ReadOnly(linux.Addr(c.start)) {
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

// valid reports whether a value points to memory that the program can use.
func (s *session) valid(v uint64) bool {
	m := s.program().MappingAt(linux.Addr(v))
	return m != nil && m.Prot != 0
}

// throughArithmetic picks the input that is to blame for a bad result, if there is just one.
func (f *follower) throughArithmetic(st *state, c cell, value uint64) (cell, error) {
	text, pc := st.instruction.String(), st.pc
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
		return cell{}, f.origin(Constant, "The value is the address of %s.", f.describe(cell{memory, value, 1}))
	case input.bank == nowhere:
		return cell{}, f.origin(Computed, "The value %s is computed (%s), and reprise cannot tell which input was wrong.", number(value), text)
	case input.size == 8 && f.valid(before):
		return cell{}, f.origin(Computed, "The value %s is computed from the valid pointer %s (%s).", number(value), hex(before), text)
	}
	return f.loaded(input)
}

// suspect picks the part of a sum that makes it a bad address: the offset if the pointer is valid,
// and otherwise the pointer. It returns nowhere if it cannot tell which is which.
func (f *follower) suspect(st *state, a, b cell, scaled bool) (cell, error) {
	first, _ := st.read(a)
	second, _ := st.read(b)
	switch validA, validB := a.size == 8 && f.valid(first), b.size == 8 && f.valid(second) && !scaled; {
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
			st, e, err := f.toDefinition(c)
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

func (f *follower) throughMemory(c cell) (cell, error) {
	if f.moves++; f.moves > mostMoves {
		return cell{}, errTooFar
	}
	value, _ := f.state().read(c)
	name := f.variable(c, source.RegistersOf(f.regs()))
	stop, ok, err := f.back(timeline.Stops{Watchpoints: []timeline.Watchpoint{{Range: c.span()}}})
	if err != nil {
		return cell{}, err
	}
	step := Step{Address: hex(c.start), Variable: name, New: hex(value)}
	if !ok && (stop.Reason != timeline.AtBegin || !f.history.fromExec) {
		return cell{}, errBegin
	}
	st := f.state()
	old, mapped := st.read(c)
	if ok && !mapped && st.Op == x86asm.SYSCALL && st.cpu.Rax == unix.SYS_MREMAP {
		return f.beforeRemap(c)
	}
	if !ok || !mapped {
		step.Kind, step.Summary = Unwritten, fmt.Sprintf("Nothing stored to %s: it had held %s since its memory was mapped.", label(c, name), number(value))
		f.report.Trail = append(f.report.Trail, step)
		return cell{}, nil
	}
	e, byInstruction := st.effectOn(c)
	if byInstruction && f.isSpill(st, e) {
		return f.stored(st, c, e, value)
	}
	if !byInstruction && st.Op != x86asm.SYSCALL && st.Op != 0 {
		return cell{}, lostError(fmt.Sprintf("%s was written by the delivery of a signal, or by another process", label(c, name)))
	}
	old, spoils, err := f.overwritten(c, old, value)
	if err != nil {
		return cell{}, err
	}
	st = f.state()
	if step.Variable == "" {
		step.Variable = f.variable(c, source.RegistersOf(f.regs()))
	}
	partial := byInstruction && !e.to.covers(c)
	where := label(c, step.Variable)
	switch step.Kind, step.Old = Stored, hex(old); {
	case st.Op == x86asm.SYSCALL:
		step.Kind, step.Summary = ByCall, fmt.Sprintf("Thread %d's call %s wrote %s to %s", f.tid, st.call(), number(value), where)
	case partial:
		step.Summary = fmt.Sprintf("Thread %d stored over a part of %s, which left %s there", f.tid, where, number(value))
	default:
		step.Summary = fmt.Sprintf("Thread %d stored %s in %s", f.tid, number(value), where)
	}
	if spoils {
		step.Summary += ", replacing the valid pointer " + hex(old)
	}
	if step.Summary += "."; spoils || partial {
		f.spoiled = len(f.report.Trail)
	}
	if err := f.add(step); err != nil || !byInstruction || partial {
		return cell{}, err
	}
	return f.stored(st, c, e, value)
}

// beforeRemap finds where c was before the mremap that the thread is about to make.
func (f *follower) beforeRemap(c cell) (cell, error) {
	for cursor := f.trace.EventsFrom(f.history.space, f.tl.Event()+1); ; {
		e, err := cursor.Next()
		if err != nil {
			return cell{}, err
		}
		for _, op := range e.Ops {
			if offset := c.start - uint64(op.To); op.Kind == trace.OpRemap && e.Seq > f.tl.Event() && offset < op.Offset {
				if offset >= op.Len {
					return cell{}, f.origin(Constant, "The value is 0, as in all the memory that this call added.")
				}
				return cell{memory, uint64(op.Addr) + offset, c.size}, nil
			}
		}
	}
}

// stored goes on from a store to its source.
func (f *follower) stored(st *state, c cell, e effect, value uint64) (cell, error) {
	switch {
	case !e.to.covers(c):
		return cell{}, f.origin(Computed, "The value %s is put together from parts, in %s.", number(value), f.describe(c))
	case e.computed:
		return f.throughArithmetic(st, c, value)
	case e.from.bank == nowhere:
		return cell{}, f.origin(Constant, "The value is the constant %s.", number(value))
	}
	return f.loaded(e.source(c))
}

// isSpill reports whether a store only keeps a value in the thread's own frame, as for a local variable or an argument.
func (f *follower) isSpill(st *state, e effect) bool {
	call := f.innermost()
	if e.to.overlaps(cell{memory, uint64(call.CFA) - 8, 8}) {
		return false
	}
	mem, _ := st.Args[0].(x86asm.Mem)
	inFrame := st.cpu.Rsp <= st.cpu.Rbp && st.cpu.Rbp+16 == uint64(call.CFA)
	if st.Op == x86asm.PUSH || st.Op == x86asm.CALL || mem.Index == 0 && (mem.Base == x86asm.RSP || mem.Base == x86asm.RBP && inFrame) {
		return true
	}
	return f.inGo(st.pc) && f.backtrace(f.stack()).has("runtime.copystack")
}

// has reports whether any frame is in a function whose name ends with one of the given ones.
func (b Backtrace) has(functions ...string) bool {
	return slices.ContainsFunc(b, func(f Frame) bool {
		return slices.ContainsFunc(functions, func(name string) bool { return strings.HasSuffix(f.Function, name) })
	})
}

// overwritten says what the present store replaces in c, and whether that is a valid pointer in use.
func (f *follower) overwritten(c cell, old, value uint64) (_ uint64, spoils bool, err error) {
	if c.size != 8 || f.valid(value) {
		return old, false, nil
	}
	calls := f.stack().calls
	toEntry := func(i int, stops timeline.Stops) (timeline.Stop, bool, error) {
		b, ok := f.breakIn(f.program().Entry(calls[i].At), calls[i].CFA)
		if !ok {
			return timeline.Stop{}, false, nil
		}
		stops.Breakpoints = append(stops.Breakpoints, b)
		return f.back(stops)
	}
	// Functions such as memcpy may store to the same bytes twice.
	if inner := f.program().Frames(calls[0]); !f.valid(old) && f.isLibraryFrame(inner[len(inner)-1]) {
		err = f.aside(func() error {
			_, ok, err := toEntry(0, timeline.Stops{})
			if atEntry, mapped := f.state().read(c); ok && mapped {
				old = atEntry
			}
			return err
		})
	}
	if err != nil || !f.valid(old) {
		return old, false, err
	}
	const redZone = 128
	for i, call := range calls {
		if at := linux.Addr(c.start); at+redZone < calls[0].Regs.SP() || at >= call.CFA-8 || call.CFA == 0 {
			if at == call.CFA-8 {
				break // its return address
			}
			continue
		}
		// A frame starts out with whatever earlier calls left there.
		spoils = true
		err = f.aside(func() error {
			for changes := (timeline.Stops{Watchpoints: []timeline.Watchpoint{{Range: c.span()}}}); ; {
				had, _ := f.state().read(c)
				stop, ok, err := toEntry(i, changes)
				if spoils = ok && stop.Reason == timeline.AtWatchpoint; !spoils || had == old || err != nil {
					return err
				}
			}
		})
		return old, spoils, err
	}
	return old, true, nil
}
