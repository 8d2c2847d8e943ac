package explain

import (
	"maps"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// graph is the flow of control within a function, and the pieces of code that it jumps to.
type graph struct {
	code     map[linux.Addr]*instruction
	before   map[linux.Addr][]*instruction
	indirect []*instruction // jumps, which may lead anywhere
	starts   map[linux.Addr]bool
}

// graphAt returns nil if the extent of the code at pc is unknown.
func (s *explainer) graphAt(pc linux.Addr) *graph {
	const mostPieces, longestPiece = 16, 1 << 20
	g := &graph{code: map[linux.Addr]*instruction{}, before: map[linux.Addr][]*instruction{}, starts: map[linux.Addr]bool{}}
	// The function's entry matters when pc is in a part that the compiler has moved out.
	for todo := []linux.Addr{pc, s.Program().Entry(pc)}; len(todo) > 0 && len(g.starts) < mostPieces; todo = todo[1:] {
		r, ok := s.Program().Extent(todo[0])
		if !ok || g.starts[r.Start] || r.Len() > longestPiece {
			continue
		}
		g.starts[r.Start] = true
		for at, code := r.Start, s.Space().Peek(r.Start, int(r.Len())); len(code) > 0; {
			in, ok := decode(code, at)
			if !ok {
				break
			}
			if g.add(&in); (in.shape.Kind == patch.Jump || in.shape.Kind == patch.Branch) && !r.Contains(in.shape.Target(at)) {
				todo = append(todo, in.shape.Target(at))
			}
			at, code = in.next(), code[in.shape.Len:]
		}
	}
	if g.code[pc] == nil {
		return nil
	}
	return g
}

func (g *graph) add(in *instruction) {
	g.code[in.pc] = in
	switch in.shape.Kind {
	case patch.Return, patch.Trap:
		return
	case patch.JumpIndirect:
		g.indirect = append(g.indirect, in)
		return
	case patch.Jump, patch.Branch:
		target := in.shape.Target(in.pc)
		if g.before[target] = append(g.before[target], in); in.shape.Kind == patch.Jump {
			return
		}
	}
	g.before[in.next()] = append(g.before[in.next()], in)
}

// isWayIn reports whether pc is reached from outside: it starts a piece, or only an exception can lead there.
func (g *graph) isWayIn(pc linux.Addr) bool {
	return g.starts[pc] || len(g.before[pc]) == 0 && len(g.indirect) == 0 && g.code[pc].Op != x86asm.NOP
}

// frontier returns instructions, one of which must have run since a register last changed
// before pc: those that write it, those after a call that clobbers it, and the ways in.
func (g *graph) frontier(pc linux.Addr, b bank, clobbers func(call *instruction) bool) []linux.Addr {
	found, seen := map[linux.Addr]bool{}, map[linux.Addr]bool{pc: true}
	todo := []linux.Addr{pc}
	reach := func(in *instruction) {
		switch {
		case in.isCall() && clobbers(in):
			found[in.next()] = true
		case in.mayWrite(b):
			found[in.pc] = true
		case !seen[in.pc]:
			seen[in.pc], todo = true, append(todo, in.pc)
		}
	}
	for _, in := range g.indirect {
		reach(in)
	}
	for ; len(todo) > 0; todo = todo[1:] {
		at := todo[0]
		if g.isWayIn(at) {
			found[at] = true
			continue
		}
		for _, in := range g.before[at] {
			reach(in)
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// leaves reports whether a direct call certainly leaves a register alone, as compilers
// assume of the functions that they can see.
func (s *explainer) leaves(call *instruction, b bank, depth int) bool {
	if call.shape.Kind != patch.Call || depth == 0 {
		return false
	}
	g := s.graphAt(call.shape.Target(call.pc))
	if g == nil || len(g.indirect) > 0 {
		return false
	}
	var calls []*instruction
	for _, in := range g.code {
		switch kind := in.shape.Kind; {
		case in.mayWrite(b), (kind == patch.Jump || kind == patch.Branch) && g.code[in.shape.Target(in.pc)] == nil:
			return false
		case in.isCall():
			calls = append(calls, in)
		}
	}
	return !slices.ContainsFunc(calls, func(in *instruction) bool { return !s.leaves(in, b, depth-1) })
}
