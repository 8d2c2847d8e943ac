package explain

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/testkit"
)

func headline(box *testkit.Sandbox, args ...string) string {
	first, _, _ := strings.Cut(box.Must("reprise", append([]string{"explain"}, args...)...).Stdout, "\n\n")
	return first
}

func TestHeadlines(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		program
		name, want string // %s is the marked line
	}{
		{fastCxx, "template", `Nothing caught the shop::SoldOut thrown in shop::order at %s: "no more bolts".`},
		{fastCxx, "rethrow", `The std::runtime_error thrown in shop::check at %s led to std::terminate: "too many".`},
		{fastCxx, "kept", `The std::runtime_error thrown in shop::check at %s led to std::terminate: "too many".`},
		{fastCxx, "made", `%.0sThe std::runtime_error that led to std::terminate has no throw that reprise can find: "made".`},
		{fastRust, "poisoned", `at %s: "the first". 5 more panics followed, the last in crashes::main at crashes.rs:46: "called`},
		{fastGo, "deferred", `It panicked in main.main at %s: "the first". A deferred call then failed too. It read from 0x8`},
		{fastGo, "again", `It panicked in main.main at %s: "the first". It panicked again`},
		{fastC, "exit", `It reported: "cannot \x1b]0;open\a it". It chose to exit, in main at %s.`},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			contains(t, headline(record(t, c.path(t), c.name)), fmt.Sprintf(c.want, fmt.Sprint(filepath.Base(c.source), ":", c.line(t, "at", c.name))))
		})
	}
}

func TestExceptionsOfLibcxx(t *testing.T) {
	t.Parallel()
	path := testkit.CompileWith(t, "clang++-14", fastCxx.source, "-stdlib=libc++", "-w")
	for _, name := range []string{"throw", "rethrow", "kept"} {
		contains(t, headline(record(t, path, name)), fmt.Sprint("std::runtime_error thrown in shop::check at crashes.cc:", fastCxx.line(t, "at", name)), `"too many"`)
	}
}

func TestAssertionHasItsOperandsAndTheirHistory(t *testing.T) {
	t.Parallel()
	for _, p := range []program{plainValues, fastValues} {
		contains(t, headline(record(t, p.path(t), "assertion")), "`b->net == b->tax` failed", "where b->net is 41 and b->tax is 8",
			fmt.Sprint("goes back to set_net at values.c:", p.line(t, "makes", "net")), fmt.Sprint("goes back to set_tax at values.c:", p.line(t, "makes", "tax")))
	}
}

func TestGoroutinesThatAreAlikeAreGrouped(t *testing.T) {
	t.Parallel()
	box := record(t, fastGo.path(t), "crowd")
	out := box.Must("reprise", "explain").Stdout
	if contains(t, out, "Each of 300 goroutines (", "297 more) waits in chan receive"); strings.Count(out, "waits in") != 2 {
		t.Errorf("got:\n%s", out)
	}
	if r := report(t, box); len(r.Goroutines) != 301 {
		t.Errorf("the JSON has %d goroutines", len(r.Goroutines))
	}
}

func TestARecoveredFaultCanBeExplained(t *testing.T) {
	t.Parallel()
	box := record(t, fastGo.path(t), "recovered")
	r := report(t, box)
	if r.Cause != explain.Success || len(r.Recovered) != 1 || r.Recovered[0].Frame.Line != fastGo.line(t, "at", "nil") {
		t.Fatalf("got %s, with %+v", r.Cause, r.Recovered)
	}
	fastGo.check(t, blamed(t, report(t, box, "--fault", fmt.Sprint(r.Recovered[0].Event))).Site.Backtrace, "by", "nil")
	contains(t, box.Run("reprise", "explain", "--fault", "3").Stderr, "event 3 is not a fault")
}

func TestNodeException(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	box.Run("reprise", "record", testkit.Need(t, "node"), box.Write("app.js", "function load(o) {\n  return o.size;\n}\nload();\n"))
	r := report(t, box)
	if contains(t, r.Summary, "An uncaught JavaScript exception", "app.js:2", "TypeError"); r.Cause != explain.Exception || strings.Contains(fmt.Sprint(r.Notes), "-g") {
		t.Errorf("got %s, with the notes %q", r.Cause, r.Notes)
	}
}
