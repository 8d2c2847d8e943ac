package async

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
)

var le = binary.LittleEndian

// The layouts of struct iovec and struct msghdr. Only 64-bit programs make requests.
const (
	IovecSize, msghdrSize               = 16, 8 * outputs.MsghdrWords
	msgName, msgNameLen                 = 8 * outputs.MsgName, 8 * outputs.MsgNameLen
	msgIov, msgIovLen                   = 8 * outputs.MsgIov, 8 * outputs.MsgIovLen
	msgControl, msgControlLen, msgFlags = 8 * outputs.MsgControl, 8 * outputs.MsgControlLen, 8 * outputs.MsgFlags
)

// Piece is a buffer of the program's, and its place in the mirror.
type Piece struct {
	linux.Range
	Live linux.Addr
}

// Outputs is the memory that a request writes if it succeeds.
type Outputs struct {
	// Data receives as many bytes as the result says.
	Data []Piece
	// Others are written whatever the result says.
	Others []Other
}

// Other is an output that is written whole, or else as far as the 32 bits at LengthAt in the mirror say.
type Other struct {
	Piece
	LengthAt linux.Addr
}

// mover points arguments at the mirror, and keeps the first error.
type mover struct {
	*Mirror
	Outputs
	t   *proc.Task
	err error
}

func (m *mover) place(at linux.Addr, n uint64) Piece {
	p := Piece{Range: linux.Span(at, min(n, linux.MaxTransfer))}
	if m.err == nil {
		p.Live, m.err = m.Place(m.t, p.Range)
	}
	return p
}

// put is Put for a structure of n bytes, of which contents is what could be read.
func (m *mover) put(at linux.Addr, n uint64, contents []byte) (live linux.Addr) {
	if uint64(len(contents)) < n && at != 0 {
		return Nowhere
	}
	if m.err == nil {
		live, m.err = m.Put(m.t, at, contents)
	}
	return live
}

// inOut places a buffer that the kernel also reads, or may leave alone.
func (m *mover) inOut(at linux.Addr, n uint64) Piece {
	n = min(n, linux.MaxTransfer)
	return Piece{linux.Span(at, n), m.put(at, n, m.t.Space.Mem.Peek(at, int(n)))}
}

func (m *mover) buffer(at linux.Addr, n uint64) linux.Addr {
	p := m.place(at, n)
	m.Data = append(m.Data, p)
	return p.Live
}

func (m *mover) iovecs(at linux.Addr, count uint64) linux.Addr {
	if count > outputs.MaxIovecs { // the kernel refuses it
		return Nowhere
	}
	list := m.t.Space.Mem.Peek(at, int(count*IovecSize))
	for rest := list; len(rest) >= IovecSize; rest = rest[IovecSize:] {
		le.PutUint64(rest, uint64(m.buffer(linux.Addr(le.Uint64(rest)), le.Uint64(rest[8:]))))
	}
	return m.put(at, count*IovecSize, list)
}

// message moves a struct msghdr and its data, and if it receives the rest too.
func (m *mover) message(at linux.Addr, receives bool) linux.Addr {
	h := m.t.Space.Mem.Peek(at, msghdrSize)
	if len(h) < msghdrSize {
		return Nowhere
	}
	pointer := func(offset int) linux.Addr { return linux.Addr(le.Uint64(h[offset:])) }
	le.PutUint64(h[msgIov:], uint64(m.iovecs(pointer(msgIov), le.Uint64(h[msgIovLen:]))))
	if receives {
		live := m.place(at, msghdrSize).Live
		field := func(offset linux.Addr, n uint64) Other {
			return Other{Piece: Piece{linux.Span(at+offset, n), live + offset}}
		}
		name := m.place(pointer(msgName), min(uint64(le.Uint32(h[msgNameLen:])), longestAddress))
		control := m.inOut(pointer(msgControl), le.Uint64(h[msgControlLen:]))
		le.PutUint64(h[msgName:], uint64(name.Live))
		le.PutUint64(h[msgControl:], uint64(control.Live))
		m.Others = append(m.Others, Other{name, live + msgNameLen}, Other{control, live + msgControlLen},
			field(msgNameLen, 4), field(msgControlLen, msgFlags+4-msgControlLen))
	}
	return m.put(at, msghdrSize, h)
}

// longestAddress is the size of struct sockaddr_storage.
const longestAddress = 128

// Redirect points the outputs of a request at the mirror. row and args are those of the call that does the same.
func (m *Mirror) Redirect(t *proc.Task, row *linux.Call, args linux.Args) (linux.Args, Outputs, error) {
	mv := mover{Mirror: m, t: t}
	for _, out := range row.Out {
		at := linux.Addr(args[out.Arg])
		if at == 0 {
			continue
		}
		switch out.Kind {
		case linux.Result:
			at = mv.buffer(at, args[out.Len])
		case linux.Iovec:
			at = mv.iovecs(at, args[out.Len])
		case linux.Msghdr:
			at = mv.message(at, true)
		case linux.Sized:
			length := mv.inOut(linux.Addr(args[out.Len]), 4)
			p := mv.place(at, min(word32(t.Space, length.Start), longestAddress))
			mv.Others = append(mv.Others, Other{p, length.Live}, Other{Piece: length})
			at, args[out.Len] = p.Live, uint64(length.Live)
		default: // a test holds the operations to these kinds and Fixed
			p := mv.inOut(at, uint64(out.Size))
			at, mv.Others = p.Live, append(mv.Others, Other{Piece: p})
		}
		args[out.Arg] = uint64(at)
	}
	if row.Discards && mv.err == nil {
		for _, p := range mv.Data {
			mv.err = cmp.Or(mv.err, Fill(t.Space, p, p.Range))
		}
	}
	return args, mv.Outputs, mv.err
}

// RedirectData points the data that a request sends at the mirror, and returns where that is. The caller has to fill it.
func (m *Mirror) RedirectData(t *proc.Task, row *linux.Call, args linux.Args) (linux.Args, []Piece, error) {
	mv, at := mover{Mirror: m, t: t}, linux.Addr(args[1])
	switch row.Sink.Kind {
	case linux.SinkBuffer:
		at = mv.buffer(at, args[2])
	case linux.SinkIovec:
		at = mv.iovecs(at, args[2])
	default:
		at = mv.message(at, false)
	}
	args[1] = uint64(at)
	return args, mv.Data, mv.err
}

// SentData lists the buffers that a call or request sends.
func SentData(s *proc.Space, row *linux.Call, args linux.Args) []linux.Range {
	switch row.Sink.Kind {
	case linux.SinkBuffer:
		return []linux.Range{linux.Span(linux.Addr(args[1]), args[2])}
	case linux.SinkIovec:
		return outputs.AppendIovecs(nil, s.Mem, linux.AMD64, args[1], args[2])
	case linux.SinkMsghdr:
		return outputs.AppendMessage(nil, s.Mem, linux.AMD64, args[1])
	}
	return nil
}

// Fill copies a part of p to the mirror.
func Fill(s *proc.Space, p Piece, part linux.Range) error {
	if p.Live < linux.PageSize {
		return nil
	}
	return s.Mem.Write(p.Live+part.Start-p.Start, s.Mem.Peek(part.Start, int(part.Len())))
}

func word32(s *proc.Space, at linux.Addr) uint64 {
	var b [4]byte
	_ = s.Mem.Read(at, b[:]) // the kernel refuses a bad pointer
	return uint64(le.Uint32(b[:]))
}

// Pieces lists all the outputs.
func (o Outputs) Pieces() []Piece {
	pieces := slices.Clone(o.Data)
	for _, other := range o.Others {
		pieces = append(pieces, other.Piece)
	}
	return pieces
}
