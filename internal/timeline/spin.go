package timeline

import (
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Spin runs a thread of the copy for a while, and returns where that leaves it.
// It reports false if the thread needs anything from outside, such as a system call.
func (d *Diversion) Spin(tid trace.Tid, limit time.Duration) (*linux.Regs, bool) {
	s := d.Space()
	t := s.Threads[tid]
	return &t.Regs, s.Spin(t, limit)
}
