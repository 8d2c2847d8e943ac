package explain

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// historyEnds says why the history of some memory ends.
func (f *follower) historyEnds(what string) error {
	if space := f.Space(); space.Forked && f.Event() <= space.First && max(f.From, f.Trace.First) <= space.First {
		return lostError(fmt.Sprintf("%s already held it when process %d forked this one", what, f.Process().Parent))
	}
	if f.noteWindow() {
		return lostError(what + " already held it when the window began")
	}
	return lostError(what + " already held it at the first event that can be searched")
}

// throughMemory goes back to the last write of c, and returns where that took the value from.
func (f *follower) throughMemory(c insn.Loc) (insn.Loc, error) {
	f.moves++
	if f.moves > maxMoves {
		return insn.Loc{}, errTooFar
	}
	value, _ := f.state().Read(c)
	name := f.variable(c, source.RegistersOf(f.Regs()))
	stop, ok, err := f.reverseContinue(timeline.Stops{Watchpoints: []timeline.Watchpoint{{Range: c.Span(), Writes: true}}})
	if err != nil {
		return insn.Loc{}, err
	}
	step := Step{Address: hex(c.Start), Variable: name, New: hex(value)}
	if !ok && (stop.Reason != timeline.AtBegin || !f.history.fromExec) {
		return insn.Loc{}, f.historyEnds(label(step.Address, name))
	}
	st := f.state()
	_, mapped := st.Read(c)
	if ok && !mapped && st.IsSyscall() && st.Regs.Rax == unix.SYS_MREMAP {
		return f.beforeRemap(c)
	}
	if !ok || !mapped {
		step.Kind, step.Summary = Unwritten, fmt.Sprintf("Nothing stored to %s: it had held %s since its memory was mapped.", label(step.Address, name), number(value))
		f.report.Trail = append(f.report.Trail, step)
		return insn.Loc{}, nil
	}
	e, byInstruction := st.EffectOn(c)
	if byInstruction && f.isSpill(st, e) {
		return f.stored(st, c, e, value)
	}
	if !byInstruction && !st.IsSyscall() && st.Known() {
		return insn.Loc{}, lostError(fmt.Sprintf("%s was written by the delivery of a signal, or by another process", label(step.Address, name)))
	}
	partial := byInstruction && !e.To.Covers(c)
	if err := f.addStore(step, c, value, partial); err != nil || !byInstruction || partial {
		return insn.Loc{}, err
	}
	return f.stored(f.state(), c, e, value)
}

// addStore makes a step of the store, or the system call, that is about to leave a value in c.
func (f *follower) addStore(step Step, c insn.Loc, value uint64, partial bool) error {
	old, err := f.replaced(c, partial)
	if err != nil {
		return err
	}
	corrupts := c.Size == 8 && f.Program().Accessible(old) && !f.Program().Accessible(value)
	f.protected = f.protected || corrupts && f.isReturnAddress(c)
	if corrupts && !f.protected {
		if corrupts, err = f.inUse(c, old); err != nil {
			return err
		}
	}
	if !f.blameFixed && (corrupts || f.protected) {
		f.corruptedAt, f.blameFixed = len(f.report.Trail), f.protected
	}
	st := f.state()
	if step.Variable == "" {
		step.Variable = f.variable(c, source.RegistersOf(&st.Regs))
	}
	where := label(step.Address, step.Variable)
	step.Kind, step.Old = Stored, hex(old)
	switch {
	case st.IsSyscall():
		step.Kind, step.Summary = ByCall, fmt.Sprintf("Thread %d's call %s wrote %s to %s", f.Stop.Tid, describeCall(st), number(value), where)
	case partial:
		step.Summary = fmt.Sprintf("Thread %d stored over a part of %s, which left %s there", f.Stop.Tid, where, number(value))
	default:
		step.Summary = fmt.Sprintf("Thread %d stored %s in %s", f.Stop.Tid, number(value), where)
	}
	if corrupts {
		step.Summary += ", replacing the valid pointer " + hex(old)
	}
	if callee := f.backtrace(f.stack()).callee(); callee != "" && !st.IsSyscall() {
		step.Summary += fmt.Sprintf(", within %s", callee)
	}
	step.Summary += "."
	return f.add(step)
}

// beforeRemap finds where c was before the mremap that the thread is about to make.
func (f *follower) beforeRemap(c insn.Loc) (insn.Loc, error) {
	for cursor := f.Trace.EventsFrom(f.history.space, f.Event()+1); ; {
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
		return insn.Loc{}, f.origin(Computed, "The value %s is put together from parts, in %s.", number(value), f.describe(c))
	case e.Computed:
		return f.throughArithmetic(st, c, value)
	case e.From.Bank == insn.Nowhere:
		return insn.Loc{}, f.origin(Constant, "The value is the constant %s.", number(value))
	}
	return f.copied(e.Source(c), value)
}

// isSpill reports whether a store only keeps a value in the thread's own frame, as for a local variable or an argument.
func (f *follower) isSpill(st *insn.State, e insn.Effect) bool {
	call := f.innermost()
	if e.To.Overlaps(insn.Mem(uint64(call.CFA)-8, 8)) {
		return false
	}
	return st.StoresInFrame(call.CFA) || f.inGo(st.PC) && f.backtrace(f.stack()).has("runtime.copystack")
}
