package trace

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"
)

// EventsName is the file that every trace has.
const EventsName = "events"

// The framing of the events file. docs/trace-format.md is its specification.
const (
	magic         = "\x89reprise\r\n\x1a\n"
	formatVersion = 2
	preambleSize  = len(magic) + 4

	chunkHeaderSize = 40
	// maxChunk bounds a payload, so that a chunk and zstd's tables fit in a core's L2 cache.
	maxChunk = 256 << 10

	metaStream SpaceID = 0
)

var le = binary.LittleEndian

type chunkKind uint32

const (
	chunkRaw chunkKind = iota + 1
	chunkZstd
	chunkCommit // everything before this marker is whole
	chunkEnd    // likewise, and the recording finished
	chunkS2
)

type chunkHeader struct {
	kind   chunkKind
	stream SpaceID
	stored uint32 // bytes of payload in the file
	size   uint32 // bytes of payload once decompressed
	seq    Seq    // the event that the payload begins in; for a marker, the last event
	sum    uint64 // of the stored payload
}

// put encodes h for a given place in the file. The place seeds the checksum,
// so that a chunk that was lost, repeated or moved is noticed.
func (h *chunkHeader) put(b *[chunkHeaderSize]byte, offset int64) {
	le.PutUint32(b[0:], uint32(h.kind))
	le.PutUint32(b[4:], uint32(h.stream))
	le.PutUint32(b[8:], h.stored)
	le.PutUint32(b[12:], h.size)
	le.PutUint64(b[16:], uint64(h.seq))
	le.PutUint64(b[24:], h.sum)
	le.PutUint64(b[32:], xxh3.HashSeed(b[:32], uint64(offset)))
}

// parseChunkHeader decodes b, and reports whether a writer could have put it at offset.
func parseChunkHeader(b *[chunkHeaderSize]byte, offset int64) (h chunkHeader, ok bool) {
	h = chunkHeader{
		kind:   chunkKind(le.Uint32(b[0:])),
		stream: SpaceID(le.Uint32(b[4:])),
		stored: le.Uint32(b[8:]),
		size:   le.Uint32(b[12:]),
		seq:    Seq(le.Uint64(b[16:])),
		sum:    le.Uint64(b[24:]),
	}
	switch h.kind {
	case chunkRaw:
		ok = h.stored > 0 && h.stored == h.size
	case chunkZstd, chunkS2:
		ok = h.stored > 0 && h.stored < h.size
	case chunkCommit, chunkEnd:
		ok = h.stored == 0 && h.size == 0
	}
	return h, ok && h.size <= maxChunk && le.Uint64(b[32:]) == xxh3.HashSeed(b[:32], uint64(offset))
}
