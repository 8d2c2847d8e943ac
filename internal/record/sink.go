package record

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// prepareSink sees to a call that changes a file, which may be mapped or be the recording's output.
func (r *recorder) prepareSink(t *task, c *call) error {
	sink := c.row.Sink
	fd := int32(c.Args[sink.Fd])
	var (
		st   unix.Stat_t
		path string
		err  error
	)
	if sink.Kind == linux.SinkPath {
		path = t.pathArgument(c, sink.Fd)
		err = unix.Stat(path, &st)
	} else {
		err = t.Tid.StatFd(fd, &st)
	}
	if err != nil {
		return nil //nolint:nilerr // the kernel refuses it
	}
	if sink.Kind <= linux.SinkIovec && st.Size == 0 && st.Mode == unix.S_IFREG|0o600 {
		if err := r.prepareMemoryFile(t, c, fd); err != nil {
			return err
		}
	}
	if sink.Kind <= linux.SinkKernel {
		if err := r.prepareOutput(t, c, fd, &st); err != nil {
			return err
		}
	}
	if views := r.viewsOf(inodeOf(&st)); len(views) > 0 {
		return r.prepareMappedSink(t, c, cmp.Or(path, t.Tid.FdPath(fd)), &st, views)
	}
	return nil
}

func (r *recorder) prepareMappedSink(t *task, c *call, path string, st *unix.Stat_t, views []view) error {
	inode, size := inodeOf(st), uint64(st.Size)
	if err := r.exclude(t, views); err != nil {
		return err
	}
	c.holdTurn()
	c.onSuccess(func(*trace.Event) error {
		changed := changedBy(t, c, int32(c.Args[c.row.Sink.Fd]), size, path)
		if changed.Len() == 0 {
			return nil
		}
		return r.updateViews(t, r.files[inode], path, views, changed)
	})
	return nil
}

// holdTurn keeps other threads from running during a call that changes their memory.
func (c *call) holdTurn() {
	holding := *c.row
	holding.Block, c.row = linux.BlockNever, &holding
}

// pathArgument names, for us, the file in a call's argument. One after the first is relative to a descriptor.
func (t *task) pathArgument(c *call, arg int) string {
	path, _, _ := strings.Cut(string(t.space.mem.Peek(linux.Addr(c.Args[arg]), unix.PathMax)), "\x00")
	switch dir := int32(c.Args[0]); {
	case strings.HasPrefix(path, "/"):
		return t.Tid.Path("root") + path
	case arg > 0 && dir != unix.AT_FDCWD:
		return t.Tid.FdPath(dir) + "/" + path
	}
	return t.Tid.Path("cwd/") + path
}

// changedBy returns the offsets that a successful call may have changed in a file of the given size.
func changedBy(t *task, c *call, fd int32, oldSize uint64, path string) linux.Range {
	var st unix.Stat_t
	_ = unix.Stat(path, &st)
	size, sink := uint64(st.Size), c.row.Sink
	switch {
	case c.Nr == unix.SYS_FTRUNCATE || sink.Kind == linux.SinkPath:
		return linux.Range{Start: linux.Addr(min(size, oldSize)), End: linux.Addr(max(size, oldSize))}
	case c.Nr == unix.SYS_FALLOCATE && c.Args[1]&^unix.FALLOC_FL_KEEP_SIZE == 0:
		return linux.Range{Start: linux.Addr(oldSize), End: linux.Addr(max(size, oldSize))}
	case sink.Kind >= linux.SinkKernel:
		return linux.Span(0, max(size, oldSize))
	}
	end, flags := t.Tid.FdInfo(fd)
	if offset := int64(c.Args[sink.Offset]); flags&unix.O_APPEND != 0 {
		end = size
	} else if sink.Offset != 0 && offset >= 0 {
		end = uint64(offset + c.Result)
	}
	return linux.Range{Start: linux.Addr(min(end-uint64(c.Result), oldSize)), End: linux.Addr(end)}
}

// updateViews records what a change to a file did to its mappings.
func (r *recorder) updateViews(t *task, f *mappedFile, path string, views []view, changed linux.Range) error {
	if err := r.arrive(t); err != nil {
		return err
	}
	i := slices.IndexFunc(views, func(v view) bool { return v.Shared })
	if i >= 0 && f.object == 0 {
		if err := r.makeObject(t, f, path, views); err != nil {
			return err
		}
	} else if i >= 0 {
		ops, err := copyToObject(f.object, path, changed)
		if err != nil {
			return err
		}
		r.change(views[i].space, ops...)
	}
	for _, v := range views {
		if v.Shared {
			continue
		}
		// The pages that a private mapping has not written follow the file. With no object they
		// become plain memory in replay, as they may lie past the end of the trace's copy.
		base := v.Start - linux.Addr(v.Offset)
		for _, m := range within([]tracee.Mapping{v.Mapping}, linux.Range{Start: base + changed.Start.PageDown(), End: base + changed.End.PageUp()}) {
			if i >= 0 && canFollow(m.Prot) {
				r.link(v.space, views[i].space)
				if err := r.moveView(view{v.space, m}, f.object); err != nil {
					return err
				}
				continue
			}
			e := trace.Event{Ops: v.space.capture(nil, m.Start, m.Len())}
			if len(e.Ops) > 0 {
				present := linux.Span(m.Start, uint64(len(e.Ops[0].Data)))
				e.Ops, m.Start = slices.Insert(e.Ops, 0, rangeOp(trace.OpMap, present, m.Prot)), present.End
			}
			if m.Len() > 0 { // past the end of the file, as it is of an empty object
				op := rangeOp(trace.OpMap, m.Range, m.Prot)
				op.Object = r.newObject(v.space, &e, trace.Op{})
				e.Ops = append(e.Ops, op)
			}
			r.change(v.space, e.Ops...)
		}
	}
	return nil
}

func copyToObject(object trace.ObjectID, path string, changed linux.Range) ([]trace.Op, error) {
	file, err := os.Open(path)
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
