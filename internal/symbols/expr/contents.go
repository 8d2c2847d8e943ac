package expr

import (
	"fmt"
	"iter"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
)

// form says how a value's items are named.
type form uint8

const (
	record form = iota // by fields
	tuple              // by numbers, though they are fields
	list               // by their places, or their keys
	alias              // The one item is what the value stands for.
)

// contents is what a value holds, as its user thinks of it. Printing and expanding both go by this.
type contents struct {
	form             form
	opening, closing string
	count            int64
	from             func(first int64) iter.Seq[item]
}

type item struct {
	name string // of a field
	key  *value // in a map
	value
}

func numbered(f form, opening, closing string, count int64, at func(int64) item) contents {
	return contents{f, opening, closing, count, func(first int64) iter.Seq[item] {
		return func(yield func(item) bool) {
			for i := first; i < count && yield(at(i)); {
				i++
			}
		}
	}}
}

// only is the contents of a value that is all said by some text.
func only(text string) contents { return numbered(list, text, "", 0, nil) }

func standingFor(opening string, v value, closing string) contents {
	return numbered(alias, opening, closing, 1, func(int64) item { return item{name: "*", value: v} })
}

// reader looks into values in a stopped thread.
type reader struct {
	*State
	scope *Scope
	// follow goes on to what C strings, references and containers point to.
	follow bool
}

func (v *Value) reader(state *State) reader { return reader{state, v.scope, true} }

// settle works out a value's type and address, and takes off wrappers that add nothing.
func (r reader) settle(v value) value {
	if v.late != nil {
		v = v.late(r.State)
	}
	if v.addr != nil {
		v.addr = constant(r.eval(v.addr))
	} else if v.variable && !slices.ContainsFunc(v.parts, func(p part) bool { return p.bits != optimisedOut }) {
		r.eval(optimisedOut)
	}
	if inner, ok := v.wrapped(); ok {
		return inner
	}
	return v
}

// length evaluates a count, which in memory that is not initialised can be anything.
func (r reader) length(count *term) int64 { return int64(min(r.eval(count), math.MaxInt64)) }

// contents opens a settled value. Numbers, plain pointers and text have none.
func (r reader) contents(v value) (contents, bool) {
	if s, ok := v.sequence(); ok {
		first := value{typ: debuginfo.ArrayOf(s.elem, r.length(s.length)), addr: constant(r.eval(s.data)), variable: true}
		if isChar(s.elem) {
			return standingFor("", first, ""), !s.text
		}
		return elements(first), !s.text
	}
	if r.follow {
		if c, ok := r.followed(v); ok {
			return c, true
		}
	}
	switch t := v.typ; {
	case t.Kind == debuginfo.Array:
		return elements(v), t.Count >= 0 && !isChar(t.Elem())
	case t.Kind != debuginfo.Struct:
		return contents{}, false
	case t.GoKind == reflect.Interface && r.eval(v.scalar()) == 0:
		return only("nil"), true
	}
	if p, ok := v.pointer(); ok {
		return standingFor("", p, ""), true
	}
	if inner, engaged, ok := v.optional(); ok && r.eval(engaged) != 0 {
		return standingFor("", inner, ""), true
	} else if ok {
		return only("nullopt"), true
	}
	if inner, ok := r.alternative(v); ok {
		return standingFor("", inner, ""), true
	}
	if parts := v.tuple(); len(parts) > 0 {
		return numbered(tuple, "(", ")", int64(len(parts)), func(i int64) item { return item{name: strconv.FormatInt(i, 10), value: parts[i]} }), true
	}
	for i, variant := range v.typ.Variants {
		if r.eval(v.isVariant(i)) == 0 {
			continue
		} else if len(variant.Type.Fields) == 0 {
			return only(variant.Name), true
		}
		return fields(variant.Name, v.field(variant.Field)), true
	}
	return fields("", v), true
}

// followed opens the values whose contents are elsewhere in memory.
func (r reader) followed(v value) (contents, bool) {
	switch {
	case v.typ.Kind == debuginfo.Reference:
		return standingFor("", v.referent(), ""), true
	case v.isBorrowed():
		return standingFor("", v.deref(), ""), true
	case v.isDynamic():
		return r.dynamic(v)
	case (v.typ.GoKind == reflect.Map || v.typ.GoKind == reflect.Chan) && r.eval(v.scalar()) == 0:
		return only("nil"), true
	case v.standard("unique_ptr<", "shared_ptr<", "Rc<", "Arc<"):
		p, ok := v.pointer()
		// How many elements a pointer to an array owns is not known.
		if !ok || p.typ.Elem().Size == 0 || v.typ.Argument(0) != nil && v.typ.Argument(0).Kind == debuginfo.Array && v.typ.Argument(0).Count <= 0 || r.eval(p.scalar()) == 0 {
			return contents{}, false
		}
		return standingFor(fmt.Sprintf("%#x -> ", r.eval(p.scalar())), v.deref(), ""), true
	}
	if c, ok := v.collection(); ok {
		return c.contents(r, v), true
	}
	if whole, ok := r.mostDerived(v); ok {
		return fields(whole.typ.Name, whole), true
	}
	return contents{}, false
}

func elements(array value) contents {
	elem := array.typ.Elem()
	return numbered(list, "[", "]", array.typ.Count, func(i int64) item { return item{value: array.at(i*elem.Size, elem)} })
}

func fields(label string, v value) contents {
	items := v.members(0)
	at := func(i int64) item { return items[i] }
	if len(items) == 0 || items[0].name != "__0" {
		return numbered(record, label+"{", "}", int64(len(items)), at)
	}
	for i := range items {
		items[i].name = strings.TrimPrefix(items[i].name, "__")
	}
	return numbered(tuple, label+"(", ")", int64(len(items)), at)
}

// members lists the fields of v, of its bases, and of its anonymous members.
func (v value) members(depth int) (items []item) {
	for _, f := range v.typ.Fields {
		switch {
		case f.Name == "" && depth < maxDepth:
			items = append(items, v.field(f).members(depth+1)...)
		case !strings.HasPrefix(f.Name, "_vptr"):
			items = append(items, item{name: f.Name, value: v.field(f)})
		}
	}
	return items
}
