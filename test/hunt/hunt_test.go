// Package hunt tests chaos scheduling and the hunt command.
package hunt

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

var survive = flag.Int("survive", 5, "runs that each corrected program must survive")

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

func TestBugsAreCaught(t *testing.T) {
	for bug, failure := range map[string]string{
		"lost_update": "status 1", "check_then_act": "status 1", "order_violation": "SIGSEGV", "missed_wake_up": "timed out",
		"deadlock": "timed out", "use_after_free": "SIGABRT", "timeout_taken_for_granted": "status 1", "race_between_processes": "status 1",
		"add_after_wait": "status 1", "dropped_result": "status 1",
	} {
		t.Run(bug, func(t *testing.T) {
			t.Parallel()
			box, program := testkit.New(t), testkit.Compile(t, "testdata/bugs.c", "-Wl,-z,now")
			if bug == "add_after_wait" || bug == "dropped_result" {
				program = testkit.Compile(t, "testdata/bugs.go")
			}
			box.Deadline = 8 * time.Minute
			timeout := "0"
			if failure == "timed out" {
				timeout = "5s"
			}
			caught := hunt(t, box, 1, "-n", "3000", "-j", "4", "--timeout", timeout, "--seed", "0", program, bug)
			t.Logf("caught in %d runs", caught.Runs)
			if !strings.Contains(caught.Failure, failure) || !slices.Equal(traces(box), []string{filepath.Base(caught.Trace), "latest-trace"}) {
				t.Errorf("caught %+v, and left %v", caught, traces(box))
			}
			box.Must("reprise", "replay", "-a")
			hunt(t, box, 0, "-n", strconv.Itoa(*survive), "-j", "4", program, bug, "corrected")
		})
	}
}

func TestChaosReplays(t *testing.T) {
	box, program := testkit.New(t), testkit.Compile(t, "testdata/bugs.c")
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
	hunt(t, testkit.New(t), 0, "-n", "20", "-j", "4", "--seed", "0", testkit.Compile(t, "testdata/raise.c"))
}
