package expr

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// traitObject returns the two pointers of a Rust trait object, and whether counts come before its value.
func (v value) traitObject() (data, vtable value, counted, ok bool) {
	counted = v.standard("Rc<dyn ", "Arc<dyn ", "Rc<(dyn ", "Arc<(dyn ")
	if counted {
		v, _ = v.path("ptr.pointer")
	} else if !v.named("&", "*const ", "*mut ", "alloc::boxed::Box<") {
		return v, v, false, false
	}
	data, hasData := v.path("pointer")
	vtable, ok = v.path("vtable")
	ok = ok && hasData && data.typ.Kind == debuginfo.Pointer && (counted || strings.HasPrefix(strings.TrimPrefix(data.typ.Elem().Name, "("), "dyn "))
	return data, vtable, counted, ok
}

// isDynamic recognises Go's interfaces and Rust's trait objects, and references to them.
func (v value) isDynamic() bool {
	if v.typ.Kind != debuginfo.Struct && !v.isBorrowed() {
		return false
	}
	v = v.container()
	_, _, _, ok := v.traitObject()
	return ok || v.typ.GoKind == reflect.Interface
}

// typeAt looks up the type that a descriptor or a vtable in the process stands for.
func (s *Scope) typeAt(addr uint64) *debuginfo.Type {
	if m := (&source.Program{Modules: s.Modules}).ModuleAt(linux.Addr(addr)); m != nil {
		return s.Catalog.Of(m.File).DynamicType(addr - m.Bias)
	}
	return nil
}

// actual returns what a dynamic value holds. Its type is nil for a nil interface.
func (s *Scope) actual(state *State, v value) value {
	v = v.container()
	known := func(table uint64) *debuginfo.Type {
		t := s.typeAt(table)
		if t == nil {
			fail("the debug information does not say which type %#x stands for", table)
		}
		return t
	}
	if data, vtable, counted, ok := v.traitObject(); ok {
		t, addr := known(state.eval(vtable.scalar())), data.scalar()
		if counted {
			addr = addr.plus(alignUp(rustCounts*v.typ.Word(), t.Align()))
		}
		return value{typ: t, addr: addr, variable: true}
	}
	// These are from internal/abi. The flag is in Type.Kind_ up to Go 1.25, and then in Type.TFlag.
	const direct = 1<<5 | 1<<5<<24
	word := v.typ.Word()
	typeInTable, flags := uint64(word), uint64(2*word+4)
	descriptor := state.eval(v.nthWord(0))
	if descriptor == 0 {
		return value{}
	}
	if _, hasMethods := v.path("tab"); hasMethods {
		descriptor = state.eval(load(constant(descriptor+typeInTable), word))
	}
	t := known(descriptor)
	if state.eval(load(constant(descriptor+flags), 4))&direct != 0 {
		return v.at(word, t)
	}
	return value{typ: t, addr: v.nthWord(1), variable: true}
}

// dynamic shows a value under the name of its type. Where that is not known, the caller shows the pointers.
func (r reader) dynamic(v value) (contents, bool) {
	var inner value
	if attempt(func() { inner = r.scope.actual(r.State, v) }) != nil || inner.typ == nil {
		return contents{}, false
	}
	name := spell(inner.typ, 0)
	if inner.typ.GoKind == reflect.Pointer && inner.typ.Elem().GoKind == reflect.Struct && r.eval(inner.scalar()) != 0 {
		name, inner = "&"+strings.TrimPrefix(name, "*"), inner.deref()
	}
	if c, ok := r.contents(r.settle(inner)); ok && (c.opening == "{" && c.form == record || c.opening == "(") {
		c.opening = name + c.opening
		return c, true
	}
	return standingFor(name+"(", inner, ")"), true
}

// mostDerived returns the whole of a C++ object, if v is only a base class of it.
func (r reader) mostDerived(v value) (whole value, ok bool) {
	if v.addr == nil || !hasVtable(v.typ, 0) {
		return v, false
	}
	word := v.typ.Word()
	_ = attempt(func() { // An object that is not constructed shows as it was declared.
		vtable := r.eval(v.nthWord(0))
		if t := r.scope.typeAt(vtable); t != nil && t.Qualified() != v.typ.Qualified() {
			toTop := load(constant(vtable).plus(-2*word), word).extend(8*word, true)
			whole, ok = v.at(int64(r.eval(toTop)), t), true
		}
	})
	return whole, ok
}

func hasVtable(t *debuginfo.Type, depth int) bool {
	return depth < maxDepth && slices.ContainsFunc(t.Fields, func(f debuginfo.Field) bool {
		return f.Offset == 0 && (strings.HasPrefix(f.Name, "_vptr") || f.Name == "" && hasVtable(f.Type, depth+1))
	})
}

// postponed leaves an operation for when the program runs, if the type of an operand is known only then.
func (s *Scope) postponed(n *node, args []value) (value, bool) {
	// The truth of an operand is always a term, so the rest of a condition can still run in the process.
	if n.op == "&&" || n.op == "||" || n.op == "!" {
		return value{}, false
	}
	looksInside := n.op != "==" && n.op != "!=" && n.op != "&" && (n.op != nodeCast || !strings.HasSuffix(n.text, "*"))
	opens := func(i int) bool { return looksInside && args[i].isDynamic() && (i == 0 || n.op != nodeIndex) }
	if !slices.ContainsFunc(args, func(v value) bool { return v.late != nil }) && !opens(0) && !opens(len(args)-1) {
		return value{}, false
	}
	var needs []part
	for _, t := range append(args[0].terms(), args[len(args)-1].terms()...) {
		needs = append(needs, part{8, t})
	}
	return value{typ: voidType, parts: needs, late: func(state *State) (out value) {
		now := slices.Clone(args)
		for i, v := range args {
			if v.late != nil {
				now[i] = v.late(state)
			} else if opens(i) {
				now[i] = s.opened(state, n, v)
			}
		}
		if n.op == "*" && len(args) == 1 && opens(0) && args[0].container().typ.GoKind == 0 {
			return now[0] // A trait object is the pointer.
		}
		if n.op == nodeMember && now[0].typ == args[0].typ && now[0].late == nil {
			return now[0].member(n.text)
		}
		if out = s.combine(n, now); out.late != nil {
			return out.late(state)
		}
		return out
	}}, true
}

// opened is actual for an operand. A field that only the interface itself has, such as tab, still means that.
func (s *Scope) opened(state *State, n *node, v value) (inner value) {
	err := attempt(func() {
		if inner = s.actual(state, v); inner.typ == nil {
			fail("nil interface")
		} else if n.op == nodeMember && !inner.isDynamic() {
			inner.member(n.text)
		}
	})
	if err == nil {
		return inner
	}
	if n.op != nodeMember || attempt(func() { v.member(n.text) }) != nil {
		panic(failure{err})
	}
	return v
}

// equal compares two values: structs by their fields, and interfaces by what they hold.
func (s *Scope) equal(a, b value) *term {
	isNil := func(v value) bool { return v.typ.Kind == debuginfo.Pointer && v.addr == nil && v.scalar().is(0) }
	if (a.isDynamic() || b.isDynamic()) && !isNil(a) && !isNil(b) {
		return calling(func(state *State) uint64 { return bit(s.equalNow(state, a, b)) }, append(a.terms(), b.terms()...)...)
	}
	x, y := a.operand(), b.operand()
	_, isSequence := x.sequence()
	_, isPointer := x.pointer()
	if x.typ.Kind != debuginfo.Struct || x.typ.Name != y.typ.Name || isSequence || isPointer || len(x.typ.Variants) > 0 {
		return binaryOp("==", a, b).scalar()
	}
	if _, ok := x.collection(); ok {
		fail("containers cannot be compared")
	}
	return s.equalParts(x, y)
}

func (s *Scope) equalParts(a, b value) *term {
	var parts []debuginfo.Field
	if a.typ.Kind != debuginfo.Array {
		parts = a.typ.Fields
	} else if a.typ.Count > maxElements {
		fail("an array of %d elements is too long to compare", a.typ.Count)
	}
	for i := range a.typ.Count {
		parts = append(parts, debuginfo.Field{Type: a.typ.Elem(), Offset: i * a.typ.Elem().Size})
	}
	test := constant(1)
	for _, f := range slices.Backward(parts) {
		if f.Type.Kind == debuginfo.Array {
			test = both(s.equalParts(a.field(f), b.field(f)), test)
		} else {
			test = both(s.equal(a.field(f), b.field(f)), test)
		}
	}
	return test
}

func (s *Scope) equalNow(state *State, a, b value) bool {
	typed := a.isDynamic() && b.isDynamic()
	if a.isDynamic() {
		a = s.actual(state, a)
	}
	if b.isDynamic() {
		b = s.actual(state, b)
	}
	if a.typ == nil || b.typ == nil || typed && a.typ.Name != b.typ.Name {
		return a.typ == b.typ
	}
	// A number is simply not equal to a string or a struct.
	var test *term
	if err := attempt(func() { test = s.equal(a, b) }); err != nil && typed {
		panic(failure{fmt.Errorf("cannot compare: %w", err)})
	}
	return test != nil && state.eval(test) != 0
}
