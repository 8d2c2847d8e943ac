// Package test runs reprise as a user would, on real programs under the real kernel.
package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// roundTrip records a command that must succeed and print something that matches want, and replays it.
func roundTrip(t *testing.T, box *testkit.Sandbox, want string, args ...string) testkit.Result {
	t.Helper()
	recorded := box.Must("reprise", append([]string{"record"}, args...)...)
	expect(t, recorded.Stdout, want)
	replayMatches(t, box, recorded)
	return recorded
}

func expect(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Fatalf("%q does not match %q", text, pattern)
	}
}

// replayMatches replays a trace, by default the latest, and compares its output with the recorded one.
func replayMatches(t *testing.T, box *testkit.Sandbox, recorded testkit.Result, trace ...string) {
	t.Helper()
	replayed := box.Run("reprise", append([]string{"replay", "-a"}, trace...)...)
	programs := regexp.MustCompile(`(?m)^reprise: .*\n`).ReplaceAllString(recorded.Stderr, "")
	if replayed.Status != 0 || replayed.Stdout != recorded.Stdout || replayed.Stderr != programs {
		t.Fatalf("in %s\nrecorded: %v\nreplayed: %v", box.Traces, recorded, replayed)
	}
}

// passed is the last line of a case, which differs from run to run.
const passed = `(?m)^ok [0-9a-f]{16}$`

// compileCases builds a file in testdata/cases.
func compileCases(t *testing.T, name string, flags ...string) string {
	t.Helper()
	return testkit.Compile(t, "testdata/cases/"+name+".c", flags...)
}

// casesIn lists the names of a file's cases.
func casesIn(t *testing.T, source string) (names []string) {
	text, err := os.ReadFile(source)
	must(t, err)
	for _, match := range regexp.MustCompile(`(?m)^CASE\((\w+)\)`).FindAllStringSubmatch(string(text), -1) {
		names = append(names, match[1])
	}
	return names
}

// TestCases runs each CASE in testdata/cases natively, and then with each fast path on and off.
func TestCases(t *testing.T) {
	eachCase(t, func(t *testing.T, subject, name string) {
		roundTripCase(t, compileCases(t, subject), name, "--wait", "-n", "--no-userfaultfd --checksum")
	})
}

// eachCase runs a parallel subtest for each CASE.
func eachCase(t *testing.T, run func(t *testing.T, subject, name string)) {
	sources, _ := filepath.Glob("testdata/cases/*.c")
	for _, source := range sources {
		subject := strings.TrimSuffix(filepath.Base(source), ".c")
		for _, name := range casesIn(t, source) {
			t.Run(subject+"/"+name, func(t *testing.T) {
				t.Parallel()
				run(t, subject, name)
			})
		}
	}
}

// roundTripCase runs a case natively, and then with each list of flags.
func roundTripCase(t *testing.T, program, name string, modes ...string) {
	if native := testkit.New(t).Must(program, name); strings.HasPrefix(native.Stdout, "skip") {
		t.Skip(native.Stdout)
	}
	for _, mode := range modes {
		t.Run(strings.ReplaceAll(strings.TrimLeft(mode, "-"), " --", "+"), func(t *testing.T) {
			roundTrip(t, testkit.New(t), passed, append(strings.Fields(mode), program, name)...)
		})
	}
}

func TestKindsOfExecutable(t *testing.T) {
	for name, build := range map[string][]string{
		"static":       {"gcc", "-static"},
		"static-pie":   {"gcc", "-static-pie"},
		"fixed":        {"gcc", "-no-pie"},
		"lazy-binding": {"gcc", "-Wl,-z,lazy"},
		"exec-stack":   {"gcc", "-z", "execstack"},
		"static-musl":  {"musl-gcc", "-static"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program := testkit.CompileWith(t, build[0], "testdata/cases/threads.c", build[1:]...)
			for _, c := range []string{"racing_threads", "cancel_blocked_thread"} {
				roundTrip(t, testkit.New(t), passed, program, c)
				roundTrip(t, testkit.New(t), passed, "-n", program, c)
			}
		})
	}
	t.Run("script", func(t *testing.T) {
		box := testkit.New(t)
		roundTrip(t, box, `^\d+ a b\n$`, box.Write("script", "#!/bin/sh -e\necho $$ \"$@\"\n"), "a", "b")
	})
}
