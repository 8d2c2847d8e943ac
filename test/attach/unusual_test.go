package attach

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// startUnusual runs testdata/unusual.c.
func startUnusual(t *testing.T, state string) *resident {
	t.Helper()
	box, program := newSandbox(t), testkit.Compile(t, "testdata/unusual.c")
	if box.Must(program, state).Stdout != "" {
		t.Skip("this kernel cannot give a process that state")
	}
	return startProgram(t, box, program, state)
}

// refuses checks that attaching gets one line, and leaves the process as it was.
func (r *resident) refuses(want string) {
	r.t.Helper()
	before := portrait(r.t, r.pid())
	result := r.box.Run("reprise", "attach", "--for=10ms", r.pid())
	expect(r.t, result.Stderr, `^reprise: cannot attach to process \d+: .*`+want+`.*\n$`)
	r.say("")
	if after := portrait(r.t, r.pid()); after != before || result.Status != 69 {
		r.t.Fatalf("%v\nthe process is\n%s\nand it was\n%s", result, after, before)
	}
	r.end()
}

// isRecorded records two answers, ends that with a signal, and replays them.
func (r *resident) isRecorded(sig syscall.Signal) {
	r.t.Helper()
	recording := attach(r.t, r.box, r.pid())
	line := r.say("")
	r.say("")
	check(r.t, recording.Process.Process.Signal(sig))
	if sig == syscall.SIGKILL {
		recording.finish()
	} else {
		expect(r.t, recording.replays(r.t, r.box, "runs on"), line)
	}
}

func TestUnusualStateIsRefused(t *testing.T) {
	t.Parallel()
	for state, want := range map[string]string{
		"tracer": `it traces process \d+; end that first`,
		"sharer": `it shares its address space with process \d+; start it`,
		"secret": "it has secret memory.*; start it",
		"mdwe":   "both writable and executable.*; lift MemoryDenyWriteExecute",
		"writer": "it has a seccomp filter.*; run reprise as root", // and its write is not cut short
	} {
		t.Run(state, func(t *testing.T) { startUnusual(t, state).refuses(want) })
	}
}

func TestFiltersFromBefore(t *testing.T) {
	status, _ := os.ReadFile("/proc/self/status")
	if os.Geteuid() != 0 || !strings.Contains(string(status), "Seccomp:\t0") {
		t.Skip("only root, outside any container, can read a filter")
	}
	t.Setenv("REPRISE_TEST_AS_ROOT", "1")
	startUnusual(t, "wx").refuses("its seccomp filter forbids memory that is both writable and executable")
	service := startUnusual(t, "trap")
	service.isRecorded(syscall.SIGTERM)
	service.say("")
	service.end()
}

func TestGuardPageFaultsInReplay(t *testing.T) {
	t.Parallel()
	service := startUnusual(t, "guard")
	service.isRecorded(syscall.SIGQUIT)
	service.say("")
	service.end()
}

func TestBatchOfMessagesIsFinished(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		service := startUnusual(t, "batch")
		service.isRecorded(sig)
		for range 3 {
			service.say("")
		}
		service.end()
	}
}

// A server's workers come and go while reprise copies its files.
func TestNewWorkerIsNoOutsider(t *testing.T) {
	t.Parallel()
	service := startUnusual(t, "workers")
	box := service.box
	for range *rounds {
		attach(t, box, service.pid(), "--tree", "--for=10ms").replays(t, box, "runs on")
	}
	service.end()
}

func TestLongVforkHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	service := startUnusual(t, "spawner")
	worker := tracee.Children(tracee.Tid(service.Process.Process.Pid))[0]
	recording := attach(t, service.box, service.pid(), "--tree")
	service.say("")
	check(t, recording.Process.Process.Signal(syscall.SIGTERM))
	// It is untraced for an instant before the rescuer takes it, too.
	if !testkit.Eventually(time.Minute, func() bool {
		maps, _ := worker.MappingsOver(agent.Region)
		return len(maps) == 0
	}) {
		t.Fatal("the worker has not been let go")
	}
	service.say("")
	service.end()
	recording.replays(t, service.box, "runs on")
}
