package debugger

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Frame is a line of a thread's backtrace. It holds until the next move.
type Frame struct {
	source.Frame
	Tid trace.Tid
	// Depth is its number for a scene.Spot. That counts the frames that are inlined in it or in a system library, which are not listed.
	Depth int
	// Library is set for the system's and the language's code.
	Library bool
}

// Name is the function's, or else says where its code is.
func (f Frame) Name() string {
	if f.Function == "" && f.Module != nil {
		return fmt.Sprintf("%s+%#x", path.Base(f.Module.Name), uint64(f.PC)-f.Module.Bias)
	}
	return cmp.Or(f.Function, f.PC.String())
}

// Frames lists a thread's innermost frames, up to a limit.
func (d *Debugger) Frames(tid trace.Tid, limit int) (frames []Frame, err error) {
	if d.Thread(tid) == nil {
		return nil, noThread(tid)
	}
	// The debug information of system libraries is slow to read, so that waits until a depth depends on it.
	depth, uncounted := 0, []source.Activation(nil)
	for c := range d.calls(tid) {
		list, first := d.Program().BareFrames(c.Activation), 0
		if c.Signal || !d.IsSystemLibrary(d.Program().ModuleAt(c.At)) {
			for _, a := range uncounted {
				depth += len(d.Program().Frames(a)) - len(d.Program().BareFrames(a))
			}
			list, uncounted = d.Program().Frames(c.Activation), nil
		} else {
			uncounted = append(uncounted, c.Activation)
		}
		if shown := d.shown; shown != nil && c.innermost && tid == d.Stop.Tid {
			if i := slices.IndexFunc(list, func(f source.Frame) bool { return f.Scope == shown.Scope }); i >= 0 {
				first, list[i].File, list[i].Line = i, shown.File, shown.Line
			}
		}
		for i := first; i < len(list); i++ {
			if len(frames) == limit {
				return frames, nil
			}
			frames = append(frames, Frame{list[i], tid, depth + i, d.IsLibraryFrame(list[i])})
		}
		depth += len(list)
	}
	return frames, nil
}

// FrameAt returns the current thread's frame at a depth, or if that is nil, its innermost of the program's own.
func (d *Debugger) FrameAt(depth *int) (Frame, error) {
	const deepest = 1000
	frames, err := d.Frames(d.Stop.Tid, deepest)
	if err != nil {
		return Frame{}, err
	} else if depth == nil {
		return frames[FirstOwn(frames)], nil
	}
	if i := slices.IndexFunc(frames, func(f Frame) bool { return f.Depth == *depth }); i >= 0 {
		return frames[i], nil
	}
	return Frame{}, fmt.Errorf("the backtrace has no frame %d", *depth)
}

// FirstOwn returns the index of the innermost frame of the program's own code, or else 0.
func FirstOwn(frames []Frame) int {
	return max(slices.IndexFunc(frames, func(f Frame) bool { return !f.Library && f.Module != nil }), 0)
}

// Focus prepares to evaluate expressions in a frame.
func (d *Debugger) Focus(f Frame) *scene.Focus {
	current := d.Stop.Tid
	defer func() { d.Stop.Tid = current }()
	d.Stop.Tid = f.Tid
	focus := d.FocusOn(f.Frame)
	focus.State.Mem = present{d}
	focus.State.Xstate = func() ([]byte, error) { return d.State(d.Thread(f.Tid)).Xstate() }
	return focus
}

// present is the memory of whichever process stands at the present. After Aside, that is another in the same state.
type present struct{ d *Debugger }

func (p present) Peek(a linux.Addr, n int) []byte { return p.d.Space().Peek(a, n) }

// Variable is a value that can be opened. It holds until the next move.
type Variable struct {
	Name string
	// Path is how a person would name it in its frame. Expr evaluates to it there, or is empty if nothing does.
	Path, Expr string
	// Text is the value, unless Err says why there is none.
	Text, Type string
	Err        error
	// Count is the number of its children, and Indexed says that they are a container's elements.
	Count   int64
	Indexed bool

	value *expr.Value
	focus *scene.Focus
}

func newVariable(name, text string, v *expr.Value, focus *scene.Focus) Variable {
	state := focus.State
	out := Variable{Name: name, Path: text, Expr: text, Type: v.TypeName(state), value: v, focus: focus}
	out.Text, out.Err = v.Text(state)
	if out.Err == nil {
		out.Count, out.Indexed = v.Count(state)
	}
	return out
}

// Evaluate gives an expression's value in a frame.
func Evaluate(focus *scene.Focus, text string) Variable {
	e, err := expr.Parse(text)
	var v *expr.Value
	if err == nil && focus.InPython() {
		value := focus.Value(e)
		if value.Error == "" {
			return Variable{Name: text, Path: text, Expr: text, Text: value.Text}
		}
		err = errors.New(value.Error)
	} else if err == nil {
		v, err = focus.Compile(e)
	}
	if err != nil {
		return Variable{Name: text, Path: text, Expr: text, Err: err}
	}
	return newVariable(e.Text, e.Text, v, focus)
}

// Locals lists a frame's arguments and variables.
func Locals(focus *scene.Focus) (list []Variable) {
	for _, name := range focus.LocalNames() {
		list = append(list, Evaluate(focus, name))
	}
	return list
}

// Shown is the value, or in angle brackets why there is none.
func (v Variable) Shown() string {
	if v.Err != nil {
		return "<" + v.Err.Error() + ">"
	}
	return v.Text
}

// operand matches an expression that a field or an index can follow as it is.
var operand = pattern.Lazy(`^[A-Za-z_](?:[\w.:]|->|\[[^\]]*\])*$`)

// Children lists up to limit of the value's fields or elements, after skipping some.
func (v Variable) Children(skip, limit int64) (list []Variable) {
	if v.Count == 0 {
		return nil
	}
	children, err := v.value.Children(v.focus.State, skip, limit)
	// The obvious expression can mean something else: a set's [0] asks for a member, and a field can hide its base's.
	obvious := false
	for i, c := range children {
		child := newVariable(c.Name, within(v.Path, c.Name), c.Value, v.focus)
		child.Expr = within(v.Expr, c.Name)
		if i == 0 || !v.Indexed { // To look an element up can take a search, so the first stands for all.
			obvious = child.is(child.Expr)
		}
		if !obvious {
			child.Expr = child.byAddress()
		}
		list = append(list, child)
	}
	if err != nil {
		list = append(list, Variable{Name: "...", Err: err})
	}
	return list
}

// within spells a child of an expression.
func within(parent, child string) string {
	if !operand().MatchString(parent) {
		parent = "(" + parent + ")"
	}
	switch {
	case child == "*":
		return "*" + parent
	case strings.HasPrefix(child, "["):
		return parent + child
	}
	return parent + "." + child
}

// is reports whether an expression gives the same value, from the same memory.
func (v Variable) is(text string) bool {
	other := Evaluate(v.focus, text)
	mine, err := v.object()
	theirs, _ := other.object() // With an error, the range is empty.
	return other.Shown() == v.Shown() && (err != nil || mine.Range == theirs.Range)
}

// byAddress returns an expression that casts the value's address, or "" if its type cannot be spelled.
func (v Variable) byAddress() string {
	object, err := v.object()
	if text := fmt.Sprintf("*(%s *)%v", v.Type, object.Start); err == nil && v.is(text) {
		return text
	}
	return ""
}

// object returns the memory that holds the value.
func (v Variable) object() (expr.Object, error) {
	if v.value == nil {
		return expr.Object{}, cmp.Or(v.Err, errors.New("it is a Python variable"))
	}
	if err := v.value.Addressable(); err != nil {
		return expr.Object{}, err
	}
	return v.value.Object(*v.focus.State)
}

// Watch returns a watch on the value's memory. A computed address, such as 0x4010 or &x, stands for what it points to.
func (v Variable) Watch() (Watch, error) {
	const largest = 1 << 20 // It is compared after every write to it.
	if v.value != nil {
		if target, ok := v.value.Pointee(); ok {
			v.value = target
		}
	}
	object, err := v.object()
	if err == nil && object.Len() > largest {
		err = errors.New("it is over 1 MB; watch a part of it")
	}
	if err != nil {
		return Watch{}, fmt.Errorf("%s cannot be watched: %w", v.Path, err)
	}
	return Watch{Watchpoint: timeline.Watchpoint{Range: object.Range}, Name: v.Path, object: object}, nil
}

// Address is where a pointer leads, or where any other value lies.
func (v Variable) Address() (linux.Addr, bool) {
	if digits, _, _ := strings.Cut(v.Text, " "); strings.HasPrefix(digits, "0x") {
		addr, err := strconv.ParseUint(digits, 0, 64)
		return linux.Addr(addr), err == nil
	}
	object, err := v.object()
	return object.Start, err == nil
}
