package explain

import (
	"fmt"
	"slices"
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/testkit"
)

func record32(t *testing.T, p program, name string) *testkit.Sandbox {
	t.Helper()
	return record(t, testkit.Compile32(t, p.source, p.flags...), name)
}

func TestGuiltyLineOf32BitPrograms(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		program
		name     string
		cause    explain.Cause
		variable string
	}{
		{plainC, "bounds", explain.BadAccess, "table.head"},
		{fastC, "thread", explain.BadAccess, "shared"},
		{fastC, "handled", explain.BadAccess, "table.head"},
		{fastC, "smash", explain.BadJump, "the return address of smash"},
		{fastC, "syscall", explain.BadAccess, ""},
		{fastGo, "nil", explain.BadAccess, "main.reload's s.config"},
		{built("crashes.go", "-ldflags=-s -w"), "nil", explain.BadAccess, ""},
	} {
		t.Run(fmt.Sprint(c.name, "-", c.program), func(t *testing.T) {
			t.Parallel()
			r := report(t, record32(t, c.program, c.name))
			step := blamed(t, r)
			c.check(t, r.Site.Backtrace, "at", c.name)
			c.check(t, step.Site.Backtrace, "by", c.name)
			if r.Cause != c.cause || c.variable != "" && step.Variable != c.variable {
				t.Errorf("got %s of %q; want %s of %q", r.Cause, step.Variable, c.cause, c.variable)
			}
		})
	}
}

func TestOtherEndingsOf32BitPrograms(t *testing.T) {
	t.Parallel()
	contains(t, headline(record32(t, fastCxx, "template")), `Nothing caught the shop::SoldOut thrown in shop::order`, `"no more bolts"`)
	contains(t, headline(record32(t, fastHeap, "twice")), "That is a double free.")
	box := record32(t, plainC, "bounds")
	if p := ask[scene.Printout](t, box, "print", "table.head != 0", "$esp"); p.Values[0].Text != "true" || p.Values[1].Error != "" ||
		len(p.Locals) == 0 || slices.ContainsFunc(p.Locals, func(v session.Value) bool { return v.Error != "" }) {
		t.Errorf("got %+v and %+v", p.Values, p.Locals)
	}
}
