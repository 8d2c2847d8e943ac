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

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
)

var campaign = flag.Int("campaign", 0, "hunt every bug, and give each corrected program and each plain rerun this many runs; prints the table in docs/ci.md")

// jobs exceeds the cores of a small machine, since a run under chaos often sleeps.
const jobs = 4

// program is a source file, and the flags to build it with.
type program struct {
	source string
	flags  []string
}

var (
	inC      = &program{"bugs.c", []string{"-Wl,-z,now"}}
	inCxx    = &program{"bugs.cc", []string{"-O2", "-std=c++17"}}
	inRust   = &program{"bugs.rs", []string{"-O", "--edition=2021"}}
	inGo     = &program{"bugs.go", []string{"-trimpath=false"}}
	inSQLite = &program{"sqlite.c", []string{"-l:libsqlite3.so.0"}}
)

func (p *program) compile(t *testing.T) string {
	if p == inSQLite {
		testkit.Need(t, "sqlite3") // it brings the library
	}
	return testkit.Compile(t, filepath.Join("testdata", p.source), p.flags...)
}

type traits uint8

const (
	racy traits = 1 << iota // it is a data race, on lines that its source marks
	hangs
	daily // it is hunted without -campaign too
)

type bug struct {
	*program
	name string
	traits
}

var bugs = []bug{
	{inC, "lost_update", racy | daily}, {inC, "check_then_act", racy}, {inC, "order_violation", racy}, {inC, "missed_wake_up", hangs},
	{inC, "deadlock", hangs | daily}, {inC, "use_after_free", racy}, {inC, "timeout_taken_for_granted", daily},
	{inC, "race_between_processes", daily}, {inC, "one_instruction", racy}, {inC, "two_stores", racy | daily},
	{inC, "narrow_window", racy | daily}, {inC, "cold_path", racy | daily}, {inC, "hundred_threads", 0}, {inC, "stolen_wake_up", 0},
	{inC, "aba", 0}, {inC, "unlocked_stream", racy}, {inSQLite, "sqlite_without_mutex", 0},
	{inCxx, "vector_append", racy}, {inCxx, "map_insert", racy}, {inCxx, "published_early", racy}, {inCxx, "shared_pointer", racy},
	{inCxx, "released_twice", 0}, {inCxx, "transfer_in_two_steps", 0},
	{inRust, "load_then_store", 0}, {inRust, "stale_upgrade", 0}, {inRust, "unsound_sync", racy}, {inRust, "broken_spin_lock", racy | daily},
	{inRust, "flag_before_message", 0},
	{inGo, "add_after_wait", 0}, {inGo, "dropped_result", 0}, {inGo, "captured_counter", racy}, {inGo, "shared_map", racy},
	{inGo, "shared_buffer", racy}, {inGo, "heap_under_read_lock", racy}, {inGo, "closed_twice", daily}, {inGo, "read_lock_twice", 0},
	{inGo, "send_under_lock", 0}, {inGo, "select_prefers_neither", daily}, {inGo, "abandoned_sender", 0},
}

// forEachBug runs a test for the daily bugs, or in a campaign for all. A campaign measures, so it takes them one at a time.
func forEachBug(t *testing.T, test func(*testing.T, *testkit.Sandbox, bug)) {
	for _, b := range bugs {
		if *campaign == 0 && b.traits&daily == 0 {
			continue
		}
		t.Run(b.name, func(t *testing.T) {
			if *campaign == 0 {
				t.Parallel()
			}
			box := testkit.New(t)
			box.Deadline = 8*time.Minute + time.Duration(*campaign)*time.Second
			test(t, box, b)
		})
	}
}

// timeout is set only where a hang is the failure, so that a slow machine cannot cause the wrong one.
func (b bug) timeout() string {
	if b.traits&hangs != 0 {
		return "3s"
	}
	return "0"
}

// shown reports whether a failed run is the bug's doing. On a busy machine a run can
// time out with no hang, which leaves some thread that is not waiting on a futex.
func (b bug) shown(dir string) bool {
	if b.traits&hangs == 0 {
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

// catch hunts a bug, and checks that the trace replays and is all that is left. Runs and Took cover the whole search.
func (b bug) catch(t *testing.T, box *testkit.Sandbox, seed int, flags ...string) (caught result) {
	// This leaves no room for bad luck: a bug that shows in one run of 200 escapes once in 10^10 times.
	const most = 5000
	var took []float64
	for {
		caught = hunt(t, box, 1, slices.Concat([]string{"-n", strconv.Itoa(most - len(took)), "--timeout", b.timeout(),
			"--seed", strconv.Itoa(seed + len(took))}, flags, []string{b.compile(t), b.name})...)
		if took = append(took, caught.Took...); b.shown(caught.Trace) {
			break
		}
		box.Must("reprise", "rm", caught.Trace)
	}
	caught.Runs, caught.Took = len(took), took
	if left := traces(box); len(left) != 2 || !slices.Contains(left, filepath.Base(caught.Trace)) || !slices.Contains(left, "latest-trace") {
		t.Errorf("caught %+v, and left %v", caught, traces(box))
	}
	box.Must("reprise", "replay", "-a")
	return caught
}

// checkRace fails unless explain leads with a race between marked lines.
func (b bug) checkRace(t *testing.T, box *testkit.Sandbox) {
	var report explain.Report
	r := develop(box, "explain", "--json")
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil || len(report.Races) == 0 || !report.Races[0].Leads {
		t.Fatalf("no race leads: %v", develop(box, "explain"))
	}
	lines := strings.Split(string(must(os.ReadFile(filepath.Join("testdata", b.source)))), "\n")
	race := report.Races[0]
	for _, access := range []scene.Site{race.Stopped.Site, race.Other.Site} {
		if f := access.Backtrace.Own(); filepath.Base(f.File) != b.source || !strings.HasSuffix(lines[f.Line-1], "// races") {
			t.Errorf("%s is not marked as racing, in the race on %v", f.Place(), &race)
		}
	}
	if race.Stopped.Tid == race.Other.Tid || race.Stopped.Kind == "read" && race.Other.Kind == "read" {
		t.Errorf("this is no race: %v", &race)
	}
}

func TestBugsAreCaught(t *testing.T) {
	forEachBug(t, func(t *testing.T, box *testkit.Sandbox, b bug) {
		// A witness is looked for by simplifying, which has a bound in time that a busy machine could meet. So that is asked of campaigns only.
		flags, witnessed := []string{"-j", strconv.Itoa(jobs)}, *campaign > 0 && b.traits&racy != 0
		if !witnessed {
			flags = append(flags, "--simplify", "0")
		}
		t.Logf("caught in %d runs", b.catch(t, box, 0, flags...).Runs)
		if witnessed {
			b.checkRace(t, box)
		}
	})
}

// survive hunts a corrected program, which must neither fail nor have a data race.
func (b bug) survive(t *testing.T, box *testkit.Sandbox, runs, jobs int) result {
	return outcome(t, develop(box, "hunt", "--fail-on-race", "-n", strconv.Itoa(runs), "-j", strconv.Itoa(jobs), b.compile(t), b.name, "corrected"), 0)
}

func TestCorrectedProgramsSurvive(t *testing.T) {
	forEachBug(t, func(t *testing.T, box *testkit.Sandbox, b bug) { b.survive(t, box, max(*campaign, 6), 2) })
}
