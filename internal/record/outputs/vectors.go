package outputs

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Layouts from <sys/socket.h> and <sys/uio.h>.
const (
	IovecSize                           = 16
	maxIovecs                           = 1024
	msgName, msgNameLen                 = 0, 8
	msgIov, msgIovLen                   = 16, 24
	msgControl, msgControlLen, msgFlags = 32, 40, 48
	msghdrSize, mmsghdrLen, mmsghdrSize = 56, 56, 64
)

// AppendIovecs adds to pieces the buffers that count iovecs at an address describe.
func AppendIovecs(pieces []linux.Range, mem *tracee.Memory, at, count uint64) []linux.Range {
	list := mem.Peek(linux.Addr(at), int(min(count, maxIovecs)*IovecSize))
	for ; len(list) >= IovecSize; list = list[IovecSize:] {
		pieces = append(pieces, linux.Span(linux.Addr(le.Uint64(list)), le.Uint64(list[8:])))
	}
	return pieces
}

// AppendMessage is AppendIovecs for the iovecs of a struct msghdr.
func AppendMessage(pieces []linux.Range, mem *tracee.Memory, header uint64) []linux.Range {
	at, _ := mem.Word(linux.Addr(header + msgIov))
	count, _ := mem.Word(linux.Addr(header + msgIovLen))
	return AppendIovecs(pieces, mem, at, count)
}

// Prefix cuts pieces down to the n bytes that a call transferred, in place.
func Prefix(pieces []linux.Range, n uint64) []linux.Range {
	kept := pieces[:0]
	for _, piece := range pieces {
		if size := min(n, piece.Len()); size > 0 {
			kept, n = append(kept, linux.Span(piece.Start, size)), n-size
		}
	}
	return kept
}

func (o *Set) addIovecs(at linux.Addr, count uint64) (linux.Addr, func(amount uint64)) {
	list := o.mem.Peek(at, int(min(count, maxIovecs)*IovecSize))
	var buffers []buffer
	room := uint64(linux.MaxTransfer)
	for rest := list; len(rest) >= IovecSize; rest = rest[IovecSize:] {
		b := o.placeData(linux.Addr(le.Uint64(rest)), min(le.Uint64(rest[8:]), room))
		room -= b.size
		le.PutUint64(rest, uint64(b.live))
		buffers = append(buffers, b)
	}
	return o.place(at, count*IovecSize, append([]byte{}, list...)).live, func(amount uint64) {
		for _, b := range buffers {
			o.take(b, 0, amount)
			amount -= min(amount, b.size)
		}
	}
}

// addMessages handles count message headers, stride bytes apart.
func (o *Set) addMessages(at linux.Addr, count, stride uint64) (linux.Addr, func(amount uint64)) {
	type message struct {
		name, control buffer
		data          func(amount uint64)
	}
	list := o.mem.Peek(at, int(count*stride))
	var messages []message
	for h := list; uint64(len(h)) >= stride; h = h[stride:] {
		pointer := func(offset int) linux.Addr { return linux.Addr(le.Uint64(h[offset:])) }
		var m message
		var iov linux.Addr
		m.name = o.place(pointer(msgName), min(uint64(le.Uint32(h[msgNameLen:])), unix.SizeofSockaddrAny+16), nil)
		m.control = o.placeInOut(pointer(msgControl), min(le.Uint64(h[msgControlLen:]), linux.MaxTransfer))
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
