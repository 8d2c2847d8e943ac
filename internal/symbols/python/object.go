package python

import (
	"bytes"
	"iter"
	"math"
	"math/big"
	"slices"
	"strings"
)

// These offsets and flags are the same in all versions.
const (
	objectType, objectSize = 8, 16

	typeName, typeFlags, typeDict, typeDictOffset, typeOrder = 24, 168, 264, 288, 344

	bytesData, setUsed, exceptionArguments = 32, 24, 24

	stringState, stringCompact, stringASCII = 32, 1 << 5, 1 << 6

	flagInlineValues, flagManagedDict, flagHeapType = 1 << 2, 1 << 4, 1 << 9
)

// A type has one of these flags if it is, or is derived from, the built-in one.
const (
	flagInt = 1 << (24 + iota)
	flagList
	flagTuple
	flagBytes
	flagString
	flagDict
	flagException
	flagType
)

// longestName bounds a name, and longestText a string that is compared.
const longestName, longestText = 4096, 1 << 24

// Object is a Python value.
type Object struct {
	p    *Process
	addr uint64
}

func (o Object) field(offset uint64) Object { return o.p.object(o.addr + offset) }
func (o Object) typ() Object                { return o.field(objectType) }
func (o Object) size() uint64               { return o.p.word(o.addr + objectSize) }
func (o Object) is(flag uint64) bool        { return o.p.word(o.typ().addr+typeFlags)&flag != 0 }

// TypeName is the name of the object's class.
func (o Object) TypeName() string { return o.typ().className() }

func (o Object) className() string {
	var name []byte
	for at := o.p.word(o.addr + typeName); o.p.byte(at) != 0 && len(name) < longestName; at++ {
		name = append(name, o.p.byte(at))
	}
	return string(name)
}

// classes lists a class and its bases, in the order in which attributes are looked up.
func (o Object) classes() iter.Seq[Object] { return o.field(typeOrder).elements() }

// derives is for the built-in types that have no flag.
func (o Object) derives(names ...string) bool {
	for class := range o.typ().classes() {
		for _, name := range names {
			if o.p.word(class.addr+typeFlags)&flagHeapType == 0 && class.className() == name {
				return true
			}
		}
	}
	return false
}

func (o Object) bytes() []byte {
	return o.p.read(o.addr+bytesData, o.size())
}

// runes returns the start of a string.
func (o Object) runes(limit uint64) []rune {
	state, data := uint64(o.p.byte(o.addr+stringState)), o.addr+o.p.compact
	if state&stringCompact == 0 {
		data = o.p.word(data)
	} else if state&stringASCII != 0 {
		data = o.addr + o.p.ascii
	}
	width := state >> 2 & 7
	if !o.is(flagString) || width != 1 && width != 2 && width != 4 {
		Fail("there is no string at %#x", o.addr)
	}
	raw, runes := o.p.read(data, width*min(o.size(), limit)), []rune{}
	for ; len(raw) > 0; raw = raw[width:] {
		var word [4]byte
		copy(word[:], raw[:width])
		runes = append(runes, rune(le.Uint32(word[:])))
	}
	return runes
}

func (o Object) text(limit uint64) string { return string(o.runes(limit)) }

func (o Object) integer() *big.Int {
	const digits, digitBits, longest = 24, 30, 1 << 12
	count, negative := o.size()>>3, o.size()&3 == 2
	if signed := int64(o.size()); o.p.minor == 11 {
		count, negative = uint64(max(signed, -signed)), signed < 0
	}
	if count > longest {
		Fail("an integer of over %d bits", longest*digitBits)
	}
	n := new(big.Int)
	for i := count; i > 0; i-- {
		n.Lsh(n, digitBits).Add(n, big.NewInt(int64(o.p.int32(o.addr+digits+4*(i-1)))))
	}
	if negative {
		n.Neg(n)
	}
	return n
}

// None is Python's None.
type None struct{}

// Plain returns a None, a bool, a *big.Int, a float64 or a string, or else the object itself.
func (o Object) Plain() any {
	switch name := o.TypeName(); {
	case name == "NoneType":
		return None{}
	case name == "bool":
		return o.integer().Sign() != 0
	case o.is(flagInt):
		return o.integer()
	case o.is(flagString) && o.size() <= longestText:
		return o.text(longestText)
	case o.derives("float"):
		return math.Float64frombits(o.size())
	}
	return o
}

// element is for a list or a tuple.
func (o Object) element(i uint64) Object {
	const items = 24
	if o.is(flagList) {
		return o.p.object(o.p.word(o.addr+items) + 8*i)
	}
	return o.field(items + 8*i)
}

// elements is for a list, a tuple or a set.
func (o Object) elements() iter.Seq[Object] {
	const setMask, setTable = 32, 40
	return func(yield func(Object) bool) {
		if o.is(flagList | flagTuple) {
			for i := uint64(0); i < o.size() && yield(o.element(i)); {
				i++
			}
			return
		}
		for i, table := uint64(0), o.p.word(o.addr+setTable); i <= o.p.word(o.addr+setMask); i++ {
			// A deleted entry has the hash -1.
			if key := o.p.object(table + 16*i); key.addr != 0 && o.p.word(table+16*i+8) != math.MaxUint64 && !yield(key) {
				return
			}
		}
	}
}

// entries is for a dict.
func (o Object) entries() iter.Seq2[Object, Object] {
	const keys, values = 32, 40
	return o.p.entries(o.p.word(o.addr+keys), o.p.word(o.addr+values))
}

// entries reads a table of keys. The instances of a class share one, and each has its own values.
func (p *Process) entries(keys, values uint64) iter.Seq2[Object, Object] {
	const indexSize, kind, used, indexes, valuesHeader = 9, 10, 24, 32, 8
	return func(yield func(key, value Object) bool) {
		entry, size, count := keys+indexes+1<<p.byte(keys+indexSize), uint64(16), p.word(keys+used)
		if p.byte(keys+kind) == 0 { // Unless all keys are strings, each has its hash before it.
			entry, size = entry+8, 24
		}
		first, stride := entry+8, size
		if values != 0 && p.minor >= 13 {
			first, stride, count = values+valuesHeader, 8, min(count, uint64(p.byte(values)))
		} else if values != 0 {
			first, stride = values, 8
		}
		for i := range count {
			if value := p.object(first + i*stride); value.addr != 0 && !yield(p.object(entry+i*size), value) {
				return
			}
		}
	}
}

func find(entries iter.Seq2[Object, Object], name string) (Object, bool) {
	length := uint64(len([]rune(name)))
	for key, value := range entries {
		if key.is(flagString) && key.size() == length && key.text(length) == name {
			return value, true
		}
	}
	return Object{}, false
}

// ownEntries is what would be in an object's __dict__, which may not have been made.
func (o Object) ownEntries() iter.Seq2[Object, Object] {
	const managedDict, managedValues, inlineValues, valid = 24, 32, 16, 3
	p, dict, values := o.p, uint64(0), uint64(0)
	switch offset := int64(p.word(o.typ().addr + typeDictOffset)); {
	case o.is(flagManagedDict):
		dict = p.word(o.addr - managedDict)
		if p.minor == 11 {
			values = p.word(o.addr - managedValues)
		} else if p.minor == 12 && dict&1 != 0 {
			values = dict + 1
		} else if p.minor >= 13 && o.is(flagInlineValues) && p.byte(o.addr+inlineValues+valid) != 0 {
			values = o.addr + inlineValues
		}
	case offset > 0:
		dict = p.word(o.addr + uint64(offset))
	}
	if values != 0 {
		return p.entries(p.word(o.typ().addr+p.cachedKeys), values)
	} else if dict != 0 {
		return Object{p, dict}.entries()
	}
	return func(func(_, _ Object) bool) {}
}

// stored returns what a descriptor of __slots__, or of a named tuple, stands for in an object.
func (o Object) stored(descriptor Object) (Object, bool) {
	const definition, kind, offset, object, objectOrError, index = 40, 8, 16, 6, 16, 16
	switch name := descriptor.TypeName(); {
	case name == "member_descriptor":
		member := o.p.word(descriptor.addr + definition)
		if k := o.p.int32(member + kind); k == object || k == objectOrError {
			value := o.field(o.p.word(member + offset))
			return value, value.addr != 0
		}
	case strings.HasSuffix(name, "._tuplegetter") && o.is(flagTuple) && o.p.word(descriptor.addr+index) < o.size():
		return o.element(o.p.word(descriptor.addr + index)), true
	}
	return Object{}, false
}

// attributes lists what an instance holds: its slots, and then its own entries.
func (o Object) attributes(yield func(name, value Object) bool) {
	for class := range o.typ().classes() {
		if o.p.word(class.addr+typeFlags)&flagHeapType == 0 {
			continue
		}
		for name, descriptor := range class.field(typeDict).entries() {
			if value, ok := o.stored(descriptor); ok && !yield(name, value) {
				return
			}
		}
	}
	o.ownEntries()(yield)
}

// Attribute is o.name, for what is stored. A property would take running its code.
func (o Object) Attribute(name string) Object {
	if value, ok := find(o.attributes, name); ok {
		return value
	}
	class := o.typ()
	if o.is(flagType) {
		class = o
	} else if o.is(flagException) && name == "args" {
		return o.field(exceptionArguments)
	}
	for base := range class.classes() {
		if base.field(typeDict).addr == 0 {
			continue
		}
		value, ok := find(base.field(typeDict).entries(), name)
		if ok && class != o && (value.derives("property", "getset_descriptor", "member_descriptor") || value.TypeName() == "cached_property") {
			Fail("%s.%s is computed, or not set", o.TypeName(), name)
		} else if ok {
			return value
		}
	}
	Fail("%s has no attribute %s", o.TypeName(), name)
	return o
}

// Len is len(o), for the built-in containers.
func (o Object) Len() (n int64, ok bool) {
	switch {
	case o.is(flagList|flagTuple|flagBytes|flagString|flagDict) || o.derives("bytearray"):
		return int64(o.size()), true
	case o.derives("set", "frozenset"):
		return int64(o.p.word(o.addr + setUsed)), true
	}
	return 0, false
}

// Item is o[key], for the built-in containers. The key, and the result, are as from Plain or are objects.
func (o Object) Item(key any) any {
	if o.is(flagDict) {
		for k, value := range o.entries() {
			if Equal(k.Plain(), key) {
				return value
			}
		}
		Fail("no such key")
	}
	index, isInteger := key.(*big.Int)
	if !o.is(flagList|flagTuple|flagBytes|flagString) || !isInteger {
		Fail("%s cannot be indexed by that", o.TypeName())
	}
	i := uint64(index.Int64())
	if index.Sign() < 0 {
		i += o.size()
	}
	switch {
	case !index.IsInt64() || i >= o.size():
		Fail("index out of range")
	case o.is(flagString):
		return string(o.runes(i + 1)[i])
	case o.is(flagBytes):
		return big.NewInt(int64(o.bytes()[i]))
	}
	return o.element(i)
}

// Number converts a bool, an integer or a float exactly. It returns nil for anything else, and for a NaN.
func Number(v any) *big.Float {
	switch v := v.(type) {
	case bool:
		return big.NewFloat(map[bool]float64{true: 1}[v])
	case *big.Int:
		return new(big.Float).SetInt(v)
	case float64:
		if !math.IsNaN(v) {
			return big.NewFloat(v)
		}
	}
	return nil
}

// Equal compares values as from Plain: tuples and bytes by their contents, and other objects by identity.
func Equal(a, b any) bool { return equal(a, b, 0) }

func equal(a, b any, depth int) bool {
	if x, y := Number(a), Number(b); x != nil && y != nil {
		return x.Cmp(y) == 0
	}
	x, isObject := a.(Object)
	y, bothAre := b.(Object)
	switch {
	case !isObject || !bothAre || x == y:
		return a == b
	case x.is(flagBytes) && y.is(flagBytes):
		return bytes.Equal(x.bytes(), y.bytes())
	}
	sequences := x.is(flagTuple) && y.is(flagTuple) || x.is(flagList) && y.is(flagList)
	if !sequences || x.size() != y.size() || depth > deepestShown {
		return false
	}
	for i := range x.size() {
		if !equal(x.element(i).Plain(), y.element(i).Plain(), depth+1) {
			return false
		}
	}
	return true
}

// Defines reports whether the object has one of some methods that Plain, Len and Equal do not follow.
func (o Object) Defines(methods ...string) bool {
	if o.is(flagDict) || o.derives("set", "frozenset", "bytearray") {
		return true
	}
	for class := range o.typ().classes() {
		for _, name := range methods {
			if dict := class.field(typeDict); dict.addr != 0 && !slices.Contains([]string{"object", "list", "tuple", "bytes", "type"}, class.className()) {
				if _, ok := find(dict.entries(), name); ok {
					return true
				}
			}
		}
	}
	return false
}
