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

func TestPrivateAndSharedMappingsOfOneFileAreWarnedOf(t *testing.T) {
	recorded := testkit.New(t).Must("reprise", "record", compileCases(t, "memory"), "write_to_own_mapped_file")
	expect(t, recorded.Stderr, `/f is mapped both privately and for shared writing`)
}
