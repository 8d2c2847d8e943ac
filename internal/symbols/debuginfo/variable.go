package debuginfo

import (
	"bytes"
	"debug/dwarf"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"
	"github.com/go-delve/delve/pkg/dwarf/op"

	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// Variable is a variable, an argument or a constant.
type Variable struct {
	*Index
	Unit  *source.Unit
	Name  string
	entry godwarf.Entry // has the attributes of its origins too
}

func (v Variable) val(a dwarf.Attr) any { return v.entry.Val(a) }

// Type returns the variable's type.
func (v Variable) Type() *Type {
	offset, _ := v.val(dwarf.AttrType).(dwarf.Offset)
	return v.typeAt(offset)
}

// External reports whether other files can name the variable.
func (v Variable) External() bool { return v.val(dwarf.AttrExternal) == true }

// UnitName names the source file that the variable was compiled with.
func (v Variable) UnitName() string { return text(v.Unit.Root(), dwarf.AttrName) }

// SameAs reports whether two globals of one name are one variable, as when a header defines it.
func (v Variable) SameAs(other Variable) bool {
	return v.External() || v.Unit == other.Unit || bytes.Equal(v.direct(v.Unit, v.Location(0)), v.direct(other.Unit, other.Location(0)))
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
	return v.Unit.Expression(v.val(dwarf.AttrLocation), pc)
}

func inRegister(code []byte) bool {
	return len(code) > 0 && op.Opcode(code[0]) >= op.DW_OP_reg0 && op.Opcode(code[0]) <= op.DW_OP_reg31
}

// OpAddrIndex and OpConstIndex are what GNU's split DWARF 4 has for OpAddrx and OpConstx. Delve names none of these.
const (
	OpAddrx      op.Opcode = 0xa1
	OpConstx     op.Opcode = 0xa2
	OpGNUPushTLS op.Opcode = 0xe0
	OpAddrIndex  op.Opcode = 0xfb
	OpConstIndex op.Opcode = 0xfc
)

// isStatic recognises a variable with a fixed address, or a thread-local one.
func isStatic(e *dwarf.Entry) bool {
	code, _ := e.Val(dwarf.AttrLocation).([]byte)
	if len(code) < 2 {
		return false
	}
	switch first, last := op.Opcode(code[0]), op.Opcode(code[len(code)-1]); first {
	case op.DW_OP_addr:
		return isAddress(code)
	case OpAddrx, OpAddrIndex:
		return last != op.DW_OP_stack_value
	case op.DW_OP_const8u, op.DW_OP_const4u, OpConstx, OpConstIndex:
		return last == op.DW_OP_form_tls_address || last == OpGNUPushTLS
	}
	return false
}

// isAddress reports whether an expression is only an address, of either size.
func isAddress(code []byte) bool {
	return (len(code) == 5 || len(code) == 9) && op.Opcode(code[0]) == op.DW_OP_addr
}

// direct replaces an index at the start of a location expression, which holds only in its unit, by the address.
func (x *Index) direct(u *source.Unit, code []byte) []byte {
	if len(code) == 0 || !slices.Contains([]op.Opcode{OpAddrx, OpConstx, OpAddrIndex, OpConstIndex}, op.Opcode(code[0])) {
		return code
	}
	index, n := binary.Uvarint(code[1:])
	return append(x.Arch().Append([]byte{byte(op.DW_OP_addr)}, u.Address(index)), code[1+n:]...)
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
					list = append(list, Variable{s.Index, s.Unit, text(e, dwarf.AttrName), e})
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
			list = append(list, Variable{s.Index, s.Unit, text(t, dwarf.AttrName), t})
		}
	}
	return list
}

// Globals lists the variables of some units that a name can mean. Static locals are named function::variable.
func (x *Index) Globals(name string, units []*source.Unit) (list []Variable) {
	p := patternOf(name)
	for u := range x.withImports(units) {
		for _, g := range x.namesIn(u).variables {
			if full := x.globalName(g); p.matches(full) {
				list = append(list, Variable{x, u, full, x.data().Inherit(g.entry)})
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
	for u := range x.withTypes(units) {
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
	for u := range x.withTypes(x.Units()) {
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
