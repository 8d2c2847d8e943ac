package expr

import (
	"slices"
)

// Result is the name of what a function returns.
const Result = "$return"

// NamesResult reports whether the expression can be evaluated only when its function has returned.
func (e *Expr) NamesResult() bool { return e != nil && e.root.names(Result) }

func (n *node) names(name string) bool {
	return n.op == nodeName && n.text == name || slices.ContainsFunc(n.args, func(arg *node) bool { return arg.names(name) })
}

// Kept is what an expression that names a result needs from the start of the call, whose variables are gone by then.
type Kept []keptWord

type keptWord struct {
	bits uint64
	err  error
}

// keeper lists the terms whose values make up a Kept.
type keeper struct{ terms []*term }

// forExpr returns the scope in which an expression is compiled.
func (s *Scope) forExpr(e *Expr) *Scope {
	if !s.Returns || !e.NamesResult() {
		return s
	}
	own := *s
	own.keeper = &keeper{}
	return &own
}

// kept returns a variable of the function as it was at the start of the call.
func (k *keeper) kept(v value) value {
	if k == nil {
		return v
	}
	keep := func(t *term) *term {
		i := len(k.terms)
		k.terms = append(k.terms, t)
		return calling(func(s *State) uint64 {
			if s.Kept[i].err != nil {
				panic(failure{s.Kept[i].err})
			}
			return s.Kept[i].bits
		})
	}
	if v.addr != nil && !v.local {
		v.addr = keep(v.addr)
		return v
	}
	v.parts, v.addr = v.words(), nil
	for i, p := range v.parts {
		v.parts[i].bits = keep(p.bits)
	}
	return v
}

func (s *Scope) keep(state *State) (kept Kept) {
	if s.keeper == nil {
		return nil
	}
	for _, t := range s.keeper.terms {
		var word keptWord
		word.err = s.guard(func() { word.bits = state.eval(t) })
		kept = append(kept, word)
	}
	return kept
}

// Keep reads what the value needs at the start of a call. State.Kept must have that at the return.
func (v *Value) Keep(state *State) Kept { return v.scope.keep(state) }

// Keep is as for a Value.
func (c *Condition) Keep(state *State) Kept { return c.scope.keep(state) }

// goroutine is the ID of the goroutine that the thread runs, even while it is on the system's stack, or else 0.
func (s *Scope) goroutine() value {
	for _, m := range s.Modules {
		x := s.Catalog.Of(m.File)
		if !m.IsGo() || x.TypeNamed("runtime.g") == nil {
			continue
		}
		slot := s.threadPointer().plus(-s.word())
		if symbol, ok := x.ThreadLocal("runtime.tlsg"); ok {
			slot = s.threadBlock(m).plus(int64(symbol.Value))
		}
		g := stored(s.pointerTo(x.TypeNamed("runtime.g")), slot)
		current := g.member("m").member("curg")
		return number(longType, both(g.scalar(), both(current.scalar(), current.member("goid").scalar())))
	}
	fail("only a Go program with debug information has $goroutine")
	return value{}
}
