package testkit

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A Sandbox is a folder, an environment and a user for one test's commands.
type Sandbox struct {
	Dir      string        // the working directory
	Traces   string        // REPRISE_TRACE_DIR
	Env      []string      // the whole environment
	Deadline time.Duration // for each command

	t    testing.TB
	mark string // an entry of Env by which descendants are recognised
}

// New makes a sandbox. When the test ends, none of its processes may be left.
func New(t testing.TB) *Sandbox {
	t.Helper()
	if root == "" {
		t.Fatal("TestMain must call testkit.Main")
	}
	top, err := os.MkdirTemp(root, "box-")
	check(t, err)
	s := &Sandbox{
		Dir: filepath.Join(top, "work"), Traces: filepath.Join(top, "traces"),
		Deadline: deadline(), t: t, mark: "REPRISE_TEST_SANDBOX=" + top,
	}
	tmp := filepath.Join(top, "tmp")
	s.own(top)
	for _, dir := range []string{s.Dir, s.Traces, tmp} {
		check(t, os.Mkdir(dir, 0o755))
		s.own(dir)
	}
	s.Env = []string{
		s.mark, "REPRISE_TRACE_DIR=" + s.Traces, "TMPDIR=" + tmp, "HOME=" + top, "LC_ALL=C",
		"PATH=" + strings.Join(searchPath(), ":"), "REPRISE_LOG=" + os.Getenv("REPRISE_LOG"),
	}
	t.Cleanup(func() {
		s.CheckNoProcesses()
		if !t.Failed() {
			_ = os.RemoveAll(top)
		}
	})
	return s
}

func (s *Sandbox) own(path string) {
	if credential() != nil {
		check(s.t, os.Chown(path, nobody, nobody))
	}
}

// Write creates an executable file in the working directory and returns its path.
func (s *Sandbox) Write(name, content string) string {
	s.t.Helper()
	path := filepath.Join(s.Dir, name)
	// A child forked meanwhile would hold the file open for writing, and exec would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	err := os.WriteFile(path, []byte(content), 0o755)
	syscall.ForkLock.RUnlock()
	check(s.t, err)
	s.own(path)
	return path
}

// Copy copies a file into the working directory, since the user may not reach the source tree.
func (s *Sandbox) Copy(source string) string {
	s.t.Helper()
	content, err := os.ReadFile(source)
	check(s.t, err)
	return s.Write(filepath.Base(source), string(content))
}

// Processes lists the live processes that descend from the sandbox's commands.
func (s *Sandbox) Processes() (pids []int) {
	entries, err := os.ReadDir("/proc")
	check(s.t, err)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		environ, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
		cwd, _ := os.Readlink("/proc/" + entry.Name() + "/cwd")
		if cwd == s.Dir || bytes.Contains(environ, []byte(s.mark+"\x00")) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// CheckNoProcesses fails the test if any process is left, and ends it.
func (s *Sandbox) CheckNoProcesses() {
	s.t.Helper()
	// SIGKILL takes effect some time after it is sent.
	if Eventually(5*time.Second, func() bool { return len(s.Processes()) == 0 }) {
		return
	}
	for _, pid := range s.Processes() {
		command, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
		s.t.Errorf("process %d was left behind: %q", pid, command)
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

// Eventually reports whether a condition that cannot be waited for comes true in time.
func Eventually(limit time.Duration, condition func() bool) bool {
	for end := time.Now().Add(limit); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

// deadline is a minute, or $REPRISE_TEST_DEADLINE.
func deadline() time.Duration {
	if limit, err := time.ParseDuration(os.Getenv("REPRISE_TEST_DEADLINE")); err == nil {
		return limit
	}
	return time.Minute
}
