package explain

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/analysis/why"
	"github.com/reprise-dev/reprise/internal/testkit"
)

var plainValues, fastValues = built("values.c", "-O0", "-w"), built("values.c", "-O2", "-w")

// ask runs a command with --json.
func ask[T any](t *testing.T, box *testkit.Sandbox, command string, args ...string) *T {
	t.Helper()
	var answer T
	out := box.Must("reprise", append([]string{command, "--json"}, args...)...).Stdout
	if err := json.Unmarshal([]byte(out), &answer); err != nil {
		t.Fatalf("%v in %s", err, out)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(out)
		}
	})
	return &answer
}

// passOf is the position of the first pass of a location.
func passOf(t *testing.T, box *testkit.Sandbox, args ...string) string {
	t.Helper()
	position, _, _ := strings.Cut(box.Must("reprise", append([]string{"log"}, args...)...).Stdout, " ")
	return position
}

func madeBy(t *testing.T, steps []trail.Step) scene.Backtrace {
	t.Helper()
	return blamed(t, &explain.Report{Trail: steps}).Site.Backtrace
}

func TestWhyNamesTheLineThatMadeAValue(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		program
		name, expr, value, mark string
		through                 trail.StepKind
	}{
		{plainValues, "copy", "value", "41", "net", trail.Stored},
		{fastValues, "copy", "value", "41", "net", trail.Stored},
		{fastValues, "sum", "value", "49", "sum", trail.Computed},
		{fastValues, "sum", "bill.rate", "3", "rate", trail.Computed},
		{fastValues, "narrow", "state.mode", "2", "mode", trail.Stored},
		{fastValues, "fork", "value", "41", "net", trail.Forked},
		{fastValues, "pipe", "value", "99", "net", trail.Sent},
	} {
		t.Run(fmt.Sprint(c.name, "-", c.expr, "-", c.program), func(t *testing.T) {
			t.Parallel()
			box, location := record(t, c.path(t), c.name), []string{"report"}
			if c.name == "fork" {
				ps := strings.Split(box.Must("reprise", "ps").Stdout, "\n")
				location = append(location, "-p", strings.Fields(ps[2])[0])
			}
			a := ask[why.Answer](t, box, "why", c.expr, "-g", passOf(t, box, location...))
			c.check(t, madeBy(t, a.Trail), "makes", c.mark)
			if a.Value != c.value || !slices.ContainsFunc(a.Trail, func(s trail.Step) bool { return s.Kind == c.through }) {
				t.Errorf("got %s, or no step of kind %s", a.Value, c.through)
			}
		})
	}
}

func TestWhyFollowsBothInputsWhenAsked(t *testing.T) {
	t.Parallel()
	box := record(t, fastValues.path(t), "sum")
	at := passOf(t, box, "report")
	line := func(name string) string { return fmt.Sprintf("values.c:%d", fastValues.line(t, "makes", name)) }
	if out := box.Must("reprise", "why", "value", "-g", at).Stdout; strings.Contains(out, line("tax")) || !strings.Contains(out, "--both") {
		t.Errorf("without --both:\n%s", out)
	}
	headline, _, _ := strings.Cut(box.Must("reprise", "why", "value", "-g", at, "--both").Stdout, "\n\n")
	contains(t, headline, "value is 49", line("sum"), line("net"), line("tax"))
}

func TestWhyShowsANumberWithTheSignOfItsType(t *testing.T) {
	t.Parallel()
	box := record(t, fastValues.path(t), "narrow")
	contains(t, box.Must("reprise", "why", "state.step").Stdout, "stored -2 in")
	contains(t, box.Must("reprise", "why", "state.left").Stdout, "stored 4294967294 in")
}

func TestValuesOfAnOuterFrame(t *testing.T) {
	t.Parallel()
	box := record(t, fastValues.path(t), "outer")
	at := passOf(t, box, "report")
	p := ask[scene.Printout](t, box, "print", "-g", at, "--frame", "1", "held + 1", "bill.tax", "nosuch", "$rdi")
	if got := fmt.Sprint(p.Locals, p.Values[:2]); p.Backtrace[1].Function != "outer" || !regexp.MustCompile(`held 41 .*held \+ 1 42 .*bill.tax 8 `).MatchString(got) {
		t.Errorf("got %s", got)
	}
	contains(t, p.Values[2].Error+p.Values[3].Error, "no variable", "not saved")
	fastValues.check(t, madeBy(t, ask[why.Answer](t, box, "why", "held", "-g", at, "--frame", "1").Trail), "makes", "net")

	for args, want := range map[string]string{"why bill": "cannot be used as a number", "why nosuch": "no variable", "why": "name a variable", "print --frame 99": "no frame 99",
		"print -g 1:x": "neither an event", "print -g 999999": "no event 999999", "heap": "give an address", "heap --leaks -n 0": "at least 1"} {
		if r := box.Run("reprise", strings.Fields(args)...); r.Status == 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s: %v", args, r)
		}
	}
}
