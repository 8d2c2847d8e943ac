// Package cpu describes this machine's processor, and the one that recorded programs are shown.
package cpu

import (
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace"
)

func cpuid(leaf, subleaf uint32) (eax, ebx, ecx, edx uint32)

// TimeStamp reads the time-stamp counter.
func TimeStamp() uint64

func xgetbv() uint32

// SegmentLimit runs lsl.
func SegmentLimit(selector uint16) (limit uint32, valid bool)

// AnySubleaf marks a leaf whose answer does not depend on ecx.
const AnySubleaf = ^uint32(0)

// SetCPUID is arch_prctl's ARCH_SET_CPUID, from <asm/prctl.h>.
const SetCPUID = 0x1012

const extended = 0x80000000

// subleaves says how many subleaves to ask for, where a leaf has them.
var subleaves = map[uint32]uint32{
	4: 6, 7: 3, 0xb: 3, 0xd: 20, 0xf: 2, 0x10: 4, 0x12: 2, 0x14: 2, 0x17: 4, 0x18: 9, 0x1d: 2, 0x1e: 2,
	0x1f: 6, 0x24: 1, extended + 0x1d: 6, extended + 0x20: 4, extended + 0x26: 4,
}

// hide clears the features whose results no tracer can see or repeat.
func hide(l *trace.Leaf) {
	switch {
	case l.Leaf == 1:
		l.Ecx &^= 1 << 30 // rdrand
	case l.Leaf == 7 && l.Subleaf == 0:
		l.Ebx &^= 1<<4 | 1<<11 | 1<<18 // HLE, RTM, rdseed
		l.Ecx &^= 1<<5 | 1<<22         // tpause, rdpid
	case l.Leaf == 0xd && l.Subleaf == 1:
		l.Eax &^= 1<<0 | 1<<2 // xsaveopt, and xgetbv's in-use bits
	case l.Leaf == extended+8:
		l.Ebx &^= 1 << 4 // rdpru
	}
}

// Describe returns the processor as recorded programs see it.
func Describe() trace.CPU {
	c := trace.CPU{XCR0: XCR0(), CPUIDFaulting: CanFault(), Model: Model()}
	for _, base := range []uint32{0, 0x40000000, extended} {
		last, _, _, _ := cpuid(base, 0)
		if last < base || last > base+0x30 {
			last = base
		}
		for leaf := base; leaf <= last; leaf++ {
			for sub := range max(subleaves[leaf], 1) {
				l := trace.Leaf{Leaf: leaf, Subleaf: sub}
				l.Eax, l.Ebx, l.Ecx, l.Edx = cpuid(leaf, sub)
				hide(&l)
				if subleaves[leaf] == 0 {
					l.Subleaf = AnySubleaf
				}
				c.Leaves = append(c.Leaves, l)
			}
		}
	}
	return c
}

var here = sync.OnceValue(func() *trace.CPU { c := Describe(); return &c })

// Answer returns what cpuid gives on c.
func Answer(c *trace.CPU, leaf, subleaf uint32) trace.Leaf {
	for _, l := range c.Leaves {
		if l.Leaf == leaf && (l.Subleaf == subleaf || l.Subleaf == AnySubleaf) {
			return l
		}
	}
	return trace.Leaf{}
}

// Model is the processor's brand string.
func Model() string {
	var b []byte
	for leaf := range uint32(3) {
		eax, ebx, ecx, edx := cpuid(extended+2+leaf, 0)
		for _, v := range []uint32{eax, ebx, ecx, edx} {
			b = le.AppendUint32(b, v)
		}
	}
	return strings.Trim(string(b), " \x00")
}

// XCR0 has a bit for each register file that the kernel has enabled.
func XCR0() uint64 {
	if _, _, ecx, _ := cpuid(1, 0); ecx&(1<<27) == 0 { // OSXSAVE
		return 3
	}
	return uint64(xgetbv())
}

// CanFault reports whether cpuid can be made to trap.
func CanFault() bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_, _, e := unix.RawSyscall(unix.SYS_ARCH_PRCTL, SetCPUID, 1, 0)
	return e == 0
}

// Part is where a register file lies in the standard XSAVE layout.
type Part struct{ Offset, Size int }

// The register files, by their bits in XCR0.
const (
	X87      = 0
	SSE      = 1
	AVX      = 2
	Opmask   = 5
	ZMMHigh  = 6
	ZMMExtra = 7
)

// Parts locates the register files that programs compute with; absent ones have size 0.
var Parts = sync.OnceValue(func() [8]Part {
	parts := [8]Part{X87: {32, 128}, SSE: {160, 256}}
	for _, bit := range []uint32{AVX, Opmask, ZMMHigh, ZMMExtra} {
		if XCR0()>>bit&1 != 0 {
			size, offset, _, _ := cpuid(0xd, bit)
			parts[bit] = Part{int(offset), int(size)}
		}
	}
	return parts
})
