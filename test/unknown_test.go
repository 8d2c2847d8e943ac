package test

import (
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestTheUnknownIsNamedOnce(t *testing.T) {
	const script = `for (1, 2) { syscall(500); print $! + 0, " "; ioctl(STDIN, 0x7777, 0); print $! + 0, " " }`
	recorded := roundTrip(t, testkit.New(t), `^38 25 38 25 $`, testkit.Need(t, "perl"), "-e", script)
	expect(t, recorded.Stderr, `^reprise: .*system call 500.*\nreprise: ioctl request 0x7777 .*\n$`)
}

func TestStoreThatLeavesAFilesTimesAlone(t *testing.T) {
	t.Parallel()
	roundTrip(t, testkit.New(t), passed, testkit.Compile(t, "testdata/programs/stale.c"), "stale")
}
