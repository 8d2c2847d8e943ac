package expr

import (
	"reflect"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// maxDepth bounds walks through types, which damage can make circular.
const maxDepth = 12

// value is in memory at addr, or else made of parts.
type value struct {
	typ       *debuginfo.Type
	addr      *term
	parts     []part
	bit, bits int64 // of a bit field
	// variable says that it is a variable or part of one, and local that this is in the frame.
	variable, local bool
	literal         *string
	// late, if set, gives the value, whose type only the running program can tell. Its parts are then only what it depends on.
	late func(*State) value
}

// part is some bytes of a value. Only one that is optimised out is longer than 8.
type part struct {
	size int64
	bits *term
}

func number(t *debuginfo.Type, bits *term) value { return value{typ: t, parts: []part{{8, bits}}} }

func partsOf(data []byte) (parts []part) {
	for chunk := range slices.Chunk(data, 8) {
		var word [8]byte
		parts = append(parts, part{int64(copy(word[:], chunk)), constant(le.Uint64(word[:]))})
	}
	return parts
}

// terms lists what the value depends on.
func (v value) terms() (list []*term) {
	if v.addr != nil {
		return []*term{v.addr}
	}
	for _, p := range v.parts {
		list = append(list, p.bits)
	}
	return list
}

// word returns up to 8 of the value's bytes. What lies above them is arbitrary.
func (v value) word(offset, size int64) *term {
	if v.addr != nil {
		return load(v.addr.plus(offset), size)
	}
	sum, done := constant(0), int64(0)
	for _, p := range v.parts {
		if offset >= p.size {
			offset -= p.size
			continue
		}
		bits, n := p.bits.shifted(bytecode.RshUnsigned, 8*offset), p.size-offset
		if p.bits == optimisedOut {
			break
		}
		if done+n < size {
			bits = bits.extend(8*n, false)
		}
		sum = apply(bytecode.BitOr, sum, bits.shifted(bytecode.Lsh, 8*done))
		done, offset = done+n, 0
		if done >= size {
			return sum
		}
	}
	return optimisedOut
}

// nthWord reads the value as an array of pointers.
func (v value) nthWord(n int64) *term {
	size := v.typ.Word()
	return v.word(n*size, size).extend(8*size, false)
}

// at returns what is at an offset within v.
func (v value) at(offset int64, t *debuginfo.Type) value {
	out := value{typ: t, variable: v.variable, local: v.local}
	if v.addr != nil {
		out.addr = v.addr.plus(offset)
		return out
	}
	for _, p := range v.parts {
		if offset < p.size && p.bits == optimisedOut {
			out.parts = append(out.parts, part{p.size - offset, p.bits})
		} else if offset < p.size {
			out.parts = append(out.parts, part{p.size - offset, p.bits.shifted(bytecode.RshUnsigned, 8*offset)})
		}
		offset = max(offset-p.size, 0)
	}
	return out
}

func (v value) field(f debuginfo.Field) value {
	out := v.at(f.Offset, f.Type)
	out.bit, out.bits = f.Bit, f.Bits
	return out
}

// referent looks through a C++ reference.
func (v value) referent() value {
	if v.typ.Kind == debuginfo.Reference {
		return value{typ: v.typ.Elem(), addr: v.nthWord(0), variable: true}
	}
	return v
}

// isBorrowed recognises Rust's references and boxes, which stand for what they point to.
func (v value) isBorrowed() bool {
	return v.typ.Kind == debuginfo.Pointer && (strings.HasPrefix(v.typ.Name, "&") || strings.HasPrefix(v.typ.Name, "alloc::boxed::Box<"))
}

// unwrapped looks through references, and through wrappers of one number, such as an atomic.
func (v value) unwrapped() value {
	for range maxDepth {
		fields := slices.DeleteFunc(slices.Clone(v.typ.Fields), func(f debuginfo.Field) bool { return isEmpty(f.Type, 0) })
		_, isSequence := v.sequence()
		_, isPointer := v.pointer()
		switch inner, wraps := v.wrapped(); {
		case v.isBorrowed():
			v = v.deref()
		case wraps:
			v = inner
		case len(fields) == 1 && !isSequence && !isPointer && !v.isOptional():
			v = v.field(fields[0])
		default:
			return v
		}
	}
	return v
}

func isEmpty(t *debuginfo.Type, depth int) bool {
	return t.Kind == debuginfo.Struct && len(t.Variants) == 0 && depth < maxDepth &&
		!slices.ContainsFunc(t.Fields, func(f debuginfo.Field) bool { return !isEmpty(f.Type, depth+1) })
}

// scalar returns an integer or a pointer extended to 64 bits, or a float as a double.
func (v value) scalar() *term {
	switch t := v.typ; {
	case t.Kind == debuginfo.Array && v.addr != nil, t.Kind == debuginfo.Function && v.addr != nil:
		return v.addr
	case t.GoKind == reflect.Interface || t.GoKind == reflect.Slice: // to compare with nil
		return v.nthWord(0)
	case t.Kind == debuginfo.Opaque || t.Kind > debuginfo.Reference || t.Size > 8 || t.Size == 0 || t.Kind == debuginfo.Float && t.Size < 4:
		fail("%s cannot be used as a number", describe(t))
	case v.bits > 0:
		return v.word(0, (v.bit+v.bits+7)/8).shifted(bytecode.RshUnsigned, v.bit).extend(v.bits, t.Signed)
	case t.Kind == debuginfo.Float && t.Size == 4:
		return apply(bytecode.FloatOfSingle, v.word(0, 4))
	}
	return v.word(0, v.typ.Size).extend(8*v.typ.Size, v.typ.Signed)
}

func (v value) truth() *term {
	if v.late != nil {
		return calling(func(s *State) uint64 { return s.eval(v.late(s).truth()) }, v.terms()...)
	}
	v = v.unwrapped()
	if _, engaged, ok := v.optional(); ok {
		return engaged
	}
	if v.typ.Kind == debuginfo.Float {
		return not(apply(bytecode.FloatEqual, v.scalar(), constant(0)))
	}
	if p, ok := v.pointer(); ok {
		v = p
	}
	return v.scalar()
}

func describe(t *debuginfo.Type) string {
	switch {
	case t.Name != "":
		return "a value of type " + t.Name
	case t.Kind == debuginfo.Pointer:
		return "a pointer"
	case t.Kind == debuginfo.Array:
		return "an array"
	}
	return "a value of this type"
}

func (v value) named(prefixes ...string) bool {
	return v.typ.Kind == debuginfo.Struct && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(v.typ.Name, p) })
}

// pointer returns a pointer, or the one within a smart pointer.
func (v value) pointer() (value, bool) {
	// A deleter can be a pointer too, and libstdc++ puts that first.
	if parts := v.tupleAt("_M_t._M_t"); len(parts) > 0 && v.standard("unique_ptr<") {
		return parts[0].firstPointer(0)
	}
	if v.standard("unique_ptr<", "shared_ptr<", "weak_ptr<", "Rc<", "Arc<", "Weak<", "NonNull<") {
		return v.firstPointer(0)
	}
	return v, v.typ.Kind == debuginfo.Pointer
}

func (v value) firstPointer(depth int) (value, bool) {
	for _, f := range v.typ.Fields {
		if depth < maxDepth {
			if p, ok := v.field(f).firstPointer(depth + 1); ok {
				return p, true
			}
		}
	}
	return v, v.typ.Kind == debuginfo.Pointer
}

func (v value) deref() value {
	if inner, _, ok := v.optional(); ok {
		return inner
	}
	if inner, ok := v.wrapped(); ok {
		if _, isPointer := inner.pointer(); !isPointer && inner.typ.Kind != debuginfo.Array {
			return inner
		}
		v = inner
	}
	p, ok := v.pointer()
	if !ok && v.typ.Kind == debuginfo.Array {
		return v.at(0, v.typ.Elem())
	}
	if !ok {
		fail("%s is not a pointer", describe(v.typ))
	}
	target := value{typ: p.typ.Elem(), addr: p.scalar(), variable: true, local: v.local && !v.variable}
	if n := len(target.typ.Fields); v.standard("Rc<", "Arc<", "Weak<") && n > 0 {
		return target.field(target.typ.Fields[n-1]) // after the counts
	}
	return target
}

// find returns a field, which may be a base's or an embedded struct's.
func (v value) find(name string, depth int) (value, bool) {
	for _, f := range v.typ.Fields {
		if f.Name == name || f.Name == "__"+name && name[0] <= '9' { // a Rust tuple's
			return v.field(f).referent(), true
		}
	}
	for i, variant := range v.typ.Variants {
		if inner := v.field(variant.Field); variant.Name == name {
			return inner.only(v.isVariant(i), "not "+name), true
		}
	}
	for _, f := range v.typ.Fields {
		if inner := v.field(f); f.Embedded && depth < maxDepth {
			if f.Type.Kind == debuginfo.Pointer {
				inner = inner.deref()
			}
			if found, ok := inner.find(name, depth+1); ok {
				return found, true
			}
		}
	}
	return v, false
}

// only returns v where a test holds, and fails elsewhere.
func (v value) only(test *term, why string) value {
	if v.addr != nil {
		v.addr = choose(test, v.addr, failing(why))
	}
	v.parts = slices.Clone(v.parts)
	for i, p := range v.parts {
		if p.bits != optimisedOut {
			v.parts[i].bits = choose(test, p.bits, failing(why))
		}
	}
	return v
}

// isVariant tests which form a Rust enum has.
func (v value) isVariant(i int) *term {
	if v.typ.Tag == nil {
		return constant(1)
	}
	size := min(v.typ.Tag.Type.Size, 8)
	tag, test := v.word(v.typ.Tag.Offset, size).extend(8*size, false), constant(1)
	for j, other := range v.typ.Variants {
		same := tag.equals(constant(other.Tag).extend(8*size, false))
		if j == i && !other.Otherwise {
			return same
		} else if !other.Otherwise {
			test = both(not(same), test)
		}
	}
	return test
}

func (v value) member(name string) value {
	for range maxDepth {
		if found, ok := v.find(name, 0); ok {
			return found
		}
		if inner, ok := v.wrapped(); ok {
			v = inner
			continue
		}
		if _, ok := v.pointer(); !ok && !v.isOptional() {
			break
		}
		v = v.deref()
	}
	fail("%s has no field %q%s", describe(v.typ), name, debuginfo.Suggest(name, fieldNames(v.typ, 0)))
	return v
}

func fieldNames(t *debuginfo.Type, depth int) (names []string) {
	for _, f := range t.Fields {
		names = append(names, f.Name)
		if f.Embedded && depth < maxDepth {
			names = append(names, fieldNames(f.Type, depth+1)...)
		}
	}
	for _, variant := range t.Variants {
		names = append(names, variant.Name)
	}
	return names
}
