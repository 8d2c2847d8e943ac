package scene

import (
	"debug/dwarf"
	"fmt"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/op"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

var (
	// opaque matches the types whose insides mean nothing to their users.
	opaque = pattern.Lazy(`^(sync\.\w+|(Mutex|RwLock|Condvar|unique_ptr|shared_ptr|atomic)(<.*)?)$`)
	// staticSuffix is what GCC adds to the symbol of a function's static variable.
	staticSuffix = pattern.Lazy(`\.\d+$`)
)

// object is a named value in memory.
type object struct {
	name string
	// pointed says that name is that of a pointer to the value, in a language that needs -> to follow it.
	pointed bool
	typ     *debuginfo.Type
	addr    uint64
}

// Label shows memory by its name, if it has one, and its address.
func Label(address, name string) string {
	if name == "" {
		return address
	}
	return fmt.Sprintf("%s (%s)", name, address)
}

// Label is the package's Label for a sentence that has named the backtrace's own function, and so need not again.
func (b Backtrace) Label(address, name string) string {
	return Label(address, strings.TrimPrefix(name, b.Own().Function+"'s "))
}

// Describe shows memory by its name in the current thread, and its address.
func (s *Scene) Describe(c insn.Loc) string {
	return Label(Hex(c.Start), s.Variable(c, source.RegistersOf(s.Regs())))
}

// Variable names memory as a thread with the given registers could, or returns "".
func (s *Scene) Variable(c insn.Loc, regs source.Registers) string {
	const maxFrames = 4
	if symbol, ok := s.Program().SymbolAt(linux.Addr(c.Start)); ok {
		return s.global(symbol).path(c)
	}
	searched := 0
	for _, call := range s.StackOf(regs).Calls {
		if s.IsSystemLibrary(s.Program().ModuleAt(call.At)) {
			continue
		}
		for _, f := range s.Program().Frames(call) {
			if c.Start == uint64(s.ReturnSlot(call)) && !f.Inlined {
				return "the return address of " + s.frame(f, 0).Name()
			}
			if s.IsLibraryFrame(f) || f.Scope == nil || searched == maxFrames {
				continue
			}
			searched++
			if name := s.nameIn(f, c); name != "" {
				return f.Function + "'s " + name
			}
		}
	}
	return ""
}

func (s *Scene) global(symbol source.Symbol) object {
	o := object{name: staticSuffix().ReplaceAllString(source.Demangle(symbol.Name), ""), typ: &debuginfo.Type{}, addr: symbol.Addr}
	if m := s.Program().ModuleAt(linux.Addr(symbol.Addr)); !symbol.Func && !s.IsSystemLibrary(m) {
		m.Try(func() {
			for _, v := range s.Catalog.Of(m.File).Globals(o.name, m.Units()) {
				if t := v.Type(); uint64(t.Size) == symbol.Size {
					o.typ = t
				}
			}
		})
	}
	return o
}

// nameIn looks for c among a frame's variables, and then in what they point to.
func (s *Scene) nameIn(f source.Frame, c insn.Loc) (name string) {
	const maxObjects = 500
	f.Module.Try(func() {
		queue := s.locals(f)
		for i := 0; i < min(len(queue), maxObjects); i++ {
			o := queue[i]
			if insn.Mem(o.addr, uint64(o.typ.Size)).Covers(c) {
				name = o.path(c)
				break
			}
			if strings.Count(o.name, ".")+strings.Count(o.name, "->") < 2 { // A longer chain of pointers would not help the reader.
				queue = append(queue, s.pointees(o, usesArrows(f))...)
			}
		}
	})
	return name
}

func usesArrows(f source.Frame) bool {
	return !strings.HasSuffix(f.File, ".go") && !strings.HasSuffix(f.File, ".rs")
}

// locals lists a frame's variables that are in memory, and what those in registers point to.
func (s *Scene) locals(f source.Frame) (list []object) {
	pc := uint64(f.At) - f.Module.Bias
	site := s.siteOf(f)
	regs := f.Regs.DWARF(f.Module)
	regs.CFA = int64(f.CFA)
	regs.FrameBase, _, _ = op.ExecuteStackProgram(*regs, f.Unit.Expression(f.Subprogram.Val(dwarf.AttrFrameBase), pc), int(s.Word()), nil)
	for _, v := range site.Locals() {
		value, pieces, err := op.ExecuteStackProgram(*regs, v.Location(pc), int(s.Word()), nil)
		switch name, t := strings.TrimPrefix(v.Name, "&"), v.Type(); {
		case err != nil || name == "":
		case pieces == nil:
			list = append(list, object{name: name, typ: t, addr: uint64(value)})
		case len(pieces) == 1 && pieces[0].Kind == op.RegPiece && isPointer(t):
			list = append(list, pointee(name, t, uint64(value), usesArrows(f)))
		}
	}
	return list
}

func isPointer(t *debuginfo.Type) bool {
	return t.Kind == debuginfo.Pointer || t.Kind == debuginfo.Reference
}

func pointee(name string, t *debuginfo.Type, addr uint64, arrows bool) object {
	o := object{name: name, typ: t.Elem(), addr: addr, pointed: arrows && t.Kind == debuginfo.Pointer}
	if !arrows && o.typ.Kind != debuginfo.Struct {
		o.name = "(*" + name + ")"
	}
	return o
}

// pointees follows o if it is a pointer, or else those of its fields that are.
func (s *Scene) pointees(o object, arrows bool) (list []object) {
	candidates := []object{o}
	for _, f := range o.typ.Fields {
		candidates = append(candidates, o.field(f))
	}
	for _, p := range candidates {
		if !isPointer(p.typ) || p.pointed || strings.HasPrefix(p.name, "(*") {
			continue
		}
		if to, _ := source.Word(s.Space(), linux.Addr(p.addr)); to != 0 {
			list = append(list, pointee(p.name, p.typ, to, arrows))
		}
	}
	return list
}

func (o object) field(f debuginfo.Field) object {
	o.typ, o.addr = f.Type, o.addr+uint64(f.Offset)
	switch {
	case f.Embedded || f.Name == "":
	case o.pointed:
		o.name, o.pointed = o.name+"->"+f.Name, false
	default:
		o.name += "." + f.Name
	}
	return o
}

// path extends the object's name to the field or element that holds c.
func (o object) path(c insn.Loc) string {
	const maxDepth = 32
	for range maxDepth {
		if opaque().MatchString(o.typ.Name) {
			break
		}
		if o.typ.Kind == debuginfo.Array && !o.pointed && uint64(o.typ.Elem().Size) >= c.Size {
			i := (c.Start - o.addr) / uint64(o.typ.Elem().Size)
			o.name, o.typ = fmt.Sprintf("%s[%d]", o.name, i), o.typ.Elem()
			o.addr += i * uint64(o.typ.Size)
			continue
		}
		fields := slices.DeleteFunc(slices.Clone(o.typ.Fields), func(f debuginfo.Field) bool {
			return !insn.Mem(o.addr+uint64(f.Offset), uint64(f.Type.Size)).Covers(c)
		})
		// A union has several, and a standard library begins its own names with an underscore.
		if len(fields) != 1 || HasPrefix(fields[0].Name, "__", "_M_") {
			if len(fields) == 0 && c.Start != o.addr && !o.pointed {
				return fmt.Sprintf("%s+%d", o.name, c.Start-o.addr)
			}
			break
		}
		o = o.field(fields[0])
	}
	if o.pointed {
		return "*" + o.name
	}
	return o.name
}
