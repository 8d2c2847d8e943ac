package hunt

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func named(name string) bug {
	return bugs[slices.IndexFunc(bugs, func(b bug) bool { return b.name == name })]
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func patientBox(t *testing.T) *testkit.Sandbox {
	t.Parallel()
	box := testkit.New(t)
	box.Deadline = 8 * time.Minute
	return box
}

// No schedule loses this update without a meeting, so the witness does not depend on simplifying.
func TestExplainLeadsWithTheRace(t *testing.T) {
	for _, name := range []string{"one_instruction", "captured_counter"} {
		t.Run(name, func(t *testing.T) {
			box, b := patientBox(t), named(name)
			caught := outcome(t, develop(box, "hunt", "-n", "5000", "--simplify", "0", b.compile(t), name), 1)
			contains(t, caught.Stderr, "a data race on ", "between the read and the write of one instruction")
			text := develop(box, "explain").Stdout
			contains(t, text, "A data race on ", "stood still, about to ", " // races", "Switches that chaos forced")
			race := caught.Races[0]
			for _, position := range []fmt.Stringer{race.Stopped.Position, race.Other.Position} {
				contains(t, develop(box, "print", "-g", position.String(), "1").Stdout, b.source)
			}
		})
	}
}

const harmless = `#include <pthread.h>
#include <stdatomic.h>
static int progress, data;
static _Atomic int ready;
static void *work(void *arg)
{
	data = 1;
	atomic_store_explicit(&ready, 1, memory_order_release);
	return arg;
}
static void *report(void *arg)
{
	progress = 1;
	return arg;
}
int main(int argc, char **argv)
{
	pthread_t thread;
	pthread_create(&thread, 0, argc > 1 ? report : work, 0);
	int seen = argc > 1 ? progress : 0;
	if (argc == 1 && ready)
		seen = data;
	pthread_join(thread, 0);
	return seen > 1;
}
`

func TestFailOnRace(t *testing.T) {
	box := patientBox(t)
	program := testkit.Compile(t, box.Write("harmless.c", harmless), "-O0")
	// The atomics meet, and are plain moves, but they are no race.
	quiet := result{}
	for seed := 0; quiet.Tried.Met == 0; seed += 100 {
		quiet = hunt(t, box, 0, "--fail-on-race", "-n", "15", "--seed", fmt.Sprint(seed), program)
	}
	contains(t, quiet.Stderr, "no failure in 15 runs", "threads were held at", "does not prove")
	caught := hunt(t, box, 1, "--fail-on-race", "--simplify", "0", "-n", "5000", program, "racy")
	contains(t, caught.Failure, "had a data race between main at harmless.c:20 and report at harmless.c:13")
	contains(t, box.Must("reprise", "explain").Stdout, "exited with 0", "a data race on progress")
}

// In each of these, two threads meet at instructions that look like those of a data race.
func TestLookalikesAreNoRaces(t *testing.T) {
	for source, flags := range map[string][]string{
		"message.c": {"-O2"}, "reduction.c": {"-fopenmp"}, "guard.cc": {"-static-libstdc++"}, "neighbour.c": {"-static"},
		"one_writer.rs": {"-O", "-Cstrip=debuginfo"},
	} {
		t.Run(source, func(t *testing.T) {
			box, program := patientBox(t), testkit.Compile(t, filepath.Join("testdata", "correct", source), flags...)
			const hunts = 50
			for i := range hunts {
				if outcome(t, develop(box, "hunt", "--fail-on-race", "--simplify", "0", "-j", "1", "-n", "10", "--seed", fmt.Sprint(1+100*i), program), 0).Tried.Met > 0 {
					return
				}
			}
			t.Error("no threads met")
		})
	}
}

const hangsLater = `#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
static volatile int shared;
static void *work(void *arg) { shared++; return arg; }
int main(void)
{
	pthread_t thread;
	while (atoi(getenv("REPRISE_HUNT_RUN")))
		pause();
	pthread_create(&thread, 0, work, 0);
	work(0);
	pthread_join(thread, 0);
	return 1;
}
`

func TestAHangAfterTheCatchIsCutShort(t *testing.T) {
	box := patientBox(t)
	box.Must("reprise", "replay", "-a", hunt(t, box, 1, "-j", "1", testkit.Compile(t, box.Write("hangs.c", hangsLater))).Trace)
}

func TestTheScheduleIsSimplified(t *testing.T) {
	box, b := patientBox(t), named("transfer_in_two_steps")
	// Simplifying is bounded in time, so one hunt on a busy machine may end before it is done.
	for range 50 {
		caught := hunt(t, box, 1, "-n", "5000", "--simplify", "10", b.compile(t), b.name)
		if len(caught.Switches) == 1 && caught.Switches[0].Times == 1 && caught.Unlisted == 0 {
			place := caught.Switches[0].Backtrace.Own()
			contains(t, caught.Stderr, fmt.Sprintf("at bugs.cc:%d", place.Line), "forced: thread")
			return
		}
	}
	t.Error("no hunt came down to the one switch that this bug needs")
}

func TestKeepPassingAndDiff(t *testing.T) {
	box, b := patientBox(t), named("lost_update")
	caught := hunt(t, box, 1, "-n", "5000", "--simplify", "0", "--keep-passing", "-o", "bad", b.compile(t), b.name)
	if caught.Passing != "bad-passing" {
		t.Fatalf("caught %+v", caught)
	}
	r := box.Run("reprise", "diff", caught.Passing, caught.Trace)
	order, ending, _ := strings.Cut(r.Stdout, "Endings:")
	contains(t, order, "The order of threads", "value in increment at bugs.c", "reprise replay -g")
	contains(t, ending, "exited with 0", "exited with 1")
	if r.Status != 1 || strings.Contains(r.Stdout, "Calls:") || box.Run("reprise", "diff", "bad", "bad").Status != 0 {
		t.Errorf("diff gave %v", r)
	}
}

func TestDiffIgnoresWhatAlwaysDiffers(t *testing.T) {
	box := patientBox(t)
	const script = `echo "process $$ at $(date +%H:%M:%S.%N), 0x$(od -An -N4 -tx4 /dev/urandom | tr -d ' ')"; test -e flag; echo "flag: $?"`
	for _, name := range []string{"first", "second", "third"} {
		box.Must("reprise", "record", "-o", name, "sh", "-c", script)
		if name == "second" {
			box.Write("flag", "")
		}
	}
	box.Must("reprise", "diff", "first", "second")
	var got []string
	for line := range strings.Lines(box.Run("reprise", "diff", "--json", "first", "third").Stdout) {
		var d struct {
			Kind      string
			Good, Bad struct{ Text, Position string }
		}
		must(0, json.Unmarshal([]byte(line), &d))
		got = append(got, d.Kind+" "+d.Good.Text+" / "+d.Bad.Text)
	}
	if len(got) != 2 || !strings.HasPrefix(got[0], "call ") || got[1] != "output stdout: flag: 1 / stdout: flag: 0" {
		t.Fatalf("got %q", got)
	}
	contains(t, got[0], `"flag"`, "ENOENT")
	for status, args := range map[int][]string{2: {"first"}, 65: {"first", "missing"}} {
		if r := box.Run("reprise", append([]string{"diff"}, args...)...); r.Status != status {
			t.Errorf("want status %d: %v", status, r)
		}
	}
}

func TestTrapsLeaveSignalsAlone(t *testing.T) {
	box := patientBox(t)
	tried := hunt(t, box, 0, "-n", "12", "-j", "2", testkit.Compile(t, "testdata/masked.c")).Tried
	if tried.Held == 0 {
		t.Errorf("tried only %+v", tried)
	}
}

// What a run prints depends on where threads were held, and on each torn instruction.
func TestAimedRunsReplay(t *testing.T) {
	box, program := patientBox(t), testkit.Compile(t, "testdata/tangle.c")
	forced := 0
	for run := range max(*campaign/10, 3) {
		last := fmt.Sprint(2 + run%6)
		caught := hunt(t, box, 1, "-j", "1", "--simplify", "0", "--seed", fmt.Sprint(100*run), "--fail-on", "^run "+last+":", program)
		if replayed := box.Must("reprise", "replay", "-a"); replayed.Stdout != caught.Output || replayed.Stderr != "" || strings.Contains(caught.Stderr, "cannot") {
			t.Fatalf("recorded %q and said %q; replayed %v", caught.Output, caught.Stderr, replayed)
		}
		forced += len(caught.Switches)
	}
	if forced == 0 {
		t.Error("no switch was forced")
	}
}

func writeTree(box *testkit.Sandbox, files map[string]string) {
	for name, content := range files {
		must(0, os.MkdirAll(filepath.Join(box.Dir, filepath.Dir(name)), 0o755))
		box.Write(name, content)
	}
}

// onlyProcess fails unless the latest trace has one process, and returns its line of "ps".
func onlyProcess(t *testing.T, box *testkit.Sandbox) string {
	t.Helper()
	listing := develop(box, "ps", "--json").Stdout
	if strings.Count(listing, "\n") != 1 {
		t.Errorf("more than the test program was recorded:\n%s", listing)
	}
	return listing
}

const goTest = `package shop

import (
	"os"
	"testing"
)

var label string

func TestSkipped(t *testing.T) { t.Fatal("-run was lost") }

func TestSecondRun(t *testing.T) {
	if _, err := os.Stat("shop_test.go"); err == nil && label == "linked" && os.Getenv("REPRISE_HUNT_RUN") == "1" {
		var forever chan int
		<-forever
	}
}
`

func TestGoTestIsBuiltOnce(t *testing.T) {
	box := patientBox(t)
	writeTree(box, map[string]string{"go.mod": "module example.com/m\n\ngo 1.26\n", "shop/shop_test.go": goTest, "none/none.go": "package none\n"})
	caught := outcome(t, develop(box, "hunt", "-j", "1", "-n", "2", "--simplify", "0", "--",
		"go", "test", "-vet=off", "-timeout=0", "-ldflags", "-X example.com/m/shop.label=linked", "-run", "Second", "./..."), 1)
	contains(t, caught.Stderr, "that was shop.test, in "+filepath.Join(box.Dir, "shop"))
	contains(t, onlyProcess(t, box), "shop.test")
	contains(t, develop(box, "explain").Stdout, "Goroutine ", "shop_test.go:15")

	box.Write("none/none_test.go", "package none\n")
	contains(t, outcome(t, develop(box, "hunt", "-n", "1", "--", "go", "test", "-vet=off", "./..."), 0).Stderr, "1 of the test programs had no run")

	box.Write("shop/shop_test.go", "package shop\n\nbroken\n")
	if r := develop(box, "hunt", "go", "test", "-vet=off", "./shop"); r.Status != 2 || !strings.Contains(r.Stderr, "shop_test.go:3") {
		t.Errorf("a build that fails gave %v", r)
	}
}

func TestCargoTestIsBuiltOnce(t *testing.T) {
	box := patientBox(t)
	if _, err := exec.LookPath("cargo"); err != nil {
		testkit.Need(t, "cargo")
	}
	writeTree(box, map[string]string{"Cargo.toml": "[package]\nname = \"shop\"\nversion = \"0.1.0\"\nedition = \"2021\"\n", "src/lib.rs": `
#[test]
fn skipped() { panic!("the filter was lost") }
#[test]
fn second_run() {
    assert_eq!(std::env::var("CARGO_PKG_NAME").unwrap(), "shop");
    assert_ne!(std::env::var("REPRISE_HUNT_RUN").unwrap(), "1");
}
`})
	caught := outcome(t, develop(box, "hunt", "-j", "1", "-n", "2", "--simplify", "0", "--", "cargo", "test", "--offline", "second"), 1)
	if caught.Runs != 2 {
		t.Errorf("caught %+v", caught)
	}
	contains(t, onlyProcess(t, box), "deps/shop-")
}

func TestStrippedGoGetsAdvice(t *testing.T) {
	box := patientBox(t)
	program := testkit.Compile(t, "testdata/bugs.go", "-trimpath=false", "-ldflags=-s -w")
	box.Run("reprise", "record", program, "no such bug")
	const advice = "-ldflags='-s=false -w=false'"
	contains(t, box.Must("reprise", "explain").Stdout, advice)
	contains(t, box.Run("reprise", "replay", "-d", "dlv").Stderr, advice)
}
