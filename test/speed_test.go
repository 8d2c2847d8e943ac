package test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// The vDSO's data moves into the agent's memory when a process is first lent the counter.
func TestBusyClockUsesTheVDSO(t *testing.T) {
	t.Parallel()
	program := testkit.Compile(t, "testdata/programs/busyclock.c")
	const lent = `(?m)^700[0-9a-f]{5}-.*\[vvar\]$`
	roundTrip(t, testkit.New(t), lent, program)
}

func TestHundredsOfThreads(t *testing.T) {
	t.Parallel()
	roundTrip(t, testkit.New(t), passed, testkit.Compile(t, "testdata/programs/company.c"), "hundreds_of_threads")
	roundTrip(t, testkit.New(t), laps, testkit.Compile(t, "../bench/programs/crowd.c"), "400", "1") // these all stop at once
}

func TestReadyPollNeedsNoStop(t *testing.T) {
	t.Parallel()
	recorded := roundTrip(t, testkit.New(t), passed, "--stats", testkit.Compile(t, "testdata/programs/company.c"), "polls")
	expect(t, recorded.Stderr, `reprise: \d{1,3} stops`)
}

func TestThreadsSwitchWithNoStop(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"threads_take_turns", "pipes_between_threads"} {
		command := []string{"--stats", compileCases(t, "handoff"), name}
		expect(t, roundTrip(t, testkit.New(t), passed, command...).Stderr, `reprise: \d{1,3} stops.*\nreprise: +\d{4,} thread switches with no stop`)
		expect(t, roundTrip(t, testkit.New(t), passed, append([]string{"--no-handoff"}, command...)...).Stderr, `reprise: \d{4,} stops`)
	}
}

func TestWritesToFilesOnceMappedNeedNoStop(t *testing.T) {
	t.Parallel()
	recorded := roundTrip(t, testkit.New(t), passed, "--stats", compileCases(t, "scale"), "files_mapped_and_then_written")
	expect(t, recorded.Stderr, `reprise: \d{1,3} stops`)
}

func TestJavaRefillsALargeArray(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	box.Must(testkit.Need(t, "javac"), box.Copy("testdata/programs/Refill.java"))
	for _, mode := range []string{"--wait", "--no-userfaultfd"} {
		roundTrip(t, box, laps, mode, testkit.Need(t, "java"), "-Xmx256m", "Refill")
	}
}

func TestCountersReplaceMoments(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"ticks_fall_in_the_loop", "threads_spin"} {
		command := []string{"--stats", compileCases(t, "counters"), name}
		expect(t, roundTrip(t, testkit.New(t), passed, command...).Stderr, `(?s) 1?\d moments.*\d counters planted`)
	}
	without := roundTrip(t, testkit.New(t), passed, "--stats", "--no-counters", compileCases(t, "counters"), "ticks_fall_in_the_loop")
	expect(t, without.Stderr, ` [2-9]\d moments`)
}

func TestTimeStampsInALoopNeedNoStop(t *testing.T) {
	t.Parallel()
	recorded := roundTrip(t, testkit.New(t), laps, "--stats", testkit.Compile(t, "../bench/programs/stamps.c", "-O2"), "5000")
	expect(t, recorded.Stderr, `reprise: \d{1,3} stops`)
}
