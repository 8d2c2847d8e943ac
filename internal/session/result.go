package session

import (
	"errors"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Result is what every result of a sweep begins with. The field names here are a promise to scripts.
type Result struct {
	Position  timeline.Position `json:"position"`
	Pid       trace.Tid         `json:"pid"`
	Tid       trace.Tid         `json:"tid"`
	Backtrace []source.Frame    `json:"backtrace,omitempty"`
}

// Value is an expression's value, or why it has none.
type Value struct {
	Expr  string `json:"expr"`
	Text  string `json:"value,omitempty"`
	Error string `json:"error,omitempty"`
}

// State is what an expression reads when it is evaluated in a thread.
func (s *Session) State(t *replay.Thread) *expr.State {
	space := s.Space()
	return &expr.State{Mem: space, Regs: &t.Regs, Xstate: func() ([]byte, error) { return space.Xstate(t) }}
}

// Values evaluates a tracepoint's expressions in a thread that has hit it. The list is never nil.
func (p *Tracepoint) Values(at *Instance, t *replay.Thread) []Value {
	values := make([]Value, len(p.Exprs))
	for i, e := range p.Exprs {
		text, err := "", at.Errs[i]
		if _, unknown := errors.AsType[*expr.Unknown](err); unknown {
			err = errors.New("not in scope")
		} else if err == nil {
			text, err = at.Compiled[i].Text(p.State(t))
		}
		values[i] = Value{Expr: e.Text, Text: text}
		if err != nil {
			values[i] = Value{Expr: e.Text, Error: err.Error()}
		}
	}
	return values
}
