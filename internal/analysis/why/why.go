// Package why tells where any value came from.
package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/analysis/heap"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// Answer is the history of a value. The field names here are a promise to scripts.
type Answer struct {
	Pid   trace.Tid `json:"pid"`
	Expr  string    `json:"expr"`
	Value string    `json:"value"`
	// Site is where the question was asked, and Frame is the depth of the frame that the expression belongs to.
	Site  *scene.Site `json:"site"`
	Frame int         `json:"frame"`
	// Summary gives the value and its place, and any misuse of the heap.
	Summary string      `json:"summary"`
	Misuse  heap.Misuse `json:"heap_misuse,omitempty"`
	// Trail is the history, and Earlier has the steps of the misuse. Both have the latest first.
	Trail   []trail.Step `json:"trail"`
	Earlier []trail.Step `json:"earlier,omitempty"`
	Notes   []string     `json:"notes,omitempty"`
}

// DefaultBoth is a depth at which the trails still fit on a few screens.
const DefaultBoth = 3

// Why follows a number or a pointer back from a spot. It follows every input of a computation for both levels.
func Why(ctx context.Context, opened *session.Session, at scene.Spot, e *expr.Expr, both int) (*Answer, error) {
	s, a := scene.New(opened, scene.Everything), &Answer{Pid: opened.Process().Pid, Expr: e.Text, Trail: []trail.Step{}}
	err := s.Do(ctx, func() error {
		focus, err := s.Arrive(at)
		if err != nil {
			return err
		}
		a.Site, a.Frame = focus.Site, focus.Frame.Depth
		v, inputs, err := a.locate(s, focus, e)
		if _, unknown := errors.AsType[*expr.Unknown](err); unknown {
			return err
		} else if err != nil {
			return fmt.Errorf("cannot follow %s: %w", e.Text, err)
		}
		a.Summary = fmt.Sprintf("%s is %s in %s.", e.Text, a.Value, focus.Frame.Place())
		if err := a.follow(s, v, inputs, trail.Options{Any: true, Float: v.IsFloat(), Pointer: v.IsPointer(), Both: both}); err != nil {
			s.EndedEarly(err)
		}
		a.Notes = s.AllNotes()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}

// locate finds where the value is. For one that an outer frame keeps in a register, or has passed on, it goes back to that frame's call.
func (a *Answer) locate(s *scene.Scene, focus *scene.Focus, e *expr.Expr) (*located, []insn.Loc, error) {
	v, err := focus.Compile(e)
	var inputs []insn.Loc
	if err == nil {
		inputs, err = v.Inputs(focus.State)
	}
	_, unknown := errors.AsType[*expr.Unknown](err)
	if focus.Outer && !unknown && (err != nil || slices.ContainsFunc(inputs, func(c insn.Loc) bool { return c.Bank != insn.Memory })) {
		inner, moveErr := s.ReverseToCall(focus)
		if inner == nil {
			return nil, nil, cmp.Or(moveErr, err, errors.New("it is in a register of a frame whose call cannot be found; ask at a position in that function"))
		}
		return a.locate(s, inner, e)
	}
	if err != nil {
		return nil, nil, err
	}
	found := &located{Value: v}
	found.field, found.mask = v.BitField(focus.State)
	a.Value, err = v.Text(focus.State)
	return found, inputs, err
}

// located is a value, with its place if it is a bit field.
type located struct {
	*expr.Value
	field insn.Loc
	mask  uint64
}

func (a *Answer) follow(s *scene.Scene, v *located, inputs []insn.Loc, o trail.Options) error {
	if len(inputs) == 0 {
		a.Trail = []trail.Step{{Kind: trail.Constant, Summary: "It is a constant here, or the compiler has made it one, so it has no history."}}
		return nil
	}
	t, finding, err := heap.Follow(s, o, func(o trail.Options) (trail.Trail, error) {
		if v.mask != 0 {
			return trail.FollowBits(s, v.field, v.mask, a.Expr, a.Value, o)
		}
		if len(inputs) == 1 {
			o.Shown = a.Value
			return trail.Follow(s, inputs[0], o)
		}
		return trail.FollowAll(s, inputs, o, fmt.Sprintf("%s is computed from %d values.", a.Expr, len(inputs)))
	})
	a.Trail = append(a.Trail, t.Steps...)
	if finding != nil {
		a.Summary, a.Misuse, a.Earlier = a.Summary+" "+finding.Summary, finding.Misuse, finding.Steps
	}
	return err
}

// Text lays the answer out as lines.
func (a *Answer) Text(command scene.Command) []string {
	w := &scene.Writer{Command: command}
	w.Line("%s", a.Summary)
	trail.WriteBlame(w, slices.Concat(a.Trail, a.Earlier))
	trail.WriteRoute(w, a.Trail)
	trail.Write(w, "Where the value came from, latest first", a.Trail)
	trail.Write(w, "On the heap, latest first", a.Earlier)
	return w.End(a.Notes)
}
