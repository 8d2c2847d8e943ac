package record

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Threads' names mean nothing to replay. They are recorded for debuggers.

func prepareSetName(t *proc.Task, c *proc.Call) error {
	noteName(c, t)
	return nil
}

// prepareNameFile sees to a write to a thread's comm file in /proc, if that is what fd is.
func prepareNameFile(table *proc.Table, t *proc.Task, c *proc.Call, fd int32, st *unix.Stat_t) {
	const procBlockSize = 1024
	if st.Size != 0 || st.Blksize != procBlockSize {
		return
	}
	name, _ := os.Readlink(t.Tid.FdPath(fd))
	tid, _ := strconv.ParseUint(filepath.Base(filepath.Dir(name)), 10, 32)
	if target, ok := table.Find(t, tid); ok && tid != 0 && filepath.Base(name) == "comm" && target.Process == t.Process {
		noteName(c, target)
	}
}

// noteName records the name that a call leaves a thread with.
func noteName(c *proc.Call, target *proc.Task) {
	c.OnSuccess(func(e *trace.Event) error {
		if name, err := target.Tid.Read("comm"); err == nil { // It may have ended since.
			target.Name = strings.TrimSuffix(string(name), "\n")
			e.Ops = append(e.Ops, trace.Op{Kind: trace.OpName, Tid: target.ID(), Name: target.Name})
		}
		return nil
	})
}
