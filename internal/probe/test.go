package probe

import (
	"encoding/binary"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

var le = binary.LittleEndian

// The probes' data, which lies apart from their code so that stores cost nothing extra.
const (
	// SavedRax and SavedRcx hold the program's values while a test runs.
	SavedRax = agent.ProbeData
	SavedRcx = agent.ProbeData + 8
	savedRdx = agent.ProbeData + 16
	// lastPassed holds one more than the index of the probe that passed last; counters follow it.
	lastPassed = agent.ProbeData + 24
	counters   = agent.ProbeData + 32
	// TestData is free for tests to use.
	TestData  = agent.ProbeData + 0x8000
	savedArea = agent.ProbeData + 0xc000

	// MaxProbes is the number of counters.
	MaxProbes = int(TestData-counters) / 8
)

// Register numbers.
const (
	rax = 0
	rcx = 1
	rdx = 2
)

// Store appends mov %reg, addr, and Load appends the reverse, for an address below 2 GiB.
func Store(code []byte, reg int, addr linux.Addr) []byte { return absolute(code, 0x89, reg, addr) }

// Load appends mov addr, %reg.
func Load(code []byte, reg int, addr linux.Addr) []byte { return absolute(code, 0x8b, reg, addr) }

func absolute(code []byte, opcode byte, reg int, addr linux.Addr) []byte {
	return le.AppendUint32(append(code, 0x48|byte(reg>>3)<<2, opcode, byte(reg&7)<<3|4, 0x25), uint32(addr))
}

// Test builds a test that passes if several values are all as expected.
// It subtracts with lea and branches with jrcxz, which leave the flags alone.
type Test struct {
	code  []byte
	exits []int
	saved bool
}

func (t *Test) expect(reg int, value uint64) {
	t.code = le.AppendUint64(append(t.code, 0x48, 0xb9), -value)                     // mov $-value, %rcx
	t.code = append(t.code, 0x48|byte(reg>>3), 0x8d, 0x4c, rcx<<3|byte(reg&7), 0x00) // lea (%reg,%rcx), %rcx
	t.code = append(t.code, 0xe3, 0x05, 0xe9, 0, 0, 0, 0)                            // jrcxz on; jmp end
	t.exits = append(t.exits, len(t.code))
}

// Reg expects a value in general register n.
func (t *Test) Reg(n int, value uint64) {
	if n == rax || n == rcx {
		t.code = Load(t.code, rax, SavedRax+linux.Addr(8*n))
		n = rax
	}
	t.expect(n, value)
}

// Word expects a value in memory.
func (t *Test) Word(addr linux.Addr, value uint64) {
	t.code = le.AppendUint64(append(t.code, 0x48, 0xa1), uint64(addr)) // movabs addr, %rax
	t.expect(rax, value)
}

// Lane expects a value at an offset into the XSAVE layout.
func (t *Test) Lane(offset int, value uint64) {
	if xmm := cpu.Parts()[cpu.SSE]; offset >= xmm.Offset && offset < xmm.Offset+xmm.Size {
		n := byte((offset - xmm.Offset) / 16)
		t.code = append(t.code, 0x66, 0x48|n>>3<<2, 0x0f, 0x3a, 0x16, 0xc0|n&7<<3, byte(offset/8%2)) // pextrq
		t.expect(rax, value)
		return
	}
	if ymm := cpu.Parts()[cpu.AVX]; offset >= ymm.Offset && offset < ymm.Offset+ymm.Size {
		n := byte((offset - ymm.Offset) / 16)
		t.code = append(t.code, 0xc4, 0xe3^n>>3<<7, 0x7d, 0x19, n&7<<3|4, 0x25) // vextractf128 $1
		t.code = append(le.AppendUint32(t.code, uint32(savedArea)+uint32(offset&^15)), 1)
		t.Word(savedArea+linux.Addr(offset&^7), value)
		return
	}
	if !t.saved {
		t.saved = true
		t.code = append(Store(t.code, rdx, savedRdx), 0xb8, 0xe7, 0, 0, 0, 0xba, 0, 0, 0, 0) // the mask, in edx:eax
		t.code = le.AppendUint32(append(t.code, 0x0f, 0xae, 0x24, 0x25), uint32(savedArea))  // xsave
		t.code = Load(t.code, rdx, savedRdx)
	}
	t.Word(savedArea+linux.Addr(offset&0x3ff8), value)
}

// Code returns the finished test.
func (t *Test) Code() []byte {
	for _, end := range t.exits {
		le.PutUint32(t.code[end-4:], uint32(len(t.code)-end))
	}
	return t.code
}
