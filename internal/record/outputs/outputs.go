// Package outputs finds the memory that a traced system call writes, from its row in the table.
//
// A blocked call would write whenever it wakes, in the middle of another thread's turn. So its
// buffers are redirected to scratch memory, and copied back when its own thread has the turn.
package outputs

import (
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var le = binary.LittleEndian

// longRead is the size from which a read of a regular file is not worth copying.
const longRead = 16 << 20

// buffer is memory that a call may write. The kernel is given live in place of user.
type buffer struct {
	user, live linux.Addr
	size       uint64
	old        []byte // what live held at first, if that is a copy of user
}

// Caller is the thread that makes a call.
type Caller interface {
	Injector
	// Status returns its /proc/tid/status.
	Status() []byte
}

// Set holds the outputs of one call.
type Set struct {
	mem      *tracee.Memory
	pool     *Scratch
	arch     linux.Arch
	redirect bool
	discards bool // see linux.Call
	thread   Caller
	err      error // why there was no room to redirect
	scratch  []linux.Addr
	spare    linux.Range // the rest of the last piece of scratch
	outputs  []output
	moved    []buffer // to scratch memory
	payload  []buffer // those that a transfer fills, in order
	buffers  []linux.Range
	ops      []trace.Op
	data     []byte // of ops, unless it is large
	faulted  bool
	// recovered holds, by the program's addresses, the buffers of a call that another process has redirected.
	recovered map[linux.Addr][]buffer
}

// output is one thing that the call may write.
type output struct {
	buffer
	unit    uint64              // the bytes written for each that succeeded; 0 means all of the buffer
	written func(amount uint64) // for an output that is no single buffer
	header  uint64              // is written besides
	always  bool
	certain bool // a positive result means that all of it was written, even with the values that it had
}

// mostKept is the room for data that a Set keeps from call to call. Every thread has two.
const mostKept = 1 << 10

// Reset empties o, but keeps its memory.
func (o *Set) Reset() {
	*o = Set{scratch: o.scratch[:0], outputs: o.outputs[:0], moved: o.moved[:0], payload: o.payload[:0], buffers: o.buffers[:0], ops: o.ops[:0], data: o.data[:0]}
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

// PlanInPlace prepares for a call that writes straight to the program's memory.
func (o *Set) PlanInPlace(t Caller, s *Scratch, row *linux.Call, args linux.Args) {
	o.plan(t, s, row, args, false)
}

// Redirect prepares for a call that writes to scratch memory, and returns the arguments to make it with.
func (o *Set) Redirect(t Caller, s *Scratch, row *linux.Call, args linux.Args) (linux.Args, error) {
	live := o.plan(t, s, row, args, true)
	if o.err != nil {
		o.Free()
		return args, o.err
	}
	return live, nil
}

func (o *Set) plan(t Caller, s *Scratch, row *linux.Call, args linux.Args, redirect bool) linux.Args {
	o.Reset()
	o.thread, o.mem, o.pool, o.redirect, o.discards = t, s.Mem, s, redirect, row.Discards
	o.arch = row.Arch
	live := args
	for _, out := range row.Out {
		o.add(row, out, args, &live)
	}
	return live
}

// Free gives the scratch memory back.
func (o *Set) Free() {
	for _, at := range o.scratch {
		o.pool.release(at)
	}
	o.scratch = o.scratch[:0]
}

// Buffers lists the program's memory that a call may write, if its outputs are of no kind beyond linux.Sized.
func (o *Set) Buffers() []linux.Range { return o.buffers }

func (o *Set) note(user linux.Addr, size uint64) buffer {
	if user != 0 {
		o.buffers = append(o.buffers, linux.Span(user, size))
	}
	return buffer{user: user, live: user, size: size}
}

// place chooses where the kernel finds a buffer. contents, unless nil, is what it must find there.
func (o *Set) place(user linux.Addr, size uint64, contents []byte) buffer {
	b := o.note(user, size)
	if o.recovered != nil {
		return o.recover(b)
	}
	if !o.redirect || o.err != nil || user == 0 || size == 0 || contents != nil && uint64(len(contents)) < size {
		return b // a bad pointer is the kernel's to refuse
	}
	if size > o.spare.Len() {
		at, err := o.pool.take(o.thread, size, o.arch)
		if err != nil {
			o.err = err
			return b
		}
		o.scratch, o.spare = append(o.scratch, at), linux.Range{Start: at, End: (at + linux.Addr(size)).PageUp()}
	}
	b.live, o.spare.Start = o.spare.Start, o.spare.Start+linux.Addr(size+7)&^7
	o.moved, o.err = append(o.moved, b), o.mem.Write(b.live, contents)
	return b
}

// Preload puts what an earlier attempt at the call has written where this one would have.
func (o *Set) Preload(writes []trace.Op) (err error) {
	for _, op := range writes {
		at := op.Addr
		if i := slices.IndexFunc(o.moved, func(b buffer) bool { return b.user == at }); i >= 0 {
			at = o.moved[i].live
		}
		err = errors.Join(err, o.mem.Write(at, op.Data))
	}
	return err
}

// Resume is Preload for an earlier attempt that has put n bytes of data in the program's own buffers.
func (o *Set) Resume(n uint64) (err error) {
	for _, b := range o.payload {
		if part := min(n, b.size); part > 0 && b.live != b.user {
			err = errors.Join(err, o.mem.Write(b.live, o.mem.Peek(b.user, int(part))))
		}
		n -= min(n, b.size)
	}
	return err
}

// Lend puts an input of our own in scratch memory until the call ends.
func (o *Set) Lend(contents []byte) (linux.Addr, error) {
	at, err := o.pool.take(o.thread, uint64(len(contents)), o.arch)
	if err != nil {
		return 0, err
	}
	o.scratch = append(o.scratch, at)
	return at, o.mem.Write(at, contents)
}

// placeData is place, for a buffer of which the kernel writes as much as the result says.
func (o *Set) placeData(user linux.Addr, size uint64) (b buffer) {
	if o.discards {
		b = o.placeInOut(user, size)
	} else {
		b = o.place(user, size, nil)
	}
	o.payload = append(o.payload, b)
	return b
}

// placeInOut is place, for a buffer that the kernel also reads or may leave alone.
func (o *Set) placeInOut(user linux.Addr, size uint64) buffer {
	b := o.note(user, size)
	if !o.redirect || user == 0 {
		return b
	}
	if contents := o.peek(user, size); len(contents) > 0 {
		b = o.place(user, size, contents)
		if o.recovered == nil {
			b.old = contents
		}
		if last := len(o.moved) - 1; last >= 0 && o.moved[last].live == b.live {
			o.moved[last] = b
		}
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
			at, data = o.changed(at, data, b.old[offset:])
		}
		stored := o.mem.Store(at, data)
		o.faulted, data = o.faulted || stored < len(data), data[:stored]
	}
	if len(data) > 0 {
		o.ops = append(o.ops, trace.Op{Kind: trace.OpWrite, Addr: at, Data: data})
	}
}

// changed cuts data, which held old before the call and is bound for an address, down to what the kernel has
// changed. The rest may be another variable, or read-only. It updates old, since the call may be resumed.
func (o *Set) changed(at linux.Addr, data, old []byte) (linux.Addr, []byte) {
	for len(data) > 0 && data[0] == old[0] {
		at, data, old = at+1, data[1:], old[1:]
	}
	for len(data) > 0 && data[len(data)-1] == old[len(data)-1] {
		data = data[:len(data)-1]
	}
	merged := o.peek(at, uint64(len(data)))
	if len(merged) < len(data) { // storing it faults
		return at, data
	}
	for i, b := range data {
		if b != old[i] {
			merged[i], old[i] = b, b
		}
	}
	return at, merged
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
			if t.certain && result > 0 {
				t.old = nil
			}
			o.take(t.buffer, 0, t.size)
		default:
			o.take(t.buffer, 0, t.header+min(amount, t.size/t.unit)*t.unit)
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
	v, _ := o.arch.Load(o.mem, a)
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
		t.certain = !out.Always && row.Block == linux.BlockAlways
		whole(o.placeInOut(at, size))
	case linux.Counted:
		whole(o.placeInOut(at, size*count))
	case linux.FdSet:
		if count > unix.FD_SETSIZE && o.redirect { // the kernel touches no more than its table of descriptors holds
			count = min(count, o.tableSize())
			live[out.Len] = count
		}
		word := o.arch.Word()
		whole(o.placeInOut(at, (count+8*word-1)/(8*word)*word))
	case linux.Result:
		t.unit, t.header = size, uint64(out.Header)
		whole(o.placeData(at, t.header+min(size*count, linux.MaxTransfer)))
	case linux.Sized:
		length := o.placeInOut(linux.Addr(args[out.Len]), 4)
		b := o.place(at, min(o.length(length.user), linux.MaxTransfer), nil)
		live[out.Arg], live[out.Len] = uint64(b.live), uint64(length.live)
		t.written = func(uint64) {
			o.take(length, 0, 4)
			o.take(b, 0, o.length(length.live))
		}
	case linux.Iovec:
		at, t.written = o.addIovecs(at, count)
		live[out.Arg] = uint64(at)
	case linux.Msghdr:
		at, t.written = o.addMessages(at, 1, MsghdrWords)
		live[out.Arg] = uint64(at)
	case linux.Mmsghdr:
		at, t.written = o.addMessages(at, min(count, MaxIovecs), MmsghdrWords)
		live[out.Arg] = uint64(at)
	case linux.Custom:
		ranges := out.Find(o.mem, args)
		t.written = func(uint64) {
			for _, r := range ranges {
				o.take(buffer{user: r.Start, live: r.Start, size: r.Len()}, 0, r.Len())
			}
		}
	}
	o.outputs = append(o.outputs, t)
}

// tableSize returns how many descriptors the thread has room for.
func (o *Set) tableSize() uint64 {
	size, err := strconv.ParseUint(tracee.Field(o.thread.Status(), "FDSize"), 10, 32)
	if err != nil { // it has been killed
		return unix.FD_SETSIZE
	}
	return size
}

// IsLongFileRead reports whether a call reads much of a regular file, and so had better keep the turn than be redirected.
func IsLongFileRead(mem *tracee.Memory, row *linux.Call, args linux.Args) bool {
	var st unix.Stat_t
	return row.Block == linux.BlockRead && args[2] > longRead && mem.Via.StatFd(int32(args[0]), &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG
}
