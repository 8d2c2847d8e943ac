package record

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/trace"
)

// leastCloned is the size of read from which two stops and a reflink cost less than storing the data.
const leastCloned = 128 << 10

// agentLimits says which calls this recording needs to see.
func (r *recorder) agentLimits() (l agent.Limits) {
	if r.clones {
		l.LongestFileRead = leastCloned - 1
	}
	l.TraceOpens = r.Cores > 0
	return l
}

// prepareClonedRead has a large read of a file that is not changing share the file's blocks.
func (r *recorder) prepareClonedRead(t *task, c *call) {
	if !r.clones || c.Nr != unix.SYS_READ && c.Nr != unix.SYS_PREAD64 || c.Args[2] < leastCloned {
		return
	}
	fd := int32(c.Args[0])
	position := func() uint64 {
		if c.Nr == unix.SYS_PREAD64 {
			return c.Args[3] + uint64(c.Result)
		}
		return t.position(fd)
	}
	var before, after unix.Stat_t
	if unix.Stat(t.Tid.FdPath(fd), &before) != nil || before.Mode&unix.S_IFMT != unix.S_IFREG ||
		time.Since(time.Unix(before.Ctim.Unix())) < settled {
		return
	}
	offset := position()
	c.onSuccess(func(e *trace.Event) error {
		// Another process may share the descriptor, and may have moved it.
		if len(e.Ops) != 1 || c.Result < leastCloned || position() != offset+uint64(c.Result) {
			return nil
		}
		// A file that is mapped for writing changes with no trace in its times.
		if f := r.files[inodeOf(&before)]; f != nil && f.object != 0 {
			return nil
		}
		if file, err := os.OpenFile(t.Tid.FdPath(fd), os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
			defer file.Close() //nolint:errcheck // read-only
			if op, ok := r.out.Clone(e.Ops[0], file, offset); ok &&
				unix.Fstat(int(file.Fd()), &after) == nil && agent.StampOf(&after) == agent.StampOf(&before) {
				e.Ops[0] = op
			}
		}
		return nil
	})
}
