package session

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// Breakpoint is a location, with a condition if If is not nil.
type Breakpoint struct {
	debuginfo.Location
	If *expr.Expr
}

// Tracepoint keeps a breakpoint, and the expressions to evaluate there, on the code that a sweep has loaded.
type Tracepoint struct {
	*Sweep
	Breakpoint
	Exprs []*expr.Expr
	// Nested admits the variables of inner blocks.
	Nested bool
	// Hex shows integers in hexadecimal. Returns says that the values are wanted when the call returns; see Begin.
	Hex, Returns bool
	// Accept, if set, may replace or refuse a compiled expression.
	Accept func(*expr.Value) (*expr.Value, error)
	// Hit is called whenever a thread reaches the location and the condition holds.
	Hit func(*Instance, *replay.Thread, timeline.Position) error
	// Notify receives remarks that are not results.
	Notify func(message string)

	undecided
	everywhere bool // The location is only in files without debug information of their own.
	sites      map[*source.File][]debuginfo.Site
	placed     []*Instance
}

// Instance is one of the instructions that a location stands for, with the expressions as compiled there.
type Instance struct {
	Addr     linux.Addr
	At       *debuginfo.Site
	Module   *source.Module
	Compiled []*expr.Value
	Errs     []error // There is one for each expression, and then one for the condition.

	space     trace.SpaceID
	condition *expr.Condition
	goroutine *expr.Value
	traps     []Trap
	looping   map[trace.Tid]bool // These threads are about to jump back to the site.
}

// Goroutine returns the ID of the goroutine that a thread runs, or 0.
func (in *Instance) Goroutine(state *expr.State) (id uint64) {
	if in.goroutine != nil {
		id, _ = in.goroutine.Integer(state) // Early in a thread's life there is none.
	}
	return id
}

// undecided counts the passes at which a condition could not be evaluated.
type undecided struct {
	passes int
	first  error
}

func (u *undecided) decide(holds bool, err error) bool {
	if err != nil {
		u.passes, u.first = u.passes+1, cmp.Or(u.first, err)
	}
	return holds && err == nil
}

func (u *undecided) tell(notify func(string)) {
	if u.passes == 1 {
		notify(fmt.Sprintf("the condition could not be evaluated at 1 pass, left out here: %v", u.first))
	} else if u.passes > 1 {
		notify(fmt.Sprintf("the condition could not be evaluated at %d passes, left out here: %v", u.passes, u.first))
	}
}

// Finish says what the results have left out.
func (p *Tracepoint) Finish() error {
	p.tell(p.Notify)
	return nil
}

// Resolve finds the location and checks the expressions, before anything is replayed.
func (p *Tracepoint) Resolve() error {
	p.sites = map[*source.File][]debuginfo.Site{}
	if p.Addr != 0 {
		return nil // Only the replay shows which file holds an address.
	}
	files, sites := p.executables, p.sitesIn(p.executables...)
	if len(sites) == 0 {
		var err error
		if files, err = p.allFiles(); err != nil {
			return err
		}
		sites = p.sitesIn(files...)
		if len(sites) == 0 {
			p.everywhere = true
			sites = p.sitesIn(files...)
		}
	}
	if len(sites) == 0 {
		return p.notFound(files)
	}
	if err := sites[0].Err(); err != nil {
		return err
	}
	if p.Returns {
		all := len(sites)
		if sites = slices.DeleteFunc(sites, func(s debuginfo.Site) bool { return s.Inlined() }); len(sites) == 0 {
			return errors.New("every copy of the function is inlined, and has no return; log a line of its caller, or build with -fno-inline")
		} else if len(sites) < all {
			p.Notify(fmt.Sprintf("of the %d copies of %s, only %d can be seen to return, since the compiler has inlined the others", all, sites[0].Function, len(sites)))
		}
	}
	if first := sites[0]; first.Unit == nil {
		p.Notify(first.HowToGetMore())
	} else if p.Line != 0 && first.Line != p.Line {
		p.Notify(fmt.Sprintf("%s:%d has no statement of its own; using line %d", path.Base(first.Path), p.Line, first.Line))
	}
	return p.Precompile(func(modules []*source.Module) error {
		var list []*Instance
		for i := range sites {
			list = append(list, p.compile(modules, &source.Module{File: sites[i].File}, &sites[i]))
		}
		return failedEverywhere(list)
	})
}

func (p *Tracepoint) notFound(files []*source.File) error {
	var indexes []*debuginfo.Index
	for _, f := range files {
		if x := p.Catalog.Of(f); x.HasOwn() || slices.Contains(p.executables, f) {
			indexes = append(indexes, x)
		}
	}
	err := debuginfo.NotFound(p.Location, indexes)
	if len(p.Trace.Processes) > 1 {
		return fmt.Errorf("%w (-p chooses another process)", err)
	}
	return err
}

// failedEverywhere returns the error of an expression that compiles at none of the instances.
func failedEverywhere(list []*Instance) error {
	for i, err := range list[0].Errs {
		if !slices.ContainsFunc(list, func(in *Instance) bool { return in.Errs[i] == nil || errors.Is(in.Errs[i], expr.ErrNoResult) }) {
			return err
		}
	}
	return nil
}

// sitesIn leaves system libraries out unless it must, since their debug information is large.
func (p *Tracepoint) sitesIn(files ...*source.File) (all []debuginfo.Site) {
	for _, f := range files {
		x := p.Catalog.Of(f)
		if _, done := p.sites[f]; !done && f.ELF != nil && (p.everywhere || x.HasOwn() || slices.Contains(p.executables, f)) {
			p.sites[f] = nil
			f.Try(func() { p.sites[f] = x.Sites(p.Location) })
		}
		all = append(all, p.sites[f]...)
	}
	return all
}

func (p *Tracepoint) compile(modules []*source.Module, m *source.Module, at *debuginfo.Site) *Instance {
	in := &Instance{Addr: linux.Addr(at.Addr + m.Bias), At: at, Module: m, looping: map[trace.Tid]bool{}}
	scope := &expr.Scope{Catalog: p.Catalog, Modules: modules, Module: m, Site: at, Nested: p.Nested, Hex: p.Hex, Returns: p.Returns}
	for _, e := range p.Exprs {
		v, err := scope.Compile(e)
		if err == nil && p.Accept != nil {
			v, err = p.Accept(v)
		}
		in.Compiled, in.Errs = append(in.Compiled, v), append(in.Errs, err)
	}
	if p.If != nil {
		var err error
		in.condition, err = scope.CompileCondition(p.If)
		in.Errs = append(in.Errs, err)
	}
	return in
}

// arm makes an instance's traps. A jump changes no variable, so the site's own test holds at one that leads there.
func (p *Tracepoint) arm(in *Instance) {
	var tests [][]byte
	if p.If != nil && !p.If.NamesResult() && in.Errs[len(in.Errs)-1] == nil {
		tests = [][]byte{in.condition.Bytecode()}
	}
	in.traps = []Trap{{in.Addr, tests, func(t *replay.Thread, at timeline.Position) error { return p.visited(in, t, at) }}}
	for _, jump := range in.At.Loops {
		in.traps = append(in.traps, Trap{linux.Addr(jump.Addr + in.Module.Bias), tests, func(t *replay.Thread, _ timeline.Position) error {
			if insn.Jumps(jump.Code, &t.Regs) {
				holds, err := p.holds(in, t)
				in.looping[t.Tid] = holds || err != nil // Otherwise the thread may not stop at the site.
			}
			return nil
		}})
	}
	if in.Module.IsGo() {
		if id, err := (&expr.Scope{Catalog: p.Catalog, Modules: p.Modules}).Compile(expr.Name("$goroutine")); err == nil {
			in.goroutine = id
		}
	}
}

// Update sets the breakpoint in the modules that are loaded. An expression that did not compile is tried again.
func (p *Tracepoint) Update() error {
	old, space := p.placed, p.Space().ID
	p.placed = nil
	var traps []Trap
	for _, m := range p.Modules {
		sites := p.sites[m.File]
		if p.Addr == 0 {
			sites = p.sitesIn(m.File)
		} else if m.Contains(linux.Addr(p.Addr)) && p.Program().Executable(linux.Addr(p.Addr)) {
			sites = []debuginfo.Site{p.Catalog.Of(m.File).SiteAt(p.Addr - m.Bias)}
		}
		for i := range sites {
			if p.Returns && sites[i].Inlined() {
				continue
			}
			j := slices.IndexFunc(old, func(in *Instance) bool {
				return in.space == space && in.Module.File == m.File && in.Addr == linux.Addr(sites[i].Addr+m.Bias) && errors.Join(in.Errs...) == nil
			})
			var in *Instance
			if j >= 0 {
				in = old[j]
			} else {
				in = p.compile(p.Modules, m, &sites[i])
				in.space = space
				p.arm(in)
			}
			p.placed, traps = append(p.placed, in), append(traps, in.traps...)
		}
	}
	p.SetTraps(p, traps)
	return nil
}

// holds tests the condition, unless that waits for a result.
func (p *Tracepoint) holds(in *Instance, t *replay.Thread) (bool, error) {
	switch {
	case p.If == nil:
		return true, nil
	case in.Errs[len(in.Errs)-1] != nil:
		return false, in.Errs[len(in.Errs)-1]
	case p.If.NamesResult():
		return true, nil
	}
	return in.condition.Holds(p.State(t))
}

func (p *Tracepoint) visited(in *Instance, t *replay.Thread, at timeline.Position) error {
	if p.Addr != 0 {
		if err := failedEverywhere([]*Instance{in}); err != nil {
			return err
		}
	}
	if in.looping[t.Tid] {
		delete(in.looping, t.Tid)
		return nil
	}
	if !p.decide(p.holds(in, t)) {
		return nil
	}
	return p.Hit(in, t, at)
}

// Value is an expression's value, or why it has none.
type Value struct {
	Expr  string `json:"expr"`
	Text  string `json:"value,omitempty"`
	Error string `json:"error,omitempty"`
}

func valueOf(e, text string, err error) Value {
	if err != nil {
		return Value{Expr: e, Error: err.Error()}
	}
	return Value{Expr: e, Text: text}
}

func (p *Tracepoint) value(in *Instance, i int, state *expr.State) Value {
	text, err := "", in.Errs[i]
	if _, unknown := errors.AsType[*expr.Unknown](err); unknown {
		err = errors.New("not in scope")
	} else if err == nil {
		text, err = in.Compiled[i].Text(state)
	}
	return valueOf(p.Exprs[i].Text, text, err)
}

// Values evaluates a tracepoint's expressions in a thread that has hit it. The list is never nil.
func (p *Tracepoint) Values(at *Instance, t *replay.Thread) []Value {
	values := make([]Value, len(p.Exprs))
	for i := range p.Exprs {
		values[i] = p.value(at, i, p.State(t))
	}
	return values
}

// Begin is Values for a tracepoint with Returns. It evaluates what does not name the result. When the
// call has returned, finish evaluates the rest, and says whether a condition on the result holds.
func (p *Tracepoint) Begin(at *Instance, t *replay.Thread) (finish func(*replay.Thread) ([]Value, bool)) {
	early, kept := make([]Value, len(p.Exprs)), make([]expr.Kept, len(p.Exprs)+1)
	for i, e := range p.Exprs {
		if !e.NamesResult() {
			early[i] = p.value(at, i, p.State(t))
		} else if at.Errs[i] == nil {
			kept[i] = at.Compiled[i].Keep(p.State(t))
		}
	}
	if p.If.NamesResult() {
		kept[len(p.Exprs)] = at.condition.Keep(p.State(t))
	}
	return func(t *replay.Thread) ([]Value, bool) {
		state, values := p.State(t), []Value{}
		state.Kept = kept[len(p.Exprs)]
		if p.If.NamesResult() && !p.decide(at.condition.Holds(state)) {
			return nil, false
		}
		for i, e := range p.Exprs {
			state.Kept = kept[i]
			if !e.NamesResult() {
				values = append(values, early[i])
			} else if e.Text != expr.Result || !errors.Is(at.Errs[i], expr.ErrNoResult) {
				values = append(values, p.value(at, i, state))
			}
		}
		return values, true
	}
}
