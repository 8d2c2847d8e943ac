package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"reflect"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/dwarf/godwarf"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
	"github.com/go-delve/delve/pkg/dwarf/op"
)

// Kind sorts types by what can be done with them.
type Kind uint8

// The kinds.
const (
	Opaque Kind = iota // void, or nothing that we can show but as bytes
	Integer
	Bool
	Char
	Float
	Pointer
	Reference // of C++
	Array
	Struct
	Function
)

// Type is a type without its typedefs and qualifiers. godwarf's own lack base
// classes, references, Rust's enums and template arguments.
type Type struct {
	Kind   Kind
	Name   string
	Size   int64
	Signed bool
	GoKind reflect.Kind
	// Complex marks an opaque type that is a pair of floats.
	Complex bool

	Count       int64 // of an array; negative if it is not known
	Fields      []Field
	Enumerators []Enumerator
	// A Rust enum holds the one of its variants that Tag selects. Tag is nil if there is no choice.
	Tag      *Field
	Variants []Variant

	elem func() *Type
	// index and offset say where it was read. A type that we made up has no index.
	index     *Index
	offset    dwarf.Offset
	arguments []dwarf.Offset
	align     int64
}

// Field is a member or a base class.
type Field struct {
	Name      string
	Type      *Type
	Offset    int64
	Bit, Bits int64 // of a bit field, from Offset
	// Embedded says that its own fields can be named directly.
	Embedded bool
}

// Enumerator is a named value.
type Enumerator struct {
	Name  string
	Value int64
}

// Variant is one form of a Rust enum.
type Variant struct {
	Field
	Tag       uint64
	Otherwise bool
}

// Elem returns what a pointer points to, or an array holds.
func (t *Type) Elem() *Type { return t.elem() }

// Argument returns one of a template's type arguments, or nil. Those of a Go map are its key and its element.
func (t *Type) Argument(i int) *Type {
	if i >= len(t.arguments) {
		return nil
	}
	return t.index.typeAt(t.arguments[i])
}

// Qualified returns the name with its namespaces. That takes reading the type's unit.
func (t *Type) Qualified() string {
	if t.index == nil {
		return t.Name
	}
	name, _ := t.index.nameOf(t.offset)
	return cmp.Or(name, t.Name)
}

// Word is the size of a pointer in the file that the type is from.
func (t *Type) Word() int64 {
	if t.index == nil {
		return 8
	}
	return int64(t.index.Arch().Word())
}

// Align returns what the type's address is a multiple of.
func (t *Type) Align() int64 {
	switch {
	case t.align > 0:
	case t.Kind == Array:
		t.align = t.Elem().Align()
	case t.Kind == Struct:
		t.align = 1
		for _, f := range t.Fields {
			t.align = max(t.align, f.Type.Align())
		}
		// A packed struct shows itself only by its size, or by a field that is out of line.
		for _, f := range t.Fields {
			for t.Size%t.align != 0 || f.Bits == 0 && f.Offset%min(t.align, f.Type.Align()) != 0 {
				t.align /= 2
			}
		}
	case t.Word() == 4 && t.Size != 16: // The ABI of i386 aligns even a double so.
		t.align = min(max(t.Size, 1), 4)
	case strings.HasPrefix(t.Name, "complex"):
		t.align = max(t.Size/2, 1)
	default:
		t.align = max(t.Size, 1)
	}
	return t.align
}

// PointerTo returns a pointer type of 8 bytes, which suits any address that is not itself in memory.
func PointerTo(t *Type) *Type { return &Type{Kind: Pointer, Size: 8, elem: func() *Type { return t }} }

// ArrayOf returns an array type.
func ArrayOf(t *Type, count int64) *Type {
	return &Type{Kind: Array, Size: max(count, 0) * t.Size, Count: count, elem: func() *Type { return t }}
}

// TypeNamed finds the definition of a type, or returns nil.
func (x *Index) TypeNamed(name string) *Type {
	p := patternOf(name)
	for u := range x.withTypes(x.Units()) {
		for _, t := range x.namesIn(u).types {
			if p.matches(t.name) {
				return x.typeAt(t.offset)
			}
		}
	}
	return nil
}

// TypeNames lists every type.
func (x *Index) TypeNames() (list []string) {
	for u := range x.withTypes(x.Units()) {
		for _, t := range x.namesIn(u).types {
			list = append(list, t.name)
		}
	}
	return list
}

// children visits the entries just below the one at offset.
func (x *Index) children(offset dwarf.Offset, visit func(*dwarf.Entry)) {
	r := x.data().Reader(offset)
	if e := r.Next(); e == nil || !e.Children {
		return
	}
	for e := r.Next(); e != nil && e.Tag != 0; e = r.Next() {
		visit(e)
		r.SkipChildren()
	}
}

func (x *Index) typeAt(offset dwarf.Offset) *Type {
	if x.types[offset] == nil {
		// In a damaged file a type may contain itself. This placeholder ends the recursion.
		x.types[offset] = &Type{Name: "void"}
		if offset != 0 {
			x.types[offset] = x.readType(x.data().Entry(offset))
		}
	}
	return x.types[offset]
}

func (x *Index) readType(e *dwarf.Entry) *Type {
	if signed := reference(e, dwarf.AttrSignature); signed != 0 {
		return x.typeAt(signed)
	}
	t := &Type{Name: text(e, dwarf.AttrName), elem: func() *Type { return x.typeAt(reference(e, dwarf.AttrType)) }}
	size, _ := number(e, dwarf.AttrByteSize)
	kind, _ := number(e, godwarf.AttrGoKind)
	t.Size, t.GoKind, t.index, t.offset = max(size, 0), reflect.Kind(kind), x, e.Offset
	t.align, _ = number(e, dwarf.AttrAlignment)
	switch e.Tag {
	case dwarf.TagTypedef, dwarf.TagConstType, dwarf.TagVolatileType, dwarf.TagRestrictType, dwarf.TagAtomicType:
		if t.GoKind == 0 {
			return t.Elem()
		}
		under := *t.Elem()
		under.Name, under.GoKind = t.Name, t.GoKind
		if t.GoKind == reflect.Map || t.GoKind == reflect.Chan {
			under.arguments = []dwarf.Offset{reference(e, godwarf.AttrGoKey), reference(e, godwarf.AttrGoElem)}
		}
		return &under
	case dwarf.TagBaseType:
		encoding, _ := number(e, dwarf.AttrEncoding)
		t.encode(encoding)
	case dwarf.TagPointerType, dwarf.TagUnspecifiedType:
		t.Kind, t.Size = Pointer, t.Word()
	case dwarf.TagReferenceType, dwarf.TagRvalueReferenceType:
		t.Kind, t.Size = Reference, t.Word()
	case dwarf.TagSubroutineType:
		t.Kind = Function
	case dwarf.TagEnumerationType:
		t.Kind, t.Signed = Integer, t.Elem().Signed
		x.children(e.Offset, func(c *dwarf.Entry) {
			value, _ := number(c, dwarf.AttrConstValue)
			t.Enumerators = append(t.Enumerators, Enumerator{text(c, dwarf.AttrName), value})
		})
	case dwarf.TagArrayType:
		return x.readArray(e, t.Elem())
	case dwarf.TagStructType, dwarf.TagClassType, dwarf.TagUnionType:
		if e.Val(dwarf.AttrDeclaration) != nil {
			return x.definition(t)
		}
		t.Kind = Struct
		x.readMembers(e, t)
	}
	return t
}

// definition completes a type that its unit only declares, if it can.
func (x *Index) definition(declared *Type) *Type {
	name, tried := declared.Qualified(), 0
	for u := range x.withTypes(x.Units()) {
		for x.namesIn(u); tried < len(x.defined[name]); tried++ {
			if t := x.typeAt(x.defined[name][tried]); t.Kind == Struct {
				return t
			}
		}
	}
	word := declared.Word()
	// Clang leaves std::string to the library's debug information. Its size is part of the ABI.
	for prefix, size := range map[string]int64{"std::__cxx11::basic_string<char,": 2*word + 16, "std::__1::basic_string<char,": 3 * word} {
		if strings.HasPrefix(name, prefix) && strings.HasSuffix(name, "allocator<char> >") {
			declared.Kind, declared.Size, declared.align = Struct, size, word
		}
	}
	return declared
}

func (t *Type) encode(encoding int64) {
	const boolean, complexFloat, float, signed, signedChar, unsigned, unsignedChar, utf = 2, 3, 4, 5, 6, 7, 8, 16 // DW_ATE_
	t.Signed, t.Complex = encoding == signed || encoding == signedChar, encoding == complexFloat
	switch {
	case t.Size == 0 || t.Size > 16:
	case encoding == boolean:
		t.Kind = Bool
	case encoding == float:
		t.Kind = Float
	case encoding == utf || t.Name == "char":
		t.Kind = Char
	case t.Signed || encoding == unsigned || encoding == unsignedChar:
		t.Kind = Integer
	}
}

func (x *Index) readArray(e *dwarf.Entry, t *Type) *Type {
	var counts []int64
	x.children(e.Offset, func(c *dwarf.Entry) {
		count, ok := number(c, dwarf.AttrCount)
		if last, bounded := number(c, dwarf.AttrUpperBound); bounded {
			count = last + 1
		} else if !ok {
			count = -1
		}
		counts = append(counts, count)
	})
	for _, count := range slices.Backward(counts) {
		t = ArrayOf(t, count)
	}
	return t
}

func (x *Index) readMembers(e *dwarf.Entry, t *Type) {
	x.children(e.Offset, func(c *dwarf.Entry) {
		switch c.Tag {
		case dwarf.TagMember, dwarf.TagInheritance:
			if f, ok := x.readField(c); ok && e.Tag == dwarf.TagVariantPart {
				t.Tag = &f
			} else if ok {
				t.Fields = append(t.Fields, f)
			}
		case dwarf.TagTemplateTypeParameter:
			t.arguments = append(t.arguments, reference(c, dwarf.AttrType))
		case dwarf.TagVariantPart:
			x.readMembers(c, t)
		case dwarf.TagVariant:
			tag, tagged := number(c, dwarf.AttrDiscrValue)
			x.children(c.Offset, func(member *dwarf.Entry) {
				if f, ok := x.readField(member); ok {
					t.Variants = append(t.Variants, Variant{f, uint64(tag), !tagged})
				}
			})
		}
	})
}

// readField leaves out static members and virtual bases, which have no fixed place.
func (x *Index) readField(e *dwarf.Entry) (f Field, ok bool) {
	if e.Val(dwarf.AttrDeclaration) != nil {
		return f, false
	}
	f = Field{Name: text(e, dwarf.AttrName), Type: x.typeAt(reference(e, dwarf.AttrType))}
	f.Embedded = f.Name == "" || e.Val(godwarf.AttrGoEmbeddedField) == true
	f.Offset, _ = number(e, dwarf.AttrDataMemberLoc)
	if code, computed := e.Val(dwarf.AttrDataMemberLoc).([]byte); computed {
		if len(code) < 2 || op.Opcode(code[0]) != op.DW_OP_plus_uconst {
			return f, false
		}
		offset, _ := leb128.DecodeUnsigned(strings.NewReader(string(code[1:])))
		f.Offset = int64(offset)
	}
	f.Bits, _ = number(e, dwarf.AttrBitSize)
	bit, _ := number(e, dwarf.AttrDataBitOffset)
	if fromTop, old := number(e, dwarf.AttrBitOffset); old {
		bit = 8*f.Type.Size - fromTop - f.Bits
	}
	f.Offset, f.Bit = f.Offset+bit/8, bit%8
	return f, f.Offset >= 0 && f.Bit >= 0 && f.Bits >= 0 && f.Bit+f.Bits <= 64
}
