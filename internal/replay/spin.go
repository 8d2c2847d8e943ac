package replay

import (
	"errors"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Spin runs t with no regard to the trace, as Improvise does, and reports
// whether it ran for the whole time with no call and no fault.
func (s *Space) Spin(t *Thread, limit time.Duration) bool {
	if errors.Join(s.load(t), s.lift(linux.Range{End: linux.UserEnd})) != nil {
		return false
	}
	out, err := s.engine.Run(&t.Regs, nil, nil, tracee.Now()+limit)
	return err == nil && out.Reason == probe.Paused
}
