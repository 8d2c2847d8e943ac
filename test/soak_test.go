package test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// soakModes are the recorder's flags in successive rounds.
var soakModes = [][]string{nil, {"--no-userfaultfd"}, {"--snapshots=50ms"}}

var (
	rounds    = flag.Int("soak", len(soakModes), "round trips of each program in TestSoak")
	soakFlags = flag.String("record-flags", "", "more flags for the recorder in TestSoak")
)

func oneCase(subject, name string) workload {
	return func(t *testing.T, _ *testkit.Sandbox) []string { return []string{compileCases(t, subject), name} }
}

// benchmark is a short run of one of the benchmark's programs.
func benchmark(source string, args []string, flags ...string) workload {
	return func(t *testing.T, _ *testkit.Sandbox) []string {
		return append([]string{testkit.Compile(t, "../bench/programs/"+source, flags...)}, args...)
	}
}

// TestSoak repeats the round trips that depend most on timing, beside a busy loop.
func TestSoak(t *testing.T) {
	noise := testkit.New(t)
	noise.Deadline = 1<<63 - 1
	noise.Start(noise.Command("sh", "-c", "while :; do :; done"))
	for name, prepare := range map[string]workload{
		"racing-threads":  oneCase("threads", "racing_threads"),
		"timer-signals":   oneCase("signals", "timer_signals"),
		"shared-memory":   oneCase("processes", "signal_each_other_over_shared_memory"),
		"parallel":        oneCase("processes", "signal_each_other_in_parallel"),
		"parallel-shared": oneCase("scale", "parallel_pairs_signal_and_share"),
		"clock":           oneCase("clock", "signals_in_the_vdso"),
		"killed":          oneCase("processes", "killed_at_any_stage"),
		"robust-locks":    oneCase("threads", "robust_mutex_of_a_process"),
		"job-control":     oneCase("processes", "job_control"),
		"timeout":         shell(`timeout 1 sh -c 'trap "echo laps \$n; exit" TERM; while :; do n=$((n+1)); done' || test $? = 124`, "timeout"),
		"go":              compiled("busy.go"),
		"node":            interpreted("node", "recompile.js"),
		"java":            java,
		"connections":     benchmark("connections.c", []string{"6", "100"}),
		"go-service":      benchmark("web.go", []string{"15"}),
		"queue":           benchmark("queue.c", []string{"2000"}),
		"barriers":        benchmark("barriers.c", []string{"30"}, "-fopenmp"),
		"spin-waits":      benchmark("spin.c", []string{"10"}),
		"timer":           benchmark("timer.c", []string{"2", "20"}),
		"crowd":           benchmark("crowd.c", []string{"100", "2"}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			command := prepare(t, box)
			for round := range *rounds {
				dir := filepath.Join(box.Traces, strconv.Itoa(round))
				recorded := box.Must("reprise", slices.Concat([]string{"record", "-o", dir}, soakModes[round%len(soakModes)], strings.Fields(*soakFlags), command)...)
				expect(t, recorded.Stdout, passed+"|"+laps)
				replayMatches(t, box, recorded, dir)
				must(t, os.RemoveAll(dir))
			}
		})
	}
}
