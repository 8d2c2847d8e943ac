package record

import (
	"math"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// poke readies a call that writes to the memory of the task pid, in the places that written lists afterwards.
func (r *recorder) poke(t *task, c *call, pid uint64, written func() []linux.Range) error {
	target, ok := r.known(t, pid)
	if !ok || target.space == nil {
		return nil
	}
	s := target.space
	c.holdTurn()
	c.onSuccess(func(*trace.Event) error {
		var ops []trace.Op
		for _, piece := range written() {
			ops = s.capture(ops, piece.Start, piece.Len())
		}
		err := r.arrive(t)
		r.change(s, ops...)
		return err
	})
	return r.exclude(t, []view{{space: s}})
}

func (r *recorder) preparePoke(t *task, c *call) error {
	list := t.space.mem.Peek(linux.Addr(c.Args[3]), int(min(c.Args[4], maxIovecs)*iovecSize))
	return r.poke(t, c, c.Args[0], func() (pieces []linux.Range) {
		for left := uint64(c.Result); left > 0 && len(list) >= iovecSize; list = list[iovecSize:] {
			n := min(left, le.Uint64(list[8:]))
			pieces, left = append(pieces, linux.Span(linux.Addr(le.Uint64(list)), n)), left-n
		}
		return pieces
	})
}

// prepareMemoryFile sees to a write to /proc/pid/mem, if that is what fd is.
func (r *recorder) prepareMemoryFile(t *task, c *call, fd int32) error {
	path := t.Tid.FdPath(fd)
	name, _ := os.Readlink(path)
	pid, _ := strconv.ParseUint(filepath.Base(filepath.Dir(name)), 10, 32)
	var fs unix.Statfs_t
	if pid == 0 || filepath.Base(name) != "mem" || unix.Statfs(path, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return nil //nolint:nilerr // it is some other file
	}
	return r.poke(t, c, pid, func() []linux.Range { return []linux.Range{changedBy(t, c, fd, math.MaxUint64, path)} })
}
