package scene

import (
	"cmp"
	"context"

	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Printout is a thread's state at one position. The field names here are a promise to scripts.
type Printout struct {
	Pid trace.Tid `json:"pid"`
	*Site
	// Frame is the depth of the frame that Locals and Values belong to.
	Frame  int             `json:"frame"`
	Locals []session.Value `json:"locals"`
	Values []session.Value `json:"values"`
	// Threads lists all of the process's.
	Threads []trace.Tid `json:"threads"`
	Notes   []string    `json:"notes,omitempty"`
}

// Print gives the backtrace, the local variables and the values of some expressions at a spot.
func Print(ctx context.Context, opened *session.Session, at Spot, exprs []*expr.Expr) (*Printout, error) {
	s, p := New(opened, Everything), &Printout{Pid: opened.Process().Pid, Values: []session.Value{}}
	err := s.Do(ctx, func() error {
		focus, err := s.Arrive(at)
		if err != nil {
			return err
		}
		p.Site, p.Frame, p.Locals = focus.Site, focus.Frame.Depth, focus.Locals()
		for _, e := range exprs {
			p.Values = append(p.Values, focus.Value(e))
		}
		for _, t := range s.Threads() {
			p.Threads = append(p.Threads, t.Tid)
		}
		p.Notes = s.AllNotes()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Text lays the printout out as lines.
func (p *Printout) Text(command Command) []string {
	w := &Writer{Command: command}
	values := func(list []session.Value, indent string) {
		for _, v := range list {
			w.Line("%s%s = %s", indent, v.Expr, cmp.Or(v.Text, "<"+v.Error+">"))
		}
	}
	values(p.Values, "")
	if len(p.Threads) > 1 {
		w.Heading("Thread %d, one of %d", p.Tid, len(p.Threads))
	} else {
		w.Heading("Thread %d", p.Tid)
	}
	w.Site(p.Site, "  ")
	if len(p.Locals) > 0 {
		w.Heading("Variables of frame #%d", p.Frame)
	}
	values(p.Locals, "  ")
	return w.End(p.Notes)
}
