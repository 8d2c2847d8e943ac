package record

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Layouts from <sys/socket.h> and <sys/uio.h>.
const (
	iovecSize                                  = 16
	maxIovecs                                  = 1024
	msgName, msgNameLen                        = 0, 8
	msgIov, msgIovLen                          = 16, 24
	msgControl, msgControlLen, msgFlags        = 32, 40, 48
	msghdrSize, mmsghdrLen, mmsghdrSize        = 56, 56, 64
	mostRedirected                      uint64 = 16 << 20
)

// allocator hands out scratch memory.
type allocator []linux.Range

func (a *allocator) take(n uint64) (linux.Addr, bool) {
	// Whole pages keep the alignment that O_DIRECT needs.
	size, at, i := linux.Addr(n).PageUp(), agent.Scratch, 0
	for ; i < len(*a) && (*a)[i].Start-at < size; i++ {
		at = (*a)[i].End
	}
	if agent.End-at < size {
		return 0, false
	}
	*a = slices.Insert(*a, i, linux.Range{Start: at, End: at + size})
	return at, true
}

// buffer is memory that a call may write. The kernel is given live in place of user.
type buffer struct {
	user, live linux.Addr
	size       uint64
}

// outputs finds what one call writes. A blocked call would write whenever it
// wakes, in the middle of another thread's turn, so its buffers are redirected
// to scratch memory and copied back in its own turn.
type outputs struct {
	space    *space
	redirect bool
	full     bool // there was no room to redirect
	scratch  []linux.Addr
	spare    linux.Range // the rest of the last piece of scratch
	takers   []taker
	ops      []trace.Op
	data     []byte // of ops, unless it is large
	faulted  bool
}

// taker collects one output, when told how much of the call succeeded.
type taker struct {
	buffer
	unit    uint64              // the bytes written for each that succeeded; 0 means all of the buffer
	written func(amount uint64) // for an output that is no single buffer
	always  bool
}

// mostKept is the room for data that an outputs keeps from call to call. Every thread has two.
const mostKept = 1 << 10

// reset empties o, but keeps its memory.
func (o *outputs) reset() {
	*o = outputs{scratch: o.scratch[:0], takers: o.takers[:0], ops: o.ops[:0], data: o.data[:0]}
}

// peek is Memory.Peek, into o's own room if it fits.
func (o *outputs) peek(a linux.Addr, n uint64) []byte {
	start := len(o.data)
	if uint64(start)+n > mostKept {
		return o.space.mem.Peek(a, int(n))
	}
	o.data = o.space.mem.Append(o.data, a, int(n))
	return slices.Clip(o.data[start:])
}

// plan prepares for a call, and returns the arguments to make it with. It
// reports false if outputs were to be redirected and could not be.
func (o *outputs) plan(s *space, row *linux.Call, args linux.Args, redirect bool) (linux.Args, bool) {
	o.reset()
	o.space, o.redirect = s, redirect
	live := args
	for _, out := range row.Out {
		o.add(row, out, args, &live)
	}
	if o.full {
		o.free()
		o.plan(s, row, args, false)
		return args, false
	}
	return live, true
}

func (o *outputs) free() {
	for _, at := range o.scratch {
		o.space.scratch = slices.DeleteFunc(o.space.scratch, func(r linux.Range) bool { return r.Start == at })
	}
	o.scratch = o.scratch[:0]
}

// place chooses where the kernel finds a buffer. contents, unless nil, is what it must find there.
func (o *outputs) place(user linux.Addr, size uint64, contents []byte) buffer {
	b := buffer{user, user, size}
	if !o.redirect || user == 0 || size == 0 || contents != nil && uint64(len(contents)) < size {
		return b // a bad pointer is the kernel's to refuse
	}
	if size > o.spare.Len() {
		at, ok := o.space.scratch.take(size)
		if o.full = o.full || !ok; !ok {
			return b
		}
		o.scratch, o.spare = append(o.scratch, at), linux.Range{Start: at, End: (at + linux.Addr(size)).PageUp()}
	}
	b.live, o.spare.Start = o.spare.Start, o.spare.Start+linux.Addr(size+7)&^7
	if o.space.mem.Write(b.live, contents) != nil {
		o.full = true
	}
	return b
}

// lend puts an input of our own in scratch memory until the call ends.
func (o *outputs) lend(contents []byte) (linux.Addr, bool) {
	at, ok := o.space.scratch.take(uint64(len(contents)))
	if ok {
		o.scratch = append(o.scratch, at)
	}
	return at, ok && o.space.mem.Write(at, contents) == nil
}

// placeInOut is place, for a buffer that the kernel also reads or may leave alone.
func (o *outputs) placeInOut(user linux.Addr, size uint64) buffer {
	if !o.redirect || user == 0 {
		return buffer{user, user, size}
	}
	contents := o.peek(user, min(size, mostRedirected))
	if len(contents) == 0 {
		return buffer{user, user, size}
	}
	return o.place(user, size, contents)
}

// take records n bytes at an offset into b, and gives them to the program.
func (o *outputs) take(b buffer, offset, n uint64) {
	if b.user == 0 || offset >= b.size {
		return
	}
	data := o.peek(b.live+linux.Addr(offset), min(n, b.size-offset, 1<<46))
	at := b.user + linux.Addr(offset)
	if b.live != b.user {
		stored := o.space.mem.Store(at, data)
		o.faulted, data = o.faulted || stored < len(data), data[:stored]
	}
	if len(data) > 0 {
		o.ops = append(o.ops, trace.Op{Kind: trace.OpWrite, Addr: at, Data: data})
	}
}

// collect returns the call's writes, and its result, which a bad buffer turns into EFAULT.
func (o *outputs) collect(result int64) ([]trace.Op, int64) {
	o.ops, o.data, o.faulted = slices.Grow(o.ops[:0], 1), o.data[:0], false // the call's event adds to ops
	for _, t := range o.takers {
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

func (o *outputs) word(a linux.Addr) uint64 {
	v, _ := o.space.mem.Word(a)
	return v
}

func (o *outputs) length(a linux.Addr) uint64 {
	if b := o.space.mem.Peek(a, 4); len(b) == 4 {
		return uint64(le.Uint32(b))
	}
	return 0
}

func (o *outputs) add(row *linux.Call, out linux.Out, args linux.Args, live *linux.Args) {
	at, size := linux.Addr(args[out.Arg]), uint64(out.Size)
	count := args[out.Len]
	if out.Len < len(row.Args) && row.Args[out.Len] == 'd' {
		count = uint64(max(int32(count), 0))
	}
	count = min(count, 1<<40)
	t := taker{always: out.Always}
	whole := func(b buffer) { live[out.Arg], t.buffer = uint64(b.live), b }
	switch out.Kind {
	case linux.Fixed:
		whole(o.placeInOut(at, size))
	case linux.Counted:
		whole(o.placeInOut(at, size*count))
	case linux.FdSet:
		whole(o.placeInOut(at, (count+63)/64*8))
	case linux.Result:
		if o.redirect && size*count > mostRedirected && !o.space.isFile(row, args) {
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
		ranges := out.Find(o.space.mem, args)
		if len(ranges) == 1 && ranges[0].Start == at {
			whole(o.placeInOut(at, ranges[0].Len()))
			break
		}
		t.written = func(uint64) {
			for _, r := range ranges {
				o.take(buffer{r.Start, r.Start, r.Len()}, 0, r.Len())
			}
		}
	}
	o.takers = append(o.takers, t)
}

func (o *outputs) addIovecs(at linux.Addr, count uint64) (linux.Addr, func(amount uint64)) {
	list := o.space.mem.Peek(at, int(min(count, maxIovecs)*iovecSize))
	var buffers []buffer
	for rest := list; len(rest) >= iovecSize; rest = rest[iovecSize:] {
		b := o.place(linux.Addr(le.Uint64(rest)), min(le.Uint64(rest[8:]), 1<<40), nil)
		le.PutUint64(rest, uint64(b.live))
		buffers = append(buffers, b)
	}
	return o.place(at, count*iovecSize, append([]byte{}, list...)).live, func(amount uint64) {
		for _, b := range buffers {
			o.take(b, 0, amount)
			amount -= min(amount, b.size)
		}
	}
}

// addMessages handles count message headers, stride bytes apart.
func (o *outputs) addMessages(at linux.Addr, count, stride uint64) (linux.Addr, func(amount uint64)) {
	type message struct {
		name, control buffer
		data          func(amount uint64)
	}
	list := o.space.mem.Peek(at, int(count*stride))
	var messages []message
	for h := list; uint64(len(h)) >= stride; h = h[stride:] {
		pointer := func(offset int) linux.Addr { return linux.Addr(le.Uint64(h[offset:])) }
		var m message
		var iov linux.Addr
		m.name = o.placeInOut(pointer(msgName), min(uint64(le.Uint32(h[msgNameLen:])), unix.SizeofSockaddrAny+16))
		m.control = o.placeInOut(pointer(msgControl), min(le.Uint64(h[msgControlLen:]), 1<<20))
		iov, m.data = o.addIovecs(pointer(msgIov), le.Uint64(h[msgIovLen:]))
		le.PutUint64(h[msgName:], uint64(m.name.live))
		le.PutUint64(h[msgControl:], uint64(m.control.live))
		le.PutUint64(h[msgIov:], uint64(iov))
		messages = append(messages, m)
	}
	headers := o.place(at, count*stride, append([]byte{}, list...))
	return headers.live, func(amount uint64) {
		for i, m := range messages {
			offset := uint64(i) * stride
			h := headers.live + linux.Addr(offset)
			if stride == msghdrSize {
				m.data(amount)
			} else if uint64(i) < amount {
				m.data(o.length(h + mmsghdrLen))
				o.take(headers, offset+mmsghdrLen, 4)
			} else {
				break
			}
			o.take(m.name, 0, o.length(h+msgNameLen))
			o.take(m.control, 0, o.word(h+msgControlLen))
			o.take(headers, offset+msgNameLen, 4)
			o.take(headers, offset+msgControlLen, msgFlags+4-msgControlLen)
		}
	}
}

// isFile reports whether a call reads a regular file, where a short read would mean its end.
func (s *space) isFile(row *linux.Call, args linux.Args) bool {
	var st unix.Stat_t
	return row.Block == linux.BlockRead && unix.Stat(s.mem.Via.FdPath(int32(args[0])), &st) == nil &&
		st.Mode&unix.S_IFMT == unix.S_IFREG
}
