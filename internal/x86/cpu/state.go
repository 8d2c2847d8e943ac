package cpu

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/reprise-dev/reprise/internal/trace"
)

var le = binary.LittleEndian

// The standard XSAVE layout, from Intel's manual, volume 1, 13.4. Up to
// the end of the AVX registers it is the same on every processor.
const (
	mxcsrAt, mxcsrMaskAt = 24, 28
	x87At, sseAt         = 32, 160
	reservedAt           = 416
	// SoftwareAt is where Linux describes the rest of an image.
	SoftwareAt     = 464
	inUseAt, avxAt = 512, 576
	// PortableSize is the size of an image with the registers of x86-64-v3.
	PortableSize = 832

	// keys is PKRU's bit in XCR0. No recorded program gets a key, so the register is no part of its state.
	keys = 9
)

// KeysOffset returns where PKRU lies in an XSAVE image, if the processor has protection keys and the kernel uses them.
func KeysOffset() (offset int, ok bool) {
	const enabled = 1 << 4 // OSPKE
	return int(Answer(here(), 0xd, keys).Ebx), Answer(here(), 7, 0).Ecx&enabled != 0 && here().XCR0>>keys&1 != 0
}

// NarrowState returns an XSAVE image of this processor's as every x86-64-v3 processor would
// have it. It reports false, and returns xstate, if some register beyond those holds a value.
func NarrowState(xstate []byte) ([]byte, bool) { return narrowState(xstate, here()) }

func narrowState(xstate []byte, c *trace.CPU) ([]byte, bool) {
	if len(xstate) < PortableSize {
		return xstate, true
	}
	inUse := le.Uint64(xstate[inUseAt:])
	for bit := uint32(AVX + 1); inUse>>bit != 0; bit++ {
		part := Answer(c, 0xd, bit)
		registers := xstate[min(int(part.Ebx), len(xstate)):min(int(part.Ebx+part.Eax), len(xstate))]
		if inUse>>bit&1 != 0 && bit != keys && !Blank(registers) {
			return xstate, false
		}
	}
	narrow := slices.Clone(xstate[:PortableSize])
	le.PutUint32(narrow[mxcsrMaskAt:], 0xffff) // AMD has one more bit
	clear(narrow[reservedAt:avxAt])
	le.PutUint64(narrow[inUseAt:], inUse&PortableXCR0)
	return narrow, true
}

// Blank reports whether registers are all zero, as a program that never used them has them.
func Blank(registers []byte) bool { return bytes.Count(registers, []byte{0}) == len(registers) }

// WidenState undoes NarrowState for this processor. Any other image is returned as it is.
func WidenState(xstate []byte) []byte {
	if len(xstate) != PortableSize {
		return xstate
	}
	wide := make([]byte, max(StateSize(), PortableSize))
	copy(wide, xstate)
	return wide
}

// AsFromPtrace completes an image that this processor's xsave has stored, so that it serves like one from ptrace.
func AsFromPtrace(xstate []byte) {
	le.PutUint64(xstate[SoftwareAt:], here().XCR0)
	// The kernel heeds mxcsr only if the SSE registers are marked as in use, and xsave may not mark them for it.
	xstate[inUseAt] |= 1 << SSE
}

// StateSize is the size of this processor's XSAVE image.
func StateSize() int { return int(Answer(here(), 0xd, 0).Ebx) }

// ArgumentState returns the register files of xcr0 in which a call can pass arguments, and room for their image.
// The room is the same on every processor, and less than glibc sets aside for all the files.
func ArgumentState(xcr0 uint64) (mask, size uint32) {
	const zmmHighEnd = 1664 // on Intel; AMD's lie lower
	mask = uint32(xcr0) & (1<<SSE | 1<<AVX | 1<<ZMMHigh)
	switch {
	case mask>>ZMMHigh != 0:
		return mask, zmmHighEnd
	case mask>>AVX != 0:
		return mask, PortableSize
	}
	return mask, avxAt
}

// A Save is an instruction that stores the vector registers.
type Save struct {
	// Legacy is set for fxsave, and Compact for xsavec.
	Legacy, Compact bool
	// Wanted is edx:eax.
	Wanted uint64
}

// Size is the room that it needs.
func (s Save) Size() int {
	switch {
	case s.Legacy:
		return reservedAt
	case s.Wanted>>AVX&1 == 0:
		return avxAt
	}
	return PortableSize
}

// Alignment is what its address must be a multiple of.
func (s Save) Alignment() uint64 {
	if s.Legacy {
		return 16
	}
	return 64
}

// Store does to area, of Size bytes, what the instruction would on an x86-64-v3 processor that
// has the registers in xstate. It leaves out all that differs between processors or between runs.
func (s Save) Store(area, xstate []byte) {
	wanted := s.Wanted & PortableXCR0
	if s.Legacy {
		wanted = 1<<X87 | 1<<SSE
	}
	put := func(files uint64, from, to int) {
		if wanted&files != 0 {
			copy(area[from:to], xstate[from:])
		}
	}
	if wanted&(1<<X87) != 0 {
		clear(area[:mxcsrAt]) // the last x87 instruction and its operand
	}
	put(1<<X87, 0, 5)
	put(1<<X87, x87At, sseAt)
	put(1<<SSE, sseAt, reservedAt)
	put(1<<AVX, avxAt, PortableSize)
	if wanted&(1<<SSE|1<<AVX) != 0 {
		copy(area[mxcsrAt:mxcsrMaskAt], xstate[mxcsrAt:])
		le.PutUint32(area[mxcsrMaskAt:], 0xffff)
	}
	switch {
	case s.Compact:
		le.PutUint64(area[inUseAt:], wanted)
		le.PutUint64(area[inUseAt+8:], wanted|1<<63)
	case !s.Legacy:
		le.PutUint64(area[inUseAt:], le.Uint64(area[inUseAt:])|wanted)
	}
}
