package expr

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// leaf is a number or a pointer within a type.
type leaf struct {
	offset, size int64
	float        bool
	// bit says that only its lowest bit counts, and array that it is one of several elements.
	bit, array bool
}

// leaves takes a small type apart. The variants of a Rust enum overlap.
func leaves(t *debuginfo.Type, offset int64, depth int) (list []leaf) {
	switch {
	case depth > maxDepth || t.Size == 0:
		return nil
	case t.Kind == debuginfo.Array:
		for i := range min(t.Count, maxElements) {
			for _, l := range leaves(t.Elem(), offset+i*t.Elem().Size, depth+1) {
				l.array = t.Count > 1
				list = append(list, l)
			}
		}
		return list
	case strings.HasPrefix(t.Name, "complex"):
		return []leaf{{offset: offset, size: t.Size / 2, float: true}, {offset: offset + t.Size/2, size: t.Size / 2, float: true}}
	case t.Kind != debuginfo.Struct:
		return []leaf{{offset: offset, size: t.Size, float: t.Kind == debuginfo.Float, bit: t.Kind == debuginfo.Bool}}
	}
	for _, f := range t.Fields {
		list = append(list, leaves(f.Type, offset+f.Offset, depth+1)...)
	}
	for _, v := range t.Variants {
		list = append(list, leaves(v.Type, offset+v.Offset, depth+1)...)
	}
	if tag := t.Tag; tag != nil && !slices.ContainsFunc(list, func(l leaf) bool { return l.offset == offset+tag.Offset }) {
		twoWays := len(t.Variants) == 2 && t.Variants[0].Tag+t.Variants[1].Tag == 1
		list = append(list, leaf{offset: offset + tag.Offset, size: tag.Type.Size, bit: twoWays})
	}
	return list
}

// registers hands out the registers that hold results, in their order.
type registers struct {
	integers []string
	floats   uint64 // counts the vector registers that are taken
}

func (r *registers) next(float bool) *term {
	if float {
		r.floats++
		return &term{op: bytecode.Lane, k: 2 * (r.floats - 1)}
	}
	name := r.integers[0]
	r.integers = r.integers[1:]
	return registerNamed(name)
}

func registerNamed(name string) *term {
	return &term{op: bytecode.Reg, k: uint64(slices.Index(registerNames[:], name))}
}

// assemble puts each leaf, in the order of their offsets, in the next register of its class.
func (r *registers) assemble(list []leaf, size int64) (parts []part) {
	end := int64(0)
	for _, l := range append(list, leaf{offset: size}) {
		parts = append(parts, partsOf(make([]byte, max(l.offset-end, 0)))...)
		if end = l.offset + l.size; l.size == 0 {
			continue
		}
		bits := r.next(l.float)
		if l.bit {
			bits = bits.extend(1, false)
		}
		parts = append(parts, part{l.size, bits})
	}
	return parts
}

// ErrNoResult says that a function returns nothing.
var ErrNoResult = errors.New("it returns nothing")

// result is what the site's function has returned, in the state just after it has.
func (s *Scope) result() value {
	if s.Site.Frame == nil {
		return number(integer(s.word(), true), registerNamed("rax"))
	}
	arguments, results := s.Site.Signature()
	switch language := s.Site.Language(); {
	case len(results) == 0:
		panic(failure{ErrNoResult})
	case language == debuginfo.LanguageGo:
		return goResults(s.arch(), arguments, results)
	case s.Site.MayDropResult():
		return value{typ: results[0], variable: true}
	case s.arch() == linux.I386:
		return result386(results[0], language).referent()
	case results[0].Size > 16 || results[0].InMemory():
		return stored(results[0], registerNamed("rax"))
	case language == debuginfo.LanguageRust:
		return rustResult(results[0])
	}
	return systemResult(results[0]).referent()
}

// systemResult follows section 3.2.3 of the System V ABI: each 8 bytes are in a vector register if they hold only floats.
func systemResult(t *debuginfo.Type) value {
	list, words := leaves(t, 0, 0), []leaf{}
	xmm0 := []part{{8, &term{op: bytecode.Lane}}, {8, &term{op: bytecode.Lane, k: 1}}}
	if len(list) == 1 && list[0].size == 16 && list[0].float {
		if t.Kind == debuginfo.Float && !strings.Contains(t.Name, "long double") {
			return value{typ: t, parts: xmm0}
		}
		return value{typ: t, parts: x87Register(0, t)}
	}
	if slices.ContainsFunc(list, func(l leaf) bool { return l.offset%l.size != 0 }) && !hasBitFields(t) {
		return stored(t, registerNamed("rax"))
	}
	for at := int64(0); at < t.Size; at += 8 {
		integer := slices.ContainsFunc(list, func(l leaf) bool { return !l.float && l.offset < at+8 && at < l.offset+l.size })
		words = append(words, leaf{offset: at, size: 8, float: !integer})
	}
	if t.Kind == debuginfo.Array && t.Size == 16 { // Only a vector type can be returned as an array.
		return value{typ: t, parts: xmm0}
	}
	return value{typ: t, parts: (&registers{integers: []string{"rax", "rdx"}}).assemble(words, t.Size)}
}

// result386 follows the System V ABI of i386, in which every struct is returned in memory.
func result386(t *debuginfo.Type, language int64) value {
	const inUse = 4 // the x87's tags, in the area that fxsave writes
	switch {
	case t.Kind == debuginfo.Array, t.Kind == debuginfo.Struct && language == debuginfo.LanguageRust, t.Kind == debuginfo.Integer && t.Size > 8:
		fail("where 32-bit code leaves %s is not known", describe(t))
	case t.Kind == debuginfo.Float && t.Size <= 8: // An optimiser may use xmm0 for a function that is local.
		stacked := calling(func(s *State) uint64 { return uint64(s.xstate()[inUse]) })
		return number(t, choose(stacked, x87Register(0, t)[0].bits, &term{op: bytecode.Lane}))
	case t.Kind == debuginfo.Float && t.Size == 12:
		return value{typ: t, parts: x87Register(0, t)}
	case t.Kind == debuginfo.Struct || t.Size > 8:
		return stored(t, registerNamed("rax"))
	}
	return value{typ: t, parts: []part{{4, registerNamed("rax")}, {4, registerNamed("rdx")}}}
}

// x87Register is st(n), rounded to a type.
func x87Register(n int, t *debuginfo.Type) []part {
	saved := func(s *State, offset int) uint64 {
		return le.Uint64(s.xstate()[cpu.Parts()[cpu.X87].Offset+16*n+offset:])
	}
	rounded := calling(func(s *State) uint64 { return math.Float64bits(extended(saved(s, 0), saved(s, 8))) })
	switch t.Size {
	case 4:
		return []part{{8, apply(bytecode.SingleOfFloat, rounded)}}
	case 8:
		return []part{{8, rounded}}
	}
	return []part{{8, calling(func(s *State) uint64 { return saved(s, 0) })}, {8, calling(func(s *State) uint64 { return saved(s, 8) })}}
}

// extended rounds a long double.
func extended(low, high uint64) float64 {
	const bias, sign = 16383 + 63, 1 << 15
	x := math.Ldexp(float64(low), int(high&(sign-1))-bias)
	if high&(sign-1) == sign-1 && low<<1 != 0 {
		return math.NaN()
	} else if high&sign != 0 {
		return -x
	}
	return x
}

func hasBitFields(t *debuginfo.Type) bool {
	return slices.ContainsFunc(t.Fields, func(f debuginfo.Field) bool { return f.Bits > 0 || hasBitFields(f.Type) })
}

// rustResult follows rustc, which promises nothing: one or two numbers have a register each, and
// anything else is packed in rax if it fits, or else lies in memory.
func rustResult(t *debuginfo.Type) value {
	list := leaves(t, 0, 0)
	slices.SortStableFunc(list, func(a, b leaf) int { return cmp.Compare(a.offset, b.offset) })
	list = slices.Compact(list)
	separate := len(list) <= 2 && !slices.ContainsFunc(list, func(l leaf) bool { return l.array || l.size > 8 }) &&
		(len(list) < 2 || list[0].offset != list[1].offset)
	switch {
	case separate:
	case t.Size <= 8:
		list = []leaf{{size: 8}}
	case t.Kind == debuginfo.Integer:
		list = []leaf{{size: 8}, {offset: 8, size: 8}}
	case len(t.Variants) > 0 && !slices.ContainsFunc(list, func(l leaf) bool { return l.size != 8 || l.array }):
		fail("where rustc leaves %s is not known", describe(t))
	default:
		return stored(t, registerNamed("rax"))
	}
	return value{typ: t, parts: (&registers{integers: []string{"rax", "rdx"}}).assemble(list, t.Size)}
}

// goResults follows Go's internal ABI. A value whose numbers do not all get registers is on the stack, after the arguments that are.
// On i386 all are.
func goResults(arch linux.Arch, arguments, results []*debuginfo.Type) value {
	const floatRegisters = 15
	stack := int64(0)
	assign := func(types []*debuginfo.Type) (values []value) {
		r := &registers{integers: []string{"rax", "rbx", "rcx", "rdi", "rsi", "r8", "r9", "r10", "r11"}}
		for _, t := range types {
			list := leaves(t, 0, 0)
			integers := len(slices.DeleteFunc(slices.Clone(list), func(l leaf) bool { return l.float }))
			if arch == linux.AMD64 && integers <= len(r.integers) && len(list)-integers <= floatRegisters-int(r.floats) && !slices.ContainsFunc(list, func(l leaf) bool { return l.array }) {
				values = append(values, value{typ: t, parts: r.assemble(list, t.Size)})
				continue
			}
			stack = alignUp(stack, t.Align())
			values, stack = append(values, stored(t, registerNamed("rsp").plus(stack))), stack+t.Size
		}
		stack = alignUp(stack, int64(arch.Word()))
		return values
	}
	assign(arguments)
	values := assign(results)
	if len(values) == 1 {
		return values[0]
	}
	all := value{typ: &debuginfo.Type{Kind: debuginfo.Struct, GoKind: reflect.Struct}}
	for i, v := range values {
		all.typ.Fields = append(all.typ.Fields, debuginfo.Field{Name: fmt.Sprint("__", i), Type: v.typ, Offset: all.typ.Size})
		all.parts, all.typ.Size = append(all.parts, v.words()...), all.typ.Size+alignUp(v.typ.Size, 8)
	}
	return all
}

// words is the value as parts of 8 bytes each.
func (v value) words() (parts []part) {
	const largest = 1 << 16
	if v.typ.Size > largest {
		fail("%s is too large", describe(v.typ))
	}
	for at := int64(0); at < v.typ.Size; at += 8 {
		parts = append(parts, part{8, v.word(at, min(v.typ.Size-at, 8))})
	}
	return parts
}
