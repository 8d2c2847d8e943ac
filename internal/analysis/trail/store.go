package trail

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// historyEnds says why the history of some memory ends.
func (f *follower) historyEnds(what string) error {
	if f.NoteWindow() {
		return lostError(what + " already held it when the window began")
	}
	return lostError(what + " already held it at the first event that can be searched")
}

// fromExec reports whether history begins with the program, and not with a fork or a snapshot.
func (f *follower) fromExec() bool {
	space, origin := f.Space(), f.Trace.Origin
	return !space.Forked && space.Pid == f.Process().Pid && (origin == nil || origin.Image(space.ID) == nil)
}

// throughMemory goes back to the last write of c, and returns where that took the value from.
func (f *follower) throughMemory(c insn.Loc) (insn.Loc, error) {
	f.moves++
	if f.moves > maxMoves {
		return insn.Loc{}, errTooFar
	}
	value, _ := f.Inst().Read(c)
	name := f.Variable(c, source.RegistersOf(f.Regs()))
	stop, ok, err := f.ReverseContinue(timeline.Stops{Watchpoints: []timeline.Watchpoint{{Range: c.Span(), Writes: true}}})
	if err != nil {
		return insn.Loc{}, err
	}
	step := Step{Address: scene.Hex(c.Start), Variable: name, New: scene.Hex(value)}
	if _, mapped := f.Inst().Read(c); !ok && mapped && f.atFork() {
		return insn.Loc{}, f.beforeFork(c, value)
	}
	if !ok && (stop.Reason != timeline.AtBegin || !f.fromExec()) {
		return insn.Loc{}, f.historyEnds(scene.Label(step.Address, name))
	}
	st := f.Inst()
	_, mapped := st.Read(c)
	if ok && !mapped && st.IsSyscall() && st.Syscall().Call() == unix.SYS_MREMAP {
		return f.beforeRemap(c)
	}
	if !ok || !mapped {
		step.Kind, step.Summary = Unwritten, fmt.Sprintf("Nothing stored to %s: it had held %s since its memory was mapped.", scene.Label(step.Address, name), f.number(value))
		f.steps = append(f.steps, step)
		return insn.Loc{}, nil
	}
	e, byInstruction := st.EffectOn(c)
	if byInstruction && f.isSpill(st, e) && !f.assigns(c) {
		return f.stored(st, c, e, value)
	}
	if !byInstruction && f.byRequest(c) {
		step.Kind = ByCall
		step.Summary = fmt.Sprintf("An asynchronous request wrote %s to %s, and had completed when thread %d came here.",
			f.number(value), scene.Label(step.Address, name), f.Stop.Tid)
		return insn.Loc{}, f.add(step)
	}
	if !byInstruction && !st.IsSyscall() && st.Known() {
		return insn.Loc{}, lostError(fmt.Sprintf("%s was written by the delivery of a signal, or by another process", scene.Label(step.Address, name)))
	}
	partial := byInstruction && !e.To.Covers(c)
	written := c
	if partial {
		written = c.Within(e.To)
	}
	if err := f.addStore(step, c, value, partial); err != nil {
		return insn.Loc{}, err
	}
	if err := f.accessed(Access{written, true, f.steps[len(f.steps)-1].Site}); err != nil || partial {
		return insn.Loc{}, err
	}
	if !byInstruction {
		return insn.Loc{}, f.beforeReceipt(c, value)
	}
	return f.stored(f.Inst(), c, e, value)
}

// byRequest reports whether the write of c that is about to be made is that of a request to io_uring or AIO.
func (f *follower) byRequest(c insn.Loc) bool {
	points := 0
	for step, err := range steps.All(f.Trace, f.Event()+1) {
		if err != nil {
			break
		}
		e := step.Event
		if e.Seq <= f.Event() || e.Space != f.Space().ID {
			continue
		}
		if step.ByAgent || e.Point != trace.Here {
			points++
		}
		if points > 1 { // the program has run on
			break
		}
		for _, op := range e.Ops {
			if op.Kind == trace.OpWrite && linux.Span(op.Addr, uint64(len(op.Data))).Overlaps(c.Span()) {
				return op.CompletesIn(c.Span())
			}
		}
	}
	return false
}

// addStore makes a step of the store, or the system call, that is about to leave a value in c.
func (f *follower) addStore(step Step, c insn.Loc, value uint64, partial bool) (err error) {
	old, _ := f.Inst().Read(c)
	isPointer := !f.Any || f.Pointer
	if isPointer {
		if old, err = f.replaced(c, partial); err != nil {
			return err
		}
	}
	corrupts := isPointer && c.Size == f.Word() && f.Program().Accessible(old) && !f.Program().Accessible(value)
	f.Protected = f.Protected || corrupts && f.isReturnAddress(c)
	if corrupts && !f.Protected {
		if corrupts, err = f.inUse(c, old); err != nil {
			return err
		}
	}
	if !f.blameFixed && (corrupts || f.Protected) {
		f.corruptedAt, f.blameFixed = len(f.steps), f.Protected
	}
	st := f.Inst()
	if step.Variable == "" {
		step.Variable = f.Variable(c, source.RegistersOf(&st.Regs))
	}
	b := f.Backtrace(f.Stack())
	where := b.Label(step.Address, step.Variable)
	step.Kind, step.Old = Stored, scene.Hex(old)
	switch {
	case st.IsSyscall():
		step.Kind, step.Summary = ByCall, fmt.Sprintf("Thread %d's call %s wrote %s to %s", f.Stop.Tid, describeCall(st), f.number(value), where)
	case partial:
		step.Summary = fmt.Sprintf("Thread %d stored over a part of %s, which left %s there", f.Stop.Tid, where, f.number(value))
	default:
		step.Summary = fmt.Sprintf("Thread %d stored %s in %s", f.Stop.Tid, f.number(value), where)
	}
	if corrupts {
		step.Summary += ", replacing the valid pointer " + scene.Hex(old)
	}
	if callee := b.Callee(); callee != "" && !st.IsSyscall() {
		step.Summary += fmt.Sprintf(", within %s", callee)
	}
	step.Summary += "."
	return f.add(step)
}

// beforeRemap finds where c was before the mremap that the thread is about to make.
func (f *follower) beforeRemap(c insn.Loc) (insn.Loc, error) {
	for cursor := f.Trace.EventsFrom(f.Space().ID, f.Event()+1); ; {
		e, err := cursor.Next()
		if err != nil {
			return insn.Loc{}, err
		}
		for _, op := range e.Ops {
			if offset := c.Start - uint64(op.To); op.Kind == trace.OpRemap && e.Seq > f.Event() && offset < op.Offset {
				if offset >= op.Len {
					return insn.Loc{}, f.origin(Constant, "The value is 0, as in all the memory that this call added.")
				}
				return insn.Mem(uint64(op.Addr)+offset, c.Size), nil
			}
		}
	}
}

// stored returns the source of a store, or ends the trail if there is none to follow.
func (f *follower) stored(st *insn.State, c insn.Loc, e insn.Effect, value uint64) (insn.Loc, error) {
	switch {
	case !e.To.Covers(c):
		return insn.Loc{}, f.origin(Computed, "The value %s is put together from parts, in %s.", f.number(value), f.Describe(c))
	case e.Computed:
		return f.throughArithmetic(st, c, value)
	case e.From.Bank == insn.Nowhere:
		return insn.Loc{}, f.origin(Constant, "The value is the constant %s.", f.number(value))
	}
	return f.copied(e.Source(c), value)
}

// assigns reports whether a store to the frame is worth a step: it sets a variable of a value that may be anything.
func (f *follower) assigns(c insn.Loc) bool {
	st := f.Inst()
	return f.Any && f.Backtrace(f.Stack()).Callee() == "" && f.Variable(c, source.RegistersOf(&st.Regs)) != ""
}

// isSpill reports whether a store only keeps a value in the thread's own frame, as for a local variable or an argument.
func (f *follower) isSpill(st *insn.State, e insn.Effect) bool {
	call := f.Innermost()
	if e.To.Overlaps(insn.Mem(uint64(f.ReturnSlot(call)), f.Word())) {
		return false
	}
	return st.StoresInFrame(call.CFA) || f.InGo(st.PC) && f.Backtrace(f.Stack()).Has("runtime.copystack")
}
