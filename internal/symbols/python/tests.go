package python

import (
	"encoding/binary"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// formula is bytecode for a probe, which leaves one number.
type formula []byte

func number[T int | int64 | uint64](n T) formula {
	return binary.BigEndian.AppendUint64([]byte{bytecode.Const64}, uint64(n))
}

func (f formula) then(op bytecode.Op, operands ...formula) formula {
	return append(slices.Concat(f, slices.Concat(operands...)), op)
}

func (f formula) load(op bytecode.Op, offset uint64) formula {
	return f.then(bytecode.Add, number(offset)).then(op)
}

func (f formula) equals(other formula) formula { return f.then(bytecode.Equal, other) }
func (f formula) not() formula                 { return f.then(bytecode.LogNot) }

// all is a test that ends at the first of its parts that is zero.
func all(parts ...formula) (test []byte) {
	for _, part := range parts {
		const rest = 6 // the length of a jump, a constant and the end
		test = append(test, part...)
		test = binary.BigEndian.AppendUint16(append(test, bytecode.IfGoto), uint16(len(test)+rest))
		test = append(test, bytecode.Const8, 0, bytecode.End)
	}
	return append(test, bytecode.Const8, 1, bytecode.End)
}

// gdbNumbers is in the order of x86asm's registers.
var gdbNumbers = [16]byte{0, 2, 3, 1, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15}

func (o operand) formula() formula {
	f := formula{bytecode.Reg, 0, gdbNumbers[o.register-x86asm.RAX]}
	if o.indirect {
		f = f.load(bytecode.Ref64, uint64(o.distance))
	}
	return f.then(bytecode.Add, number(o.plus))
}

// Registers gives a general register by its number in instruction encodings.
type Registers func(number int) uint64

func (p *Process) valueOf(o operand, regs Registers) uint64 {
	n := regs(int(o.register - x86asm.RAX))
	if o.indirect {
		n = p.word(n + uint64(o.distance))
	}
	return n + uint64(o.plus)
}
