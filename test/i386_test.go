package test

import (
	"flag"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

var all32 = flag.Bool("all32", false, "run the cases as 32-bit programs in every mode")

// only64 lists the cases that are about 64-bit code, and why.
var only64 = map[string]string{
	"code_within_a_large_heap":         "it maps 6 GB, so that nothing is within a jump's reach",
	"code_within_a_reservation":        "it maps 6 GB, so that nothing is within a jump's reach",
	"counter_deep_in_a_sparse_mapping": "it maps 4 TB",
	"segment_bases_and_mask":           "i386 has no PTRACE_ARCH_PRCTL",
	"springboard_under_signals":        "it is about the detours of syscall instructions",
	"thread_pointer_moves":             "i386 has no ARCH_SET_FS",
	"vsyscall_page":                    "i386 has no such page",
}

func TestCases32(t *testing.T) {
	modes := []string{"--wait"}
	if *all32 {
		modes = append(modes, "--no-userfaultfd --checksum")
	}
	eachCase(t, func(t *testing.T, subject, name string) {
		if reason, excepted := only64[name]; excepted {
			t.Skip(reason)
		}
		roundTripCase(t, testkit.Compile32(t, "testdata/cases/"+subject+".c"), name, modes...)
	})
}
