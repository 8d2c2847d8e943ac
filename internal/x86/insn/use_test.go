package insn

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
)

// text is code at address 0.
type text struct {
	linux.Memory
	code string
}

func (t text) Peek(a linux.Addr, _ int) []byte { return []byte(t.code[min(int(a), len(t.code)):]) }

func TestMayDiscard(t *testing.T) {
	const (
		load, cmoveLoad, cmovneLoad = "\x8b\x07", "\x0f\x44\x07", "\x0f\x45\x07" // from (%rdi) to %eax
		testESI, testEAX, clearEAX  = "\x85\xf6", "\x85\xc0", "\xb8\x00\x00\x00\x00"
		addToEDX, cmovEAX, cmovEDX  = "\x01\xc2", "\x0f\x45\xc8", "\x0f\x45\xca"
	)
	for code, want := range map[string]bool{
		cmoveLoad: true, cmovneLoad: false, load: false,
		load + testESI + cmovEAX: true, load + addToEDX + testESI + cmovEDX: true,
		load + testEAX + cmovEAX: false, load + testESI + cmovEDX: false, load + clearEAX + cmovEAX: false, load + "\xc3" + cmovEAX: false,
	} {
		mem := text{code: code}
		if got := StateOf(mem, &linux.Regs{}, nil).MayDiscard(mem); got != want {
			t.Errorf("% x gave %v", code, got)
		}
	}
}
