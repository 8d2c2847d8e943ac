package query

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// calls watches a local variable in each call that is in progress.
type calls struct {
	*watcher
	live    []*call
	returns []session.Trap
	space   trace.SpaceID
	begun   bool
	dropped int
}

// call is one frame that holds the variable.
type call struct {
	object   expr.Object
	tid      trace.Tid
	cfa      linux.Addr
	function source.Symbol
	store    *timeline.Store
	// A goroutine's stack moves when it grows. g is its descriptor, and top watches the end of its stack there.
	g   uint64
	top *timeline.Store
}

// goStackTop locates stack.hi in a runtime.g, which the runtime keeps fixed for cgo.
func goStackTop(arch linux.Arch, g uint64) linux.Range {
	return linux.Span(linux.Addr(g+arch.Word()), arch.Word())
}

// begin starts to watch the variable in t's innermost frame.
func (cs *calls) begin(o expr.Object, t *replay.Thread) {
	cs.begun = true
	for _, c := range slices.Clone(cs.live) {
		if !cs.inProgress(c, t) {
			cs.end(c)
		} else if c.object.Range == o.Range {
			return
		}
	}
	c := &call{object: o, tid: t.Tid}
	c.function, _ = cs.Program().SymbolAt(t.Regs.PC())
	var returnTo linux.Addr
	c.cfa, returnTo = callerOf(cs.Sweep, t)
	needs := 1
	if _, ok := goStack(cs.Sweep, t); ok {
		c.g, needs = source.Goroutine(cs.Space(), &t.Regs), 2
	}
	if len(cs.Stores)+needs > timeline.MaxStores {
		cs.dropped++
		return
	}
	cs.live = append(cs.live, c)
	cs.watch(c)
	if arch := cs.Space().Arch; c.g != 0 {
		c.top = &timeline.Store{Range: goStackTop(arch, c.g), Written: func(w timeline.Write) error {
			moved := linux.Addr(arch.Get(w.New, 0) - arch.Get(w.Old, 0))
			cs.unwatch(c.store)
			c.cfa, c.object.Range = c.cfa+moved, linux.Span(c.object.Start+moved, c.object.Len())
			cs.watch(c)
			return nil
		}}
		cs.Stores = append(cs.Stores, c.top)
	}
	if returnTo != 0 && !slices.ContainsFunc(cs.returns, func(t session.Trap) bool { return t.Addr == returnTo }) {
		cs.returns = append(cs.returns, session.Trap{Addr: returnTo, Visited: cs.returned})
		cs.SetTraps(cs, cs.returns)
	}
}

func (cs *calls) watch(c *call) {
	c.store = &timeline.Store{Range: c.object.Range, Written: func(w timeline.Write) error {
		if !cs.inProgress(c, cs.Thread(w.Tid)) {
			cs.end(c)
			return nil
		}
		return cs.report(cs.describe(&c.object, w))
	}}
	cs.Stores = append(cs.Stores, c.store)
}

func (cs *calls) unwatch(stores ...*timeline.Store) {
	cs.Stores = slices.DeleteFunc(slices.Clone(cs.Stores), func(st *timeline.Store) bool { return slices.Contains(stores, st) })
}

func (cs *calls) end(c *call) {
	cs.unwatch(c.store, c.top)
	cs.live = slices.DeleteFunc(cs.live, func(other *call) bool { return other == c })
}

func (cs *calls) returned(t *replay.Thread, _ timeline.Position) error {
	for _, c := range slices.Clone(cs.live) {
		if c.cfa == linux.Addr(t.Regs.Rsp) || c.cfa == linux.Addr(poppedResult(t)) {
			cs.end(c)
		}
	}
	return nil
}

// inProgress looks for a call on its stack, since a longjmp, an exception or a tail call ends it with no return.
func (cs *calls) inProgress(c *call, running *replay.Thread) bool {
	owner := cs.Thread(c.tid)
	if c.g != 0 {
		owner = running
		if running == nil || source.Goroutine(cs.Space(), &running.Regs) != c.g {
			return true
		}
	}
	if owner == nil {
		return false
	}
	for a := range cs.Program().Activations(cs.Space(), source.RegistersOf(&owner.Regs)) {
		if a.Lost != "" || c.cfa == 0 {
			return true // The stack cannot be unwound, so the call is taken to go on.
		}
		if a.CFA == c.cfa {
			now, _ := cs.Program().SymbolAt(a.At)
			return now.Name == c.function.Name || now.Name == c.function.Name+".cold"
		}
	}
	return false
}

// restore sets the breakpoints on return addresses again after the code has changed, unless theirs is unmapped.
func (cs *calls) restore() {
	if space := cs.Space().ID; space != cs.space {
		cs.space, cs.live, cs.returns = space, nil, nil
	}
	cs.returns = slices.DeleteFunc(cs.returns, func(t session.Trap) bool { return !cs.Program().Executable(t.Addr) })
	cs.SetTraps(cs, cs.returns)
}
