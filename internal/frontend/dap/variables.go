package dap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-dap"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/trace"
)

const (
	// mostFrames and mostChildren bound the answer to a client that asks for all.
	mostFrames, mostChildren = 1000, 1000
	// deepest bounds any request for frames.
	deepest = 1 << 16
)

// references numbers the frames and the lists of variables that the client has seen since the last move.
// No number is used twice, so one from before a move is refused.
type references struct {
	first int
	list  []any
}

func (r *references) add(item any) int {
	r.list = append(r.list, item)
	return r.first + len(r.list)
}

func (r *references) expired() references { return references{first: r.first + len(r.list)} }

func lookUp[T any](r *references, n int) (item T, err error) {
	ok := false
	if n > r.first && n <= r.first+len(r.list) {
		item, ok = r.list[n-r.first-1].(T)
	}
	if !ok {
		err = fmt.Errorf("%d refers to nothing at this position", n)
	}
	return item, err
}

// container is a scope, or a value that has children.
type container struct {
	list func(skip, limit int64) []debugger.Variable
	// count is 0 unless it holds a container's elements.
	count int64
	// seen keeps what has been listed, since a data breakpoint names its variable by this.
	seen map[string]debugger.Variable
}

func (a *adapter) addContainer(count int64, list func(skip, limit int64) []debugger.Variable) int {
	return a.refs.add(&container{list, count, map[string]debugger.Variable{}})
}

func (a *adapter) stackTrace(_ context.Context, args dap.StackTraceArguments) (any, error) {
	start := min(max(args.StartFrame, 0), deepest)
	end := start + min(cmp.Or(max(args.Levels, 0), mostFrames), deepest)
	frames, err := a.d.Frames(trace.Tid(args.ThreadId), end+1)
	// A total beyond what has been sent has the client ask for more.
	body := dap.StackTraceResponseBody{StackFrames: []dap.StackFrame{}, TotalFrames: len(frames)}
	if len(frames) > end {
		body.TotalFrames = end + (end - start)
	}
	for _, f := range frames[min(start, len(frames)):min(end, len(frames))] {
		out := dap.StackFrame{Id: a.refs.add(f), Name: safetext.Text(f.Name()), InstructionPointerReference: f.PC.String()}
		if f.Line != 0 {
			out.Source = a.sources.describe(f.File)
		}
		if out.Source != nil {
			out.Line, out.Column = f.Line-1+a.lineBase, 1
		}
		if f.Library {
			out.PresentationHint = "subtle"
		}
		if f.Library && out.Source != nil { // The editor then selects the first frame that is the program's own.
			out.Source = new(*out.Source)
			out.Source.PresentationHint = "deemphasize"
		}
		body.StackFrames = append(body.StackFrames, out)
	}
	return body, err
}

func (a *adapter) scopes(_ context.Context, args dap.ScopesArguments) (any, error) {
	frame, err := lookUp[debugger.Frame](&a.refs, args.FrameId)
	if err != nil {
		return nil, err
	}
	locals := a.addContainer(0, func(int64, int64) []debugger.Variable { return debugger.Locals(a.d.Focus(frame)) })
	machine := a.addContainer(0, func(int64, int64) (list []debugger.Variable) {
		focus := a.d.Focus(frame)
		focus.Scope.Hex = true
		for _, name := range focus.Scope.Registers() {
			v := debugger.Evaluate(focus, "$"+name)
			v.Name, list = name, append(list, v)
		}
		return list
	})
	return dap.ScopesResponseBody{Scopes: []dap.Scope{
		{Name: "Locals", PresentationHint: "locals", VariablesReference: locals},
		{Name: "Registers", PresentationHint: "registers", VariablesReference: machine},
	}}, nil
}

func (a *adapter) variables(_ context.Context, args dap.VariablesArguments) (any, error) {
	c, err := lookUp[*container](&a.refs, args.VariablesReference)
	if err != nil {
		return nil, err
	}
	out := []dap.Variable{}
	if indexed := c.count > 0; args.Filter == "named" && indexed || args.Filter == "indexed" && !indexed {
		return dap.VariablesResponseBody{Variables: out}, nil
	}
	skip, limit := int64(max(args.Start, 0)), int64(min(cmp.Or(max(args.Count, 0), mostChildren), 100*mostChildren))
	for _, v := range c.list(skip, limit+1) {
		if int64(len(out)) == limit {
			if args.Count <= 0 { // This client does not page, so the rest is one more child.
				rest := a.addContainer(0, func(more, limit int64) []debugger.Variable { return c.list(skip+mostChildren+more, limit) })
				out = append(out, dap.Variable{Name: "more", Value: "...", VariablesReference: rest})
			}
			break
		}
		described := a.describe(v)
		c.seen[described.Name], out = v, append(out, described)
	}
	return dap.VariablesResponseBody{Variables: out}, nil
}

func (a *adapter) describe(v debugger.Variable) dap.Variable {
	out := dap.Variable{Name: safetext.Text(v.Name), Value: safetext.Text(v.Shown()), Type: safetext.Text(v.Type), EvaluateName: v.Expr}
	if v.Indexed {
		out.IndexedVariables, out.VariablesReference = int(min(v.Count, 1<<31-1)), a.addContainer(v.Count, v.Children)
	} else if v.Count > 0 {
		out.VariablesReference = a.addContainer(0, v.Children)
	}
	if addr, ok := v.Address(); ok {
		out.MemoryReference = addr.String()
	}
	return out
}

// frame returns the one that the client names, or else the current thread's innermost that is the program's own.
func (a *adapter) frame(id int) (debugger.Frame, error) {
	if id != 0 {
		return lookUp[debugger.Frame](&a.refs, id)
	}
	return a.d.FrameAt(nil)
}

// find returns the variable that a data breakpoint is wanted on.
func (a *adapter) find(args dap.DataBreakpointInfoArguments) (debugger.Variable, error) {
	if args.VariablesReference == 0 {
		frame, err := a.frame(args.FrameId)
		if err != nil {
			return debugger.Variable{}, err
		}
		return debugger.Evaluate(a.d.Focus(frame), args.Name), nil
	}
	c, err := lookUp[*container](&a.refs, args.VariablesReference)
	if err != nil {
		return debugger.Variable{}, err
	}
	if v, ok := c.seen[args.Name]; ok {
		return v, nil
	}
	for _, v := range c.list(0, mostChildren) {
		if v.Name == args.Name {
			return v, nil
		}
	}
	return debugger.Variable{}, fmt.Errorf("there is no variable %q there", args.Name)
}

func (a *adapter) evaluate(ctx context.Context, args dap.EvaluateArguments) (body any, err error) {
	if line, ok := strings.CutPrefix(strings.TrimSpace(args.Expression), "."); ok && args.Context == "repl" {
		text, err := a.command(ctx, line, args.FrameId)
		return dap.EvaluateResponseBody{Result: text}, err
	}
	err = a.do(func() error {
		frame, err := a.frame(args.FrameId)
		if err != nil {
			return err
		}
		v := debugger.Evaluate(a.d.Focus(frame), args.Expression)
		if v.Err != nil {
			return errors.New(safetext.Text(v.Err.Error()))
		}
		out := a.describe(v)
		body = dap.EvaluateResponseBody{Result: out.Value, Type: out.Type, VariablesReference: out.VariablesReference,
			IndexedVariables: out.IndexedVariables, MemoryReference: out.MemoryReference}
		return nil
	})
	return body, err
}
