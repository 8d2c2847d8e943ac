// Package differential generates programs whose results Linux defines. Each must give the same results natively,
// recorded and replayed, and moves backwards in its replay must reach the states that were seen forwards.
//
//	go test ./test/differential -timeout 0 -seeds 1-10000
package differential

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

var (
	seeds = flag.String("seeds", "1-40", "one seed, or a range")
	kinds = flag.String("kinds", "", "the kinds of encounter, separated by commas (default: all)")
	extra = flag.String("record-flags", "", "more flags for the recorder")
	moves = flag.Int("moves", 2, "moves backwards for each seed")
	chaos = flag.Bool("chaos", false, "record every seed under chaos")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // little is live, so the collector would run many times for each seed
	testkit.Main(m)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSeeds(t *testing.T) {
	from, to, isRange := strings.Cut(*seeds, "-")
	if !isRange {
		to = from
	}
	first, err := strconv.ParseUint(from, 10, 63)
	check(t, err)
	last, err := strconv.ParseUint(to, 10, 63)
	check(t, err)
	// Traces in one folder share their copies of files.
	chosen, traces := chosenKinds(t), testkit.New(t).Traces
	// The replays that move backwards run in this process.
	t.Cleanup(func() {
		if open, _ := filepath.Glob("/proc/self/fd/*"); len(open) > 32 {
			t.Errorf("%d descriptors are still open", len(open))
		}
	})
	for seed := first; seed <= last; seed++ {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			t.Parallel()
			trySeed(t, seed, chosen, traces)
		})
	}
}

func chosenKinds(t *testing.T) (chosen []kind) {
	if *kinds == "" {
		return allKinds
	}
	for name := range strings.SplitSeq(*kinds, ",") {
		i := slices.IndexFunc(allKinds, func(k kind) bool { return k.name == name })
		if i < 0 {
			t.Fatalf("no kind is called %q; see allKinds", name)
		}
		chosen = append(chosen, kind{name, 1, allKinds[i].add})
	}
	return chosen
}

// recordFlags turns fast paths on and off.
func recordFlags(random *rand.Rand) []string {
	flags := []string{"--wait"}
	maybe := func(oneIn int, choices ...string) {
		if random.IntN(oneIn) == 0 {
			flags = append(flags, strings.Fields(choices[random.IntN(len(choices))])...)
		}
	}
	maybe(3, "-n", "-n", "--no-handoff", "--no-handoff", fmt.Sprint("--chaos --seed=", random.Uint32()))
	maybe(4, "--no-userfaultfd", "--disable-cpuid-faulting", "--no-counters")
	maybe(6, "--snapshots=10ms", "--snapshots=10ms --twin-above=0", "--snapshots=10ms --last=1h")
	if *chaos {
		flags = append(flags, "--chaos", fmt.Sprint("--seed=", random.Uint32()))
	}
	return append(flags, strings.Fields(*extra)...)
}

// windowKept matches what a flight recorder says when a process has been killed.
var windowKept = regexp.MustCompile(`reprise: .*window.*\n`)

func trySeed(t *testing.T, seed uint64, kinds []kind, traces string) {
	random := rand.New(rand.NewPCG(seed, 0))
	scenario, flags, linking := generate(random, kinds), recordFlags(random), "-static"
	if random.IntN(8) == 0 {
		linking = "-no-pie"
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d, built with %s, recorded with %s:\n%s", seed, linking, strings.Join(flags, " "), numbered(scenario))
		}
	})
	interpreter := testkit.Compile(t, "testdata/interpreter.c", linking)
	box := testkit.New(t)
	box.Env = append(box.Env, "REPRISE_TRACE_DIR="+traces, "SCENARIO="+scenario)
	dir := filepath.Join(box.Traces, "trace")

	native := box.Run(interpreter)
	if native.Status != 0 || native.Stderr != "" {
		t.Fatalf("the scenario fails natively: %v", native)
	}
	recorded := box.Run("reprise", slices.Concat([]string{"record", "-o", dir}, flags, []string{interpreter})...)
	recorded.Stderr = windowKept.ReplaceAllString(recorded.Stderr, "")
	if recorded.Status != 0 || recorded.Stderr != "" {
		t.Fatalf("in %s, recording failed with status %d: %s", dir, recorded.Status, recorded.Stderr)
	}
	if want, got := definedResults(native.Stdout), definedResults(recorded.Stdout); !slices.Equal(got, want) {
		t.Fatalf("in %s, recording changed the results\n  native: %q\nrecorded: %q", dir, without(want, got), without(got, want))
	}
	if recorded.Stdout == native.Stdout {
		t.Fatal("nothing varied, so a replay would prove nothing")
	}
	if replayed := box.Run("reprise", "replay", "-a", dir); replayed != recorded {
		t.Fatalf("in %s, replay ended with status %d: %s\nrecorded: %q\nreplayed: %q", dir, replayed.Status, replayed.Stderr,
			without(lines(recorded.Stdout), lines(replayed.Stdout)), without(lines(replayed.Stdout), lines(recorded.Stdout)))
	}
	if *moves > 0 {
		checkMoves(t, random, dir, interpreter, box.Deadline)
	}
}

func lines(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }

// definedResults sorts the results, since actors print in any order, and drops those that may vary.
func definedResults(output string) []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(lines(output))), func(line string) bool { return strings.HasPrefix(line, "~") })
}

// without returns what is left of all, when each of some has cancelled one equal line.
func without(all, some []string) []string {
	all = slices.Clone(all)
	for _, line := range some {
		if i := slices.Index(all, line); i >= 0 {
			all = slices.Delete(all, i, i+1)
		}
	}
	return all
}

func numbered(scenario string) string {
	var text strings.Builder
	for i, line := range lines(scenario) {
		fmt.Fprintf(&text, "%3d: %s\n", i+1, line)
	}
	return text.String()
}
