package test

import (
	"bytes"
	"os"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestSharingWithAnUnrecordedProcessIsNoticed(t *testing.T) {
	box := testkit.New(t)
	share, file := testkit.Compile(t, "testdata/programs/share.c"), box.Write("file", "data")
	expect(t, roundTrip(t, box, "^mapped", share, file).Stderr, `^$`)
	outsider := box.Command(share, file)
	_, err := outsider.StdinPipe()
	must(t, err)
	box.Start(outsider).Await("mapped")
	expect(t, roundTrip(t, box, "^mapped", share, file).Stderr, `^reprise: .*/file is shared with a process that is not being recorded.*\n$`)
}

func TestServicesSharedMemoryIsRefused(t *testing.T) {
	roundTrip(t, testkit.New(t), "^refused", testkit.Compile(t, "testdata/programs/share.c"))
}

func TestSetuidProgramIsNoticed(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make a program that belongs to another user")
	}
	box := testkit.New(t)
	program := box.Copy(testkit.Need(t, "true"))
	must(t, os.Chown(program, 65533, -1))
	must(t, syscall.Chmod(program, syscall.S_ISUID|0o755))
	expect(t, roundTrip(t, box, "^$", program).Stderr, `^reprise: .*/true is setuid.*\n$`)
}

func TestDivergenceNamesGeneratedRdrand(t *testing.T) {
	if info, _ := os.ReadFile("/proc/cpuinfo"); !bytes.Contains(info, []byte(" rdrand")) {
		t.Skip("this processor has no rdrand")
	}
	box := testkit.New(t)
	box.Must("reprise", "record", testkit.Compile(t, "testdata/programs/dice.c"))
	refused(t, box.Run("reprise", "replay", "-a"), "diverged.*rdrand")
}
