package test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestStrayBytesAreOverlookedUntilTheyMatter(t *testing.T) {
	t.Parallel()
	box, program := testkit.New(t), testkit.Compile(t, "testdata/noise.c")
	recorded := box.Must("reprise", "record", program)
	replayed := box.Must("reprise", "replay", "-a")
	expect(t, recorded.Stdout, `^\d+\n$`)
	expect(t, replayed.Stdout, "^"+recorded.Stdout+"$")
	expect(t, replayed.Stderr, `memory matches the recording except within the pages at \[0x\w+\]`)

	box.Must("reprise", "record", program, "print")
	if replayed = box.Run("reprise", "replay", "-a"); replayed.Status != 1 || replayed.Stdout != "" {
		t.Errorf("replay printed what the program had not: %v", replayed)
	}
	expect(t, replayed.Stderr, `diverged at event \d+, in thread \d+: it wrote `)
}

func TestOnlyPrivateCodeUnderASharedMappingIsWarnedOf(t *testing.T) {
	box, program := testkit.New(t), compileCases(t, "memory")
	expect(t, box.Must("reprise", "record", program, "write_to_own_mapped_file").Stderr, `^$`)
	expect(t, box.Must("reprise", "record", program, "private_code_of_a_shared_file").Stderr, `memfd:code.* is mapped privately, and for shared writing`)
}
