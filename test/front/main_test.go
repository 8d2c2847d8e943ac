// Package front_test uses reprise dap and reprise mcp as an editor and an agent do.
package front_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type box struct {
	*testkit.Sandbox
	t testing.TB
}

func newBox(t *testing.T) box {
	t.Parallel()
	return box{testkit.New(t), t}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// program is an executable with its source, some of whose lines end in a comment that is their tag.
type program struct {
	path, source string
	lines        []string
}

// build compiles a file of testdata, once for all tests.
func (b box) build(name string, flags ...string) program {
	return b.buildFrom(testkit.Shared(b.t, filepath.Join("testdata", name)), flags...)
}

func (b box) buildFrom(source string, flags ...string) program {
	text, err := os.ReadFile(source)
	check(b.t, err)
	return program{testkit.Compile(b.t, source, flags...), source, strings.Split(string(text), "\n")}
}

func (p program) line(tag string) int {
	return 1 + slices.IndexFunc(p.lines, func(line string) bool { return strings.HasSuffix(line, "// "+tag) })
}

// tag is a line's tag, or else its text.
func (p program) tag(line int) string {
	if line < 1 || line > len(p.lines) {
		return "nowhere"
	}
	text := p.lines[line-1]
	return strings.TrimSpace(text[strings.LastIndex(text, "//")+1:][min(1, len(text)):])
}

func contains(t testing.TB, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("missing %q in:\n%s", want, text)
		}
	}
}

// examples returns the code blocks of one language under a manual page's heading "An example".
func examples(t testing.TB, page, language string) (blocks []string) {
	text, err := os.ReadFile("../../docs/" + page)
	check(t, err)
	_, section, _ := strings.Cut(string(text), "\n## An example\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, m := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, m[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no example in %s", page, language)
	}
	return blocks
}

// varying matches what differs between runs: long addresses, positions and process ids.
var varying = regexp.MustCompile(`0x[0-9a-f]{6,}|\b\d+(:[0-9a-f]+\.\d+|:end)+(@[\d/]+)?|(?i:(process|thread) )\d+`)

func steady(text string) string { return varying.ReplaceAllString(text, "_") }
