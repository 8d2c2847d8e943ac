package explain

import (
	"fmt"

	"golang.org/x/arch/x86/x86asm"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// beginning says why the history of some memory ends.
func (f *follower) beginning(what string) error {
	if space := f.Space(); space.Forked && f.Event() <= space.First && max(f.From, f.Trace.First) <= space.First {
		return lostError(fmt.Sprintf("%s already held it when process %d forked this one", what, f.Process().Parent))
	}
	if f.noteWindow() {
		return lostError(what + " already held it when the window began")
	}
	return lostError(what + " already held it at the first event that can be searched")
}

// throughMemory goes back to the last write of c, and returns where that took the value from.
func (f *follower) throughMemory(c cell) (cell, error) {
	if f.moves++; f.moves > mostMoves {
		return cell{}, errTooFar
	}
	value, _ := f.state().read(c)
	name := f.variable(c, source.RegistersOf(f.Regs()))
	stop, ok, err := f.back(timeline.Stops{Watchpoints: []timeline.Watchpoint{{Range: c.span(), Writes: true}}})
	if err != nil {
		return cell{}, err
	}
	step := Step{Address: hex(c.start), Variable: name, New: hex(value)}
	if !ok && (stop.Reason != timeline.AtBegin || !f.history.fromExec) {
		return cell{}, f.beginning(label(c, name))
	}
	st := f.state()
	_, mapped := st.read(c)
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
	partial := byInstruction && !e.to.covers(c)
	if err := f.addStore(step, c, value, partial); err != nil || !byInstruction || partial {
		return cell{}, err
	}
	return f.stored(f.state(), c, e, value)
}

// addStore makes a step of the store, or the system call, that is about to leave a value in c.
func (f *follower) addStore(step Step, c cell, value uint64, partial bool) error {
	old, err := f.replaced(c, partial)
	if err != nil {
		return err
	}
	spoils := c.size == 8 && f.Program().Accessible(old) && !f.Program().Accessible(value)
	if f.untouchable = f.untouchable || spoils && f.isReturnAddress(c); spoils && !f.untouchable {
		if spoils, err = f.inUse(c, old); err != nil {
			return err
		}
	}
	if !f.settled && (spoils || f.untouchable) {
		f.spoiled, f.settled = len(f.report.Trail), f.untouchable
	}
	st := f.state()
	if step.Variable == "" {
		step.Variable = f.variable(c, source.RegistersOf(&st.cpu))
	}
	where := label(c, step.Variable)
	switch step.Kind, step.Old = Stored, hex(old); {
	case st.Op == x86asm.SYSCALL:
		step.Kind, step.Summary = ByCall, fmt.Sprintf("Thread %d's call %s wrote %s to %s", f.Stop.Tid, st.call(), number(value), where)
	case partial:
		step.Summary = fmt.Sprintf("Thread %d stored over a part of %s, which left %s there", f.Stop.Tid, where, number(value))
	default:
		step.Summary = fmt.Sprintf("Thread %d stored %s in %s", f.Stop.Tid, number(value), where)
	}
	if spoils {
		step.Summary += ", replacing the valid pointer " + hex(old)
	}
	if callee := f.backtrace(f.stack()).callee(); callee != "" && st.Op != x86asm.SYSCALL {
		step.Summary += fmt.Sprintf(", within %s", callee)
	}
	step.Summary += "."
	return f.add(step)
}

// beforeRemap finds where c was before the mremap that the thread is about to make.
func (f *follower) beforeRemap(c cell) (cell, error) {
	for cursor := f.Trace.EventsFrom(f.history.space, f.Event()+1); ; {
		e, err := cursor.Next()
		if err != nil {
			return cell{}, err
		}
		for _, op := range e.Ops {
			if offset := c.start - uint64(op.To); op.Kind == trace.OpRemap && e.Seq > f.Event() && offset < op.Offset {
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
	return f.copied(e.source(c), value)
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
