package insn

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Terms are the inputs of a sum. Either may be nowhere.
type Terms struct {
	A, B Loc
	// Scaled says that B is multiplied first, as an array's index is.
	Scaled bool
	// Width is how many bytes of each term reach the result.
	Width uint64
}

func addressTerms(m x86asm.Mem, width uint64) Terms {
	return Terms{registerLoc(m.Base), registerLoc(m.Index), m.Scale > 1, width}
}

// Inputs returns what the instruction computes c from. It knows only the
// arithmetic that compilers use for addresses, and otherwise gives no terms.
func (st *State) Inputs(c Loc) Terms {
	to, from := st.Operand(0), st.Operand(1)
	imm, immediate := st.Args[1].(x86asm.Imm)
	switch mem, _ := st.Args[1].(x86asm.Mem); {
	case st.isString():
		return Terms{A: c, Width: c.Size}
	case !to.Overlaps(c):
	case st.Op == x86asm.LEA:
		return addressTerms(mem, to.Size)
	case st.Op == x86asm.ADD && !immediate:
		return Terms{A: to, B: from, Width: to.Size}
	case st.Op == x86asm.IMUL && st.Args[2] != nil:
		return Terms{A: from, Width: from.Size}
	case st.Op == x86asm.INC, st.Op == x86asm.DEC, immediate && slices.Contains([]x86asm.Op{x86asm.ADD, x86asm.SUB, x86asm.SHL}, st.Op),
		st.Op == x86asm.AND && imm < 0: // This aligns an address.
		return Terms{A: to, Width: to.Size}
	}
	return Terms{}
}

// MakesIndex reports whether the instruction, which has effect e, counts, scales or narrows. No pointer is made that way.
func (in *Inst) MakesIndex(e Effect) bool {
	mem, _ := in.Args[1].(x86asm.Mem)
	counts := in.Op == x86asm.INC || in.Op == x86asm.ADD && in.Args[1] == x86asm.Imm(1)
	scales := in.Op == x86asm.SHL || in.Op == x86asm.IMUL || in.Op == x86asm.LEA && mem.Base == 0
	return counts || scales || e.To.Size < in.Arch.Word() && (e.From.Bank != Nowhere || e.Computed)
}

// Extends reports whether effect e sets the whole of its register, as all but a narrow mov do.
func (in *Inst) Extends(e Effect) bool { return e.To.Size >= 4 || in.Op != x86asm.MOV }

// LoadsFixedAddress reports whether the instruction is a lea relative to rip, or in 32-bit code to the global offset table.
func (st *State) LoadsFixedAddress(fs Functions) bool {
	m, _ := st.Args[1].(x86asm.Mem)
	return st.Op == x86asm.LEA && (m.Base == x86asm.RIP || m.Index == 0 && st.Value(m.Base) != 0 && linux.Addr(st.Value(m.Base)) == fs.OffsetTable(st.PC))
}
