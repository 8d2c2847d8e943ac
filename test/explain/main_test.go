package explain

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// program is a source file, and the flags to build it with.
type program struct {
	source string
	flags  []string
}

func built(source string, flags ...string) program { return program{"testdata/" + source, flags} }

func (p program) String() string { return filepath.Base(p.source) + strings.Join(p.flags, "") }

func (p program) path(t *testing.T) string { return testkit.Compile(t, p.source, p.flags...) }

// line finds the comment "// WORD a, b, c" that lists name.
func (p program) line(t *testing.T, word, name string) int {
	t.Helper()
	text, err := os.ReadFile(p.source)
	if err != nil {
		t.Fatal(err)
	}
	marker := regexp.MustCompile(`\S // ` + word + ` (\w+, )*` + name + `\b`)
	return 1 + slices.IndexFunc(strings.Split(string(text), "\n"), marker.MatchString)
}

// check fails unless the program's own innermost frame is at a marked line.
func (p program) check(t *testing.T, b scene.Backtrace, word, name string) {
	t.Helper()
	if f, want := b.Own(), p.line(t, word, name); want == 0 || f.Line != want || filepath.Base(f.File) != filepath.Base(p.source) {
		t.Errorf("got %s; want line %d, marked %q", f.Place(), want, word+" "+name)
	}
}

// record makes the latest trace, of a run that need not succeed.
func record(t *testing.T, argv ...string) *testkit.Sandbox {
	t.Helper()
	box := testkit.New(t)
	box.Run("reprise", append([]string{"record"}, argv...)...)
	return box
}

func report(t *testing.T, box *testkit.Sandbox, args ...string) *explain.Report {
	t.Helper()
	return ask[explain.Report](t, box, "explain", args...)
}

func blamed(t *testing.T, r *explain.Report) trail.Step {
	t.Helper()
	steps := slices.DeleteFunc(slices.Concat(r.Trail, r.Earlier), func(s trail.Step) bool { return !s.Blamed })
	if len(steps) != 1 {
		t.Fatalf("%d steps are blamed", len(steps))
	}
	return steps[0]
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
