package moment

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

var le = binary.LittleEndian

const (
	// maxWords is the number of words kept of each kind.
	maxWords = 8
	// maxStretchWords is larger, since an interpreter's stack changes in dozens of
	// words that only repeat. They are tested when all else is equal, so they cost little.
	maxStretchWords = 128
)

// view is a thread's state at one instant.
type view struct {
	regs   linux.Regs
	xstate []byte
	memory []byte // the chosen pages, end to end
}

func (n *naming) look(pages []linux.Addr) (v *view, err error) {
	v = &view{regs: *n.regs, memory: make([]byte, len(pages)*linux.PageSize)}
	n.Mem.Pages(pages, func(i int, data []byte) { copy(v.memory[i*linux.PageSize:], data) })
	v.xstate, err = n.t.Xstate()
	return v, err
}

// HashVector hashes the registers in an XSAVE image, without its bookkeeping.
// AVX-512's count as absent until they are used, so that processors without them agree.
func HashVector(xstate []byte) (sum uint64) {
	for bit, part := range cpu.Parts() {
		if part.Offset+part.Size > len(xstate) {
			continue
		}
		registers := xstate[part.Offset:][:part.Size]
		if bit > cpu.AVX && cpu.Blank(registers) {
			registers = nil
		}
		sum = xxh3.HashSeed(registers, sum)
	}
	return sum
}

// Telling returns the words that differ between two copies of memory, likely
// counters first: those changed least. locate turns an offset into an address.
func Telling(before, after []byte, locate func(offset int) linux.Addr) []trace.Word {
	return telling(maxWords, before, after, locate)
}

func telling(limit int, before, after []byte, locate func(offset int) linux.Addr) []trace.Word {
	type scored struct {
		trace.Word
		score int
	}
	var found []scored
	for i := 0; i+8 <= len(after); i += 8 {
		old, now := le.Uint64(before[i:]), le.Uint64(after[i:])
		if old != now {
			// Dropping trailing zeros finds a 32-bit counter in the upper half too.
			delta := min(now-old, old-now)
			found = append(found, scored{trace.Word{Addr: locate(i), Value: now}, bits.Len64(delta >> (bits.TrailingZeros64(delta) &^ 31))})
		}
	}
	slices.SortStableFunc(found, func(a, b scored) int { return cmp.Compare(a.score, b.score) })
	words := make([]trace.Word, min(len(found), limit))
	for i := range words {
		words[i] = found[i].Word
	}
	return words
}

// TellingLanes is Telling for the vector registers. Unless wide is set it
// looks at xmm0 to xmm15 alone, since the others cost an xsave to test.
func TellingLanes(before, after []byte, wide bool) (lanes []trace.Word) {
	for bit, part := range cpu.Parts() {
		if end := part.Offset + part.Size; (bit == cpu.SSE || wide) && end <= len(after) {
			lanes = append(lanes, Telling(before[part.Offset:end], after[part.Offset:end],
				func(offset int) linux.Addr { return linux.Addr(part.Offset + offset) })...)
		}
	}
	return lanes[:min(len(lanes), 2*maxWords)]
}

// compare picks m's words from the views before a stretch, before a lap, and
// at the moment. It reports whether anything changed in the lap.
func compare(m *trace.Moment, pages []linux.Addr, v [3]*view) bool {
	locate := func(offset int) linux.Addr { return pages[offset/linux.PageSize] + linux.Addr(offset%linux.PageSize) }
	m.Words = Telling(v[1].memory, v[2].memory, locate)
	told := len(m.Words) > 0 || !SameRegs(&v[1].regs, &v[2].regs)
	for _, w := range m.Words { // so that the stretch gives other words
		at := slices.Index(pages, w.Addr.PageDown())*linux.PageSize + int(w.Addr%linux.PageSize)
		le.PutUint64(v[0].memory[at:], w.Value)
	}
	m.Words = append(m.Words, telling(maxStretchWords, v[0].memory, v[2].memory, locate)...)
	// Lanes are tested last, when all else is equal, so even slow ones cost little.
	m.Lanes = TellingLanes(v[1].xstate, v[2].xstate, true)
	told = told || len(m.Lanes) > 0
	for _, lane := range TellingLanes(v[0].xstate, v[2].xstate, true) {
		if !slices.Contains(m.Lanes, lane) {
			m.Lanes = append(m.Lanes, lane)
		}
	}
	return told
}
