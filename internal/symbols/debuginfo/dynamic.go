package debuginfo

import (
	"debug/dwarf"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// DynamicType returns the type that a Go type descriptor, or a vtable of Rust or C++, stands for. It is nil if that is not known.
func (x *Index) DynamicType(addr uint64) *Type {
	t, done := x.dynamic[addr]
	if done {
		return t
	}
	if symbol, ok := x.SymbolAt(addr); ok && strings.HasPrefix(symbol.Name, "_ZTV") {
		t = x.classNamed(strings.TrimPrefix(source.Demangle(symbol.Name), "vtable for "))
	} else {
		t = x.describedAt(addr)
	}
	if x.dynamic == nil {
		x.dynamic = map[uint64]*Type{}
	}
	x.dynamic[addr] = t
	return t
}

func (x *Index) classNamed(name string) *Type {
	name = strings.ReplaceAll(name, "(anonymous namespace)::", "")
	if t := x.TypeNamed(name); t != nil && t.Kind == Struct && normalize(t.Qualified(), true) == normalize(name, true) {
		return t
	}
	return nil
}

func (x *Index) describedAt(addr uint64) (t *Type) {
	if x.tables == nil {
		x.tables = map[uint64][]dwarf.Offset{}
		if x.IsGo() {
			x.readDescriptors()
		} else {
			x.readVtables()
		}
	}
	for _, offset := range x.tables[addr] {
		other := x.typeAt(offset)
		if t != nil && t.Qualified() != other.Qualified() {
			return nil // The linker has merged equal tables.
		}
		t = other
	}
	return t
}

func (x *Index) readDescriptors() {
	start, _ := x.Lookup("runtime.types")
	for _, u := range x.Units() {
		x.children(u.Root().Offset, func(e *dwarf.Entry) {
			if addr, _ := e.Val(godwarf.AttrGoRuntimeType).(uint64); addr != 0 {
				// Linkers have given both an address and an offset.
				x.tables[addr], x.tables[start.Addr+addr] = []dwarf.Offset{e.Offset}, []dwarf.Offset{e.Offset}
			}
		})
	}
}

func (x *Index) readVtables() {
	for _, u := range x.Units() {
		for _, g := range x.namesIn(u).variables {
			code, _ := g.entry.Val(dwarf.AttrLocation).([]byte)
			code = x.direct(u, code)
			if !isAddress(code) || !strings.HasSuffix(text(g.entry, dwarf.AttrName), "::{vtable}") {
				continue
			}
			table, addr := x.data().Entry(reference(g.entry, dwarf.AttrType)), x.Arch().Get(code[1:], 0)
			x.tables[addr] = append(x.tables[addr], reference(table, dwarf.AttrContainingType))
		}
	}
}
