package trace

import (
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

const (
	minCompressed = 512 // a shorter chunk would save less than its header costs
	maxSkipped    = 16  // chunks stored raw before compression is tried again

	// Compression competes with the program for cores. So zstd gets one part in zstdShare of the time, and
	// may save up zstdBurst of it. S2 does the rest: it is 2.5 to 7 times as fast, and leaves about half as much again.
	zstdShare = 40
	zstdBurst = 50 * time.Millisecond
)

// A compressor chooses how to store each chunk of one file.
type compressor struct {
	encoder *zstd.Encoder
	repaid  time.Time // when zstd's work so far will be within its share
	buf     []byte

	incompressible SpaceID // the stream that last proved incompressible
	skip           int     // how many more of its chunks to leave raw
	backoff        int     // what skip was last set to
}

func newEncoder() (*zstd.Encoder, error) {
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(maxChunk), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
}

// compress returns what to store for a chunk, which is good until the next call.
func (c *compressor) compress(stream SpaceID, data []byte) (chunkKind, []byte) {
	if stream == c.incompressible && c.skip > 0 {
		c.skip--
		return chunkRaw, data
	}
	if kind := c.encode(data); len(c.buf) < len(data)*15/16 {
		if stream == c.incompressible {
			c.backoff = 0
		}
		return kind, c.buf
	}
	c.backoff = min(2*c.backoff+1, maxSkipped)
	c.incompressible, c.skip = stream, c.backoff
	return chunkRaw, data
}

// encode fills c.buf.
func (c *compressor) encode(data []byte) chunkKind {
	began := time.Now()
	if c.repaid.Sub(began) > zstdShare*zstdBurst {
		c.buf = s2.Encode(c.buf[:cap(c.buf)], data)
		return chunkS2
	}
	if c.encoder == nil {
		c.encoder, _ = newEncoder() // only its options can be wrong, and they are fixed
	}
	c.buf = c.encoder.EncodeAll(data, c.buf[:0])
	if c.repaid.Before(began) {
		c.repaid = began
	}
	c.repaid = c.repaid.Add(zstdShare * time.Since(began))
	return chunkZstd
}
