package expr

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
)

// Child is a named part of a value: a field such as next, an element such as [3], or an entry such as ["key"].
// It holds only in the state in which it was found.
type Child struct {
	Name string
	*Value
}

// Count says how many children a value has, and whether they are a container's, of which there may be very many.
// A value that cannot be read has none.
func (v *Value) Count(state *State) (count int64, indexed bool) {
	_ = v.scope.guard(func() { // Text reports the error.
		c := v.reader(state).expanded(v.value)
		count, indexed = c.count, c.form == list && c.count > 0
	})
	return count, indexed
}

// Children lists up to limit children, after skipping some. With an error, it still returns those that came before.
func (v *Value) Children(state *State, skip, limit int64) (children []Child, err error) {
	r := v.reader(state)
	err = v.scope.guard(func() {
		for it := range r.expanded(v.value).from(max(skip, 0)) {
			if int64(len(children)) >= limit {
				break
			}
			name := cmp.Or(it.name, fmt.Sprintf("[%d]", skip+int64(len(children))))
			if it.key != nil {
				p := printer{reader: r}
				p.within(*it.key, 0)
				name = "[" + string(p.out) + "]"
			}
			children = append(children, Child{name, &Value{scope: v.scope, value: it.value}})
		}
	})
	return children, err
}

// expanded is contents for one who opens a value: it looks through aliases, and through one plain pointer.
func (r reader) expanded(v value) contents {
	result, followed := only(""), false
	for range maxDepth {
		v = r.settle(v)
		c, ok := r.contents(v)
		switch {
		case ok && c.form != alias:
			return c
		case ok:
			for it := range c.from(0) {
				v = it.value
			}
		case followed || v.typ.Kind != debuginfo.Pointer || v.typ.Elem().Size == 0 || v.typ.Elem().Kind == debuginfo.Function || isChar(v.typ.Elem()) || r.eval(v.scalar()) == 0:
			return result
		default:
			v, followed = v.deref(), true
			result = standingFor("", v, "")
		}
	}
	return result
}

// TypeName spells the value's type, without typedefs or namespaces. It is empty if the type has no name.
func (v *Value) TypeName(state *State) (name string) {
	_ = v.scope.guard(func() { // Text reports the error.
		if v.late != nil {
			name = spell(v.late(state).typ, 0)
		} else {
			name = spell(v.typ, 0)
		}
	})
	return name
}

func spell(t *debuginfo.Type, depth int) string {
	if t.Name != "" || depth > maxDepth {
		return t.Name
	}
	elem := func() string { return cmp.Or(spell(t.Elem(), depth+1), "...") }
	switch t.Kind {
	case debuginfo.Pointer:
		return strings.Replace(elem()+" *", "* *", "**", 1)
	case debuginfo.Reference:
		return elem() + " &"
	case debuginfo.Array:
		name, inner, _ := strings.Cut(elem(), "[")
		return strings.TrimSuffix(strings.Replace(fmt.Sprintf("%s[%d][%s", name, t.Count, inner), "[-1]", "[]", 1), "[")
	}
	return ""
}
