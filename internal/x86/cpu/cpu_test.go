package cpu

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/trace"
)

// processor describes one with x86-64-v3, more features in leaf 7, and register files as {bit, offset, size}.
func processor(leaf7 uint32, files ...[3]uint32) *trace.CPU {
	c := &trace.CPU{Model: "the other", XCR0: PortableXCR0, Leaves: []trace.Leaf{
		{Leaf: 1, Subleaf: AnySubleaf, Ecx: 0x3ed83203},
		{Leaf: 7, Ebx: 0x128 | leaf7},
		{Leaf: extended + 1, Subleaf: AnySubleaf, Ecx: 0x21},
		{Leaf: 0xd, Subleaf: AVX, Eax: 256, Ebx: avxAt},
	}}
	size := uint32(PortableSize)
	for _, f := range files {
		c.XCR0, size = c.XCR0|1<<f[0], f[1]+f[2]
		c.Leaves = append(c.Leaves, trace.Leaf{Leaf: 0xd, Subleaf: f[0], Ebx: f[1], Eax: f[2]})
	}
	c.Leaves = append(c.Leaves, trace.Leaf{Leaf: 0xd, Eax: uint32(c.XCR0), Ebx: size, Ecx: size})
	return c
}

const avx512, sha = 1<<16 | 1<<17 | 1<<30 | 1<<31, 1 << 29

var (
	plain       = processor(0)
	withKeys    = processor(sha, [3]uint32{keys, 2432, 8})
	wide        = processor(avx512|sha, [3]uint32{Opmask, 1088, 64}, [3]uint32{ZMMHigh, 1152, 512}, [3]uint32{ZMMExtra, 1664, 1024}, [3]uint32{keys, 2688, 8})
	wideAndSnug = processor(avx512|sha, [3]uint32{Opmask, 832, 64}, [3]uint32{ZMMHigh, 896, 512}, [3]uint32{ZMMExtra, 1408, 1024}, [3]uint32{keys, 2432, 8})
)

func TestWhoCanReplay(t *testing.T) {
	all := []*trace.CPU{plain, withKeys, wide, wideAndSnug}
	for i, recorded := range all {
		portable := Portable(*recorded)
		if IsPortable(recorded) || !IsPortable(&portable) || len(BelowLevelThree(&portable)) > 0 {
			t.Errorf("processor %d becomes %+v", i, portable)
		}
		for k, ours := range all {
			if err := compare(&portable, ours); err != nil {
				t.Errorf("a portable trace from %d, on %d: %v", i, k, err)
			}
			if err := compare(recorded, ours); (err == nil) != (i == k) {
				t.Errorf("a trace from %d, on %d: %v", i, k, err)
			}
		}
	}
	old := processor(0)
	old.Leaves[1].Ebx = 0
	portable := Portable(*wide)
	for want, pair := range map[string][2]*trace.CPU{
		"lacks AVX-512, which": {wide, withKeys}, "lacks SHA, which": {withKeys, plain}, "lacks BMI1, AVX2, BMI2, which": {&portable, old},
		"AVX-512 in another layout": {wide, wideAndSnug}, "has the registers of AVX-512": {withKeys, wide},
	} {
		if err := compare(pair[0], pair[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}

func TestStateIsTheSameFromEveryLayout(t *testing.T) {
	var first []byte
	for i, c := range []*trace.CPU{plain, withKeys, wide, wideAndSnug} {
		xstate := make([]byte, Answer(c, 0xd, 0).Ebx)
		xstate[sseAt], xstate[PortableSize-1], xstate[mxcsrMaskAt+2] = 1, 2, byte(i)
		le.PutUint64(xstate[SoftwareAt:], c.XCR0)
		le.PutUint64(xstate[inUseAt:], c.XCR0)
		if at := Answer(c, 0xd, keys).Ebx; at != 0 {
			le.PutUint32(xstate[at:], 0x55555554)
		}
		narrow, fits := narrowState(xstate, c)
		if first == nil {
			first = narrow
		}
		if !fits || !bytes.Equal(narrow, first) || narrow[sseAt] != 1 || narrow[PortableSize-1] != 2 {
			t.Errorf("processor %d gives %x", i, narrow)
		}
		if at := Answer(c, 0xd, ZMMExtra).Ebx; at != 0 {
			xstate[at+1023] = 1
			if kept, fits := narrowState(slices.Clone(xstate), c); fits || !bytes.Equal(kept, xstate) {
				t.Errorf("processor %d loses a register that is in use", i)
			}
		}
	}
}
