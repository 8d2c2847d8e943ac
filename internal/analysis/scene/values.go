package scene

import (
	"bytes"
	"debug/dwarf"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/python"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// Spot says where a question about values is asked.
type Spot struct {
	// Position, if it is nil, means the end of the process, or the signal that killed it.
	Position *timeline.Position
	// Frame is a depth in the backtrace. If it is nil, the innermost frame of the program's own code is meant.
	Frame *int
}

// Focus is a frame of the current thread, in which expressions are evaluated. It holds until the next move.
type Focus struct {
	// Site is the thread's, and Frame is one of its backtrace's.
	Site  *Site
	Frame Frame
	Scope *expr.Scope
	State *expr.State
	// Call is the frame's, and Outer says that it is waiting for another to return.
	Call  source.Activation
	Outer bool

	python  *python.Frame
	inlined *godwarf.Tree // tells the frame from the others of its call
}

// Arrive goes to a spot.
func (s *Scene) Arrive(at Spot) (*Focus, error) {
	var err error
	if at.Position == nil {
		_, err = s.SeekEnd()
	} else {
		_, err = s.SeekPosition(*at.Position)
	}
	if err != nil {
		return nil, err
	}
	stack := s.Stack()
	site := &Site{Tid: s.Stop.Tid, Backtrace: s.Backtrace(stack)}
	if at.Position == nil {
		site.Position, err = s.Position()
	} else if tid := at.Position.Tid; tid != 0 && tid != site.Tid {
		err = fmt.Errorf("there is no thread %d at position %v", tid, at.Position)
	} else {
		site.Position = *at.Position
	}
	if err != nil {
		return nil, err
	}
	b := site.Backtrace
	i := slices.Index(b, b.Own())
	if at.Frame != nil {
		if i = slices.IndexFunc(b, func(f Frame) bool { return f.Depth == *at.Frame }); i < 0 {
			return nil, fmt.Errorf(`the backtrace has no frame %d; "reprise print" lists its frames`, *at.Frame)
		}
	}
	focus := s.FocusOn(s.sourceFrame(stack, b, i))
	focus.Site, focus.Frame = site, b[i]
	focus.Scope.ExecutableFirst = at.Frame == nil && s.IsSystemLibrary(focus.Scope.Module)
	return focus, nil
}

// sourceFrame finds the frame that b[i] shows. Recursion and inlining give several frames one address.
func (s *Scene) sourceFrame(stack Stack, b Backtrace, i int) source.Frame {
	var alike []source.Frame
	for _, call := range stack.Calls {
		if Hex(call.Regs.PC()) == b[i].PC {
			alike = append(alike, s.Program().Frames(call)...)
		}
	}
	if len(alike) == 0 {
		return source.Frame{Activation: stack.Calls[0]}
	}
	earlier := slices.DeleteFunc(slices.Clone(b[:i]), func(f Frame) bool { return f.PC != b[i].PC })
	return alike[min(len(earlier), len(alike)-1)]
}

// FocusOn prepares to evaluate expressions in a frame of the current thread. It leaves Site and Frame empty.
func (s *Scene) FocusOn(f source.Frame) *Focus {
	focus := &Focus{Scope: &expr.Scope{Catalog: s.Catalog, Modules: s.Modules(), Module: f.Module}, State: s.State(s.Thread(s.Stop.Tid)),
		python: f.Variables, inlined: f.Scope, Call: f.Activation, Outer: f.Regs != source.RegistersOf(s.Regs())}
	if f.Module != nil {
		f.Module.Try(func() { focus.Scope.Site = s.siteOf(f) })
	}
	regs := *s.Regs()
	for n, number := range source.DWARFNumbers {
		*regs.GPR(n), _ = f.Regs.Get(number)
	}
	regs.Rip, focus.State.Regs = uint64(f.Regs.PC()), &regs
	return focus
}

// Modules lists the code that is loaded, with the executable first.
func (s *Scene) Modules() []*source.Module {
	list, exe := slices.Clone(s.Program().Modules), s.executable()
	if i := slices.IndexFunc(list, func(m *source.Module) bool { return m.File == exe }); i >= 0 {
		list[0], list[i] = list[i], list[0]
		return list
	}
	return slices.Insert(list, 0, &source.Module{File: exe})
}

func (s *Scene) executable() *source.File { return s.Library.File(s.Space().File, s.Space().Exe) }

// siteOf describes what is in scope in a frame, which may have others inlined in it.
func (s *Scene) siteOf(f source.Frame) *debuginfo.Site {
	pc := uint64(f.At) - f.Module.Bias
	site := s.Catalog.Of(f.Module.File).SiteAt(pc)
	if f.Scope == nil || len(site.Scopes) == 0 || f.Scope == site.Scopes[0] {
		return &site
	}
	site.Function, site.Path, site.Line, site.Scopes = f.Function, f.File, f.Line, []*godwarf.Tree{f.Scope}
	for {
		inner := site.Scopes[len(site.Scopes)-1].Children
		i := slices.IndexFunc(inner, func(t *godwarf.Tree) bool { return t.Tag == dwarf.TagLexDwarfBlock && t.ContainsPC(pc) })
		if i < 0 {
			return &site
		}
		site.Scopes = append(site.Scopes, inner[i])
	}
}

// Compile refuses a value that a later call has overwritten the register of.
func (f *Focus) Compile(e *expr.Expr) (*expr.Value, error) {
	if f.python != nil {
		return nil, errors.New("a value in a Python frame can only be printed; --frame chooses another frame")
	}
	v, err := f.Scope.Compile(e)
	if err == nil && f.Outer && v.Needs(func(b insn.Bank) bool {
		if b >= insn.Vector {
			return true
		}
		_, known := f.Call.Regs.Get(source.DWARFNumbers[b.Number()])
		return !known
	}) {
		return nil, errors.New("not saved in this frame")
	}
	return v, err
}

// Value evaluates an expression.
func (f *Focus) Value(e *expr.Expr) session.Value {
	if f.python != nil {
		return session.PythonValue(*f.python, e, false)
	}
	v, err := f.Compile(e)
	text := ""
	if err == nil {
		text, err = v.Text(f.State)
	}
	if err != nil {
		return session.Value{Expr: e.Text, Error: err.Error()}
	}
	return session.Value{Expr: e.Text, Text: text}
}

// InPython reports whether the frame is Python's, in which only Value works.
func (f *Focus) InPython() bool { return f.python != nil }

// LocalNames lists the frame's arguments and variables, outermost first.
func (f *Focus) LocalNames() (names []string) {
	if f.python != nil {
		return f.python.Locals()
	}
	if site := f.Scope.Site; site != nil {
		site.Try(func() {
			for _, v := range site.Locals() {
				if name := strings.TrimPrefix(v.Name, "&"); plainName().MatchString(name) && !slices.Contains(names, name) {
					names = append(names, name)
				}
			}
		})
	}
	slices.Reverse(names)
	return names
}

// Locals gives their values. The list is never nil.
func (f *Focus) Locals() []session.Value {
	values := []session.Value{}
	for _, name := range f.LocalNames() {
		if e, err := expr.Parse(name); err == nil {
			values = append(values, f.Value(e))
		}
	}
	return values
}

// plainName leaves out the variables that compilers make up, such as ~r0 and __PRETTY_FUNCTION__.
var plainName = pattern.Lazy(`^_?\pL[\pL\w]*$`)

// ReverseToCall goes back to the instruction with which an outer frame made the call that is in
// progress, and returns the same frame there. It returns nil if there is no such instruction.
func (s *Scene) ReverseToCall(outer *Focus) (*Focus, error) {
	var calls []linux.Addr
	if g := s.Code().GraphAt(s.Program().Entry(outer.Call.At)); g != nil {
		for _, in := range g.Preds[outer.Call.Regs.PC()] {
			if in.IsCall() {
				calls = append(calls, in.PC)
			}
		}
	}
	if _, ok, err := s.ReverseContinue(timeline.Stops{Breakpoints: s.BreakAll(calls, outer.Call.CFA)}); !ok || err != nil {
		return nil, err
	}
	frames := s.Program().Frames(s.Innermost())
	return s.FocusOn(frames[max(slices.IndexFunc(frames, func(f source.Frame) bool { return f.Scope == outer.inlined }), 0)]), nil
}

// String reads a C string of up to most bytes.
func String(mem linux.Memory, at linux.Addr, most int) string {
	var text []byte
	for len(text) < most {
		chunk := mem.Peek(at+linux.Addr(len(text)), min(most-len(text), 256))
		before, _, ended := bytes.Cut(chunk, []byte{0})
		if text = append(text, before...); ended || len(chunk) == 0 {
			break
		}
	}
	return string(text)
}
