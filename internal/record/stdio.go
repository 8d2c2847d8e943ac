package record

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// stream is the file behind the recording's stdout, its stderr, or both.
// One task writes to it at a time, so that the trace has the file's order.
type stream struct {
	inode   tracee.Inode
	owner   int // our own process
	fds     []int32
	null    bool // other descriptors for it mean nothing
	writer  *task
	waiting []*task
	text    []byte // reused
}

func (r *recorder) findStreams() {
	for fd := int32(1); fd <= 2; fd++ {
		var st unix.Stat_t
		if unix.Fstat(int(fd), &st) != nil {
			continue
		}
		if len(r.streams) == 0 || r.streams[0].inode != inodeOf(&st) {
			const nullDevice = 0x103
			r.streams = append(r.streams, &stream{inode: inodeOf(&st), owner: os.Getpid(), null: st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev == nullDevice})
			r.watched.Add(st.Ino)
		}
		last := r.streams[len(r.streams)-1]
		last.fds = append(last.fds, fd)
	}
}

// identify says which of our descriptors the task's fd stands for, or 0.
func (s *stream) identify(t *task, fd int32) int32 {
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

func (r *recorder) prepareOutput(t *task, c *call, fd int32, st *unix.Stat_t) error {
	i := slices.IndexFunc(r.streams, func(s *stream) bool { return s.inode == inodeOf(st) })
	if i < 0 {
		return nil
	}
	s := r.streams[i]
	ours := s.identify(t, fd)
	switch {
	case ours == 0:
		return t.space.agent.Exempt(uint32(fd))
	case c.row.Sink.Kind == linux.SinkKernel && !c.sendsFile(t): // replay could not echo it; callers fall back to write
		return refusal(unix.EINVAL)
	case s.writer != nil && s.writer != t:
		d := t.space.domain
		if err := r.putOff(t); err != nil {
			return err
		}
		s.waiting = append(s.waiting, t)
		if err := r.schedule(d); err != nil {
			return err
		}
		return later{}
	}
	s.writer = t
	if c.row.Sink.Kind == linux.SinkKernel {
		c.onSuccess(func(e *trace.Event) error { return c.captureSent(t, e, ours) })
		return nil
	}
	c.stream, c.streamFd, c.printed = s, ours, t.space.sinkData(c.printed[:0], c)
	return nil
}

// capturePrinted adds to e what a call that has ended wrote to a stream from memory.
func (c *call) capturePrinted(t *task, e *trace.Event) {
	const mostText = 1 << 20
	if c.stream == nil || linux.Failed(c.Result) {
		return
	}
	left := uint64(c.Result)
	for _, piece := range c.printed {
		if n := min(left, piece.Len()); n > 0 {
			text := t.space.mem.Append(c.stream.text[:0], piece.Start, int(n))
			if cap(text) <= mostText {
				c.stream.text = text
			}
			op := rangeOp(trace.OpOutput, linux.Span(piece.Start, n), uint32(c.streamFd))
			op.To = linux.Addr(moment.Hash(text))
			e.Ops = append(e.Ops, op)
			left -= n
		}
	}
}

// sinkData adds to pieces the memory that a call writes out.
func (s *space) sinkData(pieces []linux.Range, c *call) []linux.Range {
	at, count := c.Args[1], c.Args[2]
	switch c.row.Sink.Kind {
	case linux.SinkBuffer:
		return append(pieces, linux.Span(linux.Addr(at), count))
	case linux.SinkMsghdr:
		count, _ = s.mem.Word(linux.Addr(at + msgIovLen))
		at, _ = s.mem.Word(linux.Addr(at + msgIov))
	}
	list := s.mem.Peek(linux.Addr(at), int(min(count, maxIovecs)*iovecSize))
	for ; len(list) >= iovecSize; list = list[iovecSize:] {
		pieces = append(pieces, linux.Span(linux.Addr(le.Uint64(list)), le.Uint64(list[8:])))
	}
	return pieces
}

// releaseStreams lets the next writer go, now that t has no call in progress.
func (r *recorder) releaseStreams(t *task) error {
	for _, s := range r.streams {
		if s.waiting = remove(s.waiting, t); s.writer != t {
			continue
		}
		if s.writer = nil; len(s.waiting) > 0 {
			s.writer, s.waiting = s.waiting[0], s.waiting[1:]
			return r.enqueue(s.writer)
		}
	}
	return nil
}
