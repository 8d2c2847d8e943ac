package mappings

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// PrepareWrite sees to a call that changes the file that st describes, which may be mapped. path is empty if the call takes a descriptor.
func (k *Tracker) PrepareWrite(t *proc.Task, c *proc.Call, path string, st *unix.Stat_t) error {
	inode, size, fd := proc.InodeOf(st), uint64(st.Size), int32(c.Args[c.Row.Sink.Fd])
	if c.Row.Sink.Kind <= linux.SinkIovec && st.Size == 0 && st.Mode == unix.S_IFREG|0o600 {
		if err := k.prepareMemoryFile(t, c, fd); err != nil {
			return err
		}
	}
	views := k.viewsOf(inode)
	k.StopDeferring(st)
	if len(views) == 0 {
		k.noteUnmappedWrite(st)
		return nil
	}
	name := cmp.Or(path, t.Tid.FdPath(fd))
	c.KeepTurn()
	c.OnSuccess(func(*trace.Event) error {
		changed := changedBy(t, c, fd, size, name)
		if changed.Len() == 0 {
			return nil
		}
		return k.updateViews(t, k.files[inode], name, views, changed)
	})
	return exclude(t, views)
}

// ExpectChange is for a mapped file that the kernel is to change at some later time. The error may postpone t's call.
func (k *Tracker) ExpectChange(t *proc.Task, st *unix.Stat_t) error {
	k.StopDeferring(st)
	return exclude(t, k.viewsOf(proc.InodeOf(st)))
}

// NoteChange records that change, once it has been made.
func (k *Tracker) NoteChange(t *proc.Task, path string, st *unix.Stat_t, changed linux.Range) error {
	inode := proc.InodeOf(st)
	views := slices.DeleteFunc(k.viewsOf(inode), func(v view) bool { return v.space.Domain != t.Space.Domain })
	if len(views) == 0 || changed.Len() == 0 {
		return nil
	}
	return k.updateViews(t, k.files[inode], path, views, changed)
}

// changedBy returns the offsets that a successful call may have changed in a file of the given size.
func changedBy(t *proc.Task, c *proc.Call, fd int32, oldSize uint64, path string) linux.Range {
	var st unix.Stat_t
	_ = tracee.Stat(path, &st)
	size, sink := uint64(st.Size), c.Row.Sink
	switch {
	case c.Nr == unix.SYS_FTRUNCATE || sink.Kind == linux.SinkPath:
		return linux.Range{Start: linux.Addr(min(size, oldSize)), End: linux.Addr(max(size, oldSize))}
	case c.Nr == unix.SYS_FALLOCATE && c.Args[1]&^unix.FALLOC_FL_KEEP_SIZE == 0:
		return linux.Range{Start: linux.Addr(oldSize), End: linux.Addr(max(size, oldSize))}
	case sink.Kind >= linux.SinkKernel:
		return linux.Span(0, max(size, oldSize))
	}
	end, flags := t.Tid.FdInfo(fd)
	appends := flags&unix.O_APPEND != 0
	if c.Nr == unix.SYS_PWRITEV2 {
		appends = appends && c.Args[5]&unix.RWF_NOAPPEND == 0 || c.Args[5]&unix.RWF_APPEND != 0
	}
	if offset := int64(c.Args[sink.Offset]); appends {
		end = size
	} else if sink.Offset != 0 && offset >= 0 {
		end = uint64(offset + c.Result)
	}
	return linux.Range{Start: linux.Addr(min(end-uint64(c.Result), oldSize)), End: linux.Addr(end)}
}

// updateViews records what a change to a file did to its mappings.
func (k *Tracker) updateViews(t *proc.Task, f *mappedFile, path string, views []view, changed linux.Range) error {
	if err := k.journal.Arrive(t); err != nil {
		return err
	}
	views = slices.DeleteFunc(views, func(v view) bool { return !k.table.Spaces[v.space] }) // killed during the call
	i := slices.IndexFunc(views, view.follows)
	if i >= 0 && !slices.ContainsFunc(views, func(v view) bool { return v.Shared }) && !canOpen(path) {
		i, f.object = -1, 0 // the program may hold a file that its user can no longer open
	}
	if i >= 0 && f.object == 0 {
		if err := k.makeObject(t, f, path, views); err != nil {
			return err
		}
	} else if i >= 0 {
		ops, err := copyToObject(f.object, path, changed)
		if err != nil {
			return t.Tid.Check(err)
		}
		k.journal.Change(views[i].space, ops...)
	}
	for _, v := range views {
		if v.Shared {
			continue
		}
		// The pages that a private mapping has not written follow the file. Those of code
		// become plain memory in replay, as they may lie past the end of the trace's copy.
		base := v.Start - linux.Addr(v.Offset)
		for _, m := range within([]tracee.Mapping{v.Mapping}, linux.Range{Start: base + changed.Start.PageDown(), End: base + changed.End.PageUp()}) {
			if i >= 0 && v.follows() {
				k.link(v.space, views[i].space)
				if err := k.moveView(view{v.space, m}, f.object); err != nil {
					return err
				}
				continue
			}
			k.warn("%s was written while it was mapped; replay will diverge if those pages are dropped, or the mapping grows", m.Name)
			e := trace.Event{Ops: v.space.Capture(nil, m.Start, m.Len())}
			if len(e.Ops) > 0 {
				present := linux.Span(m.Start, uint64(len(e.Ops[0].Data)))
				e.Ops, m.Start = slices.Insert(e.Ops, 0, proc.RangeOp(trace.OpMap, present, m.Prot)), present.End
			}
			if m.Len() > 0 { // past the end of the file, as it is of an empty object
				op := proc.RangeOp(trace.OpMap, m.Range, m.Prot)
				op.Object = k.newObject(v.space, &e, trace.Op{})
				e.Ops = append(e.Ops, op)
			}
			k.journal.Change(v.space, e.Ops...)
		}
	}
	return nil
}

func canOpen(path string) bool {
	file, err := tracee.Open(path)
	return err == nil && file.Close() == nil
}

func copyToObject(object trace.ObjectID, path string, changed linux.Range) ([]trace.Op, error) {
	file, err := tracee.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read a file that the program has mapped: %w", err)
	}
	defer file.Close() //nolint:errcheck // read-only
	size, err := file.Seek(0, unix.SEEK_END)
	if err != nil {
		return nil, err
	}
	ops := []trace.Op{
		{Kind: trace.OpObject, Object: object, Len: uint64(size)},
		{Kind: trace.OpObjectWrite, Object: object, Offset: uint64(changed.Start), Len: changed.Len()},
	}
	for at := int64(changed.Start); ; {
		if at, err = file.Seek(at, unix.SEEK_DATA); err != nil || at >= int64(changed.End) {
			return ops, nil //nolint:nilerr // only holes are left
		}
		data := make([]byte, min(int64(changed.End)-at, 1<<20))
		n, _ := file.ReadAt(data, at)
		if n == 0 {
			return ops, nil
		}
		ops = append(ops, trace.Op{Kind: trace.OpObjectWrite, Object: object, Offset: uint64(at), Data: data[:n]})
		at += int64(n)
	}
}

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
	if err := t.Exclude(s); err != nil {
		return err
	}
	return k.BeforePoke(t, s)
}

func (k *Tracker) preparePoke(t *proc.Task, c *proc.Call) error {
	pieces := outputs.AppendIovecs(nil, t.Space.Mem, c.Row.Arch, c.Args[3], c.Args[4])
	return k.poke(t, c, c.Args[0], func() []linux.Range { return outputs.Prefix(pieces, uint64(c.Result)) })
}

// prepareMemoryFile sees to a write to /proc/pid/mem, if that is what fd is.
func (k *Tracker) prepareMemoryFile(t *proc.Task, c *proc.Call, fd int32) error {
	path := t.Tid.FdPath(fd)
	name, _ := tracee.Readlink(path)
	pid, _ := strconv.ParseUint(filepath.Base(filepath.Dir(name)), 10, 32)
	var fs unix.Statfs_t
	if pid == 0 || filepath.Base(name) != "mem" || tracee.Reach(path, func() error { return unix.Statfs(path, &fs) }) != nil || fs.Type != unix.PROC_SUPER_MAGIC {
		return nil //nolint:nilerr // it is some other file
	}
	return k.poke(t, c, pid, func() []linux.Range { return []linux.Range{changedBy(t, c, fd, math.MaxUint64, path)} })
}
