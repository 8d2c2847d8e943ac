package patch

import (
	"encoding/binary"

	"github.com/reprise-dev/reprise/internal/linux"
)

// A cursor reads little-endian fields from data that may be damaged.
// Past the end it yields zeros and sets failed.
type cursor struct {
	data   []byte
	addr   linux.Addr // where data is loaded
	failed bool
}

func (c *cursor) fail() { c.data, c.failed = nil, true }

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.data)) {
		c.fail()
		return nil
	}
	b := c.data[:n:n]
	c.data, c.addr = c.data[n:], c.addr+linux.Addr(n)
	return b
}

// fixed reads an unsigned number of n bytes.
func (c *cursor) fixed(n uint64) uint64 {
	var v uint64
	for i, b := range c.take(n) {
		v |= uint64(b) << (8 * i)
	}
	return v
}

func (c *cursor) uvarint() uint64 {
	v, n := binary.Uvarint(c.data)
	if n <= 0 {
		c.fail()
		return 0
	}
	c.take(uint64(n))
	return v
}

// slice returns the n bytes at offset, or nil unless all of them exist.
func slice(data []byte, offset, n uint64) []byte {
	c := cursor{data: data}
	c.take(offset)
	return c.take(n)
}
