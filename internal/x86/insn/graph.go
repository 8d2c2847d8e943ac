package insn

import (
	"maps"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Functions knows where a process's functions lie.
type Functions interface {
	// Entry returns the start of the function at pc.
	Entry(pc linux.Addr) linux.Addr
	// Extent returns the contiguous part of a function that holds pc.
	Extent(pc linux.Addr) (linux.Range, bool)
	// OffsetTable returns the global offset table of 32-bit code at pc, or 0.
	OffsetTable(pc linux.Addr) linux.Addr
}

// Code is the machine code of a process.
type Code struct {
	linux.Memory
	Functions
}

// Architecture is for linux.ArchOf.
func (c Code) Architecture() linux.Arch { return linux.ArchOf(c.Memory) }

// Graph is the flow of control within a function, and the pieces of code that it jumps to.
type Graph struct {
	Insts map[linux.Addr]*Inst
	// Preds gives the predecessors of each instruction. Indirect lists the jumps that may lead anywhere.
	Preds    map[linux.Addr][]*Inst
	Indirect []*Inst
	starts   map[linux.Addr]bool
}

// GraphAt returns nil if the extent of the code at pc is unknown.
func (c Code) GraphAt(pc linux.Addr) *Graph {
	const maxPieces, longestPiece = 16, 1 << 20
	g := &Graph{Insts: map[linux.Addr]*Inst{}, Preds: map[linux.Addr][]*Inst{}, starts: map[linux.Addr]bool{}}
	// The function's entry matters when pc is in a part that the compiler has moved out.
	for todo := []linux.Addr{pc, c.Entry(pc)}; len(todo) > 0 && len(g.starts) < maxPieces; todo = todo[1:] {
		r, ok := c.Extent(todo[0])
		if !ok || g.starts[r.Start] || r.Len() > longestPiece {
			continue
		}
		g.starts[r.Start] = true
		for at, code := r.Start, c.Peek(r.Start, int(r.Len())); len(code) > 0; {
			in, ok := Decode(c.Architecture(), code, at)
			if !ok {
				break
			}
			g.add(&in)
			if (in.Shape.Kind == patch.Jump || in.Shape.Kind == patch.Branch) && !r.Contains(in.Shape.Target(at)) {
				todo = append(todo, in.Shape.Target(at))
			}
			at, code = in.Next(), code[in.Shape.Len:]
		}
	}
	if g.Insts[pc] == nil {
		return nil
	}
	return g
}

func (g *Graph) add(in *Inst) {
	g.Insts[in.PC] = in
	switch in.Shape.Kind {
	case patch.Return, patch.Trap:
		return
	case patch.JumpIndirect:
		g.Indirect = append(g.Indirect, in)
		return
	case patch.Jump, patch.Branch:
		target := in.Shape.Target(in.PC)
		g.Preds[target] = append(g.Preds[target], in)
		if in.Shape.Kind == patch.Jump {
			return
		}
	}
	g.Preds[in.Next()] = append(g.Preds[in.Next()], in)
}

// IsEntry reports whether pc is reached from outside: it starts a piece, or only an exception can lead there.
func (g *Graph) IsEntry(pc linux.Addr) bool {
	return g.starts[pc] || len(g.Preds[pc]) == 0 && len(g.Indirect) == 0 && g.Insts[pc].Op != x86asm.NOP
}

// LastWriters finds the definitions of a register that reach pc: the instructions
// that write it, those after a call that clobbers it, and the entries of the graph.
func (g *Graph) LastWriters(pc linux.Addr, b Bank, clobbers func(call *Inst) bool) []linux.Addr {
	found, seen := map[linux.Addr]bool{}, map[linux.Addr]bool{pc: true}
	todo := []linux.Addr{pc}
	reach := func(in *Inst) {
		switch {
		case in.IsCall() && clobbers(in):
			found[in.Next()] = true
		case in.mayWrite(b):
			found[in.PC] = true
		case !seen[in.PC]:
			seen[in.PC], todo = true, append(todo, in.PC)
		}
	}
	for _, in := range g.Indirect {
		reach(in)
	}
	for ; len(todo) > 0; todo = todo[1:] {
		at := todo[0]
		if g.IsEntry(at) {
			found[at] = true
			continue
		}
		for _, in := range g.Preds[at] {
			reach(in)
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// Preserves reports whether a direct call certainly leaves a register alone, as compilers
// assume of the functions that they can see.
func (c Code) Preserves(call *Inst, b Bank, depth int) bool {
	if call.Shape.Kind != patch.Call || depth == 0 {
		return false
	}
	g := c.GraphAt(call.Shape.Target(call.PC))
	if g == nil || len(g.Indirect) > 0 {
		return false
	}
	var calls []*Inst
	for _, in := range g.Insts {
		switch kind := in.Shape.Kind; {
		case in.mayWrite(b), (kind == patch.Jump || kind == patch.Branch) && g.Insts[in.Shape.Target(in.PC)] == nil:
			return false
		case in.IsCall():
			calls = append(calls, in)
		}
	}
	return !slices.ContainsFunc(calls, func(in *Inst) bool { return !c.Preserves(in, b, depth-1) })
}

// ResolvePLT returns where an entry of the procedure linkage table leads, and any other address as it is.
func (c Code) ResolvePLT(pc linux.Addr) linux.Addr {
	if in := c.stubAt(pc); c.slot(&in) != 0 {
		to, _ := in.Arch.Load(c, c.slot(&in))
		return linux.Addr(to)
	}
	return pc
}

// stubAt decodes the instruction at pc, or the next if that is only an endbr64.
func (c Code) stubAt(pc linux.Addr) Inst {
	in := decodeAt(c, pc)
	if in.Op == x86asm.NOP {
		return decodeAt(c, in.Next())
	}
	return in
}

// slot is the fixed address from which a jump takes its destination, or 0.
func (c Code) slot(in *Inst) linux.Addr {
	const push, nop = 0x68, 0x66
	switch mem, inMemory := in.Args[0].(x86asm.Mem); {
	case in.Op != x86asm.JMP || !inMemory || mem.Index != 0:
	case mem.Base == x86asm.RIP:
		return in.Next() + linux.Addr(int32(mem.Disp))
	case mem.Base == 0 && in.Arch == linux.I386:
		return linux.Addr(uint32(mem.Disp))
	case mem.Base == x86asm.EBX && in.Arch == linux.I386: // Only in a stub is that sure to be the table's address.
		if next := c.Peek(in.Next(), 1); len(next) == 1 && (next[0] == push || next[0] == nop) && c.OffsetTable(in.PC) != 0 {
			return c.OffsetTable(in.PC) + linux.Addr(int32(mem.Disp))
		}
	}
	return 0
}
