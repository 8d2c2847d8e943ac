package patch

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
)

func TestPunOffersOnlyTrappingDestinations(t *testing.T) {
	for _, at := range []linux.Addr{0x1000, 0x401234, 0x7f1234567ffd, linux.UserEnd - 9} {
		for set := range 16 {
			var interior []int
			for offset := 1; offset < JmpLen; offset++ {
				if set>>(offset-1)&1 != 0 {
					interior = append(interior, offset)
				}
			}
			var tries int
			var last int64
			_, found := Pun(at, interior, 64, func(r linux.Range) bool {
				tries++
				jump, ok := Jmp(at, r.Start)
				_, back := Jmp(r.End, at)
				distance := max(int64(r.Start-at-JmpLen), int64(at+JmpLen-r.Start)-1)
				if !ok || !back || r.Len() != 64 || r.Start < lowestAddr || r.End > linux.UserEnd ||
					distance < last || set == 0 && r.Start != r.Start.PageDown() {
					t.Fatalf("at %v, interior %v: offered %v", at, interior, r)
				}
				last = distance
				for _, offset := range interior {
					if oneByteForms[jump[offset]] != formInvalid || jump[offset] == 0xd5 {
						t.Fatalf("at %v: byte %d of %x does not trap", at, offset, jump)
					}
				}
				return false
			})
			if found || tries < 100 || tries > 4000 || last < 1<<30 {
				t.Errorf("at %v, interior %v: found %v in %d tries up to %#x", at, interior, found, tries, last)
			}
		}
	}
}

func TestPunFindsRoomOnEitherSide(t *testing.T) {
	const at = 0x7f0000000000
	for _, hole := range []linux.Range{linux.Span(at+3<<20, 1<<20), linux.Span(at-4<<20, 1<<20)} {
		for _, interior := range [][]int{nil, {1}, {2}, {1, 2}} {
			d, ok := Pun(at, interior, 64, func(r linux.Range) bool { return hole.Contains(r.Start) })
			if !ok || !hole.Contains(d) {
				t.Errorf("interior %v: got %v (%v), want an address in %v", interior, d, ok, hole)
			}
		}
	}
}
