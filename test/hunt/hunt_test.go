// Package hunt tests chaos scheduling and the hunt command.
package hunt

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
)

var (
	// The default leaves no room for bad luck: a bug that shows in one run of 200 escapes once in 10^10 times.
	catch   = flag.Int("catch", 5000, "runs within which each bug must be caught")
	survive = flag.Int("survive", 5, "runs that each corrected program must survive")
)

func TestMain(m *testing.M) { testkit.Main(m) }

type result struct {
	Runs                   int
	Caught                 bool
	Trace, Failure, Output string
}

func hunt(t *testing.T, box *testkit.Sandbox, status int, args ...string) (last result) {
	t.Helper()
	r := box.Run("reprise", append([]string{"hunt"}, args...)...)
	lines := strings.Split(strings.TrimSpace(r.Stdout), "\n")
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &last); err != nil || r.Status != status {
		t.Fatalf("want status %d: %v", status, r)
	}
	return last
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

// jobs exceeds the cores of a small machine, since a run under chaos mostly sleeps.
const jobs = 4

type bug struct{ name, source, failure string }

var bugs = []bug{
	{"lost_update", "bugs.c", "status 1"}, {"check_then_act", "bugs.c", "status 1"}, {"order_violation", "bugs.c", "SIGSEGV"},
	{"missed_wake_up", "bugs.c", "timed out"}, {"deadlock", "bugs.c", "timed out"}, {"use_after_free", "bugs.c", "SIGABRT"},
	{"timeout_taken_for_granted", "bugs.c", "status 1"}, {"race_between_processes", "bugs.c", "status 1"},
	{"add_after_wait", "bugs.go", "status 1"}, {"dropped_result", "bugs.go", "status 1"},
}

func (b bug) compile(t *testing.T) string {
	if b.source == "bugs.go" {
		return testkit.Compile(t, "testdata/bugs.go")
	}
	return testkit.Compile(t, "testdata/bugs.c", "-Wl,-z,now")
}

// timeout is set only where a hang is the failure, so that a slow machine cannot cause the wrong one.
func (b bug) timeout() string {
	if b.failure == "timed out" {
		return "5s"
	}
	return "0"
}

// shown reports whether a failed run is the bug's doing. On a busy machine a run can
// time out with no hang, which leaves some thread that is not waiting on a futex.
func (b bug) shown(dir string) bool {
	if b.failure != "timed out" {
		return true
	}
	recorded := must(trace.Open(dir))
	defer recorded.Close()
	waiting := map[trace.Tid]bool{}
	for e, err := range recorded.All() {
		if must(e, err).Kind != trace.KindExit {
			waiting[e.Tid] = e.Kind == trace.KindEnter && e.Syscall.Nr == syscall.SYS_FUTEX
		} else if !syscall.WaitStatus(e.Status).Signaled() {
			delete(waiting, e.Tid)
		}
	}
	return len(waiting) > 0 && !slices.Contains(slices.Collect(maps.Values(waiting)), false)
}

func TestBugsAreCaught(t *testing.T) {
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			box, program := testkit.New(t), b.compile(t)
			box.Deadline = 8 * time.Minute
			var caught result
			runs := 0
			for {
				caught = hunt(t, box, 1, "-n", strconv.Itoa(*catch-runs), "-j", strconv.Itoa(jobs), "--timeout", b.timeout(), "--seed", strconv.Itoa(runs), program, b.name)
				if runs += caught.Runs; b.shown(caught.Trace) {
					break
				}
				box.Must("reprise", "rm", caught.Trace)
			}
			t.Logf("caught in %d runs", runs)
			if !strings.Contains(caught.Failure, b.failure) || !slices.Equal(traces(box), []string{filepath.Base(caught.Trace), "latest-trace"}) {
				t.Errorf("caught %+v, and left %v", caught, traces(box))
			}
			box.Must("reprise", "replay", "-a")
		})
	}
}

func TestCorrectedProgramsSurvive(t *testing.T) {
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			box.Deadline = 4*time.Minute + time.Duration(*survive)*5*time.Second
			hunt(t, box, 0, "-n", strconv.Itoa(*survive), "-j", strconv.Itoa(jobs), b.compile(t), b.name, "corrected")
		})
	}
}

func TestChaosReplays(t *testing.T) {
	box, program := testkit.New(t), testkit.Compile(t, "testdata/bugs.c")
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
