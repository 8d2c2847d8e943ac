package session

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/python"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// PythonPoint is a Tracepoint on a line or a function of Python.
type PythonPoint struct {
	*Sweep
	Breakpoint
	// Exprs, if empty, stands for all the local variables.
	Exprs  []*expr.Expr
	Hex    bool
	Hit    func(source.Place, []Value, *replay.Thread, timeline.Position) error
	Notify func(message string)

	undecided
	search python.Breakpoint
	module *source.Module
	space  trace.SpaceID
}

// Resolve checks that the process has an interpreter. Only the replay shows which code that runs.
func (p *PythonPoint) Resolve() error {
	p.search = python.Breakpoint{File: p.File, Function: p.Function, Line: p.Line}
	return p.Precompile(func(modules []*source.Module) error {
		if m := source.Interpreter(modules); m != nil {
			return m.Python().Err
		}
		return fmt.Errorf("process %d does not run CPython, so it has no %s (-p chooses another process)", p.Process().Pid, p.File)
	})
}

// Update sets the traps once the interpreter is loaded.
func (p *PythonPoint) Update() error {
	m := source.Interpreter(p.Modules)
	if m != nil && (p.module == nil || p.module.Bias != m.Bias || p.module.File != m.File || p.space != p.Space().ID) {
		if err := p.search.Start(m.Python().In(p.Space(), m.Bias)); err != nil {
			return err
		}
	}
	p.module, p.space = m, p.Space().ID
	p.arm()
	return nil
}

func (p *PythonPoint) arm() {
	var traps []Trap
	if p.module != nil {
		tests := p.search.Traps()
		for _, handler := range slices.Sorted(maps.Keys(tests)) {
			traps = append(traps, Trap{linux.Addr(handler + p.module.Bias), tests[handler], func(t *replay.Thread, at timeline.Position) error {
				return p.visited(handler, t, at)
			}})
		}
	}
	p.SetTraps(p, traps)
}

func (p *PythonPoint) visited(handler uint64, t *replay.Thread, at timeline.Position) error {
	var f python.Frame
	var passes, changed bool
	if err := python.Try(func() {
		f, passes, changed = p.search.Visit(p.module.Python().In(p.Space(), p.module.Bias), handler, func(n int) uint64 { return *t.Regs.GPR(n) })
	}); err != nil {
		return fmt.Errorf("cannot follow the interpreter at %v: %w", at, err)
	}
	if changed {
		p.arm()
	}
	if !passes || p.If != nil && !p.decide(p.If.HoldsInPython(f)) {
		return nil
	}
	values := []Value{}
	for _, e := range p.Exprs {
		values = append(values, PythonValue(f, e, p.Hex))
	}
	if len(p.Exprs) == 0 {
		for _, name := range f.Locals() {
			values = append(values, PythonValue(f, expr.Name(name), p.Hex))
		}
	}
	return p.Hit(source.PythonPlace(f), values, t, at)
}

// PythonValue evaluates an expression in a Python frame.
func PythonValue(f python.Frame, e *expr.Expr, hex bool) Value {
	text, err := e.InPython(f, hex)
	return valueOf(e.Text, text, err)
}

// Finish says what the results have left out, and fails if the location has turned out not to exist.
func (p *PythonPoint) Finish() error {
	p.tell(p.Notify)
	var why string
	switch search := &p.search; {
	case search.Found:
		return nil
	case !search.Seen:
		why = fmt.Sprintf("no code of a file %q ran", p.File)
	case p.Function != "":
		why = fmt.Sprintf("%s has no function %q", p.File, p.Function)
	case search.Next != 0:
		why = fmt.Sprintf("%s has no code at line %d; did you mean %[1]s:%[3]d?", p.File, p.Line, search.Next)
	default:
		why = fmt.Sprintf("%s has no code at or after line %d", p.File, p.Line)
	}
	// A part of the run shows only the code that runs in it.
	if p.search.Late || p.To < p.Trace.Last {
		p.Notify("no code at that location ran in this range of events")
		return nil
	}
	return errors.New(why)
}
