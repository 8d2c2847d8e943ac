package mappings

import (
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/record/proc"
)

// Exposure says whether the agent's buffer is readable. While it is hidden, the kernel copies from it at less than half the speed.
// So a buffer that fills up is made readable, until the program is about to list its mappings.
type Exposure struct {
	exposed bool
	curious bool // the program has been seen to list its mappings
}

// NoteFilled is told how much of its buffer t, which stands at a point, had used.
func (x *Exposure) NoteFilled(t *proc.Task, used uint32) error {
	const much = 512 << 10
	if used < much || x.exposed || x.curious {
		return nil
	}
	x.exposed = true
	return expose(t, t.Inject, true)
}

// PrepareLook hides the buffer for good, if a call names a file like /proc/self/maps.
func (x *Exposure) PrepareLook(t *proc.Task, c *proc.Call) error {
	if !slices.ContainsFunc(c.Strings, func(path string) bool { return strings.HasSuffix(path, "maps") }) {
		return nil
	}
	x.curious = true
	if !x.exposed {
		return nil
	}
	x.exposed = false
	return expose(t, t.InjectAtEntry, false)
}

func expose(t *proc.Task, inject func(...agent.Call) (uint64, error), on bool) error {
	if _, err := inject(agent.ProtectBuffer(on)); err != nil && !agent.Refused(err) { // it may have too many mappings
		return err
	}
	return t.Space.Agent.SetExposed(on)
}
