// Package stdio records what the program writes to the recording's stdout and stderr, so that replay can echo it.
package stdio

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Streams holds the files behind stdout and stderr, which may be one.
type Streams []*stream

// stream is one such file. One task writes to it at a time, so that the trace has the file's order.
type stream struct {
	inode   tracee.Inode
	owner   tracee.Tid // the process that has fds
	fds     []int32
	null    bool // other descriptors for it mean nothing
	writer  *proc.Task
	waiting []*proc.Task

	// What the writer's call prints, and to which of fds.
	pieces []linux.Range
	fd     int32
	text   []byte             // reused
	echo   func(*trace.Event) // capturePrinted, bound once so that a write allocates nothing
}

// Find looks at the descriptors of a process, which is ours unless we attach, and calls watch with the inode number of each file.
func Find(owner tracee.Tid, watch func(ino uint64)) (all Streams) {
	for fd := int32(1); fd <= 2; fd++ {
		var st unix.Stat_t
		if owner.StatFd(fd, &st) != nil {
			continue
		}
		if len(all) == 0 || all[0].inode != proc.InodeOf(&st) {
			const nullDevice = 0x103
			s := &stream{inode: proc.InodeOf(&st), owner: owner, null: st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev == nullDevice}
			all, s.echo = append(all, s), s.capturePrinted
			watch(st.Ino)
		}
		last := all[len(all)-1]
		last.fds = append(last.fds, fd)
	}
	return all
}

// identify says which of our descriptors the task's fd stands for, or 0.
func (s *stream) identify(t *proc.Task, fd int32) int32 {
	same := make([]int32, 0, 2)
	if len(s.fds) > 1 || s.null {
		for _, ours := range s.fds {
			const kcmpFile = 0
			order, _, e := unix.RawSyscall6(unix.SYS_KCMP, uintptr(s.owner), uintptr(t.Tid), kcmpFile, uintptr(ours), uintptr(fd), 0)
			if e == 0 && order == 0 || e != 0 && fd == ours {
				same = append(same, ours)
			}
		}
	}
	if len(same) == 0 && !s.null {
		same = s.fds
	}
	switch {
	case slices.Contains(same, fd):
		return fd
	case len(same) > 0:
		return same[0]
	}
	return 0
}

// Identify says which of our descriptors t's fd, whose file st describes, stands for, or 0.
func (all Streams) Identify(t *proc.Task, fd int32, st *unix.Stat_t) int32 {
	for _, s := range all {
		if s.inode == proc.InodeOf(st) {
			return s.identify(t, fd)
		}
	}
	return 0
}

// PrepareWrite sees to a call that writes to fd, if the file that st describes is one of the streams.
func (all Streams) PrepareWrite(t *proc.Task, c *proc.Call, fd int32, st *unix.Stat_t) error {
	i := slices.IndexFunc(all, func(s *stream) bool { return s.inode == proc.InodeOf(st) })
	if i < 0 {
		return nil
	}
	s := all[i]
	ours := s.identify(t, fd)
	switch {
	case ours == 0:
		return t.Space.Agent.Exempt(uint32(fd))
	case c.Row.Sink.Kind == linux.SinkKernel && !sendsFile(t, c): // replay could not echo it; callers fall back to write
		return proc.Refuse(unix.EINVAL)
	case s.writer != nil && s.writer != t:
		s.waiting = append(s.waiting, t)
		return proc.ForStream
	}
	s.writer, s.fd = t, ours
	switch c.Row.Sink.Kind {
	case linux.SinkKernel:
		c.OnSuccess(func(e *trace.Event) error { return captureSent(t, c, e, ours) })
		return nil
	case linux.SinkBuffer:
		s.pieces = append(s.pieces[:0], linux.Span(linux.Addr(c.Args[1]), c.Args[2]))
	case linux.SinkMsghdr:
		s.pieces = outputs.AppendMessage(s.pieces[:0], t.Space.Mem, c.Row.Arch, c.Args[1])
	default:
		s.pieces = outputs.AppendIovecs(s.pieces[:0], t.Space.Mem, c.Row.Arch, c.Args[1], c.Args[2])
	}
	c.Echo = s.echo
	return nil
}

// capturePrinted adds to e what the writer's call, which has succeeded, wrote from memory.
func (s *stream) capturePrinted(e *trace.Event) {
	const mostText = 1 << 20
	for _, piece := range outputs.Prefix(s.pieces, uint64(e.Syscall.Result)) {
		text := s.writer.Space.Mem.Append(s.text[:0], piece.Start, int(piece.Len()))
		if cap(text) <= mostText {
			s.text = text
		}
		op := proc.RangeOp(trace.OpOutput, piece, uint32(s.fd))
		op.To = linux.Addr(moment.Hash(text))
		e.Ops = append(e.Ops, op)
	}
}

// Release notes that t has no call in progress, and returns the task that may now write in its place, if any.
func (all Streams) Release(t *proc.Task) *proc.Task {
	for _, s := range all {
		s.waiting = proc.Without(s.waiting, t)
		if s.writer != t {
			continue
		}
		s.writer = nil
		if len(s.waiting) > 0 {
			s.writer, s.waiting = s.waiting[0], s.waiting[1:]
			return s.writer
		}
	}
	return nil
}
