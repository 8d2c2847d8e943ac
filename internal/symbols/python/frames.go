package python

import (
	"math"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// These offsets and values are the same in all versions.
const (
	frameInstruction = 56 // points to the last instruction that has begun
	frameVariables   = 72

	ownedByGenerator, ownedByCStack = 1, 3
)

// Frame is a call of Python code.
type Frame struct {
	*Code
	Line int
	// Anchor is an address in the stack frame of the interpreter's C function that runs it.
	Anchor linux.Addr

	p    *Process
	addr uint64
}

// frameAt also returns the index of the last instruction that has begun.
func (p *Process) frameAt(addr uint64) (Frame, int) {
	f := Frame{Code: p.codeAt(p.word(addr + p.code)), p: p, addr: addr}
	last := f.indexOf(p.word(addr + frameInstruction))
	f.Line = f.lineOf(last)
	return f, last
}

// threads lists the state of each thread.
func (p *Process) threads() (list []uint64) {
	const nextThread = 8
	for _, interpreter := range p.interpreterList() {
		list = append(list, p.chain(p.word(interpreter+p.offsets().threads), nextThread)...)
	}
	return list
}

// FramesAbove lists the calls of the thread whose stack pointer is sp, innermost first. The anchors show whether they really are its.
func (p *Process) FramesAbove(sp linux.Addr) []Frame {
	nearest, thread := uint64(math.MaxUint64), uint64(0)
	for _, t := range p.threads() {
		anchor := p.word(t + p.currentFrame)
		for steps := 0; p.minor >= 13 && anchor != 0 && p.byte(anchor+p.owner) != ownedByCStack && steps < longestChain; steps++ {
			anchor = p.word(anchor + p.previous)
		}
		if uint64(sp) <= anchor && anchor < nearest {
			nearest, thread = anchor, t
		}
	}
	if thread == 0 {
		return nil
	}
	return p.framesOf(thread)
}

// Advance gives a thread's innermost frame the line that it is about to start, if the thread is at the start of an opcode's handler.
func (f *Frame) Advance(pc linux.Addr, regs Registers) {
	p, handler := f.p, uint64(pc)-f.p.bias
	if d, err := p.dispatcher(); err == nil && slices.Contains(d.table[:], handler) {
		if in := d.inputsOf(handler); p.valueOf(in.frame, regs) == f.addr {
			f.Line = f.lineOf(f.indexOf(p.valueOf(in.next, regs)))
		}
	}
}

// framesOf finds the C function of each frame. In 3.11 those have a list of their own. Later, each has a frame on its stack.
func (p *Process) framesOf(thread uint64) (frames []Frame) {
	const isEntry, outerAnchor = 68, 16
	anchor := p.word(thread + p.currentFrame)
	first, anchored := anchor, 0
	if p.minor < 13 {
		first = p.word(anchor + p.innerFrame)
	}
	settle := func(at uint64) {
		for ; anchored < len(frames); anchored++ {
			frames[anchored].Anchor = linux.Addr(at)
		}
	}
	for _, addr := range p.chain(first, p.previous) {
		owner := p.byte(addr + p.owner)
		if owner == ownedByCStack {
			settle(addr)
			continue
		}
		if f, last := p.frameAt(addr); last >= f.firstTraceable || owner == ownedByGenerator {
			frames = append(frames, f)
		}
		if p.minor == 11 && p.byte(addr+isEntry) != 0 {
			settle(anchor)
			anchor = p.word(anchor + outerAnchor)
		}
	}
	return frames
}

// fast returns one of the variables that are in the frame itself. Its address is 0 if it has no value.
func (f Frame) fast(i int) Object {
	const cellOrFree = 0x40 | 0x80 // CO_FAST_
	o := f.p.object(f.addr + frameVariables + 8*uint64(i))
	if o.addr != 0 && f.kinds[i]&cellOrFree != 0 && o.TypeName() == "cell" {
		return f.p.object(o.addr + 16)
	}
	return o
}

// Locals names a function's variables that have values, as far as the frame can be read.
func (f Frame) Locals() (names []string) {
	_ = Try(func() {
		for i, name := range f.variables {
			if f.fast(i).addr != 0 && name != "" && name[0] != '.' && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	})
	return names
}

// Lookup finds a local or a global variable.
func (f Frame) Lookup(name string) Object {
	const hidden = 0x10 // CO_FAST_HIDDEN marks the variable of a comprehension outside a function.
	if i := slices.Index(f.variables, name); i >= 0 && f.fast(i).addr != 0 {
		return f.fast(i)
	} else if i >= 0 && f.kinds[i]&hidden == 0 && f.isFunction {
		Fail("not assigned yet")
	}
	scopes := []Object{f.p.object(f.addr + f.p.locals), f.p.object(f.addr + f.p.globals)}
	if f.isFunction {
		scopes = scopes[1:]
	}
	for _, scope := range scopes {
		if scope.addr != 0 && scope.is(flagDict) {
			if o, ok := find(scope.entries(), name); ok {
				return o
			}
		}
	}
	Fail("not defined")
	return Object{}
}

// Exception is one that nothing caught.
type Exception struct {
	Object
	// Traceback lists the frames that it left, innermost first. They have no variables.
	Traceback []Frame
	// Raised is some bytes that were last written when it was raised.
	Raised linux.Range
}

// Uncaught returns the exception that the interpreter is reporting, or has reported, as the program's end.
func (p *Process) Uncaught() (e Exception, ok bool) {
	const traceback, next, frameObject, instruction, caller, frameData = 40, 16, 24, 32, 16, 24
	all := p.interpreterList()
	if len(all) == 0 {
		return e, false
	}
	sys := p.object(all[len(all)-1] + p.offsets().sysDict)
	if sys.addr == 0 || !sys.is(flagDict) {
		return e, false
	}
	e.Object, ok = find(sys.entries(), "last_value")
	if !ok || !e.is(flagException) {
		return e, false
	}
	for i, entry := range p.chain(p.word(e.addr+traceback), next) {
		frame := p.word(entry + frameObject)
		if i == 0 && p.word(frame+caller) != 0 {
			return e, false // A test runner has caught it, and keeps it for its debugger.
		}
		f, _ := p.frameAt(p.word(frame + frameData))
		f.Line = f.lineOf(p.int32(entry+instruction) / 2)
		e.Traceback, e.Raised = append(e.Traceback, f), linux.Span(linux.Addr(entry+instruction), 4)
	}
	slices.Reverse(e.Traceback)
	return e, true
}
