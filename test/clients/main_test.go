// Package clients_test uses reprise as programs written for rr do, and as it is installed.
package clients_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// buildDeadline allows for a Go build with nothing in the cache.
const buildDeadline = 6 * time.Minute

type box struct {
	*testkit.Sandbox
	t *testing.T
}

func newBox(t *testing.T) box {
	t.Parallel()
	b := box{testkit.New(t), t}
	// Delve finds its own folder in the password file otherwise.
	b.Env = append(b.Env, "TERM=dumb", "XDG_CONFIG_HOME="+b.Dir)
	return b
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// link gives reprise another name.
func (b box) link(name string) string {
	path := filepath.Join(b.Dir, name)
	check(b.t, os.Symlink(testkit.Reprise(b.t), path))
	return path
}

// asDeveloper has a command run as the user who runs the tests, so that Go finds its caches.
func (b box) asDeveloper(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr.Credential = nil
	cmd.Env = append(append(os.Environ(), b.Env...), "HOME="+os.Getenv("HOME"), "PATH="+os.Getenv("PATH"),
		"XDG_CONFIG_HOME="+os.Getenv("XDG_CONFIG_HOME"))
	return cmd
}

func (b box) develop(name string, args ...string) testkit.Result {
	b.t.Helper()
	b.Deadline = max(b.Deadline, buildDeadline)
	return b.Start(b.asDeveloper(b.Command(name, args...))).Wait()
}

// writeModule makes a Go module in the working directory.
func (b box) writeModule(files map[string]string) {
	b.Write("go.mod", "module example.com/shop\n\ngo 1.26\n")
	for name, content := range files {
		check(b.t, os.MkdirAll(filepath.Join(b.Dir, filepath.Dir(name)), 0o755))
		b.Write(name, content)
	}
}

var blanks = regexp.MustCompile(`[ \t]+`)

// expect looks for each text in turn. "..." matches anything within a line.
func expect(t *testing.T, output string, want ...string) {
	t.Helper()
	rest := blanks.ReplaceAllString(output, " ")
	for _, text := range want {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(blanks.ReplaceAllString(text, " ")), `\.\.\.`, ".*?")
		at := regexp.MustCompile(pattern).FindStringIndex(rest)
		if at == nil {
			t.Fatalf("missing %q in:\n%s", text, output)
		}
		rest = rest[at[1]:]
	}
}

func expectStatus(t *testing.T, r testkit.Result, status int, stderr ...string) {
	t.Helper()
	if r.Status != status {
		t.Fatalf("want status %d, got %v", status, r)
	}
	expect(t, r.Stderr, stderr...)
}
