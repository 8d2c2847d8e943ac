package python

import (
	"fmt"
	"iter"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A value takes one line, so "..." stands for what is beyond these.
const (
	longestString = 200
	maxElements   = 64
	deepestShown  = 6
	longestLine   = 2000
)

// Repr shows an object, or a value as from Plain, much as Python's repr would without running any code.
func Repr(v any, hex bool) string {
	r := &printer{hex: hex}
	r.print(v)
	return r.String()
}

type printer struct {
	strings.Builder
	hex   bool
	outer []Object
}

func (r *printer) printf(format string, args ...any) { fmt.Fprintf(r, format, args...) }

func (r *printer) print(v any) {
	switch v := v.(type) {
	case None:
		r.printf("None")
	case bool:
		r.printf("%s", map[bool]string{false: "False", true: "True"}[v])
	case *big.Int:
		r.printf(map[bool]string{false: "%d", true: "%#x"}[r.hex], v)
	case float64:
		r.printf("%s", formatFloat(v))
	case string:
		r.quote([]rune(v), false)
	case Object:
		if len(r.outer) > deepestShown || slices.Contains(r.outer, v) {
			r.printf("...")
			return
		}
		r.outer = append(r.outer, v)
		r.object(v)
		r.outer = r.outer[:len(r.outer)-1]
	}
}

func formatFloat(x float64) string {
	text := strconv.FormatFloat(x, 'f', -1, 64)
	switch size := math.Abs(x); {
	case math.IsNaN(x) || math.IsInf(x, 0):
		return strings.TrimPrefix(strings.ToLower(text), "+")
	case size >= 1e16 || size < 1e-4 && size > 0:
		return strconv.FormatFloat(x, 'e', -1, 64)
	case !strings.Contains(text, "."):
		return text + ".0"
	}
	return text
}

func (r *printer) quote(text []rune, isBytes bool) {
	mark := '\''
	if slices.Contains(text, '\'') && !slices.Contains(text, '"') {
		mark = '"'
	}
	r.WriteRune(mark)
	for _, c := range text[:min(len(text), longestString)] {
		switch i := strings.IndexRune("\n\r\t", c); {
		case c == mark || c == '\\':
			r.printf(`\%c`, c)
		case i >= 0:
			r.printf(`\%c`, "nrt"[i])
		case unicode.IsPrint(c) && (c < 0x80 || !isBytes):
			r.WriteRune(c)
		case c <= 0xff:
			r.printf(`\x%02x`, c)
		case c <= 0xffff:
			r.printf(`\u%04x`, c)
		default:
			r.printf(`\U%08x`, c)
		}
	}
	if r.WriteRune(mark); len(text) > longestString {
		r.printf("...")
	}
}

// list prints items, and before each that has a key, that and a separator.
func (r *printer) list(opening, separator, closing string, items iter.Seq2[Object, Object]) {
	r.WriteString(opening)
	n := 0
	for key, value := range items {
		if n++; n > 1 {
			r.WriteString(", ")
		}
		if n > maxElements || r.Len() > longestLine {
			r.WriteString("...")
			break
		}
		if separator == "=" {
			r.WriteString(key.text(longestString))
		} else if separator != "" {
			r.print(key)
		}
		r.WriteString(separator)
		r.print(value)
	}
	r.WriteString(closing)
}

func (r *printer) elements(opening, closing string, o Object) {
	r.list(opening, "", closing, func(yield func(_, _ Object) bool) {
		o.elements()(func(e Object) bool { return yield(e, e) })
	})
}

func (r *printer) object(o Object) {
	const functionName = 40
	name := o.TypeName()
	switch {
	case o.is(flagType):
		r.printf("<class '%s'>", o.className())
	case name == "function":
		r.printf("<function %s>", o.field(functionName).text(longestString))
	case name == "module":
		r.printf("<module %s>", Repr(o.Attribute("__name__"), false))
	case o.is(flagException):
		r.elements(name+"(", ")", o.field(exceptionArguments))
	case o.is(flagTuple) && name != "tuple":
		r.elements(name+"(", ")", o)
	case slices.Contains([]string{"NoneType", "bool", "int", "float", "str", "bytes", "list", "tuple", "dict"}, name) || name == "set" && o.p.word(o.addr+setUsed) > 0:
		r.builtin(o)
	case o.is(flagInt|flagList|flagBytes|flagString|flagDict) || o.derives("float", "set", "frozenset", "bytearray"):
		r.printf("%s(", name[strings.LastIndexByte(name, '.')+1:])
		r.builtin(o)
		r.printf(")")
	default:
		for range o.attributes {
			r.list(name+"(", "=", ")", o.attributes)
			return
		}
		r.printf("<%s object at %#x>", name, o.addr)
	}
}

// builtin prints what a built-in type holds, of which the object's may be derived.
func (r *printer) builtin(o Object) {
	const arrayData = 40
	switch n, _ := o.Len(); {
	case o.is(flagString):
		r.quote(o.runes(longestString+1), false)
	case o.is(flagBytes) || o.derives("bytearray"):
		data, text := o.addr+bytesData, []rune{}
		if !o.is(flagBytes) {
			data = o.p.word(o.addr + arrayData)
		}
		for i := range uint64(min(n, longestString+1)) {
			text = append(text, rune(o.p.byte(data+i)))
		}
		r.printf("b")
		r.quote(text, true)
	case o.is(flagList):
		r.elements("[", "]", o)
	case o.is(flagTuple) && n == 1:
		r.elements("(", ",)", o)
	case o.is(flagTuple):
		r.elements("(", ")", o)
	case o.is(flagDict):
		r.list("{", ": ", "}", o.entries())
	case o.derives("set", "frozenset"):
		if n > 0 {
			r.elements("{", "}", o)
		}
	case o.Plain() != any(o):
		r.print(o.Plain())
	default: // A class has taken the name of a built-in one.
		r.printf("<%s object at %#x>", o.TypeName(), o.addr)
	}
}

// Message is str(e), for an exception that does not compute its own.
func (e Exception) Message() string {
	arguments := e.field(exceptionArguments)
	switch {
	case arguments.size() == 0:
		return ""
	case arguments.size() > 1:
		return Repr(arguments, false)
	case arguments.element(0).is(flagString) && !e.derives("KeyError"):
		return arguments.element(0).text(longestLine)
	}
	return Repr(arguments.element(0), false)
}
