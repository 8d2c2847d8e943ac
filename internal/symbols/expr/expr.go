// Package expr evaluates expressions over a program's variables, in one syntax
// for C, C++, Rust and Go. An expression is compiled once for an instruction,
// where each variable has one place, into terms over registers and memory.
//
// Inside the package a mistake is a panic with a failure, which each exported
// function turns into an error. Any other panic is a damaged file.
package expr

import (
	"errors"
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
)

type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// attempt returns the failure of do, if any.
func attempt(do func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	do()
	return nil
}

// Scope is where an expression's names are looked up.
type Scope struct {
	Catalog debuginfo.Catalog
	// Modules begins with the executable.
	Modules []*source.Module
	// Module and Site are nil if only globals can be named.
	Module *source.Module
	Site   *debuginfo.Site
	// Nested admits the variables of blocks that have yet to begin.
	Nested bool
	// ExecutableFirst prefers the executable's globals to the site's, for a site in a library that the user did not choose.
	ExecutableFirst bool
	// Hex shows integers in hexadecimal.
	Hex bool
	// Returns admits Result. An expression that names it is evaluated just after the site's function has returned.
	Returns bool

	keeper *keeper // is set for such an expression
}

func (s *Scope) arch() linux.Arch { return s.Modules[0].Arch() }

func (s *Scope) word() int64 { return int64(s.arch().Word()) }

// pointerTo is the type of a pointer in the program's memory.
func (s *Scope) pointerTo(t *debuginfo.Type) *debuginfo.Type {
	p := debuginfo.PointerTo(t)
	p.Size = s.word()
	return p
}

func (s *Scope) guard(do func()) (err error) {
	file := s.Modules[0].File
	if s.Module != nil {
		file = s.Module.File
	}
	if damage := file.Guard(func() error {
		err = attempt(do)
		return nil
	}); damage != nil {
		return damage
	}
	return err
}

// Value is a compiled expression.
type Value struct {
	scope *Scope
	value
}

// Compile resolves an expression's names.
func (s *Scope) Compile(e *Expr) (*Value, error) {
	s = s.forExpr(e)
	v := &Value{scope: s}
	return v, s.guard(func() { v.value = s.compile(e.root) })
}

// Text shows the value, or says why that cannot be done.
func (v *Value) Text(state *State) (text string, err error) {
	p := printer{reader: v.reader(state)}
	err = v.scope.guard(func() { p.print(v.value, 0) })
	return string(p.out), err
}

// Integer evaluates a whole number.
func (v *Value) Integer(state *State) (n uint64, err error) {
	err = v.scope.guard(func() { n = state.eval(v.whole()) })
	return n, err
}

// Condition is a compiled test.
type Condition struct {
	scope *Scope
	test  *term
}

// CompileCondition compiles an expression that holds if it is not zero.
func (s *Scope) CompileCondition(e *Expr) (*Condition, error) {
	s = s.forExpr(e)
	c := &Condition{scope: s}
	return c, s.guard(func() { c.test = s.compile(e.root).truth() })
}

// Holds evaluates the condition.
func (c *Condition) Holds(state *State) (holds bool, err error) {
	err = c.scope.guard(func() { holds = state.eval(c.test) != 0 })
	return holds, err
}

// Code compiles the condition for a probe at pc. It stops the thread where the condition holds, and where only Holds can tell.
func (c *Condition) Code(pc linux.Addr) []byte {
	return bytecode.Compile(pc, [][]byte{c.Bytecode()})
}

// Bytecode is what Code compiles.
func (c *Condition) Bytecode() []byte { return append(c.test.emit(nil), bytecode.End) }

// Object is a value in memory.
type Object struct {
	linux.Range
	// Via lists the memory that was read to compute its address.
	Via []linux.Range
	// Local says that it is in the frame of the scope's function.
	Local bool

	of *Value
}

// Addressable returns an error unless the value is in memory.
func (v *Value) Addressable() error {
	switch {
	case v.late != nil:
		return errors.New("its type is known only as the program runs; cast its address to a pointer")
	case v.addr != nil && v.typ.Size == 0:
		return errors.New("its size is not known; name an element, or give --size")
	case v.addr != nil:
		return nil
	case !v.variable:
		return errors.New("it is a value, not a place in memory")
	case !slices.ContainsFunc(v.parts, func(p part) bool { return p.bits != optimisedOut }):
		return errors.New("it is optimised out; build without optimisation, and record again")
	}
	return errors.New(`the compiler keeps it out of memory; use "reprise log", or build without optimisation`)
}

// PerThread reports whether an addressable value is thread-local.
func (v *Value) PerThread() bool { return v.addr.uses(v.scope.threadPointer().op) }

// Size is the value's size in bytes.
func (v *Value) Size() int64 {
	if v.bits > 0 {
		return (v.bit + v.bits + 7) / 8
	}
	return v.typ.Size
}

// Object finds an addressable value. Via is set even if that fails.
func (v *Value) Object(state State) (o Object, err error) {
	o = Object{Local: v.local, of: v}
	state.loaded = func(r linux.Range) { o.Via = append(o.Via, r) }
	err = v.scope.guard(func() { o.Range = linux.Span(linux.Addr(state.eval(v.addr)), uint64(v.Size())) })
	return o, err
}

// Resized returns so many bytes at the value's address.
func (v *Value) Resized(size int64) *Value {
	out := *v
	out.typ, out.bits = untyped(size), 0
	return &out
}

// Pointee returns what a computed address, such as 0x4010 or &x, leads to. With no type, that is a word.
func (v *Value) Pointee() (*Value, bool) {
	if v.variable || v.typ.Kind != debuginfo.Pointer && v.typ.Kind != debuginfo.Integer {
		return nil, false
	}
	target := &Value{scope: v.scope, value: value{typ: untyped(v.scope.word()), addr: v.scalar(), variable: true, local: v.local}}
	if v.typ.Kind == debuginfo.Pointer {
		_ = v.scope.guard(func() { // with damage, it stays untyped
			if t := v.typ.Elem(); t.Size > 0 {
				target.typ = t
			}
		})
	}
	return target, true
}
