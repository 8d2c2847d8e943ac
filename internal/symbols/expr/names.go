package expr

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// Unknown is a name that means nothing in a scope. It looks for suggestions only when it is printed.
type Unknown struct {
	Name  string
	scope *Scope
}

func (u *Unknown) Error() string {
	s, exe := u.scope, u.scope.Catalog.Of(u.scope.Modules[0].File)
	var candidates, functions []string
	where, home := "", exe
	_ = s.guard(func() { // A damaged file only gives fewer suggestions.
		if s.Site != nil {
			if where = " in " + s.Site.Function; !s.ExecutableFirst || len(s.Site.Units()) > 0 {
				home = s.Site.Index
			}
			for _, v := range s.locals() {
				candidates = append(candidates, strings.TrimPrefix(v.Name, "&"))
			}
			if this, ok := s.local("this"); ok {
				candidates = append(candidates, fieldNames(this.deref().typ, 0)...)
			}
		} else {
			functions = exe.FunctionsWith(u.Name)
		}
		if debuginfo.Suggest(u.Name, candidates) == "" {
			for _, m := range s.modulesWithDWARF() {
				candidates = append(candidates, s.Catalog.Of(m.File).GlobalNames()...)
			}
		}
	})
	switch {
	case len(functions) > 0:
		return fmt.Sprintf("%q is a local variable; add --at %s", u.Name, strings.Join(functions[:min(len(functions), 3)], " or --at "))
	case s.Site != nil && slices.ContainsFunc(s.Site.Nested(), func(v debuginfo.Variable) bool { return v.Name == u.Name }):
		return fmt.Sprintf("%q is not in scope yet at line %d; give a line within its block", u.Name, s.Site.Line)
	case home.Missing() != "":
		return fmt.Sprintf("there is no variable %q%s (%s)", u.Name, where, home.Missing())
	case len(home.Units()) == 0:
		return fmt.Sprintf("there is no symbol %q%s (%s; registers such as $%s work without)", u.Name, debuginfo.Suggest(u.Name, candidates), home.HowToGetMore(), s.registerNames()[5])
	}
	return fmt.Sprintf("there is no variable %q%s%s", u.Name, where, debuginfo.Suggest(u.Name, candidates))
}

func (s *Scope) isGo() bool {
	return s.Modules[0].IsGo() || s.Module != nil && s.Module.IsGo()
}

func (s *Scope) resolve(name string) value {
	switch {
	case name == "$goroutine":
		return s.goroutine()
	case name == Result && s.keeper == nil:
		fail(`there is a %s only in "reprise log --return"`, Result)
	case name == Result:
		return s.result()
	}
	if register, ok := strings.CutPrefix(name, "$"); ok {
		return s.register(register)
	}
	if v, ok := s.local(name); ok {
		return v
	}
	if this, ok := s.local("this"); ok && this.typ.Kind == debuginfo.Pointer {
		if v, ok := this.deref().find(name, 0); ok {
			return v
		}
	}
	switch name {
	case "true", "false":
		return number(boolType, constant(bit(name == "true")))
	case "NULL", "nullptr", "nil":
		return number(debuginfo.PointerTo(voidType), constant(0))
	}
	v, ok := s.global(name)
	if !ok {
		panic(failure{&Unknown{name, s}})
	}
	return v
}

// registerNames is as long as the list of x86-64, with gaps for those that the program lacks.
func (s *Scope) registerNames() []string {
	if s.arch() == linux.I386 {
		return []string{"eax", "ebx", "ecx", "edx", "esi", "edi", "ebp", "esp", regRip: "eip"}
	}
	return registerNames[:]
}

// Registers lists the names that can follow a dollar sign.
func (s *Scope) Registers() []string { return strings.Fields(strings.Join(s.registerNames(), " ")) }

func (s *Scope) register(name string) value {
	const regRbp, regRsp = 6, 7
	names := s.registerNames()
	n, isAlias := map[string]int{"pc": regRip, "sp": regRsp}[name]
	if !isAlias {
		n = slices.Index(names, name)
	}
	switch {
	case n < 0 || name == "":
		fail("there is no register $%s; there are $%s", name, strings.Join(s.Registers(), ", $"))
	case s.Site == nil:
		fail("a register has a value only at some location; add --at")
	case n == regRip || n == regRsp || n == regRbp:
		return number(s.pointerTo(voidType), &term{op: bytecode.Reg, k: uint64(n)})
	}
	return number(integer(s.word(), true), &term{op: bytecode.Reg, k: uint64(n)})
}

func (s *Scope) locals() []debuginfo.Variable {
	if s.Site == nil {
		return nil
	}
	if s.Nested {
		return append(s.Site.Locals(), s.Site.Nested()...)
	}
	return s.Site.Locals()
}

func (s *Scope) local(name string) (value, bool) {
	for _, v := range s.locals() {
		switch v.Name {
		case name:
			return s.keeper.kept(s.variable(s.Module, v)), true
		case "&" + name:
			return s.keeper.kept(s.variable(s.Module, v).deref()), true
		}
	}
	return value{}, false
}

// modulesWithDWARF lists the modules whose debug information is worth reading unasked:
// the site's, the executable, and libraries that carry their own.
func (s *Scope) modulesWithDWARF() (list []*source.Module) {
	if s.Module != nil {
		list = append(list, s.Module)
	}
	for i, m := range s.Modules {
		if !slices.ContainsFunc(list, func(o *source.Module) bool { return o.File == m.File }) && (i == 0 || s.Catalog.Of(m.File).HasOwn()) {
			list = append(list, m)
		}
	}
	return list
}

func (s *Scope) global(name string) (value, bool) {
	function := "main.main" // so that a Go program's own package comes first
	if s.Site != nil {
		function = s.Site.Function
	}
	if rest, ok := strings.CutPrefix(name, "::"); ok {
		name, function = rest, ""
	}
	if exe := s.Modules[0]; s.ExecutableFirst {
		if v, ok := s.globalIn(exe, exe.Units(), name, function); ok {
			return v, true
		}
	}
	if s.Site != nil && s.Site.Unit != nil {
		if v, ok := s.globalIn(s.Module, []*source.Unit{s.Site.Unit}, name, function); ok {
			return v, true
		}
	}
	for _, m := range s.modulesWithDWARF() {
		if v, ok := s.globalIn(m, m.Units(), name, function); ok {
			return v, true
		}
	}
	for _, m := range s.Modules {
		x := s.Catalog.Of(m.File)
		if symbol, ok := x.Symbol(name); ok && symbol.Func {
			return value{typ: &debuginfo.Type{Kind: debuginfo.Function}, addr: constant(symbol.Addr + m.Bias)}, true
		} else if ok {
			// The executable may hold the copy of a variable that a library describes.
			for _, other := range s.Modules {
				if _, has := s.Catalog.Of(other.File).Symbol(name); has {
					if v, ok := s.globalIn(other, other.Units(), name, ""); ok {
						return v, true
					}
				}
			}
			return value{typ: untyped(int64(symbol.Size)), addr: constant(symbol.Addr + m.Bias), variable: true}, true
		}
		if symbol, ok := x.ThreadLocal(name); ok {
			return value{typ: untyped(int64(symbol.Size)), addr: s.threadBlock(m).plus(int64(symbol.Value)), variable: true}, true
		}
	}
	return value{}, false
}

func (s *Scope) globalIn(m *source.Module, units []*source.Unit, name, function string) (value, bool) {
	x := s.Catalog.Of(m.File)
	list := debuginfo.Closest(x.Globals(name, units), name, function)
	if len(list) == 0 {
		t, n, ok := x.Enumerator(name, units)
		return number(t, signed(n)), ok
	}
	var names []string
	for _, v := range list {
		if !slices.Contains(names, v.Name) {
			names = append(names, v.Name)
		}
	}
	if len(names) > 1 {
		fail("%q could be %s", name, strings.Join(names[:min(len(names), 5)], " or "))
	}
	if i := slices.IndexFunc(list, func(v debuginfo.Variable) bool { return !v.SameAs(list[0]) }); i >= 0 {
		fail("%q is a different variable in %s and in %s; ask at a location in one of them", name, list[0].UnitName(), list[i].UnitName())
	}
	v := s.variable(m, list[0])
	if exe := s.Modules[0]; m.File != exe.File && v.addr != nil && v.addr.isConstant() && list[0].External() {
		if symbol, ok := s.Catalog.Of(exe.File).Symbol(list[0].Name); ok && symbol.Size == uint64(v.typ.Size) {
			v.addr = constant(symbol.Addr + exe.Bias)
		}
	}
	return v, true
}

func (s *Scope) typeNamed(name string) *debuginfo.Type {
	if elem, ok := strings.CutSuffix(name, "*"); ok {
		return s.pointerTo(s.typeNamed(elem))
	}
	name = strings.Join(slices.DeleteFunc(strings.Fields(name), func(word string) bool {
		return slices.Contains([]string{"const", "volatile", "struct", "class", "union", "enum"}, word)
	}), " ")
	if t := builtin(name, s.word()); t != nil {
		return t
	}
	for _, m := range s.modulesWithDWARF() {
		if t := s.Catalog.Of(m.File).TypeNamed(name); t != nil {
			return t
		}
	}
	fail("there is no type %q%s", name, debuginfo.Suggest(name, s.Catalog.Of(s.modulesWithDWARF()[0].File).TypeNames()))
	return nil
}
