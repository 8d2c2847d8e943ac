package explain

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/heap"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/testkit"
)

var plainHeap, fastHeap = built("heap.c", "-O0", "-w"), built("heap.c", "-O2", "-w")

func stepOf(t *testing.T, steps []trail.Step, kind trail.StepKind) scene.Backtrace {
	t.Helper()
	for _, step := range slices.Backward(steps) {
		if step.Kind == kind {
			return step.Site.Backtrace
		}
	}
	t.Fatalf("there is no step of kind %s", kind)
	return nil
}

func TestMisuseOfTheHeap(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		program
		name   string
		misuse heap.Misuse
		marks  string // the first is blamed
	}{
		{fastHeap, "reused", heap.UseAfterFree, "frees uses allocates"},
		{plainHeap, "late", heap.UseAfterFree, "frees uses allocates"},
		{fastHeap, "scribble", heap.UseAfterFree, "frees uses allocates"},
		{fastHeap, "list", heap.UseAfterFree, "frees uses allocates"},
		{fastHeap, "twice", heap.DoubleFree, "frees allocates"},
		{fastHeap, "header", heap.Overflow, "by allocates"},
		{fastHeap, "carried", heap.Overflow, "by allocates"},
		{fastHeap, "under", heap.Overflow, "by allocates"},
		{fastHeap, "unset", heap.Uninitialised, "allocates uses"},
		{fastHeap, "neighbour", "", "by"},
		{fastHeap, "inside", heap.InvalidFree, ""},
		{fastHeap, "innocent", "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := report(t, record(t, c.path(t), c.name))
			if r.Misuse != c.misuse {
				t.Fatalf("got the misuse %q; want %q", r.Misuse, c.misuse)
			}
			for i, mark := range strings.Fields(c.marks) {
				if i == 0 {
					c.check(t, blamed(t, r).Site.Backtrace, mark, c.name)
				} else {
					c.check(t, stepOf(t, r.Earlier, map[string]trail.StepKind{"uses": trail.Used, "allocates": trail.Allocated}[mark]), mark, c.name)
				}
			}
		})
	}
}

func TestHeapHistoryWithEachAllocator(t *testing.T) {
	t.Parallel()
	for name, build := range map[string][]string{"glibc": {"gcc"}, "static": {"gcc", "-static"}, "musl": {"musl-gcc"},
		"jemalloc": {"gcc", "-l:libjemalloc.so.2"}, "tcmalloc": {"gcc", "-l:libtcmalloc_minimal.so.4"}, "mimalloc": {"gcc", "-l:libmimalloc.so.2"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			if library, ok := strings.CutPrefix(build[len(build)-1], "-l:"); ok {
				box.NeedLibrary(library)
			}
			path := testkit.CompileWith(t, build[0], fastHeap.source, append(build[1:], fastHeap.flags...)...)
			printed := strings.Fields(box.Must("reprise", "record", path, "history").Stdout)

			h := ask[heap.History](t, box, "heap", "-n", "1", "-g", passOf(t, box, "cancel"), "&o->price")
			if b := h.Blocks[0]; h.State != "live" || b.Address != printed[0] || b.Size != 24 || !b.Current || b.Freed == nil {
				t.Fatalf("got %+v", h)
			}
			fastHeap.check(t, h.Blocks[0].Allocated.Backtrace, "allocates", "reused")
			fastHeap.check(t, h.Blocks[0].Freed.Backtrace, "frees", "reused")

			leaks, found := ask[heap.Leaks](t, box, "heap", "--leaks"), map[string]heap.Total{}
			for _, g := range leaks.Groups {
				found[g.Backtrace.Own().Function+fmt.Sprint(g.Blocks)] = g.Total
				if g.Address == printed[1] {
					fastHeap.check(t, g.Backtrace, "allocates", "aligned")
					found["aligned"] = g.Total
				}
			}
			for key, bytes := range map[string]uint64{"lose30": 3000, "lose2": 200, "grow1": 1 << 20, "aligned": 100, "churn1": 0, "place1": 0} {
				if found[key].Bytes != bytes {
					t.Errorf("%s leaks %v; want %d bytes", key, found[key], bytes)
				}
			}
			if leaks.Allocations < 3036 || leaks.Allocations > 3100 || len(leaks.Notes) > 0 {
				t.Errorf("%d allocations, with the notes %q", leaks.Allocations, leaks.Notes)
			}
		})
	}
}

func TestHeapPositionsLeadToTheirCalls(t *testing.T) {
	t.Parallel()
	box := record(t, fastHeap.path(t), "reused")
	h := ask[heap.History](t, box, "heap", "-n", "3", "kept")
	if h.State != "live" || h.Before != 4999 || len(h.Blocks) != 3 {
		t.Fatalf("got %+v", h)
	}
	freed := h.Blocks[0].Freed
	if p := ask[scene.Printout](t, box, "print", "-g", freed.Position.String(), "--frame", "0", "(void *)$rdi"); p.Values[0].Text != h.Address {
		t.Errorf("free has the argument %+v; want %s", p.Values, h.Address)
	}
	contains(t, box.Must("reprise", "print", "-g", freed.Position.String()).Stdout, "i = 4998")
	contains(t, box.Must("reprise", "heap", "&price").Stdout, "not on the heap")
}

func TestHeapOfCxxAndRust(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		program
		location, expr string
	}{"moved": {fastCxx, "take", "this->item"}, "pointer": {fastRust, "fetch", "holder"}} {
		box := record(t, c.path(t), name)
		h := ask[heap.History](t, box, "heap", "-n", "1", "-g", passOf(t, box, c.location), c.expr)
		if h.State != "live" || filepath.Base(h.Blocks[0].Allocated.Backtrace.Own().File) != filepath.Base(c.source) {
			t.Errorf("got %+v", h)
		}
	}
}
