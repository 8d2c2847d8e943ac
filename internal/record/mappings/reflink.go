package mappings

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// LeastCloned is the size of read from which two stops and a reflink cost less than storing the data.
const LeastCloned = 128 << 10

// PrepareClonedRead has a large read of a file that is not changing share the file's blocks.
func (k *Tracker) PrepareClonedRead(t *proc.Task, c *proc.Call) {
	if c.Nr != unix.SYS_READ && c.Nr != unix.SYS_PREAD64 || c.Args[2] < LeastCloned {
		return
	}
	fd := int32(c.Args[0])
	position := func() uint64 {
		if c.Nr == unix.SYS_PREAD64 {
			return c.Args[3] + uint64(c.Result)
		}
		offset, _ := t.Tid.FdInfo(fd)
		return offset
	}
	var before, after unix.Stat_t
	if tracee.Stat(t.Tid.FdPath(fd), &before) != nil || before.Mode&unix.S_IFMT != unix.S_IFREG ||
		time.Since(time.Unix(before.Ctim.Unix())) < settled {
		return
	}
	offset := position()
	c.OnSuccess(func(e *trace.Event) error {
		// Another process may share the descriptor, and may have moved it.
		if len(e.Ops) != 1 || c.Result < LeastCloned || position() != offset+uint64(c.Result) {
			return nil
		}
		// A file that is mapped for writing changes with no trace in its times.
		if f := k.files[proc.InodeOf(&before)]; f != nil && f.object != 0 {
			return nil
		}
		if file, err := tracee.Open(t.Tid.FdPath(fd)); err == nil {
			defer file.Close() //nolint:errcheck // read-only
			if op, ok := k.out.Clone(e.Ops[0], file, offset); ok &&
				unix.Fstat(int(file.Fd()), &after) == nil && agent.StampOf(&after) == agent.StampOf(&before) {
				e.Ops[0] = op
			}
		}
		return nil
	})
}
