package query

import (
	"errors"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
)

// Pass is one pass of a location.
type Pass struct {
	Moment
	Place  source.Place
	Values []Value
}

// Value is an expression's value, or why it has none.
type Value struct {
	Expr  string `json:"expr"`
	Text  string `json:"value,omitempty"`
	Error string `json:"error,omitempty"`
}

// Log reports the values of expressions at each pass of a breakpoint.
func Log(o Options, b Breakpoint, exprs []*expr.Expr, report func(*Pass) error) error {
	s, err := newSession(o)
	if err != nil {
		return err
	}
	defer s.library.Close()
	p := &points{session: s, Breakpoint: b, exprs: exprs}
	p.passed = func(pt *point, t *replay.Thread, at timeline.Position) error {
		pass := Pass{Moment: Moment{Position: at, Pid: t.Pid, Tid: t.Tid},
			Place: source.Place{PC: pt.Addr, Module: pt.module, Function: pt.at.Function, File: pt.at.Path, Line: pt.at.Line}}
		for i, e := range exprs {
			pass.Values = append(pass.Values, evaluate(e, pt.values[i], pt.errs[i], s.state(t)))
		}
		if o.Backtrace {
			pass.Backtrace = startingAt(pt, pass.Place, s.program.Backtrace(s.Timeline.Space(), &t.Regs, mostFrames))
		}
		return report(&pass)
	}
	if err := p.prepare(); err != nil {
		return err
	}
	defer p.conclude()
	return s.sweep(o.From, func() error {
		p.update()
		return nil
	})
}

func evaluate(e *expr.Expr, v *expr.Value, err error, state *expr.State) Value {
	var text string
	if _, unknown := errors.AsType[*expr.Unknown](err); unknown {
		return Value{Expr: e.Text, Error: "not in scope"}
	} else if err == nil {
		text, err = v.Text(state)
	}
	if err != nil {
		return Value{Expr: e.Text, Error: err.Error()}
	}
	return Value{Expr: e.Text, Text: text}
}

// startingAt makes a backtrace begin with the point's own function and line, though others may be inlined there.
func startingAt(pt *point, place source.Place, frames []source.Frame) []source.Frame {
	for i, f := range frames {
		if len(pt.at.Scopes) > 0 && f.Scope == pt.at.Scopes[0] {
			frames[i].File, frames[i].Line = place.File, place.Line
			return frames[i:]
		}
	}
	return frames
}
