package explain

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/testkit"
)

var plainHangs, fastHangs = built("hangs.c", "-O0"), built("hangs.c", "-O2")

// asleep reports whether every thread sleeps, and has not run since it was last asked.
func asleep() func(pid int) bool {
	var before string
	facts := regexp.MustCompile(`(?m)^(State|voluntary_ctxt_switches):.*`)
	return func(pid int) bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		now := ""
		for _, path := range threads {
			status, _ := os.ReadFile(path)
			now += fmt.Sprint(facts.FindAllString(string(status), -1))
		}
		same := now == before
		before = now
		return same && strings.Count(now, "(sleeping)") == len(threads)
	}
}

// busy reports whether the process has had 100 ms in its own code.
func busy(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat))
	return len(fields) > 13 && len(fields[13]) > 1
}

// hang records a case until it is stuck, and then ends it with a signal, as a time limit would.
func hang(t *testing.T, p program, name string, stuck func(pid int) bool, sig syscall.Signal) *testkit.Sandbox {
	t.Helper()
	box, path := testkit.New(t), p.path(t)
	recorder := box.Start(box.Command("reprise", "record", path, name))
	if !testkit.Eventually(box.Deadline, func() bool {
		return slices.ContainsFunc(box.Processes(), func(pid int) bool {
			exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
			return exe == path && stuck(pid) && syscall.Kill(pid, sig) == nil
		})
	}) {
		t.Fatal("the program never hung")
	}
	recorder.Wait()
	return box
}

func TestDeadlocks(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		program
		name  string
		locks []string // "" is a join
	}{
		{plainHangs, "cycle", []string{"accounts[1].lock", "ledger"}},
		{fastHangs, "cycle", []string{"accounts[1].lock", "ledger"}},
		{fastHangs, "self", []string{"ledger"}},
		{fastHangs, "join", []string{"", "catalogue"}},
		{fastCxx, "lock", []string{"", "shop::cart.guard"}},
		{fastRust, "lock", []string{"crashes::LEFT", "crashes::RIGHT"}},
		{fastGo, "hang", []string{"main.left", "main.right"}},
	} {
		t.Run(fmt.Sprint(c.name, "-", c.program), func(t *testing.T) {
			t.Parallel()
			r := report(t, hang(t, c.program, c.name, asleep(), syscall.SIGKILL))
			checkCycle(t, r, c.locks...)
			for _, thread := range r.Threads {
				if lock := thread.Lock; lock != nil && c.name == "cycle" {
					c.check(t, lock.Taken.Backtrace, "takes", map[bool]string{true: "ledger", false: "account"}[lock.Variable == "ledger"])
					if lock.Holder != uint64(lock.Taken.Tid) || lock.Taken.Tid == thread.Tid {
						t.Errorf("%s is put down to thread %d", lock.Variable, lock.Holder)
					}
				}
			}
		})
	}
}

func checkCycle(t *testing.T, r *explain.Report, want ...string) {
	t.Helper()
	var locks []string
	for _, link := range slices.Concat(r.Cycles...) {
		locks = append(locks, link.Lock)
	}
	if slices.Sort(locks); r.Cause != explain.Deadlock || len(r.Cycles) != 1 || !slices.Equal(locks, want) {
		t.Errorf("got %s with the locks %q; want %q", r.Cause, locks, want)
	}
	contains(t, r.Summary, want...)
}

func TestLockOnTheHeap(t *testing.T) {
	t.Parallel()
	r := report(t, hang(t, plainHangs, "heap", asleep(), syscall.SIGKILL))
	contains(t, r.Summary, "waits for ledger, held", "waits for post's account->lock (0x")
}

func TestGoFindsItsOwnDeadlock(t *testing.T) {
	t.Parallel()
	r := report(t, record(t, fastGo.path(t), "cycle"))
	checkCycle(t, r, "main.left", "main.right")
	for _, g := range r.Goroutines {
		fastGo.check(t, g.Lock.Taken.Backtrace, "takes", "first")
	}
	r = report(t, record(t, fastGo.path(t), "channel"))
	if r.Cause != explain.Deadlock || len(r.Cycles) != 0 || len(r.Goroutines) != 1 || r.Goroutines[0].State != "waits in chan receive" {
		t.Errorf("got %s, with %+v", r.Cause, r.Goroutines)
	}
}

func TestWaitsWithNoCycle(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, state string
		sig         syscall.Signal
	}{
		{"ended", "held when it ended", syscall.SIGKILL},
		{"condition", "waits for the condition variable arrival", syscall.SIGTERM},
		{"read", "waits to read from descriptor", syscall.SIGKILL},
		{"read", "waits to read from descriptor", syscall.SIGABRT},
	} {
		t.Run(fmt.Sprint(c.name, "-", c.sig), func(t *testing.T) {
			t.Parallel()
			r := report(t, hang(t, fastHangs, c.name, asleep(), c.sig))
			if r.Cause != explain.Signal || len(r.Threads) != 1 {
				t.Fatalf("got %s, with %d threads", r.Cause, len(r.Threads))
			}
			contains(t, r.Threads[0].State, c.state)
		})
	}
}

func TestEndlessLoop(t *testing.T) {
	t.Parallel()
	r := report(t, hang(t, fastHangs, "spin", busy, syscall.SIGKILL))
	if thread := r.Threads[0]; thread.State != "is running" || thread.Ahead.Own().Function != "spin" {
		t.Errorf("the thread %s, in %s", thread.State, thread.Ahead.Own().Place())
	}
}
