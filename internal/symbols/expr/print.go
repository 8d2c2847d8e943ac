package expr

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// A value takes one line, so "..." stands for what is beyond these.
const (
	longestString = 200
	maxElements   = 64
	deepestShown  = 6
	longestLine   = 2000
)

// printer shows values as text that is safe for a terminal, apart from the names in debug information.
type printer struct {
	*State
	scope *Scope
	// follow shows what C strings and references point to.
	follow bool
	out    []byte
}

func (p *printer) printf(format string, args ...any) { p.out = fmt.Appendf(p.out, format, args...) }

// within prints a part of a value, or why it cannot.
func (p *printer) within(v value, depth int) {
	n := len(p.out)
	if err := attempt(func() { p.print(v, depth+1) }); err != nil {
		p.out = fmt.Appendf(p.out[:n], "<%v>", err)
	}
}

func (p *printer) print(v value, depth int) {
	if v.addr != nil {
		v.addr = constant(p.eval(v.addr))
	} else if v.variable && !slices.ContainsFunc(v.parts, func(p part) bool { return p.bits != optimisedOut }) {
		p.eval(optimisedOut)
	}
	switch t := v.typ; {
	case depth > deepestShown:
		p.printf("...")
	case t.Kind == debuginfo.Struct:
		p.printStruct(v, depth)
	case t.Kind == debuginfo.Array:
		p.printArray(v, depth)
	case p.follow && t.Kind == debuginfo.Reference:
		p.print(v.referent(), depth+1)
	case p.follow && v.isBorrowed():
		p.print(v.deref(), depth+1)
	case t.Kind == debuginfo.Pointer || t.Kind == debuginfo.Reference || t.Kind == debuginfo.Function:
		p.printPointer(v)
	case t.Kind == debuginfo.Opaque && t.Size == 0:
		fail("its type is not known")
	case t.Kind == debuginfo.Opaque || t.Kind == debuginfo.Float && t.Size < 4:
		p.print(v.at(0, debuginfo.ArrayOf(integer(1, false), t.Size)), depth)
	case t.Size > 8:
		p.printWide(v)
	default:
		p.printNumber(t, p.eval(v.scalar()))
	}
}

func (p *printer) printNumber(t *debuginfo.Type, n uint64) {
	i := slices.IndexFunc(t.Enumerators, func(e debuginfo.Enumerator) bool { return (uint64(e.Value)^n)<<(64-8*t.Size) == 0 })
	switch {
	case i >= 0:
		p.printf("%s", t.Enumerators[i].Name)
	case t.Kind == debuginfo.Bool && n <= 1:
		p.printf("%t", n == 1)
	case t.Kind == debuginfo.Float:
		p.out = strconv.AppendFloat(p.out, math.Float64frombits(n), 'g', -1, int(8*t.Size))
	case isChar(t) && byte(n) >= 0x80:
		p.printf(`'\x%02x'`, byte(n))
	case t.Kind == debuginfo.Char && n <= math.MaxInt32:
		p.printf("%q", rune(n))
	case t.Signed:
		p.printf("%d", int64(n))
	default:
		p.printf("%d", n)
	}
}

// printWide prints a 128-bit integer, or a long double.
func (p *printer) printWide(v value) {
	low, high := p.eval(v.word(0, 8)), p.eval(v.word(8, min(v.typ.Size-8, 8)))
	if v.typ.Kind == debuginfo.Float {
		const bias, sign = 16383 + 63, 1 << 15
		if !strings.Contains(v.typ.Name, "long double") {
			p.printf("0x%016x%016x", high, low)
			return
		}
		x := math.Ldexp(float64(low), int(high&(sign-1))-bias)
		if high&(sign-1) == sign-1 && low<<1 != 0 {
			x = math.NaN()
		} else if high&sign != 0 {
			x = -x
		}
		p.printNumber(doubleType, math.Float64bits(x))
		return
	}
	n := new(big.Int).SetUint64(high)
	if v.typ.Signed {
		n.SetInt64(int64(high))
	}
	p.printf("%v", n.Add(n.Lsh(n, 64), new(big.Int).SetUint64(low)))
}

func (p *printer) printPointer(v value) {
	addr := p.eval(v.scalar())
	switch {
	case addr == 0 && v.typ.GoKind != 0:
		p.printf("nil")
		return
	case addr != 0 && p.follow && v.typ.Kind == debuginfo.Pointer && isChar(v.typ.Elem()):
		if data := p.Mem.Peek(linux.Addr(addr), longestString+1); len(data) > 0 {
			text, _, ended := bytes.Cut(data, []byte{0})
			p.printText(text, !ended)
			return
		}
	}
	p.printf("%#x", addr)
	if v.typ.Kind == debuginfo.Function || v.typ.Elem().Kind == debuginfo.Function {
		if s, ok := (&source.Program{Modules: p.scope.Modules}).SymbolAt(linux.Addr(addr)); ok && s.Addr == addr {
			p.printf(" <%s>", source.Demangle(s.Name))
		}
	}
}

func (p *printer) printText(text []byte, more bool) {
	p.printf("%q", text[:min(len(text), longestString)])
	if more {
		p.printf("...")
	}
}

func (p *printer) printArray(v value, depth int) {
	elem, count := v.typ.Elem(), v.typ.Count
	switch {
	case count < 0:
		p.print(v.decayed(), depth)
	case isChar(elem):
		var data []byte
		for at, n := int64(0), min(count, longestString+1); at < n; at += 8 {
			data = append(data, le.AppendUint64(nil, p.eval(v.word(at, min(n-at, 8))))[:min(n-at, 8)]...)
		}
		text, _, _ := bytes.Cut(data, []byte{0})
		if !p.follow { // a write may be to what lies beyond the first NUL
			text = bytes.TrimRight(data, "\x00")
		}
		p.printText(text, len(text) > longestString)
	default:
		p.printList("[", "]", int(min(count, maxElements+1)), func(i int) { p.within(v.at(int64(i)*elem.Size, elem), depth) })
	}
}

func (p *printer) printList(opening, closing string, n int, item func(int)) {
	p.out = append(p.out, opening...)
	for i := range n {
		if i > 0 {
			p.printf(", ")
		}
		if i == maxElements || len(p.out) > longestLine {
			p.printf("...")
			break
		}
		item(i)
	}
	p.out = append(p.out, closing...)
}

func (p *printer) printStruct(v value, depth int) {
	if s, ok := v.sequence(); ok {
		data, n := p.eval(s.data), p.eval(s.length)
		if s.text {
			p.printText(p.read(data, int(min(n, longestString))), n > longestString)
		} else {
			p.print(value{typ: debuginfo.ArrayOf(s.elem, int64(min(n, longestString+1))), addr: constant(data)}, depth)
		}
		return
	}
	if pointer, ok := v.pointer(); ok {
		p.printPointer(pointer)
		return
	}
	if elems := v.container(); elems.typ != v.typ {
		p.print(elems, depth)
		return
	}
	if v.typ.GoKind == reflect.Interface && p.eval(v.scalar()) == 0 {
		p.printf("nil")
		return
	}
	for i, variant := range v.typ.Variants {
		if p.eval(v.isVariant(i)) != 0 {
			p.printf("%s", variant.Name)
			if len(variant.Type.Fields) > 0 {
				p.printStruct(v.field(variant.Field), depth+1)
			}
			return
		}
	}
	names, values := v.members(0)
	if len(names) > 0 && names[0] == "__0" {
		p.printList("(", ")", len(names), func(i int) { p.within(values[i], depth) })
		return
	}
	p.printList("{", "}", len(names), func(i int) {
		p.printf("%s=", names[i])
		p.within(values[i], depth)
	})
}

// members lists the fields of v, of its bases, and of its anonymous members.
func (v value) members(depth int) (names []string, values []value) {
	for _, f := range v.typ.Fields {
		switch {
		case f.Name == "" && depth < maxDepth:
			innerNames, innerValues := v.field(f).members(depth + 1)
			names, values = append(names, innerNames...), append(values, innerValues...)
		case !strings.HasPrefix(f.Name, "_vptr"):
			names, values = append(names, f.Name), append(values, v.field(f))
		}
	}
	return names, values
}
