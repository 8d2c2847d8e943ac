package patch

import (
	"math"

	"github.com/reprise-dev/reprise/internal/linux"
)

const lowestAddr = 0x10000 // the usual vm.mmap_min_addr

// invalidOpcodes raise SIGILL in 64-bit mode whatever follows them. 0xd5 is
// missing because APX makes it a prefix.
var invalidOpcodes = [256]bool{
	0x06: true, 0x07: true, 0x0e: true, 0x16: true, 0x17: true, 0x1e: true, 0x1f: true,
	0x27: true, 0x2f: true, 0x37: true, 0x3f: true, 0x60: true, 0x61: true, 0x82: true,
	0x9a: true, 0xce: true, 0xd4: true, 0xd6: true, 0xea: true,
}

// Pun chooses a destination for a jump at at, such that the jump's bytes at the
// interior offsets (1 to 4) are invalid opcodes and free accepts the size bytes
// there. It tries near destinations first, and about 3,000 at most. With no
// interior offsets the destination is page-aligned.
func (m Mode) Pun(at linux.Addr, interior []int, size uint64, free func(linux.Range) bool) (linux.Addr, bool) {
	if size > math.MaxInt32/2 || at >= linux.UserEnd {
		return 0, false
	}
	up := punSearch{origin: int64(at) + JmpLen, size: int64(size), step: 16, end: linux.UserEnd, opcodes: &invalidOpcodes}
	if m.narrow() {
		up.end, up.opcodes = linux.End32-linux.PageSize, &privilegedOpcodes
	}
	for _, offset := range interior {
		if offset < 1 || offset >= JmpLen {
			return 0, false
		}
		up.traps[offset-1] = true
	}
	down := up
	down.flip = -1
	up.seek(max(0, lowestAddr-up.origin))
	down.seek(max(0, down.origin+down.size-down.end))
	for {
		s := &up
		if down.distance < up.distance {
			s = &down
		}
		if s.distance == exhausted {
			return 0, false
		}
		if d := linux.Addr(s.destination()); free(linux.Span(d, size)) {
			return d, true
		}
		// Growing by 1/128 crosses 2 GiB in 1,500 steps.
		s.step += s.step/128 + 1
		s.seek(s.distance + s.step)
	}
}

const exhausted = math.MaxInt64

// A punSearch walks the usable destinations on one side of a jump.
type punSearch struct {
	origin, size, end int64
	opcodes           *[256]bool
	traps             [4]bool // which bytes of the displacement must be invalid opcodes
	flip              int64   // the displacement is distance^flip: 0 goes up, -1 down
	distance, step    int64
}

func (s *punSearch) destination() int64 { return s.origin + (s.distance ^ s.flip) }

// seek moves to the first usable destination at the given distance or beyond.
func (s *punSearch) seek(distance int64) {
	s.distance = distance
	if s.traps == [4]bool{} {
		s.distance += ((-s.destination() ^ s.flip) - s.flip) & (linux.PageSize - 1)
	}
	// The far end of the stub must still be able to jump back.
	limit := math.MaxInt32 - s.size - linux.PageSize
	for b := 3; b >= 0 && s.distance <= limit; b-- {
		if s.traps[b] && !s.opcodes[byte((s.distance^s.flip)>>(8*b))] {
			s.distance = (s.distance>>(8*b) + 1) << (8 * b)
			b = 4 // a carry may have spoilt a higher byte
		}
	}
	if d := s.destination(); s.distance > limit || d < lowestAddr || d+s.size > s.end {
		s.distance = exhausted
	}
}
