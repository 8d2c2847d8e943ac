package transfer

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Layouts from <sys/socket.h>.
const (
	msgIov, msgIovLen, msgControl, msgControlLen, msgFlags = 16, 24, 32, 40, 48
	mmsghdrSize, mostMessages                              = 64, 1024
)

// remainder is what a call has yet to move.
type remainder struct {
	flow       *linux.Flow
	args       linux.Args // of the first attempt, whose outputs may be in scratch memory
	flags      uint64
	pieces     []linux.Range // if it has a list of buffers
	size, done uint64        // in bytes, or messages
	// controlRoom is what recvmsg's header said before the kernel overwrote it.
	controlRoom uint64
	header      linux.Addr // of ours, with its iovecs after it
}

// measure describes the call that t has just made, and reports whether that has moved less than it would wait for.
func measure(t *proc.Task, flow *linux.Flow) (r remainder, short bool) {
	if flow == nil || flow.Kind == linux.FlowNone || int64(t.Regs.Rax) <= 0 {
		return r, false
	}
	r = remainder{flow: flow, args: t.Regs.Args(), done: t.Regs.Rax}
	if flow.Flags != 0 {
		r.flags = uint64(uint32(r.args[flow.Flags]))
	}
	if !r.wantsAll() {
		return r, false
	}
	switch count := r.args[flow.Count]; flow.Kind {
	case linux.FlowIovec:
		r.pieces = outputs.AppendIovecs(nil, t.Space.Mem, r.args[1], count)
	case linux.FlowMsghdr:
		r.pieces = outputs.AppendMessage(nil, t.Space.Mem, r.args[1])
	case linux.FlowMmsghdr:
		r.size = uint64(uint32(count))
		if flow.Sends {
			r.size = min(r.size, mostMessages)
		}
	default:
		r.size = min(count, linux.MaxTransfer)
	}
	for _, piece := range r.pieces {
		r.size = min(r.size+piece.Len(), linux.MaxTransfer)
	}
	return r, r.done < r.size
}

func (r *remainder) wantsAll() bool {
	const generatorBlock = 64 // a generator looks for signals between multiples of this
	switch {
	case r.flags&unix.MSG_DONTWAIT != 0:
		return false
	case r.flow.Sends:
		return true
	case r.flow.Kind == linux.FlowMmsghdr:
		return r.flags&unix.MSG_WAITFORONE == 0
	case r.flow.Flags != 0:
		return r.flags&(unix.MSG_WAITALL|unix.MSG_OOB|unix.MSG_ERRQUEUE) == unix.MSG_WAITALL
	}
	return r.done%generatorBlock == 0
}

func (r *remainder) peeks() bool {
	return r.flags&unix.MSG_PEEK != 0 && !r.flow.Sends && r.flow.Kind != linux.FlowMmsghdr
}

func (r *remainder) receivesHeader() bool { return r.flow.Kind == linux.FlowMsghdr && !r.flow.Sends }

// advance counts what an attempt of ours has moved.
func (r *remainder) advance(mem *tracee.Memory, n uint64) error {
	if r.peeks() {
		r.done = 0
	}
	r.done += n
	if !r.receivesHeader() {
		return nil
	}
	return mem.Write(linux.Addr(r.args[1]+msgControlLen), mem.Peek(r.header+msgControlLen, msgFlags+4-msgControlLen))
}

// endsInRights reports whether recvmsg has received descriptors, after which it waits for no more.
func (r *remainder) endsInRights(mem *tracee.Memory) bool {
	if !r.receivesHeader() {
		return false
	}
	h := mem.Peek(linux.Addr(r.args[1]), msgFlags+4)
	if len(h) < msgFlags+4 {
		return true
	}
	messages, _ := unix.ParseSocketControlMessage(mem.Peek(linux.Addr(le.Uint64(h[msgControl:])), int(le.Uint64(h[msgControlLen:]))))
	return le.Uint32(h[msgFlags:])&unix.MSG_CTRUNC != 0 || slices.ContainsFunc(messages, func(m unix.SocketControlMessage) bool {
		return m.Header.Level == unix.SOL_SOCKET && m.Header.Type == unix.SCM_RIGHTS
	})
}

// prepare puts in t.Regs the call that moves the rest. A send of ours raises no SIGPIPE, since the program's has sent something.
func (r *remainder) prepare(t *proc.Task, isSocket bool) (err error) {
	nr, args, count := uint64(t.Call.Nr), r.args, r.flow.Count
	flags := r.flags &^ unix.MSG_FASTOPEN
	if r.flow.Sends {
		flags |= unix.MSG_NOSIGNAL
	}
	switch kind := r.flow.Kind; {
	case kind == linux.FlowKernel: // the kernel has moved the offsets
		args[count] = r.size - r.done
		if nr == unix.SYS_SPLICE {
			args[5] |= unix.SPLICE_F_NONBLOCK // it must not wait for the pipe to be refilled
		}
	case kind == linux.FlowMmsghdr:
		args[1], args[count], args[r.flow.Flags] = args[1]+r.done*mmsghdrSize, r.size-r.done, flags
	case isSocket:
		nr = unix.SYS_RECVMSG
		if r.flow.Sends {
			nr = unix.SYS_SENDMSG
		}
		_, err = r.lendHeader(t)
		args[1], args[2] = uint64(r.header), flags
	case kind == linux.FlowIovec:
		args[count], err = r.lendHeader(t)
		args[1] = uint64(r.header) + unix.SizeofMsghdr
	default:
		args[count-1], args[count] = args[count-1]+r.done, r.size-r.done
	}
	t.Regs.OrigRax = nr
	t.Regs.SetArgs(args)
	return err
}

// lendHeader writes a struct msghdr for the rest, and returns how many iovecs follow it. Ancillary data went with the first byte.
func (r *remainder) lendHeader(t *proc.Task) (count uint64, err error) {
	pieces, skip, mem := r.pieces, r.done, t.Space.Mem
	if r.flow.Kind == linux.FlowBuffer {
		pieces = []linux.Range{linux.Span(linux.Addr(r.args[1]), r.size)}
	}
	if r.peeks() {
		skip = 0
	}
	b := make([]byte, unix.SizeofMsghdr, unix.SizeofMsghdr+len(pieces)*outputs.IovecSize)
	if r.header == 0 {
		r.header, err = t.Call.Outputs.Lend(b[:cap(b)])
		if err != nil {
			return 0, err
		}
	}
	for _, piece := range outputs.Prefix(slices.Clone(pieces), r.size) {
		passed := min(skip, piece.Len())
		if skip -= passed; passed < piece.Len() {
			b, count = le.AppendUint64(le.AppendUint64(b, uint64(piece.Start)+passed), piece.Len()-passed), count+1
		}
	}
	le.PutUint64(b[msgIov:], uint64(r.header)+unix.SizeofMsghdr)
	le.PutUint64(b[msgIovLen:], count)
	if r.receivesHeader() {
		copy(b[msgControl:], mem.Peek(linux.Addr(r.args[1]+msgControl), 8))
		le.PutUint64(b[msgControlLen:], r.controlRoom)
	}
	return count, mem.Write(r.header, b)
}
