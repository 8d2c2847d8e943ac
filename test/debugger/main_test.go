// Package debugger_test drives real debuggers through reprise replay.
package debugger_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type box struct {
	*testkit.Sandbox
	t *testing.T
}

func newBox(t *testing.T) box {
	t.Parallel()
	return box{testkit.New(t), t}
}

// build compiles testdata/NAME.c to NAME in the sandbox.
func (b box) build(name string, flags ...string) {
	b.Must("gcc", slices.Concat([]string{"-g", "-O0", "-w", "-pthread", "-o", name, b.Copy("testdata/" + name + ".c")}, testkit.Width("gcc"), flags)...)
}

func (b box) buildLibrary(flags ...string) {
	b.Must("gcc", slices.Concat([]string{"-g", "-shared", "-fPIC", "-o", "liblocal.so", b.Copy("testdata/library.c")}, testkit.Width("gcc"), flags)...)
}

// record makes the latest trace. Many of the programs fail on purpose.
func (b box) record(argv ...string) { b.Run("reprise", append([]string{"record"}, argv...)...) }

func recorded(t *testing.T, name string, args ...string) box {
	b := newBox(t)
	b.build(name)
	b.record(append([]string{"./" + name}, args...)...)
	return b
}

// A transcript alternates lines that start with a prompt and a command, and
// lines of text that the command must print, in order. "..." matches anything
// within a line.
type step struct {
	command string
	want    []string
}

func parseTranscript(text, prompt string) []step {
	steps := []step{{}}
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if command, ok := strings.CutPrefix(line, prompt); ok {
			steps = append(steps, step{command: command})
		} else if line != "" {
			steps[len(steps)-1].want = append(steps[len(steps)-1].want, line)
		}
	}
	return steps
}

var blanks = regexp.MustCompile(`[ \t]+`)

func expect(t *testing.T, output string, want ...string) {
	t.Helper()
	rest := blanks.ReplaceAllString(output, " ")
	for _, line := range want {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(blanks.ReplaceAllString(line, " ")), `\.\.\.`, ".*?")
		at := regexp.MustCompile(pattern).FindStringIndex(rest)
		if at == nil {
			t.Fatalf("missing %q in:\n%s", line, output)
		}
		rest = rest[at[1]:]
	}
}

// merged runs a command with its two outputs in one pipe, which keeps their order.
func (b box) merged(args ...string) testkit.Result {
	return b.Run("sh", append([]string{"-c", `exec "$@" 2>&1`, "sh"}, args...)...)
}

// gdb checks a transcript against reprise replay with the given flags, and returns the whole output.
func (b box) gdb(flags, transcript string) string {
	b.t.Helper()
	// Reading the C library's debug file would take most of a test's time.
	return b.drive(append(append([]string{testkit.Reprise(b.t), "replay"}, strings.Fields(flags)...), "--", "-iex", "set debug-file-directory"), transcript)
}

func (b box) drive(argv []string, transcript string) string {
	b.t.Helper()
	testkit.Need(b.t, "gdb")
	const separator = "\n<next>\n"
	steps := parseTranscript(transcript, "(gdb) ")
	argv = append(argv, "-batch", "-nx")
	for _, s := range steps[1:] {
		argv = append(argv, "-ex", `echo \n<next>\n`, "-ex", s.command)
	}
	output := b.merged(argv...).Stdout
	parts := strings.Split(output, separator)
	if len(parts) != len(steps) || strings.Contains(output, "internal-error") || strings.Contains(output, "while parsing") {
		b.t.Fatalf("GDB failed:\n%s", output)
	}
	for i, s := range steps {
		expect(b.t, "(gdb) "+s.command+"\n"+parts[i], s.want...)
	}
	return output
}

// gdbReadsXML reports whether GDB was built with expat. Without it, GDB knows only the oldest registers.
func (b box) gdbReadsXML() bool {
	testkit.Need(b.t, "gdb")
	return strings.Contains(b.Must("gdb", "--configuration").Stdout, "--with-expat")
}
