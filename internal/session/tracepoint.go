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
	// Accept, if set, may replace or refuse a compiled expression.
	Accept func(*expr.Value) (*expr.Value, error)
	// Hit is called whenever a thread reaches the location and the condition holds.
	Hit func(*Instance, *replay.Thread, timeline.Position) error
	// Notify receives remarks that are not results.
	Notify func(message string)
	// Undecided counts the passes at which the condition could not be evaluated, and Why is the first reason.
	Undecided int
	Why       error

	everywhere bool // The location is only in files without debug information of their own.
	sites      map[*source.File][]debuginfo.Site
	placed     []*Instance
}

// Instance is one of the instructions that a location stands for, with the expressions as compiled there.
type Instance struct {
	timeline.Site
	At       *debuginfo.Site
	Module   *source.Module
	Compiled []*expr.Value
	Errs     []error // There is one for each expression, and then one for the condition.

	space     trace.SpaceID
	condition *expr.Condition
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
		if !slices.ContainsFunc(list, func(in *Instance) bool { return in.Errs[i] == nil }) {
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
	in := &Instance{At: at, Module: m}
	in.Addr = linux.Addr(at.Addr + m.Bias)
	scope := &expr.Scope{Catalog: p.Catalog, Modules: modules, Module: m, Site: at, Nested: p.Nested}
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
		if err == nil {
			in.Condition = in.condition.Code(in.Addr)
		}
		in.Errs = append(in.Errs, err)
	}
	return in
}

// Update sets the breakpoint in the modules that are loaded. An expression that did not compile is tried again.
func (p *Tracepoint) Update() {
	old, space := p.placed, p.Space().ID
	p.placed, p.Sites = nil, nil
	for _, m := range p.Modules {
		sites := p.sites[m.File]
		if p.Addr == 0 {
			sites = p.sitesIn(m.File)
		} else if m.Contains(linux.Addr(p.Addr)) && p.Program().Executable(linux.Addr(p.Addr)) {
			sites = []debuginfo.Site{p.Catalog.Of(m.File).SiteAt(p.Addr - m.Bias)}
		}
		for i := range sites {
			j := slices.IndexFunc(old, func(in *Instance) bool {
				return in.space == space && in.Module.File == m.File && in.Addr == linux.Addr(sites[i].Addr+m.Bias) && errors.Join(in.Errs...) == nil
			})
			var in *Instance
			if j >= 0 {
				in = old[j]
			} else {
				in = p.compile(p.Modules, m, &sites[i])
				in.space, in.Visited = space, func(t *replay.Thread, at timeline.Position) error { return p.visited(in, t, at) }
			}
			p.placed, p.Sites = append(p.placed, in), append(p.Sites, &in.Site)
		}
	}
}

func (p *Tracepoint) visited(in *Instance, t *replay.Thread, at timeline.Position) error {
	if p.Addr != 0 {
		if err := failedEverywhere([]*Instance{in}); err != nil {
			return err
		}
	}
	if p.If != nil {
		holds, err := false, in.Errs[len(in.Errs)-1]
		if err == nil {
			holds, err = in.condition.Holds(p.State(t))
		}
		if err != nil {
			p.Undecided, p.Why = p.Undecided+1, cmp.Or(p.Why, err)
		}
		if !holds {
			return nil
		}
	}
	return p.Hit(in, t, at)
}

// Value is an expression's value, or why it has none.
type Value struct {
	Expr  string `json:"expr"`
	Text  string `json:"value,omitempty"`
	Error string `json:"error,omitempty"`
}

// Values evaluates a tracepoint's expressions in a thread that has hit it. The list is never nil.
func (p *Tracepoint) Values(at *Instance, t *replay.Thread) []Value {
	values := make([]Value, len(p.Exprs))
	for i, e := range p.Exprs {
		text, err := "", at.Errs[i]
		if _, unknown := errors.AsType[*expr.Unknown](err); unknown {
			err = errors.New("not in scope")
		} else if err == nil {
			text, err = at.Compiled[i].Text(p.State(t))
		}
		values[i] = Value{Expr: e.Text, Text: text}
		if err != nil {
			values[i] = Value{Expr: e.Text, Error: err.Error()}
		}
	}
	return values
}
