package debugger

import (
	"iter"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// owner is what a stack belongs to: a thread, or a goroutine, which moves between threads.
type owner struct {
	tid       trace.Tid
	goroutine linux.Addr // its runtime.g
}

// call is one call of a function, which no other thread and no recursion shares.
type call struct {
	source.Activation
	owner owner
	// depth grows towards the innermost call. It is measured from the stack's base for Go, whose stacks move.
	depth     int64
	innermost bool
	// function is nil unless the call has a frame in the program's own code.
	function *function
	// places are its frames, from the outermost to the innermost of the program's own.
	places []source.Place
}

// ownerOf also returns the address that depths are measured from.
func (d *Debugger) ownerOf(tid trace.Tid) (o owner, base linux.Addr) {
	stackHi := d.Word() // in runtime.g
	if d.executable().IsGo() {
		g, _ := source.Word(d.Space(), linux.Addr(d.Thread(tid).Regs.ThreadPointer()-d.Word()))
		if hi, ok := source.Word(d.Space(), linux.Addr(g+stackHi)); ok {
			return owner{goroutine: linux.Addr(g)}, linux.Addr(hi)
		}
	}
	return owner{tid: tid}, 0
}

// calls walks a thread's stack outwards. It reads no debug information: resolve does that.
func (d *Debugger) calls(tid trace.Tid) iter.Seq[call] {
	return func(yield func(call) bool) {
		o, base := d.ownerOf(tid)
		innermost := true
		for a := range d.Program().Activations(d.Space(), source.RegistersOf(&d.Thread(tid).Regs)) {
			if !yield(call{Activation: a, owner: o, depth: int64(base - a.CFA), innermost: innermost}) {
				return
			}
			innermost = false
		}
	}
}

// nthCall counts from the innermost, which is 0. Beyond the stack's end, it gives the outermost.
func (d *Debugger) nthCall(tid trace.Tid, n int) (c call) {
	for c = range d.calls(tid) {
		if n--; n < 0 {
			break
		}
	}
	return c
}

// resolve fills in a call's function and places, and reports whether it has any of the program's own.
func (d *Debugger) resolve(c *call) bool {
	if c.Signal || c.CFA == 0 || !d.mayBeOwn(d.Program().ModuleAt(c.At)) {
		return false
	}
	f := d.functionAt(c.At)
	if f == nil {
		return false
	}
	c.places = d.Program().Places(c.At)
	if c.places[0].Line == 0 { // The compiler has made this instruction up, so the statement before stands for it.
		if at := f.statementBefore(c.At); at != 0 {
			c.places = d.Program().Places(at)
		}
	}
	if i := slices.IndexFunc(c.places, d.isOwn); i >= 0 {
		c.function, c.places = f, c.places[i:]
		slices.Reverse(c.places)
	}
	return c.function != nil
}

func (f *function) statementBefore(pc linux.Addr) (nearest linux.Addr) {
	for at := range f.statements {
		if at <= pc {
			nearest = max(nearest, at)
		}
	}
	return nearest
}

// ownCall returns a thread's first call in the program's own code from some call outwards, the first for which from holds.
func (d *Debugger) ownCall(tid trace.Tid, from func(call) bool) (call, bool) {
	begun := false
	for c := range d.calls(tid) {
		begun = begun || from(c)
		if begun && d.resolve(&c) {
			return c, true
		}
	}
	return call{}, false
}

// callerOf returns the next call outwards that is the program's own.
func (d *Debugger) callerOf(tid trace.Tid, c call) (call, bool) {
	passed := false
	return d.ownCall(tid, func(other call) bool {
		was := passed
		passed = passed || other.depth == c.depth
		return was
	})
}

func (c call) is(other call) bool { return c.owner == other.owner && c.depth == other.depth }

// pc is the instruction that the call runs next.
func (c call) pc() linux.Addr { return c.Regs.PC() }

// trapsIn makes breakpoints for one call. Their conditions only spare stops, so each stop is checked too.
func (d *Debugger) trapsIn(c call, pcs ...linux.Addr) (traps []timeline.Breakpoint) {
	for _, pc := range slices.Compact(slices.Sorted(slices.Values(pcs))) {
		trap, ok := d.BreakIn(pc, c.CFA)
		if c.owner.goroutine != 0 {
			running := bytecode.Register((insn.R12 + 2).Number())
			if d.Arch() == linux.I386 {
				running = bytecode.Term{bytecode.ThreadPointer32}.Plus(-4).Word(linux.I386)
			}
			trap, ok = scene.BreakWhen(pc, running.Is(uint64(c.owner.goroutine))), d.InGo(pc)
		}
		if !ok || c.CFA == 0 {
			trap = timeline.Breakpoint{Addr: pc}
		}
		traps = append(traps, trap)
	}
	return traps
}

func (d *Debugger) mayBeOwn(m *source.Module) bool { return m != nil && !d.IsSystemLibrary(m) }

// isOwn reports whether a step can stop at a place.
func (d *Debugger) isOwn(p source.Place) bool {
	return p.Line != 0 && !d.IsLibraryFrame(source.Frame{Place: p})
}

// callSites lists the instruction at which a caller waits.
func (c call) callSites() (sites []linux.Addr) {
	for _, in := range c.function.Preds[c.pc()] {
		if in.IsCall() && c.At != c.pc() {
			sites = append(sites, in.PC)
		}
	}
	if sites == nil { // A signal has interrupted it.
		return []linux.Addr{c.pc()}
	}
	return sites
}

// returnsTo reports whether control comes to an instruction from a call for which enter holds.
func (f *function) returnsTo(pc linux.Addr, enter func(*insn.Inst) bool) bool {
	return slices.ContainsFunc(f.Preds[pc], func(in *insn.Inst) bool { return in.IsCall() && f.contains(in.PC) && enter(in) })
}
