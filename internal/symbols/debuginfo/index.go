// Package debuginfo finds things in a file by name: the instructions that a
// location stands for, variables and types. It speaks in the addresses of the
// ELF file. The file may be damaged, so callers go through its Guard.
package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"encoding/binary"
	"iter"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"

	"github.com/reprise-dev/reprise/internal/symbols/joined"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

var le = binary.LittleEndian

// longestChain bounds references that damage could make circular.
const longestChain = 16

// Catalog holds an index for each file.
type Catalog map[*source.File]*Index

// Of returns f's index, which reads nothing until it is asked.
func (c Catalog) Of(f *source.File) *Index {
	if c[f] == nil {
		c[f] = &Index{File: f, units: map[*source.Unit]*names{}, declared: map[dwarf.Offset]declaration{},
			types: map[dwarf.Offset]*Type{}, defined: map[string][]dwarf.Offset{}}
	}
	return c[f]
}

// Index is the names in one file's debug information.
type Index struct {
	*source.File
	units    map[*source.Unit]*names
	declared map[dwarf.Offset]declaration // functions, variables and types, of the units read so far
	types    map[dwarf.Offset]*Type
	defined  map[string][]dwarf.Offset // types by their qualified names
	// dynamic maps the address of a table that describes a type at run time to that type. It is nil until needed.
	dynamic map[uint64]*Type
	tables  map[uint64][]dwarf.Offset
}

// declaration has a qualified name, or else takes it from its origin.
type declaration struct {
	name, linkage string
	origin        dwarf.Offset
}

// names is what one unit defines.
type names struct {
	code             []*dwarf.Entry // subprograms and inlined subroutines that have instructions
	variables        []global
	types, constants []named
	imports          []*source.Unit // partial units
}

type named struct {
	name   string
	offset dwarf.Offset // For a constant, this is its type's offset.
}

// global is a variable outside functions, or a static one in the function at the offset within.
type global struct {
	entry  *dwarf.Entry
	within dwarf.Offset
}

// HasOwn reports whether the debug information is in the file itself, as that of system libraries is not.
func (x *Index) HasOwn() bool { return x.HasSection(".debug_info") }

// data is for a file that has units.
func (x *Index) data() *joined.Data { return check(x.DWARF()) }

// check turns an error into a panic, which Guard reports as damage to the file.
func check[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func text(e godwarf.Entry, a dwarf.Attr) string {
	s, _ := e.Val(a).(string)
	return s
}

func number(e godwarf.Entry, a dwarf.Attr) (int64, bool) {
	n, ok := e.Val(a).(int64)
	return n, ok
}

func reference(e godwarf.Entry, a dwarf.Attr) dwarf.Offset {
	offset, _ := e.Val(a).(dwarf.Offset)
	return offset
}

// namesIn reads a unit once.
func (x *Index) namesIn(u *source.Unit) *names {
	if x.units[u] != nil {
		return x.units[u]
	}
	type level struct {
		prefix         string
		function, enum dwarf.Offset
	}
	n, r := &names{}, x.data().Reader(u.Root().Offset)
	x.units[u] = n
	for stack := []level{{}}; ; {
		e := r.Next()
		if e == nil {
			return n
		}
		in := stack[len(stack)-1]
		qualified := func() string {
			if name := text(e, dwarf.AttrName); name != "" {
				return in.prefix + name
			}
			return ""
		}
		switch e.Tag {
		case 0:
			stack = stack[:len(stack)-1]
		case dwarf.TagSubprogram, dwarf.TagInlinedSubroutine:
			x.declared[e.Offset] = declaration{qualified(), text(e, dwarf.AttrLinkageName), joined.Origin(e)}
			if (e.Val(dwarf.AttrLowpc) != nil || e.Val(dwarf.AttrRanges) != nil) && e.Val(dwarf.AttrTrampoline) == nil {
				n.code = append(n.code, e)
			}
			in = level{function: e.Offset}
		case dwarf.TagVariable, dwarf.TagMember:
			if in.function != 0 && !isStatic(e) || e.Tag == dwarf.TagMember && e.Val(dwarf.AttrDeclaration) == nil {
				break
			}
			x.declared[e.Offset] = declaration{name: qualified(), origin: joined.Origin(e)}
			if e.Val(dwarf.AttrDeclaration) == nil || e.Val(dwarf.AttrConstValue) != nil {
				n.variables = append(n.variables, global{e, in.function})
			}
		case dwarf.TagImportedUnit:
			if offset := reference(e, dwarf.AttrImport); offset != 0 {
				n.imports = append(n.imports, x.UnitOf(offset))
			}
		case dwarf.TagConstant:
			x.declared[e.Offset] = declaration{name: qualified()}
			n.variables = append(n.variables, global{entry: e})
		case dwarf.TagEnumerator:
			n.constants = append(n.constants, named{qualified(), in.enum})
		case dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType, dwarf.TagEnumerationType, dwarf.TagTypedef, dwarf.TagBaseType, dwarf.TagNamespace:
			name := qualified()
			in.enum = e.Offset
			if signed := reference(e, dwarf.AttrSignature); name == "" && signed != 0 { // Only the type unit has its name.
				e.Field = append(e.Field, dwarf.Field{Attr: dwarf.AttrName, Val: text(x.data().Entry(signed), dwarf.AttrName)})
				name = qualified()
			}
			if name == "" {
				break
			}
			if outer := x.declared[joined.Origin(e)].name; outer != "" {
				name = outer // It is defined outside its namespace.
			}
			in.prefix, x.declared[e.Offset] = name+"::", declaration{name: name}
			if e.Tag != dwarf.TagNamespace && e.Val(dwarf.AttrDeclaration) == nil {
				n.types, x.defined[name] = append(n.types, named{name, e.Offset}), append(x.defined[name], e.Offset)
			}
		}
		if e.Children {
			stack = append(stack, in)
		}
		if len(stack) <= 1 {
			return n
		}
	}
}

// nameOf returns the qualified name of a function, a variable or a type.
func (x *Index) nameOf(offset dwarf.Offset) (name, linkage string) {
	for i := 0; i < longestChain && offset != 0; i++ {
		d, ok := x.declared[offset]
		if !ok {
			x.namesIn(x.UnitOf(offset))
			d = x.declared[offset]
		}
		name, linkage, offset = cmp.Or(d.name, name), cmp.Or(d.linkage, linkage), d.origin
	}
	return name, linkage
}

// withImports adds the partial units into which dwz has moved what some units have in common.
func (x *Index) withImports(units []*source.Unit) iter.Seq[*source.Unit] {
	return func(yield func(*source.Unit) bool) {
		seen := map[*source.Unit]bool{}
		for queue := slices.Clone(units); len(queue) > 0 && yield(queue[0]); queue = queue[1:] {
			for _, imported := range x.namesIn(queue[0]).imports {
				if !seen[imported] {
					seen[imported], queue = true, append(queue, imported)
				}
			}
		}
	}
}

// withTypes also adds the type units. Which unit uses which is not recorded.
func (x *Index) withTypes(units []*source.Unit) iter.Seq[*source.Unit] {
	return func(yield func(*source.Unit) bool) {
		for u := range x.withImports(units) {
			if !yield(u) {
				return
			}
		}
		slices.Values(x.TypeUnits())(yield)
	}
}

// readAll reads every unit.
func (x *Index) readAll() []*source.Unit {
	for _, u := range x.Units() {
		x.namesIn(u)
	}
	return x.Units()
}

// normalize spells a name of any language with dots, and without Go's receiver syntax. It drops template arguments unless asked.
func normalize(name string, arguments bool) string {
	if !strings.ContainsAny(name, ":<[( ") {
		return name
	}
	name, operator, isOperator := strings.Cut(name, "operator")
	if isOperator && (operator == "" || operator[0] == '_' || 'a' <= operator[0]|0x20 && operator[0]|0x20 <= 'z') {
		name, operator, isOperator = name+"operator"+operator, "", false
	}
	var out []byte
	depth := 0
	for _, c := range []byte(normalizer.Replace(name)) {
		if c == '<' || c == '[' {
			depth++
		}
		if arguments || depth == 0 && c != ')' {
			out = append(out, c)
		}
		if (c == '>' || c == ']') && depth > 0 {
			depth--
		}
	}
	if isOperator {
		out = append(out, "operator"+operator...)
	}
	return string(out)
}

var normalizer = strings.NewReplacer("::<", "<", "::", ".", "(*", "", ").", ".", " ", "")

// pattern is a name that may leave out outer scopes and template arguments.
type pattern struct {
	name      string
	arguments bool
	last      string // is the last part of the name, which every match contains
}

func patternOf(name string) pattern {
	p := pattern{arguments: strings.ContainsAny(name, "<[") && !strings.Contains(name, "operator")}
	p.name, p.last = normalize(name, p.arguments), normalize(name, false)
	p.last = p.last[strings.LastIndexByte(p.last, '.')+1:]
	return p
}

func (p pattern) matches(name string) bool {
	if !strings.Contains(name, p.last) {
		return false
	}
	outer, ok := strings.CutSuffix(normalize(name, p.arguments), p.name)
	return ok && (outer == "" || strings.HasSuffix(outer, ".") || strings.HasSuffix(outer, "/"))
}
