package record

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// allocations records a program in this process, and returns how many objects and stops that took.
func allocations(t *testing.T, argv ...string) (objects, stops int64) {
	t.Helper()
	opts := Options{Path: argv[0], Argv: argv, Env: os.Environ(), CPU: cpu.Describe(), NoAgent: true,
		Started: func(int) {}, Warn: func(message string) { t.Error(message) }}
	out, err := trace.Create(filepath.Join(t.TempDir(), "trace"), trace.Header{CPU: opts.CPU, Agent: agent.Code})
	if err != nil {
		t.Fatal(err)
	}
	defer out.Discard()
	var before, after runtime.MemStats
	var result Result
	done := make(chan struct{})
	go func() { // Run keeps its thread
		defer close(done)
		runtime.ReadMemStats(&before)
		result, err = Run(opts, out)
		runtime.ReadMemStats(&after)
	}()
	<-done
	if err != nil || result.Status != 0 {
		t.Fatalf("%v ended with status %#x: %v", argv, result.Status, err)
	}
	return int64(after.Mallocs - before.Mallocs), int64(result.Stats.Stops)
}

// hideStderr points descriptor 2, which the recorded program inherits, at a file.
func hideStderr(t *testing.T) {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	saved, dupErr := unix.Dup(2)
	if err := errors.Join(err, dupErr, unix.Dup2(int(file.Fd()), 2), file.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = unix.Dup2(saved, 2), unix.Close(saved) })
}

// What a longer run allocates beyond a short one is spent on its stops. The trace's
// buffers and Go's runtime add a little, far less than one object for each lap.
func TestCommonStopsAllocateNothing(t *testing.T) {
	t.Setenv("REPRISE_TRACE_DIR", t.TempDir())
	program := testkit.Compile(t, "testdata/stops.c")
	hideStderr(t)
	const laps = 3000
	for _, kind := range []string{"results", "outputs", "threads", "printing"} {
		t.Run(kind, func(t *testing.T) {
			allocations(t, program, kind, "10") // scans the files
			few, _ := allocations(t, program, kind, "10")
			many, stops := allocations(t, program, kind, strconv.Itoa(laps))
			if stops < 2*laps || many-few > laps/4 {
				t.Errorf("%d stops took %d more objects than a few did", stops, many-few)
			}
		})
	}
}
