package insn

import (
	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Reach returns the code that can run from entry until it returns, less what it calls. Unlike GraphAt, it needs
// neither symbols nor unwind rules. links says where jumps through slots of the global offset table lead; it follows no others.
func (c Code) Reach(entry linux.Addr, links map[linux.Addr]linux.Addr) *Graph {
	const most = 1 << 16
	g := &Graph{Insts: map[linux.Addr]*Inst{}, Preds: map[linux.Addr][]*Inst{}, starts: map[linux.Addr]bool{entry: true}}
	for todo := []linux.Addr{entry}; len(todo) > 0; todo = todo[1:] {
		at := todo[0]
		if stub := c.stubAt(at); c.slot(&stub) != 0 {
			if to := links[c.slot(&stub)]; to != 0 && g.Insts[stub.PC] == nil {
				g.add(&stub)
				todo = append(todo, to)
			}
			continue
		} else if g.Insts[at] != nil {
			continue
		}
		// A function whose extent is known is read whole, since a jump table may lead anywhere in it.
		r, bounded := c.Extent(at)
		if bounded && r.Len() > 0 {
			at = r.Start
		}
		for g.Insts[at] == nil && len(g.Insts) < most {
			in, ok := Decode(c.Architecture(), c.Peek(at, patch.MaxLen), at)
			if !ok {
				break
			}
			g.add(&in)
			kind := in.Shape.Kind
			if kind == patch.Jump || kind == patch.Branch {
				todo = append(todo, in.Shape.Target(at))
			}
			if to := links[c.slot(&in)]; to != 0 {
				todo = append(todo, to)
			}
			at = in.Next()
			if r.Len() > 0 && at >= r.End || r.Len() == 0 && (kind == patch.Jump || kind == patch.JumpIndirect || kind == patch.Return || kind == patch.Trap) {
				break
			}
		}
	}
	return g
}

// Epilogue goes back from a return over the instructions that only take the frame down, until there is room
// for a jump. It returns where they begin, and how far below its final value the stack pointer is there.
func (g *Graph) Epilogue(ret *Inst) (at linux.Addr, depth uint64) {
	for at = ret.PC; ret.Next()-at < patch.JmpLen && len(g.Preds[at]) == 1 && !g.starts[at]; {
		in := g.Preds[at][0]
		n, immediate := in.Args[1].(x86asm.Imm)
		switch {
		case in.Op == x86asm.POP && BankOf(in.Args[0]) != RAX:
			depth += in.Arch.Word()
		case in.Op == x86asm.ADD && BankOf(in.Args[0]) == RSP && immediate:
			depth += uint64(n)
		default:
			return at, depth
		}
		at = in.PC
	}
	return at, depth
}

// LastBranches finds the conditional jumps of which one is the last to run before pc.
func (g *Graph) LastBranches(pc linux.Addr) (found []linux.Addr) {
	seen := map[linux.Addr]bool{pc: true}
	for todo := []linux.Addr{pc}; len(todo) > 0; todo = todo[1:] {
		for _, in := range g.Preds[todo[0]] {
			switch {
			case seen[in.PC]:
			case in.Shape.Kind == patch.Branch:
				found = append(found, in.PC)
			default:
				todo = append(todo, in.PC)
			}
			seen[in.PC] = true
		}
	}
	return found
}
