package async

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// A file may be mapped while a request is changing it. The trace's copy may then lack that change, and gets it at the completion.

// Target is the file that a request changes.
type Target struct {
	File *File
	// Offset is where it writes, unless it appends. It is negative if any byte may change.
	Offset int64
}

// Changes reports whether w has that file as its Target.
func (w *Work) Changes(file tracee.Inode) bool {
	if w.Target == nil {
		return false
	}
	w.Target.File.Look()
	return w.Target.File.Inode == file
}

// Abandon is for a request that has no completion if it succeeds, and so may change its Target at any time from now on.
func (a *Common) Abandon(w *Work) {
	w.dropRepeated()
	if w.Target == nil {
		return
	}
	if file := w.Target.File.Inode; file != (tracee.Inode{}) {
		a.unreported[file] = true
	} else {
		a.Warn("a request with IOSQE_CQE_SKIP_SUCCESS changes a file that is yet to be made; replay may diverge if that is mapped before the request is done")
	}
	w.Target = nil
}

func (a *Common) writesTo(file tracee.Inode) (list []*Work) {
	for _, state := range a.spaces {
		for _, q := range state.queues {
			list = q.AppendWrites(list, file)
		}
	}
	return list
}

// PrepareMapping sees to a call that maps one of t's files, after the mapping itself has been prepared. The error may postpone it.
func (a *Common) PrepareMapping(t *proc.Task, c *proc.Call, fd int32) error {
	var st unix.Stat_t
	if a.queues == 0 || t.Tid.StatFd(fd, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil //nolint:nilerr // the kernel refuses a bad descriptor
	}
	file := proc.InodeOf(&st)
	c.OnSuccess(func(*trace.Event) error {
		if a.unreported[file] {
			a.Warn("the program mapped a file that a request with IOSQE_CQE_SKIP_SUCCESS has changed; replay will diverge if that request was not yet done")
		}
		writes := a.writesTo(file)
		if len(writes) == 0 {
			return nil
		}
		a.Warn(changedLate)
		handle := hold(t.Tid.FdPath(fd))
		for _, w := range writes {
			if w.Change == nil && handle != nil {
				w.Change = &Change{handle: handle, size: uint64(st.Size), offset: w.Target.Offset}
			}
		}
		return nil
	})
	var writers []*proc.Space
	for _, w := range a.writesTo(file) {
		if a.spaces[w.Space] != nil {
			writers = append(writers, w.Space)
		}
	}
	if len(writers) == 0 {
		return nil
	}
	return t.Exclude(writers...)
}
