package insn

import (
	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Bank is somewhere that bytes are kept: memory, or one register.
type Bank int

// The banks.
const (
	Nowhere Bank = iota
	Memory
	RAX // the general registers, in the order of encodings
	RCX
	RDX
	RBX
	RSP
	RBP
	RSI
	RDI
	R12    = RAX + 12
	Vector = RAX + 16 // the first of 32
)

// Loc is a location: some bytes of memory or of a register. The zero value is nowhere.
type Loc struct {
	Bank        Bank
	Start, Size uint64
}

// Mem is size bytes of memory.
func Mem(addr, size uint64) Loc { return Loc{Memory, addr, size} }

// Overlaps reports whether two locations share a byte.
func (c Loc) Overlaps(o Loc) bool { return c.Bank == o.Bank && c.Span().Overlaps(o.Span()) }

// Covers reports whether o lies within c.
func (c Loc) Covers(o Loc) bool {
	return c.Bank == o.Bank && c.Start <= o.Start && o.Start+o.Size <= c.Start+c.Size
}

// Span gives the addresses of a location in memory.
func (c Loc) Span() linux.Range { return linux.Span(linux.Addr(c.Start), c.Size) }

// Part is size bytes of c, from an offset.
func (c Loc) Part(offset, size uint64) Loc { return Loc{c.Bank, c.Start + offset, size} }

// Within is the part of c that o overlaps.
func (c Loc) Within(o Loc) Loc {
	start := max(c.Start, o.Start)
	return Loc{c.Bank, start, min(c.Start+c.Size, o.Start+o.Size) - start}
}

// BankOf returns the register that an operand is a part of, or Nowhere.
func BankOf(arg x86asm.Arg) Bank {
	r, _ := arg.(x86asm.Reg)
	return registerLoc(r).Bank
}

// Number is a general register's number in instruction encodings.
func (b Bank) Number() int { return int(b - RAX) }

// CalleeSaved reports whether the System V ABI has functions preserve a register.
func (b Bank) CalleeSaved(arch linux.Arch) bool {
	return b == RBX || b == RBP || b == RSP || R12 <= b && b < Vector || arch == linux.I386 && (b == RSI || b == RDI)
}

func registerLoc(r x86asm.Reg) Loc {
	for _, group := range []struct {
		first, last x86asm.Reg
		loc         Loc
	}{
		{x86asm.AL, x86asm.BL, Loc{RAX, 0, 1}}, {x86asm.AH, x86asm.BH, Loc{RAX, 1, 1}}, {x86asm.SPB, x86asm.R15B, Loc{RSP, 0, 1}},
		{x86asm.AX, x86asm.R15W, Loc{RAX, 0, 2}}, {x86asm.EAX, x86asm.R15L, Loc{RAX, 0, 4}}, {x86asm.RAX, x86asm.R15, Loc{RAX, 0, 8}},
		{x86asm.X0, x86asm.X31, Loc{Vector, 0, 16}}, {x86asm.Y0, x86asm.Y31, Loc{Vector, 0, 32}}, {x86asm.Z0, x86asm.Z31, Loc{Vector, 0, 64}},
	} {
		if group.first <= r && r <= group.last {
			group.loc.Bank += Bank(r - group.first)
			return group.loc
		}
	}
	return Loc{}
}
