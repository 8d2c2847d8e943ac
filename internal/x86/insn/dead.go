package insn

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// IsDead reports whether the code at pc certainly overwrites a register that calls do not preserve, or returns, before it reads it.
func IsDead(mem linux.Memory, pc linux.Addr, b Bank) bool {
	const mostSearched = 400
	seen := map[linux.Addr]bool{}
	for work := []linux.Addr{pc}; len(work) > 0; {
		pc, work = work[len(work)-1], work[:len(work)-1]
		if seen[pc] {
			continue
		}
		seen[pc] = true
		switch in := decodeAt(mem, pc); {
		case !in.Known() || len(seen) > mostSearched:
			return false
		case in.overwrites(b), in.Shape.Kind == patch.Return:
		case in.mayRead(b):
			return false
		case in.Shape.Kind == patch.Jump:
			work = append(work, in.Shape.Target(pc))
		case in.Shape.Kind == patch.Branch || in.Shape.Kind == patch.Call:
			work = append(work, in.Shape.Target(pc), in.Next())
		case in.Shape.Kind == patch.Plain:
			work = append(work, in.Next())
		default:
			return false
		}
	}
	return true
}

func mentions(arg x86asm.Arg, b Bank) bool {
	switch arg := arg.(type) {
	case x86asm.Reg:
		return registerLoc(arg).Bank == b
	case x86asm.Mem:
		return registerLoc(arg.Base).Bank == b || registerLoc(arg.Index).Bank == b
	}
	return false
}

func (in *Inst) overwrites(b Bank) bool {
	to, isReg := in.Args[0].(x86asm.Reg)
	if !isReg || registerLoc(to).Bank != b || registerLoc(to).Size < 4 {
		return false
	}
	switch in.Op {
	case x86asm.MOV, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD, x86asm.LEA, x86asm.POP:
		return !mentions(in.Args[1], b)
	}
	return in.Op == x86asm.XOR && in.Args[1] == to
}

// readRdx lists the instructions that read rdx without naming it.
var readRdx = []x86asm.Op{x86asm.DIV, x86asm.IDIV, x86asm.CMPXCHG8B, x86asm.CMPXCHG16B, x86asm.XSAVE, x86asm.XSAVEC, x86asm.XRSTOR,
	x86asm.PCMPESTRI, x86asm.PCMPESTRM}

func (in *Inst) mayRead(b Bank) bool {
	return b == RDX && slices.Contains(readRdx, in.Op) || slices.ContainsFunc(in.Args[:], func(arg x86asm.Arg) bool { return mentions(arg, b) })
}
