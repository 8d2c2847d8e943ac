// Package query answers log and writes, each by a sweep forwards through one process.
package query

import (
	"context"
	"fmt"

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
	// Notify receives remarks that are not results.
	Notify func(message string)
}

// Pass is one pass of a location.
type Pass struct {
	session.Result
	source.Place
	Values []session.Value `json:"values"`
}

// Log reports the values of expressions at each pass of a breakpoint.
func Log(ctx context.Context, s *session.Session, o Options, b session.Breakpoint, exprs []*expr.Expr, report func(*Pass) error) error {
	return s.Do(ctx, func() error {
		sweep, err := s.NewSweep(o.Range)
		if err != nil {
			return err
		}
		p := &session.Tracepoint{Sweep: sweep, Breakpoint: b, Exprs: exprs, Notify: o.Notify}
		p.Hit = func(in *session.Instance, t *replay.Thread, at timeline.Position) error {
			pass := Pass{Result: session.Result{Position: at, Pid: t.Pid, Tid: t.Tid}, Values: p.Values(in, t),
				Place: source.Place{PC: in.Addr, Module: in.Module, Function: in.At.Function, File: in.At.Path, Line: in.At.Line}}
			if o.Backtrace {
				pass.Backtrace = startingAt(in.At, s.Program().Backtrace(s.Space(), &t.Regs, maxFrames))
			}
			return report(&pass)
		}
		return runTracepoint(p, func() {})
	})
}

// runTracepoint sweeps the range, and then says what the results leave out. loaded follows each change of the code.
func runTracepoint(p *session.Tracepoint, loaded func()) error {
	if err := p.Resolve(); err != nil {
		return err
	}
	err := p.Run(func() error {
		p.Update()
		loaded()
		return nil
	})
	if p.Undecided > 0 {
		p.Notify(fmt.Sprintf("the condition could not be evaluated at %s, left out here: %v", count(p.Undecided, "pass", "passes"), p.Why))
	}
	return err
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
