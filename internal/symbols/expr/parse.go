package expr

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
)

// Expr is a parsed expression.
type Expr struct {
	Text string
	root *node
}

// node is an operator with its operands, or else a name or a literal.
type node struct {
	op   string
	text string
	args []*node
}

// The nodes that are not spelled as their operators.
const (
	nodeName    = "name"
	nodeLiteral = "literal"
	nodeMember  = "member" // text is the field
	nodeCast    = "cast"   // text is the type
	nodeLength  = "len"
	nodeIndex   = "index"
	nodeSlice   = "slice"
)

var comparisons = []string{"==", "!=", "<", "<=", ">", ">=", "is", "is not"}

// levels lists the binary operators, loosest first. Comparisons bind more loosely than bits, as in Go and Rust.
var levels = [][]string{{"||", "or"}, {"&&", "and"}, comparisons, {"|"}, {"^"}, {"&"}, {"<<", ">>"}, {"+", "-"}, {"*", "/", "%"}}

var (
	nameSyntax    = pattern.Lazy(`^(?:\$\w+|(?:::)?[\pL_][\pL\w]*(?:::[\pL_][\pL\w]*)*)`)
	fieldSyntax   = pattern.Lazy(`^[\pL\w]+`)
	literalSyntax = pattern.Lazy(`^(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|0[xX]\w+|\d\w*(?:\.\d\w*)?)`)
	floatSyntax   = pattern.Lazy(`^\d+(?:\.\d+)?[eE][-+]\d+f?`)
	symbolSyntax  = pattern.Lazy(`^(?:\|\||&&|[=!<>]=|<<|>>|->|\.\.|.)`)
	wordSyntax    = pattern.Lazy(`^(?:and|or|not|is not|is)\b`)
	// A name in brackets is a type if it has a keyword or a star, or if an operand follows.
	castSyntax = pattern.Lazy(`^\(\s*((?:[\w:.]+\s+)*[\w:.]+)([\s*]*)\)\s*(.?)`)
)

type parser struct {
	rest  string
	nodes int
	// python admits its words for operators, and no casts.
	python bool
}

// Name is the expression that is only a name.
func Name(name string) *Expr { return &Expr{name, &node{op: nodeName, text: name}} }

// Parse reads an expression.
func Parse(text string) (*Expr, error) { return ParseAt(debuginfo.Location{}, text) }

// ParseAt reads an expression in the language of a location.
func ParseAt(l debuginfo.Location, text string) (*Expr, error) {
	e, p := &Expr{Text: strings.TrimSpace(text)}, &parser{rest: text, python: l.InPython()}
	if err := attempt(func() {
		e.root = p.binary(0)
		if p.peek() != "" {
			p.unexpected("an operator")
		}
	}); err != nil {
		return nil, fmt.Errorf("cannot understand %q: %w", text, err)
	}
	return e, nil
}

func (p *parser) peek() string {
	p.rest = strings.TrimSpace(p.rest)
	if word := wordSyntax().FindString(p.rest); word != "" && p.python {
		return word
	}
	return symbolSyntax().FindString(p.rest)
}

func (p *parser) take(symbols ...string) string {
	if next := p.peek(); slices.Contains(symbols, next) {
		p.rest = p.rest[len(next):]
		return next
	}
	return ""
}

func (p *parser) match(syntax *regexp.Regexp) string {
	p.peek()
	text := syntax.FindString(p.rest)
	p.rest = p.rest[len(text):]
	return text
}

func (p *parser) expect(symbol string) {
	if p.take(symbol) == "" {
		p.unexpected(symbol)
	}
}

func (p *parser) unexpected(want string) {
	switch p.peek() {
	case "":
		fail("it ends where %s should be", want)
	case "=":
		fail("a recording cannot be changed; to compare, use ==")
	}
	fail("expected %s before %q", want, p.rest)
}

// count keeps the terms of an expression, some of which use an operand twice, to a size that can be walked.
func (p *parser) count() {
	const most = 200
	p.nodes++
	if p.nodes > most {
		fail("it is too long")
	}
}

func (p *parser) binary(level int) *node {
	if level == len(levels) {
		return p.unary()
	}
	if levels[level][0] == comparisons[0] && p.take("not") != "" {
		p.count()
		return &node{op: "!", args: []*node{p.binary(level)}}
	}
	left := p.binary(level + 1)
	for op := p.take(levels[level]...); op != ""; op = p.take(levels[level]...) {
		left = &node{op: op, args: []*node{left, p.binary(level + 1)}}
	}
	return left
}

func (p *parser) unary() *node {
	p.count()
	if op := p.take("-", "!", "~", "*", "&"); op != "" {
		return &node{op: op, args: []*node{p.unary()}}
	}
	if m := castSyntax().FindStringSubmatch(p.rest); m != nil && !p.python && nameSyntax().MatchString(m[1]) && m[3] != "" &&
		(strings.Contains(m[2], "*") || strings.Contains(m[1], " ") || builtin(m[1], 8) != nil && strings.Contains("-*&", m[3]) || fieldSyntax().MatchString(m[3]) || m[3] == "(" || m[3] == "$") {
		p.rest = p.rest[len(m[0])-len(m[3]):]
		return &node{op: nodeCast, text: m[1] + strings.Repeat("*", strings.Count(m[2], "*")), args: []*node{p.unary()}}
	}
	return p.postfix(p.primary())
}

func (p *parser) primary() *node {
	if p.take("(") != "" {
		inner := p.binary(0)
		p.expect(")")
		return inner
	}
	for _, syntax := range []*regexp.Regexp{floatSyntax(), literalSyntax()} {
		if text := p.match(syntax); text != "" {
			literal(text) // so that a bad one is a syntax error
			return &node{op: nodeLiteral, text: text}
		}
	}
	name := p.match(nameSyntax())
	if name == "" {
		p.unexpected("a name or a number")
	}
	if name == "len" && p.peek() == "(" {
		return &node{op: nodeLength, args: []*node{p.primary()}}
	}
	return &node{op: nodeName, text: name}
}

func (p *parser) postfix(n *node) *node {
	for ; ; p.count() {
		switch p.take(".", "->", "[", "(") {
		case "":
			return n
		case "(":
			if n.op != nodeMember || !slices.Contains([]string{"len", "size", "length"}, n.text) || p.take(")") == "" {
				fail("functions cannot be called, except len(x) and x.size()")
			}
			n = &node{op: nodeLength, args: n.args}
		case "[":
			n = &node{op: nodeIndex, args: []*node{n, p.binary(0)}}
			if p.take(":", "..") != "" {
				n.op, n.args = nodeSlice, append(n.args, p.binary(0))
			}
			p.expect("]")
		default:
			n = &node{op: nodeMember, text: p.match(fieldSyntax()), args: []*node{n}}
			if n.text == "" {
				p.unexpected("a field")
			}
		}
	}
}
