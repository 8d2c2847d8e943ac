package patch

import (
	"bytes"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Mode decodes and moves the instructions of one architecture. The functions of the same names are for x86-64.
type Mode linux.Arch

// In returns the mode in which the processor runs the code of an architecture.
func In(arch linux.Arch) Mode { return Mode(arch) }

// For returns the mode of the program in mem.
func For(mem linux.Memory) Mode { return In(linux.ArchOf(mem)) }

const long = Mode(linux.AMD64)

// narrow reports whether this is 32-bit mode.
func (m Mode) narrow() bool { return m == Mode(linux.I386) }

// Decode is Mode.Decode for x86-64.
func Decode(code []byte) (Inst, bool) { return long.Decode(code) }

// Move is Mode.Move for x86-64.
func Move(code []byte, from, to linux.Addr) (Moved, error) { return long.Move(code, from, to) }

// Displaced is Mode.Displaced for x86-64.
func Displaced(code []byte) (Span, bool) { return long.Displaced(code) }

// Pun is Mode.Pun for x86-64.
func Pun(at linux.Addr, interior []int, size uint64, free func(linux.Range) bool) (linux.Addr, bool) {
	return long.Pun(at, interior, size, free)
}

// oneByteForms32 is oneByteForms for 32-bit mode, which has no REX prefix, and keeps some old instructions.
const oneByteForms32 = "" +
	"mmmmbz..mmmmbz.*" + // 00
	"mmmmbz..mmmmbz.." + // 10
	"mmmmbzp.mmmmbzp." + // 20
	"mmmmbzp.mmmmbzp." + // 30
	"................" + // 40
	"................" + // 50
	"..*mppppzZbB...." + // 60
	"jjjjjjjjjjjjjjjj" + // 70
	"BZBBmmmmmmmmmmm*" + // 80
	"..........f....." + // 90
	"oooo....bz......" + // a0
	"bbbbbbbbvvvvvvvv" + // b0
	"BBw.**BZe.w..b.." + // c0
	"mmmmbb..mmmmmmmm" + // d0
	"jjjjbbbbJJfj...." + // e0
	"p.pp..gg......mm" //   f0

// privilegedOpcodes stand in for invalidOpcodes in 32-bit mode, where every byte is an opcode. They raise SIGSEGV.
var privilegedOpcodes = [256]bool{
	0x6c: true, 0x6d: true, 0x6e: true, 0x6f: true, 0xe4: true, 0xe5: true, 0xe6: true, 0xe7: true,
	0xec: true, 0xed: true, 0xee: true, 0xef: true, 0xf4: true, 0xfa: true, 0xfb: true,
}

// address16 is address under the prefix that gives 32-bit code the old addressing modes. n follows ModRM.
func (i *Inst) address16(n int) int {
	if mod := int(i.modrm >> 6); mod != 0 || i.modrm&7 != 6 {
		return n + mod
	}
	return n + 2
}

// classify32 corrects Kind for 32-bit mode, where the system call is int $0x80.
func (i *Inst) classify32(last byte) {
	switch i.opcode {
	case 0xcd:
		if last == 0x80 {
			i.Kind = Syscall
		}
	case 0x0f05, 0x9a, 0xce, 0xea:
		i.Kind = Trap
	}
}

// isNop32 recognises the padding of 32-bit code: lea 0(%esi), %esi in its several lengths, and the like for edi.
func (i *Inst) isNop32() bool {
	return i.opcode == 0x8d && bytes.IndexByte([]byte{0x74, 0x76, 0xb4, 0xb6, 0xbc, 0xbf}, i.modrm) >= 0
}

// looksLikeData32 amends looksLikeData for 32-bit code, where absolute moves are common.
func (i *Inst) looksLikeData32() (looks, decided bool) {
	switch i.opcode {
	case 0xa0, 0xa1, 0xa2, 0xa3, 0x8e:
		return false, true
	case 0x06, 0x07, 0x0e, 0x16, 0x17, 0x1e, 0x1f, 0x27, 0x2f, 0x37, 0x3f, 0x62, 0x63, 0x82, 0x9a, 0xc4, 0xc5, 0xce, 0xd4, 0xd5, 0xd6, 0xea:
		return true, true
	}
	return true, i.prefixes&prefixAddress != 0
}
