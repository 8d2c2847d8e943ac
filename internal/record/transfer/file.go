package transfer

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

type fileKind uint8

const (
	unknown   fileKind = iota
	regular            // or a block device
	generator          // /dev/zero, /dev/urandom and getrandom, which never wait but do look for signals
	pipe
	device // such as a terminal
	socket
)

// file is what a call's descriptor stands for.
type file struct {
	fd    int32
	kind  fileKind
	sends bool
	batch bool // the call is recvmmsg

	// The rest comes from inspect.
	touched bool // the thread has made calls of ours
	failed  bool // so that the call has ended for a reason of its own
	ready   bool
	stream  bool
	domain  uint32
	timeout time.Duration
}

func describe(t *proc.Task, flow *linux.Flow, args linux.Args) file {
	const memoryDevices = 1 // their major number
	f := file{fd: int32(args[flow.Fd]), sends: flow.Sends, batch: flow.Kind == linux.FlowMmsghdr && !flow.Sends}
	var st unix.Stat_t
	if flow.Kind == linux.FlowRandom {
		return file{fd: -1, kind: generator}
	} else if t.Tid.StatFd(f.fd, &st) != nil {
		return f
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG, unix.S_IFBLK:
		f.kind = regular
	case unix.S_IFIFO:
		f.kind = pipe
	case unix.S_IFSOCK:
		f.kind = socket
	case unix.S_IFCHR:
		f.kind = device
		if unix.Major(st.Rdev) == memoryDevices {
			f.kind = generator
		}
	}
	return f
}

// canBeCut reports whether a wake-up can be why such a call on f has returned a short count.
func (f *file) canBeCut(r *remainder) bool {
	switch {
	case r.flow.Kind == linux.FlowKernel: // a pipe takes what fits
		return f.kind != unknown && f.kind != pipe
	case r.flow.Flags != 0:
		return f.kind == socket
	case f.sends:
		return f.kind != unknown && f.kind != regular
	}
	return f.kind == generator
}

// isPrompt reports whether calls on f return instead of waiting.
func (f *file) isPrompt(t *proc.Task) bool {
	if f.kind == regular || f.kind == generator {
		return false
	}
	_, flags := t.Tid.FdInfo(f.fd)
	return flags&unix.O_NONBLOCK != 0
}

func (f *file) timeoutError(c *proc.Call) proc.Answer {
	if c.Nr == unix.SYS_CONNECT && f.domain != unix.AF_UNIX {
		return proc.Refuse(unix.EINPROGRESS)
	}
	return proc.Refuse(unix.EAGAIN)
}

// pollFd is the struct pollfd that asks whether the call could go on.
func (f *file) pollFd() []byte {
	events := uint32(unix.POLLIN)
	if f.sends {
		events = unix.POLLOUT
	}
	return le.AppendUint32(le.AppendUint32(nil, uint32(f.fd)), events)
}

// inspect has t look at its own descriptor, and leaves it at the entry to a call. On the way, t takes
// and drops those of the given signals that are pending, which would wake the next attempt at once.
func (f *file) inspect(t *proc.Task, dropped tracee.Sigset) error {
	const poll, kind, domain, timeout, failure, queued, size = 0, 8, 32, 56, 80, 104, 112
	var b [size]byte
	at, fd := uint64(agent.Strings), uint64(f.fd)
	copy(b[poll:], f.pollFd())
	var calls []agent.Call
	option := func(name, offset uint64) { // each has 16 bytes, and then its length
		le.PutUint32(b[offset+16:], 16)
		calls = append(calls, agent.Call{Nr: unix.SYS_GETSOCKOPT, Args: linux.Args{fd, unix.SOL_SOCKET, name, at + offset, at + offset + 16}})
	}
	if f.batch && dropped != 0 { // recvmmsg keeps its interruption as the socket's error
		option(unix.SO_ERROR, failure)
	}
	calls = append(calls, agent.Call{Nr: unix.SYS_POLL, Args: linux.Args{at + poll, 1}})
	if f.kind == socket {
		option(unix.SO_TYPE, kind)
		option(unix.SO_DOMAIN, domain)
		if f.sends {
			option(unix.SO_SNDTIMEO, timeout)
		} else {
			option(unix.SO_RCVTIMEO, timeout)
			calls = append(calls, agent.Call{Nr: unix.SYS_IOCTL, Args: linux.Args{fd, unix.SIOCINQ, at + queued}})
		}
	}
	mask, err := t.Blocked()
	if err := cmp.Or(err, t.Space.Mem.Write(agent.Strings, b[:]), t.Block(mask|^dropped)); err != nil {
		return err
	}
	if _, err = t.Space.Agent.Inject(t.Thread, &t.Regs, calls...); agent.Refused(err) { // the last, or the descriptor has been closed
		err = nil
	}
	if dropped != 0 { // one may have been on its way to another thread
		t.Process.NoteDroppedSignal()
	}
	if err := cmp.Or(err, t.Block(mask), t.Space.Mem.Read(agent.Strings, b[:])); err != nil {
		return err
	}
	events := le.Uint16(b[poll+6:])
	f.ready = events != 0
	f.failed = events&(unix.POLLERR|unix.POLLHUP|unix.POLLNVAL) != 0 && le.Uint32(b[queued:]) == 0 // data comes before an error
	f.stream, f.domain = le.Uint32(b[kind:]) == unix.SOCK_STREAM, le.Uint32(b[domain:])
	const mostSeconds = 1 << 32 // beyond this, nanoseconds overflow and nobody waits
	f.timeout = time.Duration(min(le.Uint64(b[timeout:]), mostSeconds))*time.Second + time.Duration(le.Uint64(b[timeout+8:]))*time.Microsecond
	return nil
}
