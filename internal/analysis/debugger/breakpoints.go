package debugger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Breakpoint stops a move in either direction, wherever its location is ever loaded.
type Breakpoint struct {
	session.Breakpoint
	// Message, if set, is printed, and the move goes on.
	Message Message

	placed bool
	space  trace.SpaceID // that sites and err are about
	sites  []site
	err    error
}

// HasCode reports whether the breakpoint's location was found in the program where it was last looked for.
func (b *Breakpoint) HasCode() bool { return len(b.sites) > 0 }

// site is one of the instructions that a location stands for.
type site struct {
	timeline.Breakpoint
	scope     *expr.Scope
	condition *expr.Condition
	err       error // of compiling the condition
}

// Message is text with expressions in braces.
type Message []messagePart

type messagePart struct {
	text string
	expr *expr.Expr // follows the text, unless it is nil
}

// ParseMessage reads text such as "depth is {node->depth}".
func ParseMessage(text string) (m Message, err error) {
	for text != "" {
		before, rest, opened := strings.Cut(text, "{")
		inside, after, closed := strings.Cut(rest, "}")
		part := messagePart{text: before}
		if opened && !closed {
			return nil, errors.New("the message has a { with no }")
		} else if opened {
			part.expr, err = expr.Parse(inside)
		}
		if err != nil {
			return nil, err
		}
		m, text = append(m, part), after
	}
	return m, nil
}

func (m Message) format(scope *expr.Scope, state *expr.State) string {
	var out strings.Builder
	for _, part := range m {
		out.WriteString(part.text)
		if part.expr == nil {
			continue
		}
		text := ""
		v, err := scope.Compile(part.expr)
		if err == nil {
			text, err = v.Text(state)
		}
		if err != nil {
			text = fmt.Sprintf("<%v>", err)
		}
		out.WriteString(text)
	}
	return out.String()
}

// Resolve says where a breakpoint lies in the present program, or why it lies nowhere.
func (d *Debugger) Resolve(ctx context.Context, b *Breakpoint) (source.Place, error) {
	if err := d.place(ctx, b); err != nil || b.err != nil {
		return source.Place{}, cmp.Or(err, b.err)
	}
	return b.sites[0].place(), nil
}

func (s *site) place() source.Place {
	at := s.scope.Site
	p := source.Place{PC: s.Addr, Module: s.scope.Module, Function: at.Function, File: at.Path, Line: at.Line}
	if len(at.Scopes) > 0 {
		p.Scope = at.Scopes[0]
	}
	return p
}

// place finds a breakpoint's sites, unless that has been done for the present program.
func (d *Debugger) place(ctx context.Context, b *Breakpoint) error {
	space := d.Space().Space
	if b.placed && b.space == space.ID {
		return nil
	}
	loads, err := d.loadsOf(ctx, space)
	if err != nil {
		return err
	}
	// The debug information of system libraries is large, so they are searched last.
	var modules []*source.Module
	var own, system []load
	var indexes []*debuginfo.Index
	for _, l := range loads {
		modules = append(modules, l.Module)
		if x := d.Catalog.Of(l.File); x.HasOwn() || l.File == d.executable() {
			own, indexes = append(own, l), append(indexes, x)
		} else {
			system = append(system, l)
		}
	}
	b.placed, b.space, b.sites, b.err = true, space.ID, d.sitesIn(own, modules, b), nil
	if len(b.sites) == 0 && b.Line == 0 {
		b.sites = d.sitesIn(system, modules, b)
	}
	switch {
	case len(b.sites) == 0 && b.Addr != 0:
		b.err = fmt.Errorf("no file's code is ever at %#x", b.Addr)
	case len(b.sites) == 0:
		b.err = debuginfo.NotFound(b.Location, indexes)
	case !slices.ContainsFunc(b.sites, func(s site) bool { return s.err == nil }):
		b.err, b.sites = b.sites[0].err, nil
	}
	return nil
}

func (d *Debugger) sitesIn(loads []load, modules []*source.Module, b *Breakpoint) (sites []site) {
	for _, l := range loads {
		var found []debuginfo.Site
		l.Try(func() {
			if x := d.Catalog.Of(l.File); b.Addr != 0 && l.code.Contains(linux.Addr(b.Addr)) {
				found = []debuginfo.Site{x.SiteAt(b.Addr - l.Bias)}
			} else if b.Addr == 0 && l.ELF != nil {
				found = x.Sites(b.Location)
			}
		})
		for i := range found {
			s := site{scope: &expr.Scope{Catalog: d.Catalog, Modules: modules, Module: l.Module, Site: &found[i]}}
			s.Addr, s.After, s.Until = linux.Addr(found[i].Addr+l.Bias), l.after, l.until
			if b.If != nil {
				s.condition, s.err = s.scope.CompileCondition(b.If)
			}
			if b.If != nil && s.err == nil {
				s.Condition = s.condition.Code(s.Addr)
			}
			if l.code.Contains(s.Addr) {
				sites = append(sites, s)
			}
		}
	}
	return sites
}

// hits lists the breakpoints that stop the current thread where it stands, and prints the messages of the others.
// A condition that cannot be evaluated stops it too, since to pass would hide what may be the very moment.
func (d *Debugger) hits() (hits []*Breakpoint) {
	t := d.Thread(d.Stop.Tid)
	for _, b := range d.Breakpoints {
		i := slices.IndexFunc(b.sites, func(s site) bool { return s.Addr == t.Regs.PC() && s.InForce(d.Event()+1) })
		if i < 0 {
			continue
		}
		s := &b.sites[i]
		holds, err := true, s.err
		if b.If != nil && err == nil {
			holds, err = s.condition.Holds(d.State(t))
		}
		if err != nil {
			d.Print(fmt.Sprintf("The condition %s cannot be evaluated here: %v.", b.If.Text, err))
		}
		switch {
		case !holds && err == nil:
		case b.Message != nil:
			d.Print(b.Message.format(s.scope, d.State(t)))
		default:
			hits, d.shown = append(hits, b), new(s.place())
		}
	}
	return hits
}

// Watch stops a move when memory changes, or with Reads, when it is used at all.
// Forwards the stop is just after the instruction, and backwards just before it.
type Watch struct {
	timeline.Watchpoint
	Name string

	object expr.Object
	value  []byte // as of the start of the timeline's move
}

// CanWatch returns an error unless the debug registers are enough for the watches.
func CanWatch(watches []*Watch) error {
	var stops timeline.Stops
	for _, w := range watches {
		stops.Watchpoints = append(stops.Watchpoints, w.Watchpoint)
	}
	if !stops.CanWatch() {
		return errors.New("the processor can watch reads of only four words at once; watch less, or only writes")
	}
	return nil
}

// watchMet returns the watch that a stop at one's bytes is for. That is another, or nil, if only the bit-fields beside it have changed.
func (d *Debugger) watchMet(reported *Watch) *Watch {
	for _, w := range append([]*Watch{reported}, d.Watches...) {
		now := d.Space().Peek(w.Start, int(w.Len()))
		switch {
		case slices.Equal(w.value, now) || len(w.value) != len(now) || w.Reads:
			if w == reported {
				return w
			}
		default:
			if change := w.object.Change(d.Space(), w.value, now); change.Part != "" || change.Old != change.New || !isWhole(change.New) {
				return w
			}
		}
	}
	return nil
}

var integral = pattern.Lazy(`^(-?\d+( '.+')?|[A-Za-z_][\w:]*)$`)

// isWhole reports whether a text is of an integer, a character, a truth value or an enumerator, and so leaves no bit out.
func isWhole(text string) bool {
	return integral().MatchString(text) && !strings.EqualFold(text, "nan")
}

func (w *Watch) describe(mem linux.Memory, dir timeline.Direction) string {
	before, after, verb := w.value, mem.Peek(w.Start, int(w.Len())), "has changed"
	if dir == timeline.Backward {
		before, after, verb = after, before, "is about to change"
	}
	switch {
	case slices.Equal(before, after):
		return w.Name + " is accessed."
	case len(before) != len(after):
		return fmt.Sprintf("%s %s.", w.Name, verb)
	}
	change := w.object.Change(mem, before, after)
	return fmt.Sprintf("%s%s %s from %s to %s.", w.Name, change.Part, verb, change.Old, change.New)
}
