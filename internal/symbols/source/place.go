package source

import (
	"cmp"
	"debug/dwarf"
	"fmt"
	"path"
	"slices"
	"sort"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/python"
)

// attrOldLinkageName is DW_AT_MIPS_linkage_name, which compilers use before DWARF 4.
const attrOldLinkageName dwarf.Attr = 0x2007

// Place is a point in the source. Its strings come from the program, and are not safe for a terminal.
type Place struct {
	PC       linux.Addr `json:"-"`
	Function string     `json:"function,omitempty"`
	File     string     `json:"file,omitempty"`
	Line     int        `json:"line,omitempty"`
	// Inlined says that the function is part of the next place's.
	Inlined bool `json:"inlined,omitempty"`
	// Language is "python" for a place in interpreted code, whose PC and Module are the interpreter's. Variables is then set.
	Language  string        `json:"language,omitempty"`
	Variables *python.Frame `json:"-"`

	Module *Module `json:"-"` // nil outside any file
	Unit   *Unit   `json:"-"` // nil without debug information
	// Scope is the subprogram or inlined subroutine, and Subprogram is the function with the frame. Both may be nil.
	Scope, Subprogram *godwarf.Tree `json:"-"`
}

// String gives as much as is known: "f at a.c:3", "f in libc.so.6", "libc.so.6+0x1234" or "0x1234".
func (p Place) String() string {
	switch {
	case p.Line != 0:
		return fmt.Sprintf("%s at %s:%d", cmp.Or(p.Function, p.PC.String()), p.File, p.Line)
	case p.Module == nil:
		return p.PC.String()
	case p.Function != "":
		return fmt.Sprintf("%s in %s", p.Function, path.Base(p.Module.Name))
	}
	return fmt.Sprintf("%s+%#x", path.Base(p.Module.Name), uint64(p.PC)-p.Module.Bias)
}

// Places says where the instruction at pc is: in each inlined function, innermost
// first, and then in the function that holds them. There is always at least one.
func (p *Program) Places(pc linux.Addr) []Place {
	m := p.ModuleAt(pc)
	if m == nil {
		return []Place{{PC: pc}}
	}
	addr := uint64(pc) - m.Bias
	place := Place{Unit: m.UnitAt(addr)}
	if place.Unit != nil {
		row := place.Unit.RowAt(addr)
		place.File, place.Line, place.Subprogram = row.File, row.Line, place.Unit.FunctionAt(addr)
	} else if m.IsGo() {
		place = m.goPlace(addr)
	}
	place.PC, place.Module = pc, m
	var places []Place
	for _, scope := range slices.Backward(inlinedAt(place.Subprogram, addr)) {
		place.Scope, place.Function, place.Inlined = scope, FunctionName(scope), true
		places = append(places, place)
		file, _ := scope.Val(dwarf.AttrCallFile).(int64)
		line, _ := scope.Val(dwarf.AttrCallLine).(int64)
		place.File, place.Line = place.Unit.FileName(file), int(line)
	}
	place.Scope, place.Inlined = place.Subprogram, false
	if place.Scope != nil {
		place.Function = FunctionName(place.Scope)
	}
	// GCC gives no linkage name to a C++ function that is local, such as a lambda.
	if s, ok := m.SymbolAt(addr); ok && s.Func && (place.Function == "" || place.Scope != nil && linkageName(place.Scope) == "" && Demangle(s.Name) != s.Name) {
		place.Function = Demangle(s.Name)
	}
	return append(places, place)
}

// LineRange returns the code around pc that GDB takes for one row of the line table, or with whole, all the
// neighbouring rows of that line. It is empty if there is no line.
func (p *Program) LineRange(pc linux.Addr, whole bool) linux.Range {
	m := p.ModuleAt(pc)
	if m == nil || m.UnitAt(uint64(pc)-m.Bias) == nil {
		return linux.Range{}
	}
	rows := m.UnitAt(uint64(pc) - m.Bias).Rows()
	end := sort.Search(len(rows), func(i int) bool { return rows[i].Addr > uint64(pc)-m.Bias })
	if end == 0 || end == len(rows) || rows[end-1].Line == 0 {
		return linux.Range{}
	}
	joined := func(i int) bool {
		return rows[i].Continues || whole && rows[i].Line == rows[i-1].Line && rows[i].File == rows[i-1].File
	}
	start := end - 1
	for start > 0 && joined(start) {
		start--
	}
	for end < len(rows)-1 && joined(end) {
		end++
	}
	return linux.Range{Start: linux.Addr(rows[start].Addr + m.Bias), End: linux.Addr(rows[end].Addr + m.Bias)}
}

// inlinedAt lists the inlined subroutines within scope that cover pc, outermost first.
func inlinedAt(scope *godwarf.Tree, pc uint64) (list []*godwarf.Tree) {
	for scope != nil {
		i := slices.IndexFunc(scope.Children, func(t *godwarf.Tree) bool { return t.ContainsPC(pc) })
		if i < 0 {
			break
		}
		scope = scope.Children[i]
		if scope.Tag == dwarf.TagInlinedSubroutine {
			list = append(list, scope)
		}
	}
	return list
}

func linkageName(e godwarf.Entry) string {
	name, _ := e.Val(dwarf.AttrLinkageName).(string)
	old, _ := e.Val(attrOldLinkageName).(string)
	return cmp.Or(name, old)
}

// FunctionName names a subprogram or an inlined subroutine, with its namespaces.
func FunctionName(e godwarf.Entry) string {
	linkage := linkageName(e)
	if full := Demangle(linkage); full != linkage {
		return full
	}
	name, _ := e.Val(dwarf.AttrName).(string)
	return cmp.Or(name, linkage)
}
