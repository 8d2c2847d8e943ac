package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// ringSandbox makes a sandbox on a machine that has io_uring.
func ringSandbox(t *testing.T) *testkit.Sandbox {
	t.Parallel()
	box := testkit.New(t)
	if native := box.Must(compileCases(t, "uring"), "ring_files"); strings.HasPrefix(native.Stdout, "skip") {
		t.Skip(native.Stdout)
	}
	return box
}

// fio writes blocks in a random order, and checks what it reads back.
func TestFio(t *testing.T) {
	job := strings.Fields("fio --name=job --size=1M --rw=randwrite --verify=crc32c --iodepth=16 --clocksource=clock_gettime")
	for name, c := range map[string]struct{ recorder, job string }{
		"io_uring":            {"", "--ioengine=io_uring"},
		"io_uring-traced":     {"-n", "--ioengine=io_uring"},
		"io_uring-registered": {"--last=1h --snapshots=20ms", "--ioengine=io_uring --fixedbufs --registerfiles --thread --numjobs=2"},
		"libaio":              {"", "--ioengine=libaio"},
		"libaio-threads":      {"--last=1h --snapshots=20ms", "--ioengine=libaio --userspace_reap --thread --numjobs=2"},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Need(t, "fio")
			box := ringSandbox(t)
			command := slices.Concat(strings.Fields(c.recorder), job, strings.Fields(c.job))
			if box.Run("dd", "if=/dev/zero", "of=direct", "bs=4096", "count=1", "oflag=direct").Status == 0 { // only then do requests take time
				command = append(command, "--direct=1")
			}
			roundTrip(t, box, `(?s)err= 0.*read: IOPS.*write: IOPS`, command...)
		})
	}
}

func TestEchoServerOnLiburing(t *testing.T) {
	box := ringSandbox(t)
	box.NeedLibrary("liburing.so")
	server := testkit.Compile(t, "../bench/programs/ringecho.c", "-luring")
	for _, args := range [][]string{{server, "both", "8", "100"}, {server, "both", "8", "100", "multishot"}} {
		expect(t, box.Must(args[0], args[1:]...).Stdout, laps)
		for _, mode := range []string{"--wait", "-n", "--chaos", "--snapshots=5ms"} {
			roundTrip(t, box, laps, append([]string{mode}, args...)...)
		}
	}
}

func TestWhatAsynchronousIOLacks(t *testing.T) {
	box, program := ringSandbox(t), testkit.Compile(t, "testdata/programs/rings.c")
	roundTrip(t, box, "^io_uring: yes\naio: yes\n", program, "absent")
	roundTrip(t, box, "^io_uring: ENOSYS\naio: ENOSYS\n", "--no-async-io", program, "absent")
	recorded := roundTrip(t, box, "^sqpoll: EINVAL\nprobe: read 1, madvise 0\nsecond mapping: EINVAL\nafter exec: EOPNOTSUPP\n", program, "unsupported")
	expect(t, recorded.Stderr, `^reprise: .*SKIP_SUCCESS.*\nreprise: .*twice.*\nreprise: .*EOPNOTSUPP.*--no-async-io\n$`)
}

func TestRecordingWarnsOfUnseenWritesToMappedFiles(t *testing.T) {
	box, program := ringSandbox(t), testkit.Compile(t, "testdata/programs/rings.c")
	for _, mode := range []string{"--wait", "-n"} {
		expect(t, roundTrip(t, box, passed, mode, program, "unseen_writes").Stderr,
			`^reprise: .*SKIP_SUCCESS.*\nreprise: .*another io_uring.*\nreprise: .*cannot find.*\nreprise: .*before the request completes\n$`)
	}
}

func TestCopiesOfBuffersAreFreed(t *testing.T) {
	box, program := ringSandbox(t), testkit.Compile(t, "testdata/programs/rings.c")
	expect(t, box.Must(program, "streams").Stdout, passed)
	roundTrip(t, box, passed, program, "streams")
	roundTrip(t, box, passed, "-n", program, "streams")
}

// Under another filter, the recorder has to mark calls in their arguments, of which io_uring_enter has none to spare.
func TestRingUnderAFilter(t *testing.T) {
	box := ringSandbox(t)
	for _, c := range [][2]string{{"uring", "ring_timeouts"}, {"uring", "ring_wait_interrupted"}, {"aio", "aio_files"}} {
		box.Env = append(box.Env, fmt.Sprintf("COMMAND=%s record -n %s %s", testkit.Reprise(t), compileCases(t, c[0]), c[1]))
		recorded := box.Must(testkit.Compile(t, "testdata/programs/rings.c"), "confine")
		expect(t, recorded.Stdout, passed)
		replayMatches(t, box, recorded)
	}
}
