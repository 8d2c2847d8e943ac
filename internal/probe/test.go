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
	// SavedRax, SavedRcx and SavedRdx hold the program's values while a test runs.
	SavedRax Datum = 0
	SavedRcx Datum = 8
	SavedRdx Datum = 16
	// lastPassed holds one more than the index of the probe that passed last; counters follow it.
	lastPassed Datum = 24
	counters   Datum = 32
	// TestData is free for tests to use.
	TestData  Datum = 0x8000
	savedArea Datum = 0xc000
	// savedFlags holds what lahf and seto give.
	savedFlags = savedArea - 8

	// MaxProbes is the number of counters.
	MaxProbes = int(TestData-counters) / 8
)

// Datum is an offset into that data.
type Datum uint32

// Addr is where it lies, which is below 2 GiB.
func (d Datum) Addr() linux.Addr { return agent.ProbeData + linux.Addr(d) }

// Register numbers.
const rax, rcx, rdx = 0, 1, 2

// Store appends mov %reg, at.
func Store(code []byte, reg int, at Datum) []byte { return absolute(code, 0x89, reg, at) }

// Load appends mov at, %reg.
func Load(code []byte, reg int, at Datum) []byte { return absolute(code, 0x8b, reg, at) }

// LoadLane appends pextrq, which copies half n%2 of xmm register n/2 to rax, rcx or rdx.
func LoadLane(code []byte, reg int, n byte) []byte {
	return append(code, 0x66, 0x48|n>>4<<2, 0x0f, 0x3a, 0x16, 0xc0|n>>1&7<<3|byte(reg), n&1)
}

func absolute(code []byte, opcode byte, reg int, at Datum) []byte {
	return le.AppendUint32(append(code, 0x48|byte(reg>>3)<<2, opcode, byte(reg&7)<<3|4, 0x25), uint32(at.Addr()))
}

// Test builds a test that passes if several values are all as expected.
// It subtracts with lea and branches with jrcxz, which leave the flags alone.
type Test struct {
	// Arch is that of the code in which it is a Probe's Test. As the body of a Condition, it is x86-64 in any code.
	Arch linux.Arch

	code  []byte
	exits []int
	saved bool
}

func (t *Test) expect(reg int, value uint64) {
	t.code = le.AppendUint64(append(t.code, 0x48, 0xb9), -value)                     // mov $-value, %rcx
	t.code = append(t.code, 0x48|byte(reg>>3), 0x8d, 0x4c, rcx<<3|byte(reg&7), 0x00) // lea (%reg,%rcx), %rcx
	t.exitUnlessZero()
}

func (t *Test) exitUnlessZero() {
	t.code = append(t.code, 0xe3, 0x05, 0xe9, 0, 0, 0, 0) // jrcxz on; jmp end
	t.exits = append(t.exits, len(t.code))
}

// Reg expects a value in general register n.
func (t *Test) Reg(n int, value uint64) {
	if t.Arch == linux.I386 {
		t.reg32(n, value)
		return
	}
	if n == rax || n == rcx {
		t.code = Load(t.code, rax, SavedRax+Datum(8*n))
		n = rax
	}
	t.expect(n, value)
}

// Word expects a value in memory.
func (t *Test) Word(addr linux.Addr, value uint64) {
	if t.Arch == linux.I386 {
		t.word32(addr, value)
		return
	}
	t.code = le.AppendUint64(append(t.code, 0x48, 0xa1), uint64(addr)) // movabs addr, %rax
	t.expect(rax, value)
}

// Lane expects a value at an offset into the XSAVE layout.
func (t *Test) Lane(offset int, value uint64) {
	if xmm := cpu.Parts()[cpu.SSE]; offset >= xmm.Offset && offset < xmm.Offset+xmm.Size {
		if t.Arch == linux.I386 {
			t.code = absolute32(append(t.code, 0x0f), 0x11, (offset-xmm.Offset)/16&7, savedArea+Datum(offset&^15)) // movups
			t.Word(savedArea.Addr()+linux.Addr(offset&^7), value)
			return
		}
		t.code = LoadLane(t.code, rax, byte((offset-xmm.Offset)/8))
		t.expect(rax, value)
		return
	}
	if ymm := cpu.Parts()[cpu.AVX]; offset >= ymm.Offset && offset < ymm.Offset+ymm.Size {
		n := byte((offset - ymm.Offset) / 16)
		t.code = append(t.code, 0xc4, 0xe3^n>>3<<7, 0x7d, 0x19, n&7<<3|4, 0x25) // vextractf128 $1
		t.code = append(le.AppendUint32(t.code, uint32(savedArea.Addr())+uint32(offset&^15)), 1)
		t.Word(savedArea.Addr()+linux.Addr(offset&^7), value)
		return
	}
	if !t.saved {
		t.saved = true
		store, load := Store, Load
		if t.Arch == linux.I386 {
			store, load = store32, load32
		}
		t.code = append(store(t.code, rdx, SavedRdx), 0xb8, 0xe7, 0, 0, 0, 0xba, 0, 0, 0, 0)       // the mask, in edx:eax
		t.code = le.AppendUint32(append(t.code, 0x0f, 0xae, 0x24, 0x25), uint32(savedArea.Addr())) // xsave
		t.code = load(t.code, rdx, SavedRdx)
	}
	t.Word(savedArea.Addr()+linux.Addr(offset&0x3ff8), value)
}

// Code returns the finished test.
func (t *Test) Code() []byte {
	for _, end := range t.exits {
		le.PutUint32(t.code[end-4:], uint32(len(t.code)-end))
	}
	return t.code
}

// conditionEnd ends a condition, and is where one that faults resumes. It restores the flags and rdx.
func conditionEnd() []byte {
	return Load(append(Load(nil, rax, savedFlags), 0x04, 0x7f, 0x9e), rdx, SavedRdx) // add $0x7f, %al; sahf
}

// Condition makes a probe's test of body, which is position-independent code
// that leaves 0 in rcx if the visit passes. body may change rax, rcx, rdx, the
// arithmetic flags and up to 8 KiB at TestData, and may not use the stack. Every
// other register has the program's value. If body faults, the visit passes.
func Condition(p *Probe, body []byte) {
	code := append(Store(nil, rdx, SavedRdx), 0x9f, 0x0f, 0x90, 0xc0) // lahf; seto %al
	p.Test, p.mayFault = append(append(Store(code, rax, savedFlags), body...), conditionEnd()...), true
}
