package insn

import (
	"slices"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
)

const base = 0x1000

// function is memory that holds one function, at base.
type function string

func (f function) Peek(a linux.Addr, n int) []byte {
	if a < base || int(a-base) > len(f) {
		return nil
	}
	return []byte(f[a-base : min(int(a-base)+n, len(f))])
}

func (f function) Entry(linux.Addr) linux.Addr { return base }

func (f function) Extent(linux.Addr) (linux.Range, bool) {
	return linux.Span(base, uint64(len(f))), true
}

func TestEffects(t *testing.T) {
	regs := linux.Regs{Rip: base, Rax: 0x5000, Rcx: 3, Rsi: 0x6000, Rdi: 0x7000, Rsp: 0x8000}
	for _, c := range []struct {
		name string
		code function
		on   Loc
		want Effect
	}{
		{"mov -8(%rax,%rcx,8), %rdx", "\x48\x8b\x54\xc8\xf8", Loc{RDX, 0, 8}, Effect{To: Loc{RDX, 0, 8}, From: Mem(0x5010, 8)}},
		{"push %rbx", "\x53", Mem(0x7ff8, 8), Effect{To: Mem(0x7ff8, 8), From: Loc{RBX, 0, 8}}},
		{"rep movsq", "\xf3\x48\xa5", Mem(0x7010, 8), Effect{To: Mem(0x7000, 24), From: Mem(0x6000, 24)}},
		{"add %rcx, %rax", "\x48\x01\xc8", Loc{RAX, 0, 8}, Effect{To: Loc{RAX, 0, 8}, Computed: true}},
		{"movhps (%rax), %xmm1", "\x0f\x16\x08", Loc{Vector + 1, 8, 8}, Effect{To: Loc{Vector + 1, 8, 8}, From: Mem(0x5000, 8)}},
		{"cmp %rcx, %rax", "\x48\x39\xc8", Loc{RAX, 0, 8}, Effect{}},
		{"cmove %rcx, %rax, not taken", "\x48\x0f\x44\xc1", Loc{RAX, 0, 8}, Effect{}},
	} {
		if got, _ := StateOf(c.code, &regs, nil).EffectOn(c.on); got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}

func TestAddressZeroIsPrinted(t *testing.T) {
	for _, c := range []struct {
		arch       linux.Arch
		code, want string
	}{
		{linux.I386, "\xa1\x00\x00\x00\x00", "mov 0x0,%eax"},
		{linux.AMD64, "\x89\x04\x25\x00\x00\x00\x00", "mov %eax,0x0"},
		{linux.AMD64, "\x64\x48\x8b\x04\x25\x00\x00\x00\x00", "mov %fs:0x0,%rax"},
	} {
		if in, _ := Decode(c.arch, []byte(c.code), base); in.String() != c.want {
			t.Errorf("got %q, want %q", in.String(), c.want)
		}
	}
}

func TestLastWriters(t *testing.T) {
	// 0: mov %rdi, %rax; 3: test %rsi, %rsi; 6: je 11; 8: mov %rsi, %rax; 11: ret
	f := function("\x48\x89\xf8\x48\x85\xf6\x74\x03\x48\x89\xf0\xc3")
	g := Code{f, f}.GraphAt(base)
	for register, want := range map[Bank][]linux.Addr{RAX: {base, base + 8}, RSI: {base}} {
		if got := g.LastWriters(base+11, register, nil); !slices.Equal(got, want) {
			t.Errorf("register %d: got %v, want %v", register.Number(), got, want)
		}
	}
}

func (function) OffsetTable(linux.Addr) linux.Addr { return 0 }
