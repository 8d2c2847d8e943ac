package transfer

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const mostMessages = 1024 // UIO_MAXIOV

// remainder is what a call has yet to move.
type remainder struct {
	flow       *linux.Flow
	arch       linux.Arch
	args       linux.Args // of the first attempt, whose outputs may be in scratch memory
	flags      uint64
	pieces     []linux.Range // if it has a list of buffers
	size, done uint64        // in bytes, or messages
	// controlRoom is what recvmsg's header said before the kernel overwrote it.
	controlRoom uint64
	header      linux.Addr // of ours, with its iovecs after it
}

// measure describes the call that t has just made, and reports whether that has moved less than it would wait for.
func measure(t *proc.Task, flow *linux.Flow, number uint64) (r remainder, short bool) {
	if flow == nil || flow.Kind == linux.FlowNone || int64(t.Regs.Rax) <= 0 {
		return r, false
	}
	made := t.Regs
	made.OrigRax = number // an injection may have cleared it
	r = remainder{flow: flow, arch: made.CallArch(), args: made.Args(), done: t.Regs.Rax}
	if flow.Flags != 0 {
		r.flags = uint64(uint32(r.args[flow.Flags]))
	}
	if !r.wantsAll() {
		return r, false
	}
	switch count := r.args[flow.Count]; flow.Kind {
	case linux.FlowIovec:
		r.pieces = outputs.AppendIovecs(nil, t.Space.Mem, r.arch, r.args[1], count)
	case linux.FlowMsghdr:
		r.pieces = outputs.AppendMessage(nil, t.Space.Mem, r.arch, r.args[1])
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
	lengthAndFlags := mem.Peek(r.field(uint64(r.header), outputs.MsgControlLen), int(r.arch.Word()+4))
	return mem.Write(r.field(r.args[1], outputs.MsgControlLen), lengthAndFlags)
}

// field locates a field of a struct msghdr.
func (r *remainder) field(header, n uint64) linux.Addr { return linux.Addr(header + n*r.arch.Word()) }

// endsInRights reports whether recvmsg has received descriptors, after which it waits for no more.
func (r *remainder) endsInRights(mem *tracee.Memory) bool {
	if !r.receivesHeader() {
		return false
	}
	word := r.arch.Word()
	h := mem.Peek(linux.Addr(r.args[1]), int(outputs.MsgFlags*word+4))
	if uint64(len(h)) < outputs.MsgFlags*word+4 || le.Uint32(h[outputs.MsgFlags*word:])&unix.MSG_CTRUNC != 0 {
		return true
	}
	// Each control message begins with a word for its length, its level and its type.
	for rest := mem.Peek(linux.Addr(r.arch.Get(h, outputs.MsgControl)), int(r.arch.Get(h, outputs.MsgControlLen))); uint64(len(rest)) >= word+8; {
		if le.Uint32(rest[word:]) == unix.SOL_SOCKET && le.Uint32(rest[word+4:]) == unix.SCM_RIGHTS {
			return true
		}
		rest = rest[min(max((r.arch.Get(rest, 0)+word-1)&^(word-1), word), uint64(len(rest))):]
	}
	return false
}

// prepare puts in t.Regs the call that moves the rest. A send of ours raises no SIGPIPE, since the program's has sent something.
func (r *remainder) prepare(t *proc.Task, isSocket bool) (err error) {
	nr, args, count := t.Call.Made(), r.args, r.flow.Count
	flags := r.flags &^ unix.MSG_FASTOPEN
	if r.flow.Sends {
		flags |= unix.MSG_NOSIGNAL
	}
	switch kind := r.flow.Kind; {
	case kind == linux.FlowKernel: // the kernel has moved the offsets
		args[count] = r.size - r.done
		if t.Call.Nr == unix.SYS_SPLICE {
			args[5] |= unix.SPLICE_F_NONBLOCK // it must not wait for the pipe to be refilled
		}
	case kind == linux.FlowMmsghdr:
		args[1], args[count], args[r.flow.Flags] = args[1]+r.done*outputs.MmsghdrWords*r.arch.Word(), r.size-r.done, flags
	case isSocket:
		nr = r.arch.Number(unix.SYS_RECVMSG)
		if r.flow.Sends {
			nr = r.arch.Number(unix.SYS_SENDMSG)
		}
		_, err = r.lendHeader(t)
		args[1], args[2] = uint64(r.header), flags
	case kind == linux.FlowIovec:
		args[count], err = r.lendHeader(t)
		args[1] = uint64(r.field(uint64(r.header), outputs.MsghdrWords))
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
	word := int(r.arch.Word())
	b := make([]byte, outputs.MsghdrWords*word, (outputs.MsghdrWords+2*len(pieces))*word)
	if r.header == 0 {
		r.header, err = t.Call.Outputs.Lend(b[:cap(b)])
		if err != nil {
			return 0, err
		}
	}
	for _, piece := range outputs.Prefix(slices.Clone(pieces), r.size) {
		passed := min(skip, piece.Len())
		if skip -= passed; passed < piece.Len() {
			b, count = r.arch.Append(b, uint64(piece.Start)+passed, piece.Len()-passed), count+1
		}
	}
	r.arch.Put(b, outputs.MsgIov, uint64(r.field(uint64(r.header), outputs.MsghdrWords)))
	r.arch.Put(b, outputs.MsgIovLen, count)
	if r.receivesHeader() {
		copy(b[outputs.MsgControl*word:], mem.Peek(r.field(r.args[1], outputs.MsgControl), word))
		r.arch.Put(b, outputs.MsgControlLen, r.controlRoom)
	}
	return count, mem.Write(r.header, b)
}
