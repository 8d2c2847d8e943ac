package expr

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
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
	reader
	out []byte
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
	v = p.settle(v)
	if depth > deepestShown {
		p.printf("...")
		return
	}
	if c, ok := p.contents(v); ok {
		p.printContents(c, depth)
		return
	}
	switch t := v.typ; {
	case t.Kind == debuginfo.Struct:
		s, _ := v.sequence() // Every other struct has contents.
		n := p.eval(s.length)
		p.printText(p.read(p.eval(s.data), int(min(n, longestString))), n > longestString)
	case t.Kind == debuginfo.Array && t.Count < 0:
		p.print(v.decayed(), depth)
	case t.Kind == debuginfo.Array:
		p.printChars(v)
	case t.Kind == debuginfo.Pointer || t.Kind == debuginfo.Reference || t.Kind == debuginfo.Function:
		p.printPointer(v)
	case t.Kind == debuginfo.Opaque && t.Size == 0:
		fail("its type is not known")
	case t.Kind == debuginfo.Opaque && t.Complex && (t.Size == 8 || t.Size == 16):
		p.printComplex(v)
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
	case p.scope.Hex && t.Kind == debuginfo.Integer:
		p.printf("%#x", n&(1<<(8*t.Size)-1))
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

func (p *printer) printComplex(v value) {
	half := &debuginfo.Type{Kind: debuginfo.Float, Size: v.typ.Size / 2}
	part := func(i int64) float64 { return math.Float64frombits(p.eval(v.at(i*half.Size, half).scalar())) }
	p.printf("%s", strconv.FormatComplex(complex(part(0), part(1)), 'g', -1, int(8*v.typ.Size)))
}

// printWide prints a 128-bit integer, or a long double.
func (p *printer) printWide(v value) {
	low, high := p.eval(v.word(0, 8)), p.eval(v.word(8, min(v.typ.Size-8, 8)))
	if v.typ.Kind == debuginfo.Float {
		if !strings.Contains(v.typ.Name, "long double") {
			p.printf("0x%016x%016x", high, low)
			return
		}
		p.printNumber(doubleType, math.Float64bits(extended(low, high)))
		return
	}
	n := new(big.Int).SetUint64(high)
	format := "%v"
	if p.scope.Hex {
		format = "%#x"
	} else if v.typ.Signed {
		n.SetInt64(int64(high))
	}
	p.printf(format, n.Add(n.Lsh(n, 64), new(big.Int).SetUint64(low)))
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

func (p *printer) printChars(v value) {
	var data []byte
	for at, n := int64(0), min(v.typ.Count, longestString+1); at < n; at += 8 {
		data = append(data, le.AppendUint64(nil, p.eval(v.word(at, min(n-at, 8))))[:min(n-at, 8)]...)
	}
	text, _, _ := bytes.Cut(data, []byte{0})
	if !p.follow { // a write may be to what lies beyond the first NUL
		text = bytes.TrimRight(data, "\x00")
	}
	p.printText(text, len(text) > longestString)
}

func (p *printer) printContents(c contents, depth int) {
	p.out = append(p.out, c.opening...)
	separator, shown := "", 0
	err := attempt(func() {
		for it := range c.from(0) {
			p.out, separator = append(p.out, separator...), ", "
			if shown == maxElements || len(p.out) > longestLine {
				p.printf("...")
				break
			}
			if it.key != nil {
				p.within(*it.key, depth)
				p.printf(": ")
			} else if c.form == record {
				p.printf("%s=", it.name)
			}
			if c.form == alias {
				p.print(it.value, depth+1)
			} else {
				p.within(it.value, depth)
			}
			shown++
		}
	})
	if err != nil && c.form == alias && c.opening == "" {
		panic(failure{err})
	} else if err != nil {
		p.out = bytes.TrimSuffix(p.out, []byte(", "))
		p.printf("%s<%v>", strings.Repeat(", ", min(shown, 1)), err)
	}
	p.out = append(p.out, c.closing...)
}
