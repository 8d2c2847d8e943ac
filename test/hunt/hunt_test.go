// Package hunt tests chaos scheduling and the hunt command.
package hunt

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/races"
	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type result struct {
	Runs                   int
	Caught                 bool
	Trace, Failure, Output string
	Passing                string
	Tried                  struct{ Sites, Held, Met int }
	races.Chaos
	// Took has each run's seconds, and Stderr what was said to the user.
	Took   []float64
	Stderr string
}

func hunt(t *testing.T, box *testkit.Sandbox, status int, args ...string) (last result) {
	t.Helper()
	return outcome(t, box.Run("reprise", append([]string{"hunt"}, args...)...), status)
}

func outcome(t *testing.T, r testkit.Result, status int) (last result) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(r.Stdout), "\n")
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &last); err != nil || r.Status != status {
		t.Fatalf("want status %d: %v", status, r)
	}
	for _, line := range lines[:len(lines)-1] {
		var run struct{ Seconds float64 }
		must(0, json.Unmarshal([]byte(line), &run))
		last.Took = append(last.Took, run.Seconds)
	}
	last.Stderr = r.Stderr
	return last
}

// develop runs reprise as the user who runs the tests, who can read their sources and has the compilers' caches.
func develop(box *testkit.Sandbox, args ...string) testkit.Result {
	cmd := box.Command("reprise", args...)
	cmd.SysProcAttr.Credential = nil
	cmd.Env = slices.Concat(os.Environ(), cmd.Env, []string{"HOME=" + os.Getenv("HOME"), "PATH=" + os.Getenv("PATH")})
	return box.Start(cmd).Wait()
}

func traces(box *testkit.Sandbox) (names []string) {
	entries, _ := os.ReadDir(box.Traces)
	for _, entry := range entries {
		if entry.Name() != ".store" {
			names = append(names, entry.Name())
		}
	}
	return names
}

func TestChaosReplays(t *testing.T) {
	box, program := testkit.New(t), inC.compile(t)
	box.Deadline *= 4
	for seed := range 12 {
		script := `for bug in lost_update check_then_act use_after_free; do $0 $bug; echo $? $$; done | cat`
		recorded := box.Must("reprise", "record", "--chaos", "--seed", strconv.Itoa(seed), "sh", "-c", script, program)
		if replayed := box.Must("reprise", "replay", "-a"); replayed.Stdout != recorded.Stdout || strings.Count(recorded.Stdout, "\n") != 3 {
			t.Fatalf("seed %d: recorded %v, replayed %v", seed, recorded, replayed)
		}
	}
}

func TestOutputCanFailARun(t *testing.T) {
	box := testkit.New(t)
	caught := hunt(t, box, 1, "-j", "1", "--shard", "1/4", "--fail-on", "^run 2 ", "-o", "kept", "sh", "-c", `echo run $REPRISE_HUNT_RUN $(ls -A $TMPDIR); touch $TMPDIR/x; echo "run $REPRISE_HUNT_RUN "`)
	if caught.Runs != 3 || box.Must("reprise", "replay", "-a", "kept").Stdout != "run 2\nrun 2 \n" {
		t.Errorf("caught %+v", caught)
	}
}

func TestErrorsAreNotCatches(t *testing.T) {
	box := testkit.New(t)
	for want, args := range map[string][]string{
		"not in PATH": {"no-such-program"}, "such as 90s": {"--timeout", "soon", "true"}, "such as 0/4": {"--shard", "4/4", "true"},
		"already exists": {"-o", ".", "true"}, "--fail-on": {"--fail-on", "(", "true"}, "name a program": {},
	} {
		if r := box.Run("reprise", append([]string{"hunt"}, args...)...); r.Status != 2 || !strings.Contains(r.Stderr, want) {
			t.Errorf("want %q: %v", want, r)
		}
	}
	p := box.Start(box.Command("reprise", "hunt", "-n", "100000", "true"))
	p.Await(`"run"`)
	if err := p.Process.Signal(syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	if r := p.Wait(); r.Status != 2 || len(traces(box)) > 0 {
		t.Errorf("an interrupted hunt left %v: %v", traces(box), r)
	}
}

func TestKeepFailed(t *testing.T) {
	box := testkit.New(t)
	box.Must("reprise", "record", "--keep", "failed", "true")
	box.Run("reprise", "record", "--keep", "failed", "false")
	if got := traces(box); !slices.Equal(got, []string{"false-0", "latest-trace"}) {
		t.Errorf("kept %v", got)
	}
	box.Must("rm", "-r", filepath.Join(box.Traces, "false-0"))
	box.Must("reprise", "gc")
	if left, _ := os.ReadDir(filepath.Join(box.Traces, ".store")); len(left) > 0 {
		t.Errorf("gc left %v", left)
	}
}

func TestChaosDoesNotDelayARaisedSignal(t *testing.T) {
	box := testkit.New(t)
	box.Deadline *= 4
	hunt(t, box, 0, "-n", "20", "-j", "4", "--seed", "0", testkit.Compile(t, "testdata/raise.c"))
}

func TestAStoppedProgramTimesOut(t *testing.T) {
	if caught := hunt(t, testkit.New(t), 1, "-j", "1", "--timeout", "500ms", "sh", "-c", "kill -STOP $$; exec sleep 1000"); !strings.Contains(caught.Failure, "timed out") {
		t.Errorf("caught %+v", caught)
	}
}

func TestGoTestIsNeverCached(t *testing.T) {
	box := testkit.New(t)
	box.Env = append(box.Env, "GOENV="+box.Write("saved", "GOFLAGS=-race\n"))
	if caught := hunt(t, box, 1, "-j", "1", "sh", "-c", "echo $GOFLAGS; false"); caught.Output != "-count=1 -race\n" {
		t.Errorf("caught %+v", caught)
	}
}

func TestGcClearsUpAfterAKilledHunt(t *testing.T) {
	box := testkit.New(t)
	p := box.Start(box.Command("reprise", "hunt", "-j", "1", "sh", "-c", "test $REPRISE_HUNT_RUN = 0 || exec sleep 1000"))
	p.Await(`"run"`)
	if box.Must("reprise", "gc"); len(traces(box)) != 1 {
		t.Errorf("gc took the work of a live hunt: %v", traces(box))
	}
	must(0, p.Process.Kill())
	p.Wait()
	box.CheckNoProcesses()
	if box.Must("reprise", "gc"); len(traces(box)) > 0 {
		t.Errorf("gc left %v", traces(box))
	}
}
