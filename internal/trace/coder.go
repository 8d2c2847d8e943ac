package trace

import (
	"math/bits"

	"github.com/reprise-dev/reprise/internal/linux"
)

// A coder writes a value to out, or reads it from in, so that one description
// in schema.go serves both ways. A struct is its non-zero fields, each after a
// tag byte, and then a zero byte.
type coder struct {
	out *streamWriter
	in  *streamReader
}

// field reports whether the field with this tag is coded next: when writing,
// if it is present; when reading, if the stream says so.
func (c coder) field(tag byte, present bool) bool {
	if c.in != nil {
		return c.in.accept(tag)
	}
	if present {
		c.out.uvarint(uint64(tag))
	}
	return present
}

func (c coder) end() {
	if !c.field(0, true) {
		c.in.fail("a record has an unknown field")
	}
}

type integer interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64 | ~int32 | ~int64 | ~int
}

// number codes an integer with no tag. Signed types are zigzag-coded.
func number[T integer](c coder, p *T) {
	signed := ^T(0) < 0
	if c.in == nil {
		v := uint64(*p)
		if signed {
			v = v<<1 ^ uint64(int64(v)>>63)
		}
		c.out.uvarint(v)
		return
	}
	v := c.in.uvarint()
	if signed {
		v = v>>1 ^ -(v & 1)
	}
	*p = T(v)
	if uint64(*p) != v {
		c.in.fail("a number is out of range")
	}
}

func num[T integer](c coder, tag byte, p *T) {
	if c.field(tag, *p != 0) {
		number(c, p)
	}
}

// delta codes *p as its difference from *prev, and then updates *prev.
func delta[T integer](c coder, tag byte, p, prev *T) {
	var d T
	if c.in == nil {
		d = *p - *prev
	}
	num(c, tag, &d)
	*prev += d
	if c.in != nil {
		*p = *prev
	}
}

func (c coder) flag(tag byte, p *bool) {
	if c.field(tag, *p) && c.in != nil {
		*p = true
	}
}

func (c coder) bytes(tag byte, p *[]byte) {
	switch {
	case !c.field(tag, len(*p) > 0):
	case c.in != nil:
		*p = c.in.bytes()
	default:
		writeBytes(c.out, *p)
	}
}

// text codes a string with no tag.
func text[T ~string](c coder, p *T) {
	if c.in != nil {
		*p = T(c.in.bytes())
	} else {
		writeBytes(c.out, string(*p))
	}
}

func str[T ~string](c coder, tag byte, p *T) {
	if c.field(tag, *p != "") {
		text(c, p)
	}
}

// optional reports whether **p is coded next, and makes it when reading.
func optional[T any](c coder, tag byte, p **T) bool {
	ok := c.field(tag, *p != nil)
	if ok && c.in != nil {
		*p = new(T)
	}
	return ok
}

// A list steps through the elements of a slice, making them when reading.
// Each element repeats the tag, so there is no count to trust.
type list[T any] struct {
	i, n int
	read []T // appending to the slice itself would make a written event escape to the heap
}

// next reports whether another element of *p, number l.i, is coded next.
func (l *list[T]) next(c coder, tag byte, p *[]T) bool {
	if !c.field(tag, l.n < len(*p)) {
		return false
	}
	if c.in != nil {
		var zero T
		l.read = append(l.read, zero)
		*p = l.read
	}
	l.i, l.n = l.n, l.n+1
	return true
}

func (c coder) strings(tag byte, p *[]string) {
	for l := (list[string]{}); l.next(c, tag, p); {
		text(c, &(*p)[l.i])
	}
}

func nums[T integer](c coder, tag byte, p *[]T) {
	for l := (list[T]{}); l.next(c, tag, p); {
		number(c, &(*p)[l.i])
	}
}

// regs codes a mask of the registers that differ from prev and their
// differences, and then updates prev.
func (c coder) regs(tag byte, p **linux.Regs, prev *linux.Regs) {
	if !optional(c, tag, p) {
		return
	}
	now, old := (*p).Words(), prev.Words()
	var mask uint32
	if c.in == nil {
		for i := range now {
			if now[i] != old[i] {
				mask |= 1 << i
			}
		}
	}
	number(c, &mask)
	if mask>>linux.NumRegs != 0 {
		c.in.fail("an event names an unknown register")
		return
	}
	for ; mask != 0; mask &= mask - 1 {
		i := bits.TrailingZeros32(mask)
		d := int64(now[i] - old[i])
		number(c, &d)
		old[i] += uint64(d)
	}
	if c.in != nil {
		*now = *old
	}
}
