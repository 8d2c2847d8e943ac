// Package testkit runs reprise and real programs for end-to-end tests.
//
// Commands run as an unprivileged user, with a deadline, and must leave no process behind.
// A package that uses it needs:
//
//	func TestMain(m *testing.M) { testkit.Main(m) }
package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
)

// nobody is the user and group that commands run as when the tests run as root.
const nobody = 65534

// root holds everything that one test run builds and writes. Any user can enter it.
var root string

// Main runs the tests and removes what they built.
func Main(m *testing.M) {
	var err error
	if root, err = os.MkdirTemp("", "reprise-test-"); err == nil {
		err = os.Chmod(root, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// Tests started in the background ignore these, and their commands would inherit that.
	for _, sig := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	status := m.Run()
	if os.Getenv("REPRISE_TEST_KEEP") != "" {
		fmt.Fprintln(os.Stderr, "kept", root)
	} else {
		_ = os.RemoveAll(root)
	}
	os.Exit(status)
}

// Need returns the path of a tool that the unprivileged user can run.
// Without one it skips the test, or fails it when CI is set.
func Need(t testing.TB, tool string) string {
	t.Helper()
	for _, dir := range searchPath() {
		if path, err := exec.LookPath(filepath.Join(dir, tool)); err == nil && reachable(path) {
			return path
		}
	}
	missing(t, tool)
	return ""
}

// NeedLibrary is Need for a shared library that gcc can link with.
func (s *Sandbox) NeedLibrary(name string) {
	s.t.Helper()
	if !filepath.IsAbs(s.Must("gcc", "-print-file-name="+name).Stdout) {
		missing(s.t, name)
	}
}

func missing(t testing.TB, tool string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed, and CI must run every test", tool)
	}
	t.Skipf("%s is not installed", tool)
}

// searchPath is the part of PATH that the unprivileged user can enter.
func searchPath() (dirs []string) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if reachable(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func reachable(path string) bool {
	path, err := filepath.EvalSymlinks(path)
	if err != nil || !filepath.IsAbs(path) {
		return false
	}
	for ; credential() != nil && path != "/"; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err != nil || info.Mode()&0o001 == 0 {
			return false
		}
	}
	return true
}

func credential() *syscall.Credential {
	if os.Geteuid() != 0 || os.Getenv("REPRISE_TEST_AS_ROOT") != "" {
		return nil
	}
	return &syscall.Credential{Uid: nobody, Gid: nobody}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
