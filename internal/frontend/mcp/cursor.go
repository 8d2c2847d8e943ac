package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

func (s *server) addCursorTools(to *mcp.Server) {
	add(s, to, &mcp.Tool{Name: "print", Annotations: readOnly, Description: "Show the stack, the source, the local variables and any expressions at a position. " +
		"For another thread, end the position in @PID/TID."}, (*call).print)
	add(s, to, &mcp.Tool{Name: "move", Annotations: readOnly, Description: "Go forwards or backwards from a position: by lines, " +
		"or to the next or the last time that a location is reached or a value changes. Returns what print does at the new position."}, (*call).move)
}

type printArguments struct {
	spotArguments
	Expressions []string `json:"expressions,omitempty" jsonschema:"shown in place of the local variables"`
}

type moveArguments struct {
	printArguments
	Backward  bool   `json:"backward,omitempty"`
	Step      string `json:"step,omitempty" jsonschema:"over (the default), into, out or instruction"`
	Count     uint16 `json:"count,omitempty" jsonschema:"repeat the move this many times"`
	To        string `json:"to,omitempty" jsonschema:"run to FILE:LINE or a function, in any thread"`
	Condition string `json:"condition,omitempty" jsonschema:"which must hold there"`
	Watch     string `json:"watch,omitempty" jsonschema:"run until the memory of this expression changes; backwards, that is the line that last wrote it"`
}

type variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// view is a thread's state at a position.
type view struct {
	Stopped  string      `json:"stopped,omitempty" jsonschema:"why the move ended, if not as it was asked to"`
	Position string      `json:"position"`
	Thread   trace.Tid   `json:"thread"`
	Threads  []trace.Tid `json:"other_threads,omitempty"`
	Stack    []string    `json:"stack"`
	Frame    int         `json:"frame" jsonschema:"the one that the rest is about"`
	File     string      `json:"file,omitempty"`
	Line     int         `json:"line,omitempty"`
	Source   []string    `json:"source,omitempty"`
	Values   []variable  `json:"values"`
	Notes    []string    `json:"notes,omitempty"`
}

// arrive goes to a spot's position, and says why if it stops short of that.
func (c *call) arrive(d *debugger.Debugger, at scene.Spot) (stop debugger.Stop, err error) {
	if at.Position == nil {
		stop, err = d.JumpToEnd(c.ctx)
	} else {
		stop, err = d.Jump(c.ctx, *at.Position)
	}
	return stop, cmp.Or(c.ctx.Err(), err)
}

func (c *call) print(in printArguments) (out view, err error) {
	err = c.askAt(in.spotArguments, debugger.Cursor, func(d *debugger.Debugger, at scene.Spot) error {
		stop, err := c.arrive(d, at)
		if err == nil {
			out, err = c.look(d, stop, in.Frame, in.Expressions)
		}
		return err
	})
	return out, err
}

func (c *call) move(in moveArguments) (out view, err error) {
	motion := debugger.Motion(cmp.Or(in.Step, string(debugger.Over)))
	switch running := in.To != "" || in.Watch != ""; {
	case running && in.Step != "":
		return out, errors.New("give a step, or else to or watch")
	case in.Condition != "" && in.To == "":
		return out, errors.New("a condition needs to")
	case running:
		motion = debugger.Continue
	}
	err = c.askAt(in.spotArguments, debugger.Cursor, func(d *debugger.Debugger, at scene.Spot) error {
		stop, err := c.arrive(d, at)
		if err != nil {
			return err
		}
		var notes []string
		d.Print = func(message string) { notes = append(notes, safetext.Line(message)) }
		if err := d.Look(c.ctx, func() error { return c.aim(d, in) }); err != nil {
			return err
		}
		for i := range max(in.Count, 1) {
			if i > 0 && stop.Text != "" && stop.Watch == nil {
				break
			}
			stop, err = d.Move(c.ctx, timeline.Direction(in.Backward), motion, 0)
			if err := cmp.Or(c.ctx.Err(), err); err != nil {
				return err
			}
		}
		out, err = c.look(d, stop, nil, in.Expressions)
		out.Notes = append(notes[:min(len(notes), mostFrames)], out.Notes...)
		return err
	})
	return out, err
}

// aim sets the breakpoint and the watch that a move asks for.
func (c *call) aim(d *debugger.Debugger, in moveArguments) error {
	if in.To != "" {
		at, err := parseBreakpoint(in.To, in.Condition)
		if err != nil {
			return err
		}
		d.Breakpoints = []*debugger.Breakpoint{{Breakpoint: at}}
		if _, err := d.Resolve(c.ctx, d.Breakpoints[0]); err != nil {
			return err
		}
	}
	if in.Watch == "" {
		return nil
	}
	frame, err := d.FrameAt(in.Frame)
	if err != nil {
		return err
	}
	watch, err := debugger.Evaluate(d.Focus(frame), in.Watch).Watch()
	d.Watches = []*debugger.Watch{&watch}
	return err
}

func (c *call) look(d *debugger.Debugger, stop debugger.Stop, depth *int, expressions []string) (out view, err error) {
	const mostShown, mostValues = 2 * mostFrames, 2 * pageSize
	err = d.Look(c.ctx, func() error {
		at, err := d.Where()
		if err != nil {
			return err
		}
		frame, err := d.FrameAt(depth)
		if err != nil {
			return err
		}
		out = view{Stopped: safetext.Line(stop.Text), Position: at.String(), Thread: frame.Tid, Frame: frame.Depth,
			File: short(frame.File), Line: frame.Line, Source: around(d, frame), Values: []variable{}}
		frames, _ := d.Frames(frame.Tid, frame.Depth+10*mostShown) // FrameAt has found the thread.
		var b scene.Backtrace
		for _, f := range frames {
			b = append(b, scene.Frame{Depth: f.Depth, PC: f.PC.String(), Function: f.Name(), File: f.File, Line: f.Line, Module: "-", Library: f.Library})
		}
		out.Stack = stackOf(b, mostShown)
		for _, t := range d.Threads() {
			if t.Tid != frame.Tid && len(out.Threads) < mostValues {
				out.Threads = append(out.Threads, t.Tid)
			}
		}
		var values []debugger.Variable
		for _, text := range expressions {
			values = append(values, debugger.Evaluate(d.Focus(frame), text))
		}
		if values == nil {
			values = debugger.Locals(d.Focus(frame))
		}
		for _, v := range values[:min(len(values), mostValues)] {
			out.Values = append(out.Values, variable{short(v.Name), short(v.Shown())})
		}
		if more := len(values) - mostValues; more > 0 {
			out.Notes = append(out.Notes, fmt.Sprintf("%d more values are left out; name those that you need.", more))
		}
		if more := len(d.Threads()) - 1 - len(out.Threads); more > 0 {
			out.Notes = append(out.Notes, fmt.Sprintf("%d more threads are left out.", more))
		}
		return nil
	})
	return out, err
}

// around gives a frame's line, marked, among its neighbours.
func around(d *debugger.Debugger, f debugger.Frame) (shown []string) {
	const context = 2
	text, err := d.Library.Source(f.File)
	if err != nil {
		return nil
	}
	lines := strings.Split(string(text), "\n")
	for n := max(f.Line-context, 1); n <= min(f.Line+context, len(lines)); n++ {
		mark := ":"
		if n == f.Line {
			mark = ">"
		}
		shown = append(shown, fmt.Sprintf("%d%s %s", n, mark, short(lines[n-1])))
	}
	return shown
}
