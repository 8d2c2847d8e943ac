package moment

import (
	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// IsOurs reports whether the instruction at pc belongs to the agent, a stub or a detour.
func (n *Namer) IsOurs(pc linux.Addr) bool {
	return agent.Region.Contains(pc) || n.Ours(linux.Span(pc, 1))
}

// NameAccess names a point that is the first, since the thread's last, with its registers. So it needs no hash
// of memory. code is what lies at pc. It returns nil if replay could not recognise such a point there.
func (n *Namer) NameAccess(t *tracee.Thread, pc linux.Addr, code []byte) (*trace.Moment, error) {
	inst, decoded := n.mode().Decode(code)
	if !decoded || inst.FaultsMidway(code) || n.IsOurs(pc) {
		return nil, nil
	}
	xstate, err := t.Xstate()
	return &trace.Moment{Code: code[:inst.Len], Vector: HashVector(xstate)}, err
}
