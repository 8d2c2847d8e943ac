package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// refused checks for a failure that is one line on stderr.
func refused(t *testing.T, r testkit.Result, pattern string) {
	t.Helper()
	if r.Status <= 0 || r.Stdout != "" {
		t.Errorf("not a refusal: %v", r)
	}
	expect(t, r.Stderr, `^reprise: .*`+pattern+`.*\n$`)
}

// without runs reprise where one system call is denied.
func without(t *testing.T, box *testkit.Sandbox, nr int, args ...string) testkit.Result {
	t.Helper()
	return box.Run(testkit.Compile(t, "testdata/programs/forbid.c"), append([]string{strconv.Itoa(nr), testkit.Reprise(t)}, args...)...)
}

func TestBadPrograms(t *testing.T) {
	box := testkit.New(t)
	must(t, os.Chmod(box.Write("plain", "#!/bin/sh\n"), 0o644))
	for program, pattern := range map[string]string{
		"no-such-program":                   "not in PATH",
		"./missing":                         "no such file",
		"./plain":                           "chmod",
		box.Dir:                             "folder",
		box.Write("text", "words\n"):        "neither",
		box.Write("orphan", "#!/missing\n"): "interpreter",
	} {
		refused(t, box.Run("reprise", "record", program), pattern)
	}
	refused(t, box.Run("reprise", "record"), "name a program")
	refused(t, without(t, box, unix.SYS_PTRACE, "record", "true"), "ptrace is not permitted")
	refused(t, without(t, box, unix.SYS_SECCOMP, "record", "true"), "seccomp")
	refused(t, box.Run("reprise", "replay", "-a"), "trace") // none of them left one
}

func TestBadTraces(t *testing.T) {
	box := testkit.New(t)
	precious := box.Write("precious", "data")
	refused(t, box.Run("reprise", "record", "-o", box.Dir, "true"), "exists")
	refused(t, box.Run("reprise", "record", "-o", precious, "true"), "exists")
	refused(t, box.Run("reprise", "replay", "-a", "missing"), "missing")
	refused(t, box.Run("reprise", "replay", "-a", box.Dir), "trace")
	if data, _ := os.ReadFile(precious); string(data) != "data" {
		t.Errorf("the file now holds %q", data)
	}
	box.Must("reprise", "record", "true")
	refused(t, without(t, box, unix.SYS_PTRACE, "replay", "-a"), "ptrace is not permitted")
}

// TestTracesMoveInAndOutOfContainers denies calls as a container's filter does, which fails them with no stop.
func TestTracesMoveInAndOutOfContainers(t *testing.T) {
	box := testkit.New(t)
	threads := []string{compileCases(t, "threads"), "racing_threads"}
	for nr, command := range map[int][]string{
		unix.SYS_CLONE3: threads, unix.SYS_RSEQ: threads, unix.SYS_PERF_EVENT_OPEN: threads,
		unix.SYS_UNSHARE:     {compileCases(t, "supervisors"), "first_process_of_a_namespace"},
		unix.SYS_PERSONALITY: {"sh", "-c", "setarch -R echo ok || echo skip"},
	} {
		recorded := without(t, box, nr, append([]string{"record"}, command...)...)
		expect(t, recorded.String(), `stdout: (ok|skip)`)
		replayMatches(t, box, recorded)
		recorded = box.Must("reprise", append([]string{"record"}, command...)...)
		if replayed := without(t, box, nr, "replay", "-a"); replayed.Status != 0 || replayed.Stdout != recorded.Stdout {
			t.Errorf("without call %d: %v", nr, replayed)
		}
	}
}

// A call that containers seldom deny fails unseen, so the trace needs the same filter.
func TestUnusualFilterIsNamed(t *testing.T) {
	box := testkit.New(t)
	box.Must("reprise", "record", "chmod", "600", box.Write("f", ""))
	refused(t, without(t, box, unix.SYS_FCHMODAT, "replay", "-a", "-q"), `diverged.*fchmodat.*seccomp filter`)
	expect(t, without(t, box, unix.SYS_FCHMODAT, "record", "chmod", "600", "f").Stderr, "not permitted")
	refused(t, box.Run("reprise", "replay", "-a", "-q"), `diverged.*fchmodat.*seccomp filter`)
	if r := without(t, box, unix.SYS_FCHMODAT, "replay", "-a"); r.Status != 0 {
		t.Error(r)
	}
}

func TestReplayInsideARecordingIsRefused(t *testing.T) {
	box := testkit.New(t)
	box.Must("reprise", "record", "-o", "inner", "true")
	refused(t, box.Run("reprise", "record", testkit.Reprise(t), "replay", "-a", "inner"), "inside a recording")
}

func TestRecordingWhereUserfaultfdIsDenied(t *testing.T) {
	box := testkit.New(t)
	recorded := without(t, box, unix.SYS_USERFAULTFD, "record", compileCases(t, "moments"), "counter_deep_in_a_large_heap")
	expect(t, recorded.Stdout, passed)
	replayMatches(t, box, recorded)
}

// TestDivergenceIsReported changes a recorded program's memory from outside the recording.
func TestDivergenceIsReported(t *testing.T) {
	for mode, pattern := range map[string]string{
		"--wait":     `close\(97\).*close\(122\).*--checksum`,
		"-n":         `rdi is 0x61, and was 0x7a`,
		"--checksum": `the byte at ADDRESS is 0x61, and was 0x7a`,
	} {
		t.Run(strings.TrimLeft(mode, "-"), func(t *testing.T) {
			box := testkit.New(t)
			file, err := os.OpenFile(box.Write("shared", "aaaa"), os.O_WRONLY, 0)
			must(t, err)
			cmd := box.Command("reprise", "record", mode, testkit.Compile(t, "testdata/programs/watch.c"), filepath.Base(file.Name()))
			input, err := cmd.StdinPipe()
			must(t, err)
			p := box.Start(cmd)
			p.Await("ready")
			_, err = syscall.Pwrite(int(file.Fd()), []byte("z"), 2)
			must(t, err)
			must(t, file.Close())
			must(t, input.Close())
			address, _, _ := strings.Cut(p.Wait().Stdout, " ")
			refused(t, box.Run("reprise", "replay", "-a", "-q"), `diverged at event \d+, in thread \d+: .*`+strings.Replace(pattern, "ADDRESS", address, 1))
		})
	}
}

func TestDoctor(t *testing.T) {
	box := testkit.New(t)
	expect(t, box.Must("reprise", "doctor").Stdout, `(?m)^ptrace +yes`)
	for nr, want := range map[int]struct {
		check     string
		canRecord bool
	}{unix.SYS_PTRACE: {"ptrace", false}, unix.SYS_SECCOMP: {"seccomp", false}, unix.SYS_USERFAULTFD: {"userfaultfd", true}} {
		var report struct {
			CanRecord bool `json:"can_record"`
			Checks    []struct{ Name, Status, Detail string }
		}
		r := without(t, box, nr, "doctor", "--json")
		must(t, json.Unmarshal([]byte(r.Stdout), &report))
		explained := false
		for _, c := range report.Checks {
			explained = explained || c.Name == want.check && c.Status == "no" && c.Detail != ""
		}
		if !explained || report.CanRecord != want.canRecord || (r.Status == 0) != want.canRecord {
			t.Errorf("without %s: %v", want.check, r)
		}
	}
}
