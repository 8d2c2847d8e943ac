package record

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// prepareOpenHow sees to an openat2 that truncates. Its flags are in memory, out of the table's sight.
func (r *recorder) prepareOpenHow(t *task, c *call) error {
	if flags, _ := t.space.mem.Word(linux.Addr(c.Args[2])); flags&unix.O_TRUNC == 0 {
		return nil
	}
	truncating := *c.row
	truncating.Sink, truncating.Role = &linux.Sink{Fd: 1, Kind: linux.SinkPath}, linux.RoleNone
	c.row = &truncating
	return r.prepareSink(t, c)
}
