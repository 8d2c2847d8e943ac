package debuginfo

import (
	"bytes"
	"debug/dwarf"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"
	"github.com/go-delve/delve/pkg/dwarf/loclist"
	"github.com/go-delve/delve/pkg/dwarf/op"

	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// Variable is a variable, an argument or a constant.
type Variable struct {
	*Index
	Unit    *source.Unit
	Name    string
	entries []godwarf.Entry // its own, and then its origins
}

func (v Variable) val(a dwarf.Attr) any {
	for _, e := range v.entries {
		if value := e.Val(a); value != nil {
			return value
		}
	}
	return nil
}

// Type returns the variable's type.
func (v Variable) Type() *Type {
	offset, _ := v.val(dwarf.AttrType).(dwarf.Offset)
	return v.typeAt(offset)
}

// External reports whether other files can name the variable.
func (v Variable) External() bool { return v.val(dwarf.AttrExternal) == true }

// UnitName names the source file that the variable was compiled with.
func (v Variable) UnitName() string { return text(v.Unit.Entry, dwarf.AttrName) }

// SameAs reports whether two globals of one name are one variable, as when a header defines it.
func (v Variable) SameAs(other Variable) bool {
	return v.External() || v.Unit == other.Unit || bytes.Equal(v.Location(0), other.Location(0))
}

// Constant returns the value of a variable that is nowhere but in the debug information.
func (v Variable) Constant() ([]byte, bool) {
	switch value := v.val(dwarf.AttrConstValue).(type) {
	case int64:
		return le.AppendUint64(le.AppendUint64(nil, uint64(value)), uint64(value>>63)), true
	case []byte:
		return value, true
	case string:
		return []byte(value + "\x00"), true
	}
	return nil, false
}

// Location returns the expression that locates the variable at pc. It is empty if that was optimised out.
func (v Variable) Location(pc uint64) []byte {
	return v.Expression(v.Unit, v.val(dwarf.AttrLocation), pc)
}

// Expression resolves an attribute that is a location expression or a list of them.
func (x *Index) Expression(u *source.Unit, attribute any, pc uint64) []byte {
	var offset int64
	switch value := attribute.(type) {
	case []byte:
		return value
	case int64:
		offset = value
	case uint64: // an index into the unit's table
		base, _ := number(u.Entry, dwarf.AttrLoclistsBase)
		offset = base + int64(le.Uint32(x.section("loclists")[base+4*int64(value):]))
	default:
		return nil
	}
	var r loclist.Reader = loclist.NewDwarf5Reader(x.section("loclists"))
	// A DWARF 5 unit has its version 8 bytes before its first entry.
	if old := x.section("loc"); r.Empty() || old != nil && le.Uint16(x.section("info")[u.Entry.Offset-8:]) != 5 {
		r = loclist.NewDwarf2Reader(old, 8)
	}
	base, _ := u.Entry.Val(dwarf.AttrLowpc).(uint64)
	if entry := check(r.Find(int(offset), 0, base, pc, x.addresses(u))); entry != nil {
		return entry.Instr
	}
	return nil
}

// Address resolves the operand of DW_OP_addrx.
func (x *Index) Address(u *source.Unit, index uint64) uint64 { return check(x.addresses(u).Get(index)) }

func (x *Index) addresses(u *source.Unit) *godwarf.DebugAddr {
	base, _ := number(u.Entry, dwarf.AttrAddrBase)
	return godwarf.ParseAddr(x.section("addr")).GetSubsection(uint64(base))
}

func (x *Index) section(name string) []byte {
	if _, ok := x.sections[name]; !ok {
		x.sections[name] = check(x.DebugSection(name))
	}
	return x.sections[name]
}

func inRegister(code []byte) bool {
	return len(code) > 0 && op.Opcode(code[0]) >= op.DW_OP_reg0 && op.Opcode(code[0]) <= op.DW_OP_reg31
}

// isStatic recognises a variable with a fixed address, or a thread-local one.
func isStatic(e *dwarf.Entry) bool {
	const addrx, formTLS, gnuTLS = 0xa1, 0x9b, 0xe0
	code, _ := e.Val(dwarf.AttrLocation).([]byte)
	return len(code) == 9 && op.Opcode(code[0]) == op.DW_OP_addr || len(code) > 1 && code[0] == addrx && op.Opcode(code[len(code)-1]) != op.DW_OP_stack_value ||
		len(code) == 10 && bytes.IndexByte([]byte{formTLS, gnuTLS}, code[9]) >= 0
}

// Locals lists the variables in scope, innermost first. Those of a Go function that live on the heap are named &x.
func (s *Site) Locals() (list []Variable) {
	for _, scope := range slices.Backward(s.Scopes) {
		for _, v := range slices.Backward(s.declaredIn(scope)) {
			// Go's blocks begin before their variables do.
			if line, _ := v.val(dwarf.AttrDeclLine).(int64); !s.IsGo() || int(line) <= s.Line || scope == s.Scopes[0] {
				list = append(list, v)
			}
		}
	}
	// An optimiser may describe a variable only in the function's abstract form.
	if len(s.Scopes) > 0 {
		if origin := reference(s.Scopes[0], dwarf.AttrAbstractOrigin); origin != 0 {
			s.children(origin, func(e *dwarf.Entry) {
				if e.Tag == dwarf.TagVariable || e.Tag == dwarf.TagFormalParameter {
					list = append(list, Variable{s.Index, s.Unit, text(e, dwarf.AttrName), []godwarf.Entry{e}})
				}
			})
		}
	}
	return list
}

// Nested lists the variables of the blocks that lie within the site's scope.
func (s *Site) Nested() (list []Variable) {
	for queue := slices.Clone(s.Scopes[max(len(s.Scopes)-1, 0):]); len(queue) > 0; queue = queue[1:] {
		for _, t := range queue[0].Children {
			if t.Tag == dwarf.TagLexDwarfBlock {
				queue, list = append(queue, t), append(list, s.declaredIn(t)...)
			}
		}
	}
	return list
}

func (s *Site) declaredIn(scope *godwarf.Tree) (list []Variable) {
	for _, t := range scope.Children {
		if (t.Tag == dwarf.TagVariable || t.Tag == dwarf.TagFormalParameter) && (t.Val(dwarf.AttrDeclaration) == nil || t.Val(dwarf.AttrLocation) != nil) {
			list = append(list, Variable{s.Index, s.Unit, text(t, dwarf.AttrName), []godwarf.Entry{t}})
		}
	}
	return list
}

// Globals lists the variables of some units that a name can mean. Static locals are named function::variable.
func (x *Index) Globals(name string, units []*source.Unit) (list []Variable) {
	p := patternOf(name)
	for _, u := range units {
		x.namesIn(u)
	}
	for _, u := range units {
		for _, g := range x.namesIn(u).variables {
			if full := x.globalName(g); p.matches(full) {
				v := Variable{x, u, full, nil}
				for e := g.entry; e != nil && len(v.entries) < longestChain; {
					v.entries = append(v.entries, e)
					if originOf(e) == 0 {
						break
					}
					e = check(x.reader(originOf(e)).Next())
				}
				list = append(list, v)
			}
		}
	}
	return list
}

func (x *Index) globalName(g global) string {
	name, _ := x.nameOf(g.entry.Offset)
	if function, _ := x.nameOf(g.within); function != "" {
		return function + "::" + name
	}
	return name
}

// Closest keeps those of several variables that code in a function would mean by a name.
func Closest(list []Variable, name, function string) []Variable {
	if located := slices.DeleteFunc(slices.Clone(list), func(v Variable) bool { return v.val(dwarf.AttrLocation) == nil }); len(located) > 0 {
		list = located
	}
	scopes := strings.Split(normalize(function, false), ".")
	for n := len(scopes); n >= 0; n-- {
		want := strings.Join(append(scopes[:n:n], normalize(name, false)), ".")
		if exact := slices.DeleteFunc(slices.Clone(list), func(v Variable) bool { return normalize(v.Name, false) != want }); len(exact) > 0 {
			return exact
		}
	}
	return list
}

// Enumerator finds a constant of an enumeration.
func (x *Index) Enumerator(name string, units []*source.Unit) (*Type, int64, bool) {
	p := patternOf(name)
	for _, u := range units {
		for _, c := range x.namesIn(u).constants {
			scopes := strings.Split(c.name, "::")
			bare := scopes[len(scopes)-1]
			// An enumeration that is not a class adds no scope.
			if !p.matches(c.name) && !p.matches(strings.Join(append(scopes[:max(len(scopes)-2, 0)], bare), "::")) {
				continue
			}
			t := x.typeAt(c.offset)
			if i := slices.IndexFunc(t.Enumerators, func(e Enumerator) bool { return e.Name == bare }); i >= 0 {
				return t, t.Enumerators[i].Value, true
			}
		}
	}
	return nil, 0, false
}

// GlobalNames lists every variable and constant, from the symbols if there is no debug information.
func (x *Index) GlobalNames() (list []string) {
	for _, u := range x.readAll() {
		for _, g := range x.namesIn(u).variables {
			list = append(list, x.globalName(g))
		}
		for _, c := range x.namesIn(u).constants {
			list = append(list, c.name)
		}
	}
	for _, symbol := range x.Symbols() {
		if !symbol.Func && len(x.Units()) == 0 {
			list = append(list, source.Demangle(symbol.Name))
		}
	}
	return list
}

// Symbol finds a variable or a function in the symbol table.
func (x *Index) Symbol(name string) (source.Symbol, bool) {
	p := patternOf(name)
	for _, symbol := range x.Symbols() {
		if bare, _, _ := strings.Cut(symbol.Name, "@"); bare == name || strings.Contains(bare, p.last) && normalize(source.Demangle(bare), p.arguments) == p.name {
			return symbol, true
		}
	}
	return source.Symbol{}, false
}

// FunctionsWith lists the functions that have a local variable of some name.
func (x *Index) FunctionsWith(name string) (list []string) {
	for _, u := range x.readAll() {
		for _, e := range x.namesIn(u).code {
			low, _ := e.Val(dwarf.AttrLowpc).(uint64)
			if s := x.SiteAt(low); e.Tag == dwarf.TagSubprogram && s.Frame != nil && (!x.IsGo() || strings.HasPrefix(s.Function, "main.")) {
				s.Scopes = []*godwarf.Tree{s.Frame}
				if slices.ContainsFunc(append(s.Locals(), s.Nested()...), func(v Variable) bool { return strings.TrimPrefix(v.Name, "&") == name }) {
					list = append(list, source.FunctionName(s.Frame))
				}
			}
		}
	}
	return list
}
