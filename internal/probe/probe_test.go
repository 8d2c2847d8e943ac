package probe

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// machine interprets the few instructions that probes are made of. None of them changes the flags.
type machine struct {
	regs   [16]uint64
	memory map[linux.Addr]uint64
}

func (m *machine) address(operand x86asm.Mem) linux.Addr {
	sum := uint64(operand.Disp)
	if operand.Base != 0 {
		sum += m.regs[operand.Base-x86asm.RAX]
	}
	if operand.Index != 0 {
		sum += m.regs[operand.Index-x86asm.RAX] * uint64(operand.Scale)
	}
	return linux.Addr(sum)
}

func (m *machine) get(operand x86asm.Arg) uint64 {
	switch operand := operand.(type) {
	case x86asm.Reg:
		return m.regs[operand-x86asm.RAX]
	case x86asm.Mem:
		return m.memory[m.address(operand)]
	}
	return uint64(operand.(x86asm.Imm))
}

func (m *machine) set(operand x86asm.Arg, value uint64) {
	if memory, ok := operand.(x86asm.Mem); ok {
		m.memory[m.address(memory)] = value
	} else {
		m.regs[operand.(x86asm.Reg)-x86asm.RAX] = value
	}
}

// run interprets code until it traps or leaves, and returns the offset at which it then stands.
func (m *machine) run(t *testing.T, code []byte) (pc int) {
	t.Helper()
	for 0 <= pc && pc < len(code) {
		inst, err := x86asm.Decode(code[pc:], 64)
		if err != nil {
			t.Fatalf("at %d in %x: %v", pc, code, err)
		}
		pc += inst.Len
		switch inst.Op {
		case x86asm.MOV:
			m.set(inst.Args[0], m.get(inst.Args[1]))
		case x86asm.LEA:
			m.set(inst.Args[0], uint64(m.address(inst.Args[1].(x86asm.Mem))))
		case x86asm.JMP, x86asm.JRCXZ:
			if inst.Op == x86asm.JMP || m.regs[rcx] == 0 {
				pc += int(inst.Args[0].(x86asm.Rel))
			}
		case x86asm.INT:
			return pc
		default:
			t.Fatalf("%v is not known to leave the flags alone", inst)
		}
	}
	return pc
}

const word, programAt, copyAt = 0x7f12_3456_7000, 0x40_1000, 0x90_0000

// TestProbeTrapsOnlyOnAMatch changes each value in turn. Whatever happens, the program must see its own registers.
func TestProbeTrapsOnlyOnAMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	want := machine{memory: map[linux.Addr]uint64{word: random.Uint64()}}
	var test Test
	for n := range want.regs {
		want.regs[n] = random.Uint64()
		test.Reg(n, want.regs[n])
	}
	test.Word(word, want.memory[word])

	code := []byte{0x48, 0x89, 0xdb, 0x48, 0x89, 0xf6} // mov %rbx,%rbx; mov %rsi,%rsi
	r := &region{at: programAt, code: code, span: patch.Span{Len: len(code)}, probes: []int{0}}
	if r.build(copyAt, []*Probe{{At: programAt + 3, Test: test.Code()}}); len(r.traps) != 1 || r.traps[0].pc != programAt+3 {
		t.Fatalf("built %+v", r)
	}
	for wrong := -1; wrong <= len(want.regs); wrong++ {
		m, stop := machine{want.regs, maps.Clone(want.memory)}, linux.Addr(programAt+len(code))
		switch flip := uint64(1) << random.IntN(64); wrong {
		case -1:
			stop = r.traps[0].after
		case len(want.regs):
			m.memory[word] ^= flip
		default:
			m.regs[wrong] ^= flip
		}
		m.memory[counters.Addr()] = 1
		before := m.regs
		if got := linux.Addr(copyAt + m.run(t, r.copied)); got != stop || m.regs != before {
			t.Errorf("with value %d wrong, it stops at %v, want %v; registers %x, want %x", wrong, got, stop, m.regs, before)
		}
	}
}

func TestLoadAndStoreReachEveryRegister(t *testing.T) {
	for n := range 16 {
		m, next := machine{memory: map[linux.Addr]uint64{}}, (n+1)%16
		m.regs[n] = 42
		want := m.regs
		want[next] = 42
		m.run(t, Load(Store(nil, n, TestData), next, TestData))
		if m.regs != want || !slices.Equal(slices.Collect(maps.Keys(m.memory)), []linux.Addr{TestData.Addr()}) {
			t.Errorf("moving register %d gave %+v", n, m)
		}
	}
}

func TestCopyTrapsBeforeWhatMustRunInPlace(t *testing.T) {
	code := []byte{0x48, 0x89, 0xc3, 0x0f, 0x05} // mov %rax,%rbx; syscall
	r := &region{at: programAt, code: code, span: patch.Span{Len: len(code)}}
	m := machine{regs: [16]uint64{rax: 42}}
	r.build(copyAt, nil)
	stop := linux.Addr(copyAt + m.run(t, r.copied))
	if !slices.Equal(r.traps, []trap{{stop, programAt + 3, -1}}) || m.regs[3] != 42 {
		t.Errorf("it stops at %v with rbx = %d, and has the traps %v", stop, m.regs[3], r.traps)
	}
}
