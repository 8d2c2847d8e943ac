package bytecode

import (
	"encoding/binary"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Term is bytecode that pushes one value, and has no jump.
type Term []byte

// Constant is a number.
func Constant(v uint64) Term { return binary.BigEndian.AppendUint64(Term{Const64}, v) }

// Register is a general register, by its number in instruction encodings.
func Register(n int) Term { return Term{Reg, 0, byte(slices.Index(machineNumbers[:], n))} }

// Argument is one of the first three of a C function, at its entry.
func Argument(arch linux.Arch, i int) Term {
	const rsp, rsi, rdi = 4, 6, 7
	if arch == linux.I386 {
		return Register(rsp).Plus(int64(4 + 4*i)).Word(arch)
	}
	return Register([...]int{rdi, rsi, rdx}[i])
}

// With applies an operator to t and another.
func (t Term) With(op Op, other Term) Term { return slices.Concat(t, other, Term{op}) }

// Plus adds a number.
func (t Term) Plus(n int64) Term { return t.With(Add, Constant(uint64(n))) }

// Word is the pointer that t points to.
func (t Term) Word(arch linux.Arch) Term {
	if arch == linux.I386 {
		return slices.Concat(t, Term{Ref32})
	}
	return slices.Concat(t, Term{Ref64})
}

// Is holds if t has a value.
func (t Term) Is(v uint64) Term { return t.With(Equal, Constant(v)) }

// In holds if t is within a range.
func (t Term) In(r linux.Range) Term {
	return t.Plus(-int64(r.Start)).With(LessUnsigned, Constant(r.Len()))
}

// All is Compile for tests that must all hold. It runs none after one that fails.
func All(pc linux.Addr, tests ...Term) []byte {
	var code []byte
	for _, t := range tests {
		code = append(code, t...)
		code = append(binary.BigEndian.AppendUint16(append(code, IfGoto), uint16(len(code)+6)), Const8, 0, End)
	}
	return Compile(pc, [][]byte{append(code, Const8, 1, End)})
}
