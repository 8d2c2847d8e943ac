package test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

const parallelCases = "testdata/programs/parallel.c"

// needKeys returns the program of cases. It builds that in any event, for an emulated machine that has keys.
func needKeys(t *testing.T) string {
	program := testkit.Compile(t, parallelCases)
	if _, ok := cpu.KeysOffset(); !ok {
		t.Skip("this processor has no protection keys")
	}
	return program
}

func TestParallel(t *testing.T) {
	program := needKeys(t)
	for _, name := range casesIn(t, parallelCases) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			command := []string{program, name}
			if native := testkit.New(t).Must(command[0], name); strings.HasPrefix(native.Stdout, "skip") {
				t.Skip(native.Stdout)
			}
			if name == "generated_code_is_rewritten" && !cpu.CanFault() {
				t.Skip("this processor cannot trap cpuid, so a process that generates code is pinned to one core")
			}
			for _, mode := range [][]string{nil, {"-n", "--no-userfaultfd", "--snapshots=30ms"}} {
				recorded := roundTrip(t, testkit.New(t), passed, slices.Concat([]string{"--parallel=on", "--stats"}, mode, command)...)
				expect(t, recorded.Stderr, ` ms in parallel, in [1-9]`)
			}
			roundTrip(t, testkit.New(t), passed, append([]string{"--parallel=auto"}, command...)...)
		})
	}
}

// Each call begins with an access that ends a run ahead, and must be seen once all the same.
func TestQuestionsAboutAParallelRun(t *testing.T) {
	program, box := needKeys(t), testkit.New(t)
	recorded := roundTrip(t, box, passed, "--parallel=on", program, "racy_counter")
	for _, question := range [][]string{{"log", "--json", "count_lap"}, {"writes", "--json", "laps"}} {
		expect(t, recorded.Stdout, fmt.Sprintf(`^laps %d\n`, strings.Count(box.Must("reprise", question...).Stdout, "\n")))
	}
	type span struct {
		Start int64 `json:"start_ns"`
		End   int64 `json:"end_ns"`
	}
	var runs []span
	for line := range strings.Lines(box.Must("reprise", "view", "--json").Stdout) {
		var lane struct{ Running []span }
		must(t, json.Unmarshal([]byte(line), &lane))
		for _, run := range lane.Running {
			if slices.ContainsFunc(runs, func(other span) bool { return run.Start < other.End && other.Start < run.End }) {
				return
			}
		}
		runs = append(runs, lane.Running...)
	}
	t.Errorf("no two threads are shown running at once: %v", runs)
}

func TestFightsAreNamed(t *testing.T) {
	recorded := roundTrip(t, testkit.New(t), passed, "--parallel=on", "--stats", needKeys(t), "false_sharing")
	expect(t, recorded.Stderr, ` fights over the page of 0x[0-9a-f]+, in racy\n`)
}
