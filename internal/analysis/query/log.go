// Package query answers log and writes, each by a sweep forwards through one process.
package query

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
)

// maxFrames bounds a backtrace.
const maxFrames = 100

// Options is what log and writes share.
type Options struct {
	session.Range
	Backtrace bool
	// Hex shows integers in hexadecimal.
	Hex bool
	// Notify receives remarks that are not results.
	Notify func(message string)
}

// Statement is a print statement.
type Statement struct {
	session.Breakpoint
	Exprs []*expr.Expr
	// Return waits for the call to return, and adds its result.
	Return bool
}

// Pass is one pass of a location.
type Pass struct {
	session.Result
	Goroutine uint64 `json:"goroutine,omitempty"`
	// Statement is an index into the statements that were given.
	Statement int  `json:"statement"`
	Returned  bool `json:"returned,omitempty"`
	source.Place
	Values []session.Value `json:"values"`
}

// Log is LogAll for one statement.
func Log(ctx context.Context, s *session.Session, o Options, b session.Breakpoint, exprs []*expr.Expr, report func(*Pass) error) error {
	return LogAll(ctx, s, o, []Statement{{Breakpoint: b, Exprs: exprs}}, report)
}

// point is a location on a sweep, in machine code or in Python.
type point interface {
	Resolve() error
	Update() error
	// Finish says what the results leave out.
	Finish() error
}

// logger is one call of LogAll.
type logger struct {
	*session.Sweep
	Options
	returns returns
	report  func(*Pass) error
}

// LogAll reports the values of expressions at each pass of their locations, in the order of the run.
func LogAll(ctx context.Context, s *session.Session, o Options, statements []Statement, report func(*Pass) error) error {
	return s.Do(ctx, func() error {
		sweep, err := s.NewSweep(o.Range)
		if err != nil {
			return err
		}
		l := &logger{sweep, o, returns{Sweep: sweep}, report}
		var points []point
		for i, st := range statements {
			if !st.InPython() {
				points = append(points, l.native(i, st))
			} else if st.Return {
				return errors.New("the results of Python functions cannot be logged; log the line that returns")
			} else {
				points = append(points, l.python(i, st))
			}
		}
		err = run(sweep, l.returns.update, points...)
		if n := l.returns.begun - l.returns.ended; n > 0 && err == nil {
			o.Notify(fmt.Sprintf("%s did not return: an exception, a panic, a jump or the end came first", count(n, "call", "calls")))
		}
		return err
	})
}

func (l *logger) native(index int, st Statement) point {
	if st.Return && !slices.ContainsFunc(st.Exprs, (*expr.Expr).NamesResult) {
		st.Exprs = append(slices.Clip(st.Exprs), expr.Name(expr.Result))
	}
	p := &session.Tracepoint{Sweep: l.Sweep, Breakpoint: st.Breakpoint, Exprs: st.Exprs, Notify: l.Notify, Hex: l.Hex, Returns: st.Return}
	p.Hit = func(in *session.Instance, t *replay.Thread, at timeline.Position) error {
		pass := &Pass{Statement: index, Goroutine: in.Goroutine(l.State(t)), Returned: st.Return,
			Place: source.Place{PC: in.Addr, Module: in.Module, Function: in.At.Function, File: in.At.Path, Line: in.At.Line}}
		if l.Backtrace {
			pass.Backtrace = startingAt(in.At, l.backtrace(t))
		}
		if !st.Return {
			pass.Values = p.Values(in, t)
			return l.emit(pass, t, at)
		}
		finish := p.Begin(in, t)
		l.returns.await(t, func(t *replay.Thread, at timeline.Position) error {
			var wanted bool
			pass.Values, wanted = finish(t)
			if !wanted {
				return nil
			}
			return l.emit(pass, t, at)
		})
		return nil
	}
	return p
}

func (l *logger) python(index int, st Statement) point {
	return &session.PythonPoint{Sweep: l.Sweep, Breakpoint: st.Breakpoint, Exprs: st.Exprs, Notify: l.Notify, Hex: l.Hex,
		Hit: func(place source.Place, values []session.Value, t *replay.Thread, at timeline.Position) error {
			pass := &Pass{Statement: index, Place: place, Values: values}
			if l.Backtrace {
				pass.Backtrace = l.backtrace(t)
			}
			return l.emit(pass, t, at)
		}}
}

func (l *logger) backtrace(t *replay.Thread) []source.Frame {
	return l.Program().Backtrace(l.Space(), &t.Regs, maxFrames)
}

func (l *logger) emit(pass *Pass, t *replay.Thread, at timeline.Position) error {
	pass.Position, pass.Pid, pass.Tid = at, t.Pid, t.Tid
	return l.report(pass)
}

// run sweeps the range. After each change of the code it calls loaded, and then updates the points.
func run(sweep *session.Sweep, loaded func(), points ...point) error {
	each := func(do func(point) error) error {
		for _, p := range points {
			if err := do(p); err != nil {
				return err
			}
		}
		return nil
	}
	if err := each(point.Resolve); err != nil {
		return err
	}
	if err := sweep.Run(func() error { loaded(); return each(point.Update) }); err != nil {
		return err
	}
	return each(point.Finish)
}

// startingAt makes a backtrace begin with the site's own function and line, though others may be inlined there.
func startingAt(site *debuginfo.Site, frames []source.Frame) []source.Frame {
	for i, f := range frames {
		if len(site.Scopes) > 0 && f.Scope == site.Scopes[0] {
			frames[i].File, frames[i].Line = site.Path, site.Line
			return frames[i:]
		}
	}
	return frames
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
