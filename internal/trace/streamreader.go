package trace

import (
	"encoding/binary"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/xxh3"
)

// zstdSlack is the spare capacity that lets the decoder use its faster, overrunning copies.
const zstdSlack = 16

var sharedDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*maxChunk), zstd.WithDecodeAllCapLimit(true))
})

// load reads, checks and decompresses a chunk into fresh memory.
func (t *Trace) load(c *chunkRef) ([]byte, error) {
	stored := make([]byte, c.stored)
	if _, err := c.file.ReadAt(stored, c.offset+chunkHeaderSize); err != nil {
		return nil, Damaged(t.Dir, "at byte %d: %v", c.offset, err)
	}
	if xxh3.Hash(stored) != c.sum {
		return nil, Damaged(t.Dir, "wrong checksum in the chunk at byte %d", c.offset)
	}
	if c.kind == chunkRaw {
		return stored, nil
	}
	data, err := decompress(c.kind, stored, int(c.size))
	if err != nil || len(data) != int(c.size) {
		return nil, Damaged(t.Dir, "bad compressed data in the chunk at byte %d", c.offset)
	}
	return data, nil
}

func decompress(kind chunkKind, stored []byte, size int) ([]byte, error) {
	if kind == chunkS2 {
		if claimed, err := s2.DecodedLen(stored); claimed != size { // Decode would allocate that much
			return nil, err
		}
		return s2.Decode(nil, stored)
	}
	decoder, err := sharedDecoder()
	if err != nil {
		return nil, err
	}
	return decoder.DecodeAll(stored, make([]byte, 0, size+zstdSlack))
}

// A streamReader joins one stream's chunks. Nothing that it points to ever
// changes, so a copy is an independent position. After an error it yields zeroes.
type streamReader struct {
	t      *Trace
	chunks []chunkRef
	next   int                    // the chunk after data's
	data   []byte                 // the unread part of the current chunk
	ahead  func() ([]byte, error) // chunk next, if it is being loaded already
	err    error
}

func (r *streamReader) atEnd() bool { return len(r.data) == 0 && r.next == len(r.chunks) }

func (r *streamReader) fail(cause string) {
	if r.err == nil {
		r.err = Damaged(r.t.Dir, "%s, in the chunk at byte %d", cause, r.chunks[max(r.next-1, 0)].offset)
	}
	r.data = nil
}

// fill reports whether there is a byte to read.
func (r *streamReader) fill() bool { return len(r.data) > 0 || r.advance() }

func (r *streamReader) advance() bool {
	if r.err != nil || r.atEnd() {
		r.fail("a record runs past the end of its stream")
		return false
	}
	if r.ahead != nil {
		r.data, r.err = r.ahead()
	} else {
		r.data, r.err = r.t.load(&r.chunks[r.next])
	}
	r.next++
	r.ahead = nil
	if r.next < len(r.chunks) && r.chunks[r.next].size > smallChunk {
		t, c := r.t, &r.chunks[r.next]
		ahead := sync.OnceValues(func() ([]byte, error) { return t.load(c) })
		go func() { _, _ = ahead() }()
		r.ahead = ahead
	}
	return r.err == nil
}

// accept consumes the next byte if it is b.
func (r *streamReader) accept(b byte) bool {
	if !r.fill() || r.data[0] != b {
		return false
	}
	r.data = r.data[1:]
	return true
}

func (r *streamReader) uvarint() uint64 {
	if !r.fill() {
		return 0
	}
	v, n := binary.Uvarint(r.data)
	if n <= 0 {
		r.fail("a number is malformed")
		return 0
	}
	r.data = r.data[n:]
	return v
}

// maxUpFront bounds what a length alone can make us allocate. A longer field
// grows only as its chunks prove real.
const maxUpFront = 32 << 20

func (r *streamReader) bytes() []byte {
	n := r.uvarint()
	if n <= uint64(len(r.data)) {
		b := r.data[:n:n]
		r.data = r.data[n:]
		return b
	}
	if n-uint64(len(r.data)) > streamSize(r.chunks)-streamSize(r.chunks[:r.next]) {
		r.fail("a length runs past the end of its stream")
		return nil
	}
	b := make([]byte, 0, min(n, maxUpFront))
	for uint64(len(b)) < n && r.fill() {
		if len(b) == cap(b) {
			b = append(make([]byte, 0, min(n, 8*uint64(len(b)))), b...)
		}
		copied := copy(b[len(b):cap(b)], r.data)
		b, r.data = b[:len(b)+copied], r.data[copied:]
	}
	return b
}
