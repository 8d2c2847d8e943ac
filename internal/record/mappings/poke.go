package mappings

import (
	"math"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// poke readies a call that writes to the memory of the task pid, in the places that written lists afterwards.
func (k *Tracker) poke(t *proc.Task, c *proc.Call, pid uint64, written func() []linux.Range) error {
	target, ok := k.table.Find(t, pid)
	if !ok || target.Space == nil {
		return nil
	}
	s := target.Space
	c.KeepTurn()
	c.OnSuccess(func(*trace.Event) error {
		var ops []trace.Op
		for _, piece := range written() {
			ops = s.Capture(ops, piece.Start, piece.Len())
		}
		err := k.journal.Arrive(t)
		k.journal.Change(s, ops...)
		return err
	})
	return t.Exclude(s)
}

func (k *Tracker) preparePoke(t *proc.Task, c *proc.Call) error {
	pieces := outputs.AppendIovecs(nil, t.Space.Mem, c.Args[3], c.Args[4])
	return k.poke(t, c, c.Args[0], func() []linux.Range { return outputs.Prefix(pieces, uint64(c.Result)) })
}

// prepareMemoryFile sees to a write to /proc/pid/mem, if that is what fd is.
func (k *Tracker) prepareMemoryFile(t *proc.Task, c *proc.Call, fd int32) error {
	path := t.Tid.FdPath(fd)
	name, _ := os.Readlink(path)
	pid, _ := strconv.ParseUint(filepath.Base(filepath.Dir(name)), 10, 32)
	var fs unix.Statfs_t
	if pid == 0 || filepath.Base(name) != "mem" || unix.Statfs(path, &fs) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return nil //nolint:nilerr // it is some other file
	}
	return k.poke(t, c, pid, func() []linux.Range { return []linux.Range{changedBy(t, c, fd, math.MaxUint64, path)} })
}
