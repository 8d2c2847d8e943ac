package query

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
)

// MaxSize bounds what is watched, since each write copies all of it.
const MaxSize = 16 << 20

// Target says what memory to watch.
type Target struct {
	Expr *expr.Expr
	// Size, if not 0, replaces that of the expression's type.
	Size int64
	// At, if set, is where to evaluate the expression. Otherwise it can name only globals.
	At *session.Breakpoint
}

// watcher is one call of Writes.
type watcher struct {
	*session.Sweep
	Target
	backtrace, hex bool
	notify         func(message string)
	report         func(*Write) error
}

// Writes reports every write to a target.
func Writes(ctx context.Context, s *session.Session, o Options, target Target, report func(*Write) error) error {
	return s.Do(ctx, func() error {
		sweep, err := s.NewSweep(o.Range)
		if err != nil {
			return err
		}
		w := &watcher{sweep, target, o.Backtrace, o.Hex, o.Notify, report}
		if target.At == nil {
			return w.watchGlobal()
		}
		return w.watchFrom(*target.At)
	})
}

// accept turns an address into what it points to, and refuses what cannot be watched.
func (w *watcher) accept(v *expr.Value) (*expr.Value, error) {
	if target, ok := v.Pointee(); ok {
		v = target
	}
	if w.Size > 0 {
		v = v.Resized(w.Size)
	}
	err := v.Addressable()
	switch {
	case err != nil:
	case v.Size() > MaxSize:
		err = fmt.Errorf("it has more than %d bytes; name a part of it", MaxSize)
	case w.At == nil && v.PerThread():
		err = errors.New("each thread has its own; add --at with a location that the thread passes")
	default:
		return v, nil
	}
	return nil, fmt.Errorf("cannot watch %s: %w", w.Expr.Text, err)
}

func (w *watcher) store(o expr.Object) *timeline.Store {
	return &timeline.Store{Range: o.Range, Written: func(write timeline.Write) error { return w.report(w.describe(&o, write)) }}
}

// watchGlobal watches whatever the expression means at each moment, and so also the pointers that lead there.
func (w *watcher) watchGlobal() error {
	compile := func(modules []*source.Module) (*expr.Value, error) {
		v, err := (&expr.Scope{Catalog: w.Catalog, Modules: modules, Hex: w.hex}).Compile(w.Expr)
		if err != nil {
			return nil, err
		}
		return w.accept(v)
	}
	if err := w.Precompile(func(modules []*source.Module) error {
		_, err := compile(modules)
		return err
	}); err != nil {
		return err
	}
	var target *timeline.Store
	var follow func() error
	var v *expr.Value
	follow = func() error {
		o, err := v.Object(expr.State{Mem: w.Space()})
		old := w.Stores
		w.Stores = nil
		for _, r := range o.Via {
			same := func(st *timeline.Store) bool { return st != target && st.Range == r }
			if i := slices.IndexFunc(old, same); i >= 0 && !slices.ContainsFunc(w.Stores, same) {
				w.Stores = append(w.Stores, old[i])
			} else if i < 0 && !slices.ContainsFunc(w.Stores, same) {
				w.Stores = append(w.Stores, &timeline.Store{Range: r, Written: func(timeline.Write) error { return follow() }})
			}
		}
		if len(w.Stores) >= timeline.MaxStores {
			return fmt.Errorf("%s depends on more than %d other values; add --at to fix its address", w.Expr.Text, timeline.MaxStores-1)
		}
		if err == nil { // Otherwise the expression has no address for now.
			if !slices.Contains(old, target) || target.Range != o.Range {
				target = w.store(o)
			}
			w.Stores = append(w.Stores, target)
		}
		return nil
	}
	return w.Run(func() (err error) {
		if v, err = compile(w.Modules); err != nil {
			w.Stores = nil // its library is not loaded
			return nil     //nolint:nilerr // Precompile has shown that it will be
		}
		return follow()
	})
}

// watchFrom evaluates the expression at a breakpoint. It follows a local through each call,
// and anything else through the whole range, at the address that it has at the first pass.
func (w *watcher) watchFrom(b session.Breakpoint) error {
	p := &session.Tracepoint{Sweep: w.Sweep, Breakpoint: b, Exprs: []*expr.Expr{w.Expr}, Nested: b.Function != "", Accept: w.accept, Notify: w.notify, Hex: w.hex}
	calls := &calls{watcher: w}
	var fixed *expr.Object
	var why error
	missed := 0
	p.Hit = func(in *session.Instance, t *replay.Thread, _ timeline.Position) error {
		o, err := expr.Object{}, in.Errs[0]
		if err == nil {
			o, err = in.Compiled[0].Object(*w.State(t))
		}
		switch {
		case err != nil:
			missed, why = missed+1, err
			return nil
		case o.Local:
			calls.begin(o, t)
			return nil
		case calls.begun:
			return nil
		}
		fixed = &o
		return timeline.Done
	}
	switch err := run(w.Sweep, calls.restore, p); {
	case err != nil:
		return err
	case fixed != nil:
		return w.watchFixed(*fixed)
	case !calls.begun && why != nil:
		return fmt.Errorf("%s has no address at any pass of the location: %w", w.Expr.Text, why)
	case !calls.begun && b.If != nil:
		return errors.New("the condition never holds at the location of --at")
	case !calls.begun:
		return errors.New("the process never passes the location of --at")
	case missed > 0:
		w.notify(fmt.Sprintf("%s was not followed from %s: %v", w.Expr.Text, count(missed, "pass", "passes"), why))
	}
	if calls.dropped > 0 {
		w.notify(fmt.Sprintf("%s was not followed from %s, since too many calls were in progress; --if can choose among them", w.Expr.Text, count(calls.dropped, "pass", "passes")))
	}
	return nil
}

func (w *watcher) watchFixed(o expr.Object) error {
	space := w.Space().Space
	w.notify(fmt.Sprintf("%s is the %s at %v", w.Expr.Text, count(int(o.Len()), "byte", "bytes"), o.Start))
	st := w.store(o)
	w.After = max(w.After, space.First)
	return w.Run(func() error {
		if w.Space().ID != space.ID {
			return timeline.Done
		}
		w.Stores = []*timeline.Store{st}
		return nil
	})
}
