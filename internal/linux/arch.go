package linux

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Arch is the instruction set of some code, or the ABI of a system call. The two need
// not agree, since 64-bit code can make the calls of i386, by int $0x80.
type Arch uint8

// The architectures. Traces store these numbers.
const (
	AMD64 Arch = iota
	I386
)

// The code segments of user space, from the kernel's <asm/segment.h>. Any process may use either.
const (
	Code64 = 0x33
	Code32 = 0x23
)

// End32 is the end of what a 32-bit pointer can reach.
const End32 = 1 << 32

func (a Arch) String() string {
	if a == I386 {
		return "i386"
	}
	return "x86-64"
}

// Word is the size of a pointer, and of a long.
func (a Arch) Word() uint64 {
	if a == I386 {
		return 4
	}
	return 8
}

// Registers is the number of general registers.
func (a Arch) Registers() int { return int(2 * a.Word()) }

// Bits is the size of a word in bits.
func (a Arch) Bits() int { return int(8 * a.Word()) }

// Audit is the AUDIT_ARCH_ value by which seccomp and ptrace name the ABI.
func (a Arch) Audit() uint32 {
	if a == I386 {
		return unix.AUDIT_ARCH_I386
	}
	return unix.AUDIT_ARCH_X86_64
}

// Cut keeps as much of v as fits in a word.
func (a Arch) Cut(v uint64) uint64 {
	if a == I386 {
		return uint64(uint32(v))
	}
	return v
}

// Signed takes a word for a signed number.
func (a Arch) Signed(v uint64) int64 {
	if a == I386 {
		return int64(int32(v))
	}
	return int64(v)
}

// Get returns word i of b.
func (a Arch) Get(b []byte, i int) uint64 {
	if a == I386 {
		return uint64(binary.LittleEndian.Uint32(b[4*i:]))
	}
	return binary.LittleEndian.Uint64(b[8*i:])
}

// Put sets word i of b.
func (a Arch) Put(b []byte, i int, v uint64) { a.Append(b[uint64(i)*a.Word():][:0], v) }

// Append adds words to b.
func (a Arch) Append(b []byte, words ...uint64) []byte {
	for _, v := range words {
		if a == I386 {
			b = binary.LittleEndian.AppendUint32(b, uint32(v))
		} else {
			b = binary.LittleEndian.AppendUint64(b, v)
		}
	}
	return b
}

// Load reads a word, and reports whether it could.
func (a Arch) Load(m Memory, at Addr) (uint64, bool) {
	if b := m.Peek(at, int(a.Word())); uint64(len(b)) == a.Word() {
		return a.Get(b, 0), true
	}
	return 0, false
}

// ArchOf is the architecture of the program in m. Memory that has no method to say so holds x86-64.
func ArchOf(m Memory) Arch {
	if known, ok := m.(interface{ Architecture() Arch }); ok {
		return known.Architecture()
	}
	return AMD64
}

// Arch is the instruction set that the thread is running.
func (r *Regs) Arch() Arch {
	if r.Cs == Code32 {
		return I386
	}
	return AMD64
}

// ThreadPointer is the address of the thread's own storage, or 0.
func (r *Regs) ThreadPointer() uint64 {
	if r.Arch() == I386 {
		return r.GsBase
	}
	return r.FsBase
}

// Visible returns the registers less the bits that the thread's code cannot see, which are arbitrary.
func (r *Regs) Visible() Regs {
	seen, arch := *r, r.Arch()
	for n := range 16 {
		*seen.GPR(n) = arch.Cut(*r.GPR(n))
		if n >= arch.Registers() {
			*seen.GPR(n) = 0
		}
	}
	return seen
}
