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

// sample is a thread's state at one instant.
type sample struct {
	regs   linux.Regs
	xstate []byte
	memory []byte // the chosen pages, end to end
}

func (n *naming) takeSample(pages []linux.Addr) (v *sample, err error) {
	v = &sample{regs: *n.regs, memory: make([]byte, len(pages)*linux.PageSize)}
	n.Mem.ReadPages(pages, v.memory)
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

// ChangedWords returns up to limit words that differ between two copies of the given
// pages. Those that changed least come first, since they are likely to be counters.
func ChangedWords(limit int, before, after []byte, pages []linux.Addr) []trace.Word {
	return changed(limit, before, after, func(offset int) linux.Addr {
		return pages[offset/linux.PageSize] + linux.Addr(offset%linux.PageSize)
	})
}

func changed(limit int, before, after []byte, locate func(offset int) linux.Addr) []trace.Word {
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

// ChangedLanes is ChangedWords for the vector registers. An address is an offset into the XSAVE layout.
func ChangedLanes(before, after []byte) (lanes []trace.Word) {
	for _, part := range cpu.Parts() {
		if end := part.Offset + part.Size; end <= len(after) {
			lanes = append(lanes, changed(maxWords, before[part.Offset:end], after[part.Offset:end],
				func(offset int) linux.Addr { return linux.Addr(part.Offset + offset) })...)
		}
	}
	return lanes[:min(len(lanes), 2*maxWords)]
}

// compare picks m's words from three samples: before the thread ran for a stretch, at the last
// visit of the instruction, and at the moment. It reports whether the last two differ.
func compare(m *trace.Moment, pages []linux.Addr, v [3]*sample) bool {
	m.Words = ChangedWords(maxWords, v[1].memory, v[2].memory, pages)
	distinct := len(m.Words) > 0 || !SameRegs(&v[1].regs, &v[2].regs)
	for _, w := range m.Words { // so that the stretch gives other words
		at := slices.Index(pages, w.Addr.PageDown())*linux.PageSize + int(w.Addr%linux.PageSize)
		le.PutUint64(v[0].memory[at:], w.Value)
	}
	m.Words = append(m.Words, ChangedWords(maxStretchWords, v[0].memory, v[2].memory, pages)...)
	// Lanes are tested last, when all else is equal, so even slow ones cost little.
	m.Lanes = ChangedLanes(v[1].xstate, v[2].xstate)
	distinct = distinct || len(m.Lanes) > 0
	for _, lane := range ChangedLanes(v[0].xstate, v[2].xstate) {
		if !slices.Contains(m.Lanes, lane) {
			m.Lanes = append(m.Lanes, lane)
		}
	}
	return distinct
}
