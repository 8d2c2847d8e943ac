package test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

var wide = flag.Bool("wide", false, "also run the slow round trips of applications and of other people's test suites")

func onlyIfWide(t *testing.T) {
	t.Helper()
	if !*wide {
		t.Skip("run with -wide")
	}
}

// isolated runs a command that sees none of the machine's processes, devices or sockets, and no network but loopback.
func isolated(box *testkit.Sandbox, command ...string) testkit.Result {
	tests := filepath.Join(box.Dir, "../..")
	return box.Run("bwrap", append([]string{"--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev",
		"--proc", "/proc", "--tmpfs", "/run", "--tmpfs", "/tmp", "--bind", tests, tests}, command...)...)
}

// isolatingSandbox makes a sandbox for long commands, on a machine where isolated works.
func isolatingSandbox(t *testing.T) *testkit.Sandbox {
	t.Helper()
	box := testkit.New(t)
	if r := isolated(box, "true"); r.Status != 0 {
		if os.Getenv("CI") != "" {
			t.Fatalf("CI must run every test, and has no unprivileged namespaces: %v", r)
		}
		t.Skipf("no unprivileged namespaces: %v", r)
	}
	if os.Getenv("REPRISE_TEST_DEADLINE") == "" {
		box.Deadline = 10 * time.Minute
	}
	return box
}

func recordIsolated(t *testing.T, box *testkit.Sandbox, command ...string) testkit.Result {
	t.Helper()
	return isolated(box, append([]string{testkit.Reprise(t), "record"}, command...)...)
}

// TestApplications records each script in testdata/applications. Its first line names the tools that it needs.
func TestApplications(t *testing.T) {
	quick := []string{"bubblewrap", "gdb", "nginx", "redis", "sanitizers", "sqlite", "strace", "vim"}
	scripts, _ := filepath.Glob("testdata/applications/*.sh")
	for _, script := range scripts {
		name := strings.TrimSuffix(filepath.Base(script), ".sh")
		t.Run(name, func(t *testing.T) {
			if !slices.Contains(quick, name) {
				onlyIfWide(t)
			}
			text, err := os.ReadFile(script)
			must(t, err)
			header, _, _ := strings.Cut(strings.TrimPrefix(string(text), "# needs:"), "\n")
			for tool := range strings.FieldsSeq(header) {
				testkit.Need(t, tool)
			}
			box := isolatingSandbox(t)
			recorded := recordIsolated(t, box, "bash", "-e", box.Copy(script))
			if recorded.Status != 0 {
				t.Fatal(recorded)
			}
			replayMatches(t, box, recorded)
		})
	}
}
