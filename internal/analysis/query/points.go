package query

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

// points keeps a breakpoint, and the expressions to evaluate there, on the code that is loaded.
type points struct {
	*session
	Breakpoint
	exprs []*expr.Expr
	// nested admits variables of inner blocks, and accept, if set, may refuse a compiled expression.
	nested bool
	accept func(*expr.Value) (*expr.Value, error)
	passed func(*point, *replay.Thread, timeline.Position) error

	everywhere bool // the location is only in files without debug information of their own
	sites      map[*source.File][]debuginfo.Site
	placed     []*point
	undecided  int // passes at which the condition could not be evaluated
	why        error
}

// point is one instruction of a location.
type point struct {
	timeline.Site
	at        *debuginfo.Site
	module    *source.Module
	space     trace.SpaceID
	condition *expr.Condition
	values    []*expr.Value
	errs      []error // of each value, and then of the condition
}

// prepare checks the location and the expressions.
func (p *points) prepare() error {
	if p.sites = (map[*source.File][]debuginfo.Site{}); p.Addr != 0 {
		return nil // which file holds it shows only in the replay
	}
	files, sites := p.executables, p.sitesIn(p.executables...)
	if len(sites) == 0 {
		var err error
		if files, err = p.allFiles(); err != nil {
			return err
		}
		if sites = p.sitesIn(files...); len(sites) == 0 {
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
		p.notify("%s", first.HowToGetMore())
	} else if p.Line != 0 && first.Line != p.Line {
		p.notify("%s:%d has no statement of its own; using line %d", path.Base(first.Path), p.Line, first.Line)
	}
	return p.rehearse(func(modules []*source.Module) error {
		var list []*point
		for i := range sites {
			list = append(list, p.compile(modules, &source.Module{File: sites[i].File}, &sites[i]))
		}
		return failedEverywhere(list)
	})
}

func (p *points) notFound(files []*source.File) error {
	var indexes []*debuginfo.Index
	for _, f := range files {
		if x := p.catalog.Of(f); x.HasOwn() || slices.Contains(p.executables, f) {
			indexes = append(indexes, x)
		}
	}
	err := debuginfo.NotFound(p.Location, indexes)
	if len(p.Trace.Processes) > 1 {
		return fmt.Errorf("%w (-p chooses another process)", err)
	}
	return err
}

// failedEverywhere returns the error of an expression that none of the points can compile.
func failedEverywhere(list []*point) error {
	for i, err := range list[0].errs {
		if !slices.ContainsFunc(list, func(pt *point) bool { return pt.errs[i] == nil }) {
			return err
		}
	}
	return nil
}

// sitesIn leaves system libraries out unless it must, since their debug information is large.
func (p *points) sitesIn(files ...*source.File) (all []debuginfo.Site) {
	for _, f := range files {
		x := p.catalog.Of(f)
		if _, done := p.sites[f]; !done && f.ELF != nil && (p.everywhere || x.HasOwn() || slices.Contains(p.executables, f)) {
			p.sites[f] = nil
			_ = f.Guard(func() error { // Err reports it
				p.sites[f] = x.Sites(p.Location)
				return nil
			})
		}
		all = append(all, p.sites[f]...)
	}
	return all
}

func (p *points) compile(modules []*source.Module, m *source.Module, at *debuginfo.Site) *point {
	pt := &point{at: at, module: m}
	pt.Addr = linux.Addr(at.Addr + m.Bias)
	scope := &expr.Scope{Catalog: p.catalog, Modules: modules, Module: m, Site: at, Nested: p.nested}
	for _, e := range p.exprs {
		v, err := scope.Compile(e)
		if err == nil && p.accept != nil {
			v, err = p.accept(v)
		}
		pt.values, pt.errs = append(pt.values, v), append(pt.errs, err)
	}
	if p.If != nil {
		var err error
		if pt.condition, err = scope.CompileCondition(p.If); err == nil {
			pt.Condition = pt.condition.Code(pt.Addr)
		}
		pt.errs = append(pt.errs, err)
	}
	return pt
}

// update places the points of the modules that are loaded. One that did not compile may, now that there are more.
func (p *points) update() {
	old, space := p.placed, p.Timeline.Space().ID
	p.placed, p.Sites = nil, nil
	for _, m := range p.modules {
		sites := p.sites[m.File]
		if p.Addr == 0 {
			sites = p.sitesIn(m.File)
		} else if m.Contains(linux.Addr(p.Addr)) && p.program.Executable(linux.Addr(p.Addr)) {
			sites = []debuginfo.Site{p.catalog.Of(m.File).SiteAt(p.Addr - m.Bias)}
		}
		for i := range sites {
			j := slices.IndexFunc(old, func(pt *point) bool {
				return pt.space == space && pt.module.File == m.File && pt.Addr == linux.Addr(sites[i].Addr+m.Bias) && errors.Join(pt.errs...) == nil
			})
			var pt *point
			if j >= 0 {
				pt = old[j]
			} else {
				pt = p.compile(p.modules, m, &sites[i])
				pt.space, pt.Visited = space, func(t *replay.Thread, at timeline.Position) error { return p.visited(pt, t, at) }
			}
			p.placed, p.Sites = append(p.placed, pt), append(p.Sites, &pt.Site)
		}
	}
}

func (p *points) visited(pt *point, t *replay.Thread, at timeline.Position) error {
	if p.Addr != 0 {
		if err := failedEverywhere([]*point{pt}); err != nil {
			return err
		}
	}
	if p.If != nil {
		holds, err := false, pt.errs[len(pt.errs)-1]
		if err == nil {
			holds, err = pt.condition.Holds(p.state(t))
		}
		if err != nil {
			p.undecided, p.why = p.undecided+1, cmp.Or(p.why, err)
		}
		if !holds {
			return nil
		}
	}
	return p.passed(pt, t, at)
}

// conclude says what the results leave out.
func (p *points) conclude() {
	if p.undecided > 0 {
		p.notify("the condition could not be evaluated at %s, left out here: %v", count(p.undecided, "pass", "passes"), p.why)
	}
}
