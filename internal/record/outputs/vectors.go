package outputs

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// The fields of struct msghdr and struct mmsghdr, from <sys/socket.h>. Each takes a word on either architecture.
const (
	MsgName = iota
	MsgNameLen
	MsgIov
	MsgIovLen
	MsgControl
	MsgControlLen
	MsgFlags
	mmsgLen

	MsghdrWords, MmsghdrWords = 7, 8
)

const (
	// An iovec is an address and a length.
	iovecWords = 2
	// MaxIovecs is how many a call takes.
	MaxIovecs = 1024
)

// AppendIovecs adds to pieces the buffers that count iovecs at an address describe.
func AppendIovecs(pieces []linux.Range, mem *tracee.Memory, arch linux.Arch, at, count uint64) []linux.Range {
	size := iovecWords * arch.Word()
	list := mem.Peek(linux.Addr(at), int(min(count, MaxIovecs)*size))
	for ; uint64(len(list)) >= size; list = list[size:] {
		pieces = append(pieces, linux.Span(linux.Addr(arch.Get(list, 0)), arch.Get(list, 1)))
	}
	return pieces
}

// AppendMessage is AppendIovecs for the iovecs of a struct msghdr.
func AppendMessage(pieces []linux.Range, mem *tracee.Memory, arch linux.Arch, header uint64) []linux.Range {
	at, _ := arch.Load(mem, linux.Addr(header+MsgIov*arch.Word()))
	count, _ := arch.Load(mem, linux.Addr(header+MsgIovLen*arch.Word()))
	return AppendIovecs(pieces, mem, arch, at, count)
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
	size := iovecWords * o.arch.Word()
	list := o.mem.Peek(at, int(min(count, MaxIovecs)*size))
	var buffers []buffer
	room := uint64(linux.MaxTransfer)
	for rest := list; uint64(len(rest)) >= size; rest = rest[size:] {
		b := o.placeData(linux.Addr(o.arch.Get(rest, 0)), min(o.arch.Get(rest, 1), room))
		room -= b.size
		o.arch.Put(rest, 0, uint64(b.live))
		buffers = append(buffers, b)
	}
	return o.place(at, count*size, append([]byte{}, list...)).live, func(amount uint64) {
		for _, b := range buffers {
			o.take(b, 0, amount)
			amount -= min(amount, b.size)
		}
	}
}

// addMessages handles count message headers, of so many words each.
func (o *Set) addMessages(at linux.Addr, count, words uint64) (linux.Addr, func(amount uint64)) {
	type message struct {
		name, control buffer
		data          func(amount uint64)
	}
	arch, word := o.arch, o.arch.Word()
	stride := words * word
	list := o.mem.Peek(at, int(count*stride))
	var messages []message
	for h := list; uint64(len(h)) >= stride; h = h[stride:] {
		pointer := func(field int) linux.Addr { return linux.Addr(arch.Get(h, field)) }
		var m message
		var iov linux.Addr
		m.name = o.place(pointer(MsgName), min(uint64(le.Uint32(h[MsgNameLen*word:])), unix.SizeofSockaddrAny+16), nil)
		m.control = o.placeInOut(pointer(MsgControl), min(arch.Get(h, MsgControlLen), linux.MaxTransfer))
		iov, m.data = o.addIovecs(pointer(MsgIov), arch.Get(h, MsgIovLen))
		arch.Put(h, MsgName, uint64(m.name.live))
		arch.Put(h, MsgControl, uint64(m.control.live))
		arch.Put(h, MsgIov, uint64(iov))
		messages = append(messages, m)
	}
	headers := o.place(at, count*stride, append([]byte{}, list...))
	return headers.live, func(amount uint64) {
		for i, m := range messages {
			offset := uint64(i) * stride
			field := func(n uint64) linux.Addr { return headers.live + linux.Addr(offset+n*word) }
			if words == MsghdrWords {
				m.data(amount)
			} else if uint64(i) < amount {
				m.data(o.length(field(mmsgLen)))
				o.take(headers, offset+mmsgLen*word, 4)
			} else {
				break
			}
			o.take(m.name, 0, o.length(field(MsgNameLen)))
			o.take(m.control, 0, o.word(field(MsgControlLen)))
			o.take(headers, offset+MsgNameLen*word, 4)
			o.take(headers, offset+MsgControlLen*word, word+4) // and the flags
		}
	}
}
