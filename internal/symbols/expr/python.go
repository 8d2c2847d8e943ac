package expr

import (
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise-dev/reprise/internal/symbols/python"
)

// InPython shows the expression's value in a Python frame.
func (e *Expr) InPython(f python.Frame, hex bool) (text string, err error) {
	err = python.Try(func() { text = python.Repr(e.root.interpret(f), hex) })
	return text, err
}

// HoldsInPython tests a condition in a Python frame.
func (e *Expr) HoldsInPython(f python.Frame) (holds bool, err error) {
	err = python.Try(func() { holds = isTrue(e.root.interpret(f)) })
	return holds, err
}

// interpret returns a python.Object, or a value as from its Plain.
func (n *node) interpret(f python.Frame) any {
	switch n.op {
	case nodeLiteral:
		return pythonLiteral(n.text)
	case nodeName:
		if v, ok := map[string]any{"None": python.None{}, "True": true, "False": false}[n.text]; ok {
			return v
		}
		return f.Lookup(n.text)
	}
	a := n.args[0].interpret(f)
	o, isObject := a.(python.Object)
	switch and, or := n.op == "&&" || n.op == "and", n.op == "||" || n.op == "or"; {
	case and && !isTrue(a), or && isTrue(a):
		return a
	case and, or:
		return n.args[1].interpret(f)
	case n.op == "!":
		return !isTrue(a)
	case n.op == "-" && len(n.args) == 1:
		return arithmetic("-", new(big.Int), plain(a))
	case n.op == nodeMember && isObject:
		return o.Attribute(n.text)
	case n.op == nodeIndex && isObject:
		return o.Item(plain(n.args[1].interpret(f)))
	case n.op == nodeLength && isObject:
		if length, ok := o.Len(); ok {
			return big.NewInt(length)
		}
		python.Fail("the length of %s is not known", o.TypeName())
	case slices.Contains(comparisons, n.op) && slices.Contains(comparisons, n.args[0].op):
		python.Fail(`comparisons cannot be chained; join them with "and"`)
	case slices.Contains(comparisons, n.op):
		return compare(n.op, a, n.args[1].interpret(f))
	case len(n.args) == 2 && n.op != nodeIndex:
		return arithmetic(n.op, plain(a), plain(n.args[1].interpret(f)))
	}
	python.Fail("%s cannot be used so in Python", n.op)
	return nil
}

func pythonLiteral(text string) any {
	if text[0] == '"' || text[0] == '\'' {
		s, _ := unquote(text) // The parser has checked it.
		return s
	} else if n, ok := new(big.Int).SetString(text, 0); ok {
		return n
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil {
		python.Fail("%s is not a number", text)
	}
	return x
}

// unquote reads a string in either kind of quotes.
func unquote(text string) (string, bool) {
	var out []rune
	for rest := text[1 : len(text)-1]; rest != ""; {
		r, _, tail, err := strconv.UnquoteChar(rest, text[0])
		if err != nil {
			return "", false
		}
		out, rest = append(out, r), tail
	}
	return string(out), true
}

func plain(v any) any {
	if o, ok := v.(python.Object); ok {
		return o.Plain()
	}
	return v
}

func isTrue(v any) bool {
	switch v := plain(v).(type) {
	case python.None:
		return false
	case string:
		return v != ""
	case python.Object:
		length, known := v.Len()
		if !known && v.Defines("__bool__", "__len__") {
			python.Fail("the truth of %s is computed", v.TypeName())
		}
		return !known || length > 0
	default:
		return python.Number(v) == nil || python.Number(v).Sign() != 0
	}
}

func compare(op string, a, b any) bool {
	_, isObject := a.(python.Object)
	_, bothAre := b.(python.Object)
	if strings.HasPrefix(op, "is") && isObject && bothAre {
		return (a == b) == (op == "is")
	}
	a, b = plain(a), plain(b)
	_, isBool := a.(bool)
	_, otherIsBool := b.(bool)
	x, y, order := python.Number(a), python.Number(b), 0
	s, isText := a.(string)
	t, bothText := b.(string)
	switch {
	case op == "is" || op == "is not":
		return (python.Equal(a, b) && isBool == otherIsBool) == (op == "is")
	case op == "==" || op == "!=":
		if o, ok := a.(python.Object); ok && a != b && b != (python.None{}) && o.Defines("__eq__") {
			python.Fail("the equality of %s is computed", o.TypeName())
		}
		return python.Equal(a, b) == (op == "==")
	case x != nil && y != nil:
		order = x.Cmp(y)
	case isText && bothText:
		order = strings.Compare(s, t)
	default:
		python.Fail("only numbers and strings can be ordered")
	}
	return order == 0 && strings.HasSuffix(op, "=") || order < 0 && op[0] == '<' || order > 0 && op[0] == '>'
}

func arithmetic(op string, a, b any) any {
	x, y := python.Number(a), python.Number(b)
	if x == nil || y == nil {
		python.Fail("%s needs numbers", op)
	} else if y.Sign() == 0 && (op == "/" || op == "%") {
		python.Fail("division by zero")
	}
	_, isFloat := a.(float64)
	if _, otherIs := b.(float64); isFloat || otherIs || op == "/" {
		u, _ := x.Float64()
		v, _ := y.Float64()
		remainder := math.Mod(u, v)
		if remainder*v < 0 {
			remainder += v
		}
		if result, ok := map[string]float64{"+": u + v, "-": u - v, "*": u * v, "/": u / v, "%": remainder}[op]; ok {
			return result
		}
		python.Fail("%s needs integers", op)
	}
	i, _ := x.Int(nil)
	j, _ := y.Int(nil)
	do, ok := map[string]func(_, _ *big.Int) *big.Int{"+": i.Add, "-": i.Sub, "*": i.Mul, "%": i.Mod, "&": i.And, "|": i.Or, "^": i.Xor}[op]
	if !ok {
		python.Fail("%s cannot be used so in Python", op)
	}
	if do(i, j); op == "%" && j.Sign() < 0 && i.Sign() != 0 { // A remainder has the divisor's sign.
		i.Add(i, j)
	}
	return i
}
