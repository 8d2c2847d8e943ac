package patch

import (
	"bytes"
	"math"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Some sites have no room for a jump before them, as in "read: xor %eax, %eax; syscall".
// They get a short jump to a springboard: a jump hidden in the last five bytes
// of a long nop that pads their function or loop. The nop stays one, of the same length.

const (
	shortJmp    = 0xeb
	shortJmpLen = 2
	// longNop is nopl 0(%rax,%rax), which may follow prefixes. It ends in a SIB byte and a displacement.
	longNop = "\x0f\x1f\x84\x00\x00\x00\x00\x00"
)

// shortDetour is detour by way of a springboard, whose distance from start it also returns.
func (s *scanner) shortDetour(n int) (start, cover int, springboard int8) {
	f := &s.current
	if !f.known || f.runStart(n) == n {
		return f.steps[n].at, 0, 0
	}
	before := &f.steps[n-1]
	if before.Len >= shortJmpLen && !f.entered(before.at+1, before.end()) {
		for _, at := range []linux.Addr{s.roomInPadding(f.addr - 1), f.roomBeforeLoop(n), s.roomInPadding(f.span().End)} {
			distance := int64(at - f.addr - linux.Addr(before.at))
			if at > s.lastSpringboard && distance-shortJmpLen >= math.MinInt8 && distance <= math.MaxInt8 {
				s.lastSpringboard = at
				return before.at, before.Len, int8(distance)
			}
		}
	}
	return f.steps[n].at, 0, 0
}

// roomBeforeLoop returns the place for a springboard in a long nop that aligns the loop of the site at step n, or else 0.
func (f *function) roomBeforeLoop(n int) linux.Addr {
	for k := n - 2; k >= f.runStart(n) && f.steps[n].Kind != Syscall; k-- {
		if s := &f.steps[k]; s.isNop() && bytes.HasSuffix(f.bytes(s), []byte(longNop)) && !f.entered(s.at+1, s.end()) {
			return f.addr + linux.Addr(s.end()-JmpLen)
		}
	}
	return 0
}

// roomInPadding returns the place for a springboard if addr lies between two functions, with only nops there, or else 0.
func (s *scanner) roomInPadding(addr linux.Addr) (at linux.Addr) {
	const longestPadding = 64
	gap, known := locate(s.tables, addr, linux.Range{End: math.MaxUint64})
	code := s.image.at(gap.Start).data
	if known || gap.Len() > longestPadding || uint64(len(code)) < gap.Len() {
		return 0
	}
	var i Inst
	for code = code[:gap.Len()]; len(code) > 0; code = code[i.Len:] {
		if !i.decode(long, code) || !i.isNop() {
			return 0
		}
		if bytes.HasSuffix(code[:i.Len], []byte(longNop)) {
			at = gap.End - linux.Addr(len(code)-i.Len+JmpLen)
		}
	}
	return at
}

// ShortJump returns what covers the start of a site that has a springboard.
func (s *Site) ShortJump() []byte {
	return append([]byte{shortJmp, byte(s.Springboard - shortJmpLen)}, bytes.Repeat([]byte{0xcc}, max(s.Cover-shortJmpLen, 0))...)
}

// Springboard returns the bytes of the springboard that a detour's jump leads to, which are none unless the jump is short.
func Springboard(at linux.Addr, jump []byte) linux.Range {
	if len(jump) < shortJmpLen || jump[0] != shortJmp {
		return linux.Range{}
	}
	return linux.Span(at+shortJmpLen+linux.Addr(int8(jump[1])), JmpLen)
}
