package test

import (
	"cmp"
	"flag"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

var all32 = flag.Bool("all32", false, "run the cases as 32-bit programs in every mode")

// only64 lists the cases, or whole files of them, that are about 64-bit code, and why.
var only64 = map[string]string{
	"aio.c":   "a 32-bit program is refused AIO",
	"uring.c": "a 32-bit program is refused io_uring",

	"code_within_a_large_heap":         "it maps 6 GB, so that nothing is within a jump's reach",
	"code_within_a_reservation":        "it maps 6 GB, so that nothing is within a jump's reach",
	"counter_deep_in_a_sparse_mapping": "it maps 4 TB",
	"segment_bases_and_mask":           "i386 has no PTRACE_ARCH_PRCTL",
	"springboard_under_signals":        "it is about the detours of syscall instructions",
	"thread_pointer_moves":             "i386 has no ARCH_SET_FS",
	"vsyscall_page":                    "i386 has no such page",
}

func TestCases32(t *testing.T) {
	eachCase(t, func(t *testing.T, subject, name string) {
		modes := []string{"--wait"}
		if *all32 {
			modes = append(modes, "--no-userfaultfd --checksum")
		}
		if subject == "signals" || subject == "int80" { // a flight recorder stops calls in another way, which returns from handlers can evade
			modes = append(modes, "--wait --last=1h")
		}
		if reason := cmp.Or(only64[name], only64[subject+".c"]); reason != "" {
			t.Skip(reason)
		}
		roundTripCase(t, testkit.Compile32(t, "testdata/cases/"+subject+".c"), name, modes...)
	})
}

// Each program starts the next, so that exec goes both ways, and the two share a pipe and a mapped file.
func TestBothWidthsInOneTree(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	narrow, wide := testkit.Compile32(t, "testdata/programs/widths.c"), testkit.Compile(t, "testdata/programs/widths.c")
	for _, flags := range [][]string{{"--checksum"}, {"--chaos"}, {"--last=1h"}, {"--portable"}} {
		roundTrip(t, box, `^32 64 32 64 32 counted 5000 at \d+\n$`, append(flags, narrow, wide, narrow, wide, narrow)...)
	}
	expect(t, box.Must("reprise", "dump").Stdout, `(?s)set_thread_area.*arch_prctl.*set_thread_area`)
}

func TestKindsOf32BitExecutable(t *testing.T) {
	for name, flags := range map[string][]string{"static": {"-static"}, "fixed": {"-no-pie", "-fno-pie", "-Wl,-z,lazy", "-z", "execstack"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program := testkit.Compile32(t, "testdata/cases/threads.c", flags...)
			roundTrip(t, testkit.New(t), passed, program, "racing_threads")
			roundTrip(t, testkit.New(t), passed, program, "cancel_blocked_thread")
		})
	}
}

func Test32BitTracesMoveInAndOutOfContainers(t *testing.T) {
	t.Parallel()
	const clone3, rseq, pidfdOpen = 435, 386, 434 // of i386
	box, threads := testkit.New(t), testkit.Compile32(t, "testdata/cases/threads.c")
	for nr, command := range map[int][]string{
		clone3: {threads, "racing_threads"}, rseq: {threads, "cancel_blocked_thread"},
		pidfdOpen: {compileCases(t, "int80"), "recent_calls"},
	} {
		recorded := without(t, box, nr, append([]string{"record"}, command...)...)
		expect(t, recorded.Stdout, passed)
		replayMatches(t, box, recorded)
		recorded = box.Must("reprise", append([]string{"record"}, command...)...)
		if replayed := without(t, box, nr, "replay", "-a"); replayed.Status != 0 || replayed.Stdout != recorded.Stdout {
			t.Errorf("without call %d: %v", nr, replayed)
		}
	}
}

func TestScratchFindsRoomBesideALarge32BitHeap(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	recorded := box.Must("reprise", "record", testkit.Compile32(t, "testdata/programs/crowded.c"))
	expect(t, recorded.Stdout+recorded.Stderr, `^seen after \d+\n$`)
	replayMatches(t, box, recorded)
}

func TestRingsLookUnsupportedTo32BitPrograms(t *testing.T) {
	t.Parallel()
	roundTrip(t, testkit.New(t), `^io_uring_setup: Function not implemented\nio_setup: Function not implemented\n$`,
		testkit.Compile32(t, "testdata/programs/widths.c"), "rings")
}

func TestRecordingWarnsOfJumpsBetweenWidths(t *testing.T) {
	t.Parallel()
	testkit.Needs32(t)
	r := testkit.New(t).Must("reprise", "record", testkit.Compile(t, "testdata/programs/farjump.c", "-no-pie", "-fno-pie"))
	expect(t, r.Stdout+r.Stderr, `^back\nreprise: the program jumps between 32-bit and 64-bit code`)
}
