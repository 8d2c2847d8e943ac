package expr

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
)

// memory is all that can be read, and starts at base.
type memory []byte

const base = 0x1000

func (m memory) Peek(a linux.Addr, n int) []byte {
	if a < base || a-base > linux.Addr(len(m)) {
		return nil
	}
	return m[a-base:][:min(n, len(m)-int(a-base))]
}

// compiled compiles in a scope that has registers, and no variables.
func compiled(t *testing.T, text string) (*Value, error) {
	t.Helper()
	e, err := Parse(text)
	if err != nil {
		return nil, err
	}
	scope := &Scope{Modules: []*source.Module{{File: &source.File{}}}, Site: &debuginfo.Site{}}
	return scope.Compile(e)
}

func evaluate(t *testing.T, text string, state *State) (string, error) {
	t.Helper()
	v, err := compiled(t, text)
	if err != nil {
		return "", err
	}
	return v.Text(state)
}

// sampleState has a pointer at base to the 32-bit numbers 7 and -2, which follow it.
func sampleState() *State {
	return &State{
		Mem:  memory(le.AppendUint32(le.AppendUint32(le.AppendUint64(nil, base+8), 7), 1<<32-2)),
		Regs: &linux.Regs{Rax: 5, Rdi: base},
	}
}

func (n *node) String() string {
	if len(n.args) == 0 {
		return n.text
	}
	return "(" + strings.TrimSpace(n.op+" "+n.text) + " " + strings.Trim(fmt.Sprint(n.args), "[]") + ")"
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"a - b - c":          "(- (- a b) c)",
		"a + b * c":          "(+ a (* b c))",
		"a & 1 == 0":         "(== (& a 1) 0)",
		"a || b && !c":       "(|| a (&& b (! c)))",
		"*p->next.x[1]":      "(* (index (member x (member next p)) 1))",
		"s[1:n]":             "(slice s 1 n)",
		"s[1..n]":            "(slice s 1 n)",
		"len(s) + v.size()":  "(+ (len s) (len v))",
		"shop::cart.0":       "(member 0 shop::cart)",
		"(struct node *) &x": "(cast struct node* (& x))",
		"(T) x":              "(cast T x)",
		"(int) -x":           "(cast int (- x))",
		"(a) - x":            "(- a x)",
		"1e-3 - 1":           "(- 1e-3 1)",
	} {
		if e, err := Parse(text); err != nil {
			t.Error(err)
		} else if got := e.root.String(); got != want {
			t.Errorf("%s is %s, want %s", text, got, want)
		}
	}
}

func TestValues(t *testing.T) {
	for text, want := range map[string]string{
		"-7 / 2":                          "-3",
		"-7 % 2":                          "-1",
		"-1 < 1u":                         "false",
		"-1l < 1u":                        "true",
		"2147483647 + 1":                  "-2147483648",
		"2147483647 + 1l":                 "2147483648",
		"-8 >> 1":                         "-4",
		"(unsigned)-8 >> 1":               "2147483644",
		"(u8)255 + (u8)1":                 "256",
		"(short)65535":                    "-1",
		"(int)2.9":                        "2",
		"(double)(u64)-1 > 1e+19":         "true",
		"(float)0.1 == 0.1":               "true",
		"'a' + 1":                         "98",
		"$rax * 2 + 1":                    "11",
		"**(int**)$rdi":                   "7",
		"(*(int**)$rdi)[1]":               "-2",
		"(int*)4104 - (int*)$rdi":         "2",
		"$rax == 0 && *(int*)0":           "false",
		"$rax == 5 || 1 / ($rax - 5) > 0": "true",
	} {
		if got, err := evaluate(t, text, sampleState()); got != want || err != nil {
			t.Errorf("%s is %q, %v; want %s", text, got, err, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "it ends where a name or a number should be",
		"(1":                           "it ends where ) should be",
		"1 2":                          "expected an operator",
		"a = 1":                        "use ==",
		"f(1)":                         "functions cannot be called",
		"0x1g":                         "is not a number",
		strings.Repeat("(", 300) + "1": "too long",
		"$xyz":                         "there is no register $xyz",
		"*$rax":                        "is not a pointer",
		"&1":                           "only what is in memory",
		"1.5 % 2":                      "needs integers",
		`"a" < "b"`:                    "strings can only be compared",
		"1 / 0":                        "division by zero",
		"*(long*)($rdi + 12)":          "cannot read 0x1010",
	} {
		if got, err := evaluate(t, text, sampleState()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s gave %q, %.200v; want an error with %q", text, got, err, want)
		}
	}
}

func TestObjectNamesThePointersThatLeadToIt(t *testing.T) {
	v, err := compiled(t, "(*(int**)$rdi)[1]")
	if err != nil {
		t.Fatal(err)
	}
	o, err := v.Object(*sampleState())
	if err != nil || o.Range != linux.Span(base+12, 4) || !slices.Equal(o.Via, []linux.Range{linux.Span(base, 8)}) {
		t.Errorf("got %+v, %v", o, err)
	}
}

// randomExpr returns an expression over rax and small constants, which invite folding, and its value in Go.
func randomExpr(r *rand.Rand, rax int64, depth int) (string, int64) {
	if depth == 0 {
		if k := r.Int64N(6) - 2; k < 3 {
			return fmt.Sprintf("(%dl)", k), k
		}
		return "$rax", rax
	}
	left, a := randomExpr(r, rax, depth-1)
	right, b := randomExpr(r, rax, r.IntN(depth))
	type outcome struct {
		op    string
		value int64
	}
	choices := []outcome{{"+", a + b}, {"-", a - b}, {"*", a * b}, {"&", a & b}, {"|", a | b}, {"^", a ^ b},
		{"<", int64(bit(a < b))}, {">=", int64(bit(a >= b))}, {"!=", int64(bit(a != b))}, {"&&", int64(bit(a != 0 && b != 0))}}
	if b != 0 {
		choices = append(choices, outcome{"/", a / b}, outcome{"%", a % b})
	}
	if 0 <= b && b < 64 {
		choices = append(choices, outcome{"<<", a << b}, outcome{">>", a >> b})
	}
	c := choices[r.IntN(len(choices))]
	return "(long)(" + left + c.op + " " + right + ")", c.value
}

func TestArithmeticAgreesWithGo(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		rax := int64(r.Uint64()) >> r.IntN(64)
		text, want := randomExpr(r, rax, 4)
		if got, err := evaluate(t, text, &State{Regs: &linux.Regs{Rax: uint64(rax)}}); got != fmt.Sprint(want) || err != nil {
			t.Fatalf("with rax = %d, %s is %q, %v; want %d", rax, text, got, err, want)
		}
	}
}
