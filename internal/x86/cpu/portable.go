package cpu

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/trace"
)

// PortableXCR0 has the register files of x86-64-v3: x87, SSE and AVX.
const PortableXCR0 = 1<<X87 | 1<<SSE | 1<<AVX

// levelThree lists the features of x86-64-v3 that the baseline lacks, from table 3.1 of the psABI.
var levelThree = []string{"SSE3", "SSSE3", "SSE4.1", "SSE4.2", "CMPXCHG16B", "POPCNT", "LAHF",
	"AVX", "AVX2", "BMI1", "BMI2", "F16C", "FMA", "LZCNT", "MOVBE", "XSAVE"}

// levelThreeBits returns the bits of one register of a leaf that stand for those features.
func levelThreeBits(leaf uint32, register int) (bits uint32) {
	for _, f := range features {
		if f.leaf == leaf && f.register == register && slices.Contains(levelThree, f.name) {
			bits |= 1 << f.bit
		}
	}
	return bits
}

// narrow keeps a leaf's description of the vendor, caches and topology, and of
// x86-64-v3. It goes by what may stay, since new processors bring new bits.
func narrow(l trace.Leaf) trace.Leaf {
	const (
		osxsave, hypervisor = 1 << 27, 1 << 31
		topology            = 1<<1 | 1<<22
		lateAdditions       = 1<<22 | 1<<27 | 1<<30 | 1<<31 // AMD's MMX extensions, rdtscp, 3DNow!
	)
	none := trace.Leaf{Leaf: l.Leaf, Subleaf: l.Subleaf}
	switch l.Leaf {
	case 0, 2, 4, 0xb, 0x15, 0x16, 0x1f, 0x40000000, extended, extended + 2, extended + 3, extended + 4,
		extended + 5, extended + 6, extended + 0x1d, extended + 0x1e:
	case 1:
		l.Ecx &= levelThreeBits(1, ecx) | osxsave | hypervisor
	case 7:
		if l.Subleaf == 0 {
			none.Ebx = l.Ebx & levelThreeBits(7, ebx)
		}
		return none
	case 0xd:
		if l.Subleaf == 0 {
			none.Eax, none.Ebx, none.Ecx = l.Eax&PortableXCR0, min(l.Ebx, PortableSize), min(l.Ecx, PortableSize)
		}
		if l.Subleaf != AVX {
			return none
		}
	case extended + 1:
		l.Ecx, l.Edx = l.Ecx&(levelThreeBits(extended+1, ecx)|topology), l.Edx&^lateAdditions
	case extended + 7:
		none.Edx = l.Edx & (1 << 8) // the time-stamp counter's rate is constant
		return none
	case extended + 8:
		l.Ebx, l.Edx = 0, 0
	default:
		return none
	}
	return l
}

// Portable returns c without what x86-64-v3 lacks.
func Portable(c trace.CPU) trace.CPU {
	c.XCR0, c.Leaves = c.XCR0&PortableXCR0, slices.Clone(c.Leaves)
	for i, l := range c.Leaves {
		c.Leaves[i] = narrow(l)
	}
	return c
}

// IsPortable reports whether c is one that Portable made.
func IsPortable(c *trace.CPU) bool {
	return c.XCR0&^PortableXCR0 == 0 && len(c.Leaves) > 0 && !slices.ContainsFunc(c.Leaves, func(l trace.Leaf) bool { return narrow(l) != l })
}

// BelowLevelThree names the features of x86-64-v3 that c lacks.
func BelowLevelThree(c *trace.CPU) (names []string) {
	for _, f := range features {
		if slices.Contains(levelThree, f.name) && !f.in(c) {
			names = append(names, f.name)
		}
	}
	return names
}
