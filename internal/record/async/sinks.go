package async

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Write is a request that changes a file, as the call that does the same.
type Write struct {
	Nr   uint64
	Row  *linux.Call
	Args linux.Args
	// Flags are those of pwritev2.
	Flags uint32
	// Ordered is set if it has to wait for other requests.
	Ordered bool
	// Registered is its file, if it names that by no descriptor.
	Registered *File
}

// File is a file that the program may no longer have a descriptor for.
type File struct {
	Inode  tracee.Inode
	stream int32    // which of the recording's outputs it is, or 0
	handle *os.File // if it can be mapped; the collector closes it
	// appends is set if offsets do not say where it is written.
	appends bool
	// path is where to look for it, while a request is still opening it.
	path string
}

// IsWritable reports whether a write to f could change a mapping.
func (f *File) IsWritable() bool { return f != nil && (f.handle != nil || f.path != "") }

// Expect describes the file that a request is to open for writing. args are those of openat.
func Expect(t *proc.Task, args linux.Args) *File {
	f := &File{path: t.PathArgument(args, 1), appends: args[2]&unix.O_APPEND != 0}
	if args[2]&unix.O_TMPFILE == unix.O_TMPFILE {
		f.path = ""
	}
	f.Look()
	return f
}

// Look learns which file is now at the path of one that is being opened.
func (f *File) Look() {
	var st unix.Stat_t
	if f.path == "" || tracee.Stat(f.path, &st) != nil || proc.InodeOf(&st) == f.Inode {
		return
	}
	f.Inode, f.handle = proc.InodeOf(&st), nil
	if st.Mode&unix.S_IFMT == unix.S_IFREG {
		f.handle = hold(f.path)
		if f.handle == nil {
			f.Inode = tracee.Inode{}
		}
	}
}

// Opened is told that f has been opened, or that nothing will say so.
func (a *Common) Opened(f *File) {
	f.Look()
	f.path = ""
	var st unix.Stat_t
	if f.Inode == (tracee.Inode{}) {
		a.Warn("io_uring opened a registered file that reprise cannot find; replay will diverge if the ring writes to it while it is mapped")
	} else if f.handle != nil && unix.Fstat(int(f.handle.Fd()), &st) == nil {
		a.Mappings.StopDeferring(&st)
	}
}

// Identify describes one of t's files, or returns nil for a bad descriptor.
func (a *Common) Identify(t *proc.Task, fd int32) *File {
	var st unix.Stat_t
	if t.Tid.StatFd(fd, &st) != nil {
		return nil
	}
	f := &File{Inode: proc.InodeOf(&st), stream: a.Streams.Identify(t, fd, &st)}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return f
	}
	if _, flags := t.Tid.FdInfo(fd); flags&unix.O_ACCMODE != unix.O_RDONLY {
		f.handle, f.appends = hold(t.Tid.FdPath(fd)), flags&unix.O_APPEND != 0
		a.Mappings.StopDeferring(&st) // we must learn of it if the file is mapped
	}
	return f
}

// hold returns a descriptor that only leads to a file, or nil.
func hold(path string) (handle *os.File) {
	_ = tracee.Reach(path, func() (err error) {
		handle, err = os.OpenFile(path, unix.O_PATH, 0)
		return err
	})
	return handle
}

func pathOf(handle *os.File) string { return fmt.Sprint("/proc/self/fd/", handle.Fd()) }

// IsWatched reports whether the recorder has to see the writes to f.
func (a *Common) IsWatched(f *File) bool { return f.stream != 0 || a.Mappings.IsMapped(f.Inode) }

// Change is a change to a mapped file, which the trace gets when the request completes.
type Change struct {
	handle *os.File
	size   uint64 // of the file, before
	offset int64  // of the bytes that the result counts, or negative if it may change any
	// repeated is set if a call has made the change already.
	repeated bool
}

// dropRepeated frees a Change that only repeats a call. They can come faster than the collector would close their files.
func (w *Work) dropRepeated() {
	if c := w.Change; c != nil && c.repeated {
		_ = c.handle.Close() // it only leads to the file
		w.Change = nil
	}
}

// PrepareWrite sees to a request whose file may be mapped, or be one of the recording's outputs. It sets the Stream and
// the Change of work. t is at the entry to the call that submits it, which the error may postpone.
//
// The kernel would change the mappings at a time that nobody can see. So where it can, t first makes the same change
// by a call, which is recorded as any other, and the request then finds nothing left to change.
func (a *Common) PrepareWrite(t *proc.Task, w Write, work *Work) (err error) {
	var (
		st   unix.Stat_t
		path string
	)
	sink := w.Row.Sink
	fd, prints := int32(w.Args[sink.Fd]), sink.Kind <= linux.SinkKernel
	switch f := w.Registered; {
	case f != nil && sink.Kind != linux.SinkPath:
		if prints {
			work.Stream = f.stream
		}
		if f.Look(); !f.IsWritable() {
			return nil
		} else if !a.Mappings.IsMapped(f.Inode) {
			work.Target = &Target{f, w.offset(f.appends)}
			return nil
		}
		return a.expectChange(t, f.handle, w.offset(f.appends), work)
	case sink.Kind == linux.SinkPath:
		path = t.PathArgument(w.Args, sink.Fd)
		err = tracee.Stat(path, &st)
	default:
		err = t.Tid.StatFd(fd, &st)
	}
	if err != nil {
		return nil //nolint:nilerr // the kernel refuses it
	}
	if prints {
		work.Stream = a.Streams.Identify(t, fd, &st)
	}
	c := &proc.Call{Row: w.Row}
	c.Nr, c.Args = uint32(w.Nr), w.Args
	if err := a.Mappings.PrepareWrite(t, c, path, &st); err != nil {
		return err
	} else if len(c.Effects) == 0 {
		if st.Mode&unix.S_IFMT == unix.S_IFREG {
			work.Target = &Target{&File{Inode: proc.InodeOf(&st)}, w.offset(false)}
		}
		return nil
	}
	offset := int64(-1)
	if path == "" {
		_, flags := t.Tid.FdInfo(fd)
		path, offset = t.Tid.FdPath(fd), w.offset(flags&unix.O_APPEND != 0)
	}
	if w.Ordered || offset < 0 && !w.isIdempotent() {
		return a.expectChange(t, hold(path), offset, work)
	}
	// The request may yet write something else: it can be overtaken by another, or its registered buffer be unmapped.
	if offset >= 0 {
		if handle := hold(path); handle != nil {
			work.Change = &Change{handle: handle, size: uint64(st.Size), offset: offset, repeated: true}
		}
	}
	result, err := t.InjectAtEntry(agent.Call{Nr: w.Nr, Args: w.Args})
	if agent.Refused(err) {
		return nil
	} else if err != nil {
		return err
	}
	c.Result = int64(result)
	return c.RunEffects(&trace.Event{})
}

// offset returns where w writes, or else a negative number.
func (w Write) offset(appends bool) int64 {
	if sink := w.Row.Sink; sink.Offset != 0 && sink.Kind < linux.SinkKernel && !appends && w.Flags&unix.RWF_APPEND == 0 {
		return int64(w.Args[sink.Offset])
	}
	return -1
}

// isIdempotent reports whether w, which writes no data, would change nothing a second time.
func (w Write) isIdempotent() bool {
	return w.Nr == unix.SYS_FTRUNCATE || w.Nr == unix.SYS_FALLOCATE && w.Args[1]&(unix.FALLOC_FL_COLLAPSE_RANGE|unix.FALLOC_FL_INSERT_RANGE) == 0
}

const changedLate = "an asynchronous request changes a mapped file; replay will diverge if the program reads that part before the request completes"

func (a *Common) expectChange(t *proc.Task, handle *os.File, offset int64, work *Work) error {
	var st unix.Stat_t
	if handle == nil || unix.Fstat(int(handle.Fd()), &st) != nil {
		a.Warn("an asynchronous request changes a mapped file that reprise cannot open; replay will diverge if the mapping is read")
		return nil //nolint:nilerr // the recording goes on
	}
	a.Warn(changedLate)
	work.Change = &Change{handle: handle, size: uint64(st.Size), offset: offset}
	return a.Mappings.ExpectChange(t, &st)
}

func (a *Common) noteChange(t *proc.Task, c *Change, written uint64) error {
	var st unix.Stat_t
	if err := unix.Fstat(int(c.handle.Fd()), &st); err != nil {
		return err
	}
	changed := linux.Span(0, max(c.size, uint64(st.Size)))
	if c.offset >= 0 {
		changed = linux.Range{Start: linux.Addr(min(uint64(c.offset), c.size)), End: linux.Addr(min(uint64(c.offset)+written, uint64(st.Size)))}
		if uint64(st.Size) > c.size { // it may have appended
			changed.End = linux.Addr(st.Size)
		}
	}
	defer runtime.KeepAlive(c.handle)
	return a.Mappings.NoteChange(t, pathOf(c.handle), &st, changed)
}
