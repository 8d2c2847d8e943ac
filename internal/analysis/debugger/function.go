package debugger

import (
	"slices"
	"sort"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/insn"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// function is a function's flow of control, with the statements at which a step can stop.
type function struct {
	*insn.Graph
	module *source.Module
	unit   *source.Unit
	tree   *godwarf.Tree
	// prologue runs from the entry to where the arguments are in place.
	prologue linux.Range
	// statements has what is inlined at each statement's start, outermost first.
	statements map[linux.Addr][]source.Place
}

type functionKey struct {
	file  *source.File
	piece linux.Addr
}

// functionAt returns nil for code that has no debug information.
func (d *Debugger) functionAt(pc linux.Addr) *function {
	program := d.Program()
	piece, ok := program.Extent(pc)
	if !ok {
		return nil
	}
	key := functionKey{program.ModuleAt(pc).File, piece.Start}
	f, known := d.functions[key]
	if !known {
		key.file.Try(func() { f = d.readFunction(pc, piece.Start) })
		d.functions[key] = f
	}
	return f
}

func (d *Debugger) readFunction(pc, piece linux.Addr) *function {
	program := d.Program()
	place := program.Places(pc)[0]
	m, entry := place.Module, program.Entry(pc)
	if place.Subprogram == nil {
		return nil
	}
	f := &function{Graph: d.Code().GraphAt(piece), module: m, unit: place.Unit, tree: place.Subprogram, statements: map[linux.Addr][]source.Place{}}
	if f.Graph == nil {
		return nil
	}
	f.prologue = linux.Range{Start: entry, End: linux.Addr(d.Catalog.Of(m.File).BodyOf(uint64(entry)-m.Bias) + m.Bias)}
	rows := f.unit.Rows()
	for _, r := range f.tree.Ranges {
		for _, row := range rows[sort.Search(len(rows), func(i int) bool { return rows[i].Addr >= r[0] }):] {
			if row.Addr >= r[1] {
				break
			}
			at := linux.Addr(row.Addr + m.Bias)
			if !row.Stmt && at != f.prologue.End || row.Line == 0 || f.prologue.Contains(at) || f.Insts[at] == nil {
				continue
			}
			// Of several rows at one address, the earlier ones are statements that have no code of their own.
			places := program.Places(at)
			if places[0].File == row.File {
				places[0].Line = row.Line
			}
			slices.Reverse(places)
			f.statements[at] = places
		}
	}
	return f
}

func (f *function) contains(pc linux.Addr) bool { return f.tree.ContainsPC(uint64(pc) - f.module.Bias) }

// successors lists where control goes from an instruction, as far as the code shows. A call is taken to return.
func successors(in *insn.Inst) []linux.Addr {
	switch in.Shape.Kind {
	case patch.Return, patch.Trap, patch.JumpIndirect:
		return nil
	case patch.Jump:
		return []linux.Addr{in.Shape.Target(in.PC)}
	case patch.Branch:
		return []linux.Addr{in.Shape.Target(in.PC), in.Next()}
	}
	return []linux.Addr{in.Next()}
}

// search visits each address that can be reached from the given ones once. visit says where to go on.
func search(from []linux.Addr, visit func(linux.Addr) []linux.Addr) {
	seen := map[linux.Addr]bool{}
	for todo := slices.Clone(from); len(todo) > 0; todo = todo[1:] {
		if !seen[todo[0]] {
			seen[todo[0]] = true
			todo = append(todo, visit(todo[0])...)
		}
	}
}

// past is the ways by which a call of a function can have come to some instruction.
type past struct {
	// ends are the instructions at which the search was told to end, and calls are those that it went over.
	ends  []linux.Addr
	calls []*insn.Inst
	// entered says that the search reached the function's entry.
	entered bool
}

// before searches backwards from an instruction, as far as those for which ends holds.
func (f *function) before(pc linux.Addr, ends func(linux.Addr) bool) (p past) {
	predecessors := func(at linux.Addr) (list []linux.Addr) {
		for _, in := range f.Preds[at] {
			if f.contains(in.PC) {
				list = append(list, in.PC)
			}
			if in.IsCall() {
				p.calls = append(p.calls, in)
			}
		}
		p.entered = p.entered || at == f.prologue.Start || f.prologue.Contains(at)
		return list
	}
	search(predecessors(pc), func(at linux.Addr) []linux.Addr {
		switch {
		case f.prologue.Contains(at):
			p.entered = true
		case ends(at):
			p.ends = append(p.ends, at)
		default:
			return predecessors(at)
		}
		return nil
	})
	return p
}

// callee returns where a direct call leads, through the procedure linkage table if that has been bound, or else 0.
func (d *Debugger) callee(in *insn.Inst) linux.Addr {
	if in.Shape.Kind != patch.Call {
		return 0
	}
	return d.Code().ResolvePLT(in.Shape.Target(in.PC))
}

func (d *Debugger) callsSetjmp(in *insn.Inst) bool {
	symbol, _ := d.Program().SymbolAt(d.callee(in))
	return strings.HasSuffix(symbol.Name, "setjmp")
}

// callAt returns the address after the instruction at pc, and whether that is a call.
// One that leads straight there is only how 32-bit code learns its own address.
func callAt(mem linux.Memory, pc linux.Addr) (next linux.Addr, isCall bool) {
	in, ok := patch.For(mem).Decode(mem.Peek(pc, patch.MaxLen))
	next = pc + linux.Addr(in.Len)
	return next, ok && (in.Kind == patch.Call && in.Target(pc) != next || in.Kind == patch.CallIndirect)
}

// unwinders are the functions by which calls are left without a return.
type unwinders struct {
	// setIP is how the personality routines of C++ and Rust both name a handler, which is its second argument.
	setIP, longjmps []linux.Addr
}

func (d *Debugger) findUnwinders() unwinders {
	return unwinders{d.functionsNamed("_Unwind_SetIP"), d.functionsNamed("longjmp", "_longjmp", "siglongjmp", "__longjmp_chk")}
}

func (d *Debugger) functionsNamed(names ...string) (list []linux.Addr) {
	for _, m := range d.Program().Modules {
		for _, name := range names {
			if symbol, ok := m.Lookup(name); ok && !slices.Contains(list, linux.Addr(symbol.Addr+m.Bias)) {
				list = append(list, linux.Addr(symbol.Addr+m.Bias))
			}
		}
	}
	return list
}
