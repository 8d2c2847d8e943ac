package expr

import (
	"reflect"

	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

// sequence is a string or a container that keeps its elements side by side.
type sequence struct {
	data, length *term // length is nil if only a NUL ends it
	elem         *debuginfo.Type
	text         bool
}

// sequence recognises the strings, slices and vectors of each language by their names and fields.
func (v value) sequence() (s sequence, ok bool) {
	if v.typ.Kind != debuginfo.Struct {
		return s, false
	}
	pair := func(dataPath, lengthPath string, text bool) (sequence, bool) {
		holder, hasData := v.path(dataPath)
		length, hasLength := v.path(lengthPath)
		data, isPointer := holder.firstPointer(0)
		if !hasData || !hasLength || !isPointer {
			return sequence{}, false
		}
		elem := data.typ.Elem()
		return sequence{data.scalar(), length.scalar(), elem, text && elem.Size == 1}, true
	}
	switch {
	case v.typ.GoKind == reflect.String:
		return pair("str", "len", true)
	case v.typ.GoKind == reflect.Slice:
		return pair("array", "len", false)
	case v.named("&", "*const ", "*mut ", "alloc::boxed::Box<", sliceName):
		s, ok = pair("data_ptr", "length", v.named("&str", "&mut str", "alloc::boxed::Box<str", "&std::path::Path", "&std::ffi::os_str::OsStr"))
		if ok && v.named("&std::path::Path", "&std::ffi::os_str::OsStr") {
			s.elem, s.text = charType, true
		}
		s.text = ok && (s.text || v.named(sliceName) && isChar(s.elem))
	case v.typ.Name == "String":
		return pair("vec.buf", "vec.len", true)
	case v.standard("PathBuf"):
		return pair("inner.inner.inner.buf", "inner.inner.inner.len", true)
	case v.standard("OsString"):
		return pair("inner.inner.buf", "inner.inner.len", true)
	case v.standard("Rc<", "Arc<") && v.typ.Argument(0) != nil:
		if s, ok = pair("ptr.pointer.data_ptr", "ptr.pointer.length", false); ok {
			s.elem, s.text = v.typ.Argument(0), v.named("Rc<str,", "Arc<str,", "Rc<str>", "Arc<str>")
			s.data = s.data.plus(alignUp(rustCounts*v.typ.Word(), s.elem.Align()))
		}
	case v.named("Vec<") && v.typ.Argument(0) != nil:
		s, ok = pair("buf", "len", false)
		s.elem = v.typ.Argument(0)
	case v.named("basic_string<char,") && v.isLibcxx():
		// The lowest bit says whether the text is on the heap, or follows its length in place.
		long, short := apply(bytecode.BitAnd, v.word(0, 1), constant(1)), optimisedOut
		if v.addr != nil {
			short = v.addr.plus(1)
		}
		length := choose(long, v.nthWord(1), v.word(0, 1).extend(8, false).shifted(bytecode.RshUnsigned, 1))
		return sequence{choose(long, v.nthWord(2), short), length, charType, true}, true
	case v.standard("basic_string<char,") && v.typ.Size == 2*v.typ.Word()+16: // Clang may leave out its fields, or their types.
		return sequence{v.nthWord(0), v.nthWord(1), charType, true}, true
	case v.named("basic_string<"):
		return pair("_M_dataplus._M_p", "_M_string_length", true)
	case v.named("basic_string_view<"):
		if v.isLibcxx() && v.typ.Argument(0) != nil {
			return sequence{v.nthWord(0), v.nthWord(1), v.typ.Argument(0), v.typ.Argument(0).Size == 1}, true
		}
		return pair("_M_str", "_M_len", true)
	case v.named("span<"):
		return pair("_M_ptr", "_M_extent._M_extent_value", false)
	case v.named("initializer_list<"):
		return pair("_M_array", "_M_len", false)
	case v.named("vector<") && !v.named("vector<bool,"):
		if s, ok = pair("_M_impl._M_start", "_M_impl._M_finish", false); !ok {
			s, ok = pair("__begin_", "__end_", false)
		}
		if ok {
			s.length = apply(bytecode.DivUnsigned, apply(bytecode.Sub, s.length, s.data), signed(max(s.elem.Size, 1)))
		}
	}
	return s, ok
}

func isChar(t *debuginfo.Type) bool { return t.Kind == debuginfo.Char && t.Size == 1 }

// text also recognises C's strings.
func (v value) text() (sequence, bool) {
	if kind := v.typ.Kind; (kind == debuginfo.Pointer || kind == debuginfo.Array && v.addr != nil) && isChar(v.typ.Elem()) {
		return sequence{v.scalar(), nil, v.typ.Elem(), true}, true
	}
	s, ok := v.sequence()
	return s, ok && s.text
}

// container looks through what an index does: references, wrappers such as std::array, and in Go a pointer to an array.
func (v value) container() value {
	for i := 0; i < maxDepth && (v.isBorrowed() || v.typ.GoKind == reflect.Pointer && v.typ.Kind == debuginfo.Pointer); i++ {
		v = v.deref()
	}
	if inner, ok := v.wrapped(); ok {
		return inner
	}
	return v
}

func (v value) index(i *term) value {
	v = v.container()
	if s, ok := v.sequence(); ok {
		elem := value{typ: s.elem, addr: apply(bytecode.Add, s.data, i.times(s.elem.Size)), variable: true}
		return elem.only(apply(bytecode.LessUnsigned, i, s.length), "index out of range")
	}
	if v.typ.Kind != debuginfo.Array && v.typ.Kind != debuginfo.Pointer && !v.standard("unique_ptr<", "shared_ptr<") || v.typ.GoKind == reflect.Map || v.typ.GoKind == reflect.Chan {
		fail("%s cannot be indexed", describe(v.typ))
	}
	first := v.deref()
	if first.addr != nil {
		first.addr = apply(bytecode.Add, first.addr, i.times(first.typ.Size))
		return first
	}
	if !i.isConstant() || int64(i.k) < 0 || int64(i.k) >= v.typ.Count {
		return value{typ: first.typ, variable: true}
	}
	return v.at(int64(i.k)*first.typ.Size, first.typ)
}

const sliceName = "slice of "

// slice returns elements from up to to. With constant bounds they are an array, which can be watched.
func (v value) slice(from, to *term) value {
	first := v.index(from)
	if first.addr == nil {
		return value{typ: first.typ, variable: true}
	}
	if s, ok := v.container().sequence(); ok {
		if s.text {
			first.typ = charType
		}
		first.addr = choose(apply(bytecode.LessUnsigned, s.length, to), failing("index out of range"), apply(bytecode.Add, s.data, from.times(s.elem.Size)))
	}
	length := apply(bytecode.Sub, to, from)
	if length.isConstant() {
		if length.k > 1<<32 {
			fail("the bounds of a slice are out of order, or too far apart")
		}
		first.typ = debuginfo.ArrayOf(first.typ, int64(length.k))
		return first
	}
	t := &debuginfo.Type{Kind: debuginfo.Struct, Name: sliceName + first.typ.Name, Size: 16,
		Fields: []debuginfo.Field{{Name: "data_ptr", Type: debuginfo.PointerTo(first.typ)}, {Name: "length", Type: longType, Offset: 8}}}
	return value{typ: t, parts: []part{{8, first.addr}, {8, length}}}
}

func (v value) length() value {
	v = v.container()
	switch s, ok := v.sequence(); {
	case ok:
		return number(longType, s.length)
	case v.typ.Kind == debuginfo.Array && v.typ.Count >= 0:
		return number(longType, signed(v.typ.Count))
	}
	if c, ok := v.collection(); ok {
		return number(longType, c.count)
	}
	if v.standard("unique_ptr<", "shared_ptr<", "Rc<", "Arc<") {
		return v.deref().length()
	}
	fail("%s has no known length", describe(v.typ))
	return v
}

// sameText compares a string with a literal or, unless they are C's, with another string.
func sameText(a, b value) (*term, bool) {
	if a.literal != nil {
		a, b = b, a
	}
	s, ok := a.text()
	if b.literal == nil {
		other, isText := b.text()
		if !ok || !isText || s.length == nil || other.length == nil {
			return nil, false
		}
		return both(s.length.equals(other.length), apply(opSameBytes, s.data, other.data, s.length)), true
	}
	if !ok || a.literal != nil {
		fail("%s cannot be compared with a string", describe(a.typ))
	}
	// A C string may end just before memory does, so it is read by bytes.
	want, chunk, first := []byte(*b.literal), 1, s.data
	if s.length != nil {
		chunk, first = 8, s.length.equals(signed(int64(len(want))))
	} else if a.typ.Kind != debuginfo.Array || a.typ.Count != int64(len(want)) {
		want = append(want, 0)
	}
	test := constant(1)
	for at := (len(want)+chunk-1)/chunk*chunk - chunk; at >= 0; at -= chunk {
		piece := partsOf(want[at:min(at+chunk, len(want))])[0]
		test = both(load(s.data.plus(int64(at)), piece.size).equals(piece.bits), test)
	}
	return both(first, test), true
}
