// Package outputs finds the memory that a traced system call writes, from its row in the table.
//
// A blocked call would write whenever it wakes, in the middle of another thread's turn. So its
// buffers are redirected to scratch memory, and copied back when its own thread has the turn.
package outputs

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var le = binary.LittleEndian

// mostRedirected bounds one read of a pipe or socket whose buffer is redirected.
const mostRedirected uint64 = 16 << 20

// buffer is memory that a call may write. The kernel is given live in place of user.
type buffer struct {
	user, live linux.Addr
	size       uint64
	old        []byte // what live held at first, if that is a copy of user
}

// Set holds the outputs of one call.
type Set struct {
	mem      *tracee.Memory
	pool     *Scratch
	redirect bool
	full     bool // there was no room to redirect
	scratch  []linux.Addr
	spare    linux.Range // the rest of the last piece of scratch
	outputs  []output
	ops      []trace.Op
	data     []byte // of ops, unless it is large
	faulted  bool
}

// output is one thing that the call may write.
type output struct {
	buffer
	unit    uint64              // the bytes written for each that succeeded; 0 means all of the buffer
	written func(amount uint64) // for an output that is no single buffer
	always  bool
}

// mostKept is the room for data that a Set keeps from call to call. Every thread has two.
const mostKept = 1 << 10

// Reset empties o, but keeps its memory.
func (o *Set) Reset() {
	*o = Set{scratch: o.scratch[:0], outputs: o.outputs[:0], ops: o.ops[:0], data: o.data[:0]}
}

// peek is Memory.Peek, into o's own room if it fits.
func (o *Set) peek(a linux.Addr, n uint64) []byte {
	start := len(o.data)
	if uint64(start)+n > mostKept {
		return o.mem.Peek(a, int(n))
	}
	o.data = o.mem.Append(o.data, a, int(n))
	return slices.Clip(o.data[start:])
}

// Plan prepares for a call, and returns the arguments to make it with. It
// reports false if outputs were to be redirected and could not be.
func (o *Set) Plan(s *Scratch, row *linux.Call, args linux.Args, redirect bool) (linux.Args, bool) {
	o.Reset()
	o.mem, o.pool, o.redirect = s.Mem, s, redirect
	live := args
	for _, out := range row.Out {
		o.add(row, out, args, &live)
	}
	if o.full {
		o.Free()
		o.Plan(s, row, args, false)
		return args, false
	}
	return live, true
}

// Free gives the scratch memory back.
func (o *Set) Free() {
	for _, at := range o.scratch {
		o.pool.release(at)
	}
	o.scratch = o.scratch[:0]
}

// place chooses where the kernel finds a buffer. contents, unless nil, is what it must find there.
func (o *Set) place(user linux.Addr, size uint64, contents []byte) buffer {
	b := buffer{user: user, live: user, size: size}
	if !o.redirect || user == 0 || size == 0 || contents != nil && uint64(len(contents)) < size {
		return b // a bad pointer is the kernel's to refuse
	}
	if size > o.spare.Len() {
		at, ok := o.pool.take(size)
		o.full = o.full || !ok
		if !ok {
			return b
		}
		o.scratch, o.spare = append(o.scratch, at), linux.Range{Start: at, End: (at + linux.Addr(size)).PageUp()}
	}
	b.live, o.spare.Start = o.spare.Start, o.spare.Start+linux.Addr(size+7)&^7
	if o.mem.Write(b.live, contents) != nil {
		o.full = true
	}
	return b
}

// Lend puts an input of our own in scratch memory until the call ends.
func (o *Set) Lend(contents []byte) (linux.Addr, bool) {
	at, ok := o.pool.take(uint64(len(contents)))
	if ok {
		o.scratch = append(o.scratch, at)
	}
	return at, ok && o.mem.Write(at, contents) == nil
}

// placeInOut is place, for a buffer that the kernel also reads or may leave alone.
func (o *Set) placeInOut(user linux.Addr, size uint64) buffer {
	b := buffer{user: user, live: user, size: size}
	if !o.redirect || user == 0 {
		return b
	}
	if contents := o.peek(user, min(size, mostRedirected)); len(contents) > 0 {
		b = o.place(user, size, contents)
		b.old = contents
	}
	return b
}

// take records n bytes at an offset into b, and gives them to the program.
func (o *Set) take(b buffer, offset, n uint64) {
	if b.user == 0 || offset >= b.size {
		return
	}
	data := o.peek(b.live+linux.Addr(offset), min(n, b.size-offset, 1<<46))
	at := b.user + linux.Addr(offset)
	if b.live != b.user {
		if b.old != nil {
			agent.KeepUnwritten(data, b.old[offset:], o.peek(at, uint64(len(data))))
		}
		stored := o.mem.Store(at, data)
		o.faulted, data = o.faulted || stored < len(data), data[:stored]
	}
	if len(data) > 0 {
		o.ops = append(o.ops, trace.Op{Kind: trace.OpWrite, Addr: at, Data: data})
	}
}

// Collect returns the call's writes, and its result, which a bad buffer turns into EFAULT.
func (o *Set) Collect(result int64) ([]trace.Op, int64) {
	o.ops, o.faulted = slices.Grow(o.ops[:0], 1), false // the call's event adds to ops
	for _, t := range o.outputs {
		amount := uint64(result)
		if linux.Failed(result) { // after EFAULT the kernel may have written any part
			if amount = 1 << 40; !t.always && (result != -int64(unix.EFAULT) || o.redirect) {
				continue
			}
		}
		switch {
		case t.written != nil:
			t.written(amount)
		case t.unit == 0:
			o.take(t.buffer, 0, t.size)
		default:
			o.take(t.buffer, 0, min(amount, t.size/t.unit)*t.unit)
		}
	}
	if o.faulted && !linux.Failed(result) {
		result = -int64(unix.EFAULT)
	}
	return o.ops, result
}

// Release drops what Collect returned, which may be large.
func (o *Set) Release() { clear(o.ops[:cap(o.ops)]) }

func (o *Set) word(a linux.Addr) uint64 {
	v, _ := o.mem.Word(a)
	return v
}

func (o *Set) length(a linux.Addr) uint64 {
	if b := o.mem.Peek(a, 4); len(b) == 4 {
		return uint64(le.Uint32(b))
	}
	return 0
}

func (o *Set) add(row *linux.Call, out linux.Out, args linux.Args, live *linux.Args) {
	at, size := linux.Addr(args[out.Arg]), uint64(out.Size)
	count := args[out.Len]
	if out.Len < len(row.Args) && row.Args[out.Len] == 'd' {
		count = uint64(max(int32(count), 0))
	}
	count = min(count, 1<<40)
	t := output{always: out.Always}
	whole := func(b buffer) { live[out.Arg], t.buffer = uint64(b.live), b }
	switch out.Kind {
	case linux.Fixed:
		whole(o.placeInOut(at, size))
	case linux.Counted:
		whole(o.placeInOut(at, size*count))
	case linux.FdSet:
		whole(o.placeInOut(at, (count+63)/64*8))
	case linux.Result:
		if o.redirect && size*count > mostRedirected && !o.readsFile(row, args) {
			count = mostRedirected / size // a short read, as a pipe or socket may always give
			live[out.Len] = count
		}
		whole(o.place(at, size*count, nil))
		t.unit = size
	case linux.Sized:
		length := o.placeInOut(linux.Addr(args[out.Len]), 4)
		b := o.placeInOut(at, min(o.length(length.user), 1<<20))
		live[out.Arg], live[out.Len] = uint64(b.live), uint64(length.live)
		t.written = func(uint64) {
			o.take(length, 0, 4)
			o.take(b, 0, o.length(length.live))
		}
	case linux.Iovec:
		at, t.written = o.addIovecs(at, count)
		live[out.Arg] = uint64(at)
	case linux.Msghdr:
		at, t.written = o.addMessages(at, 1, msghdrSize)
		live[out.Arg] = uint64(at)
	case linux.Mmsghdr:
		at, t.written = o.addMessages(at, min(count, maxIovecs), mmsghdrSize)
		live[out.Arg] = uint64(at)
	case linux.Custom:
		ranges := out.Find(o.mem, args)
		if len(ranges) == 1 && ranges[0].Start == at {
			whole(o.placeInOut(at, ranges[0].Len()))
			break
		}
		t.written = func(uint64) {
			for _, r := range ranges {
				o.take(buffer{user: r.Start, live: r.Start, size: r.Len()}, 0, r.Len())
			}
		}
	}
	o.outputs = append(o.outputs, t)
}

// readsFile reports whether a call reads a regular file, where a short read would mean its end.
func (o *Set) readsFile(row *linux.Call, args linux.Args) bool {
	var st unix.Stat_t
	return row.Block == linux.BlockRead && o.mem.Via.StatFd(int32(args[0]), &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG
}
