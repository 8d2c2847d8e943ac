package test

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// asRoot runs a command as root, in a sandbox whose folders any user may enter.
func asRoot(t *testing.T, box *testkit.Sandbox, name string, args ...string) testkit.Result {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can run this")
	}
	cmd := box.Command(name, args...)
	cmd.SysProcAttr.Credential = nil
	return box.Start(cmd).Wait()
}

func TestDoctorMakesARoundTrip(t *testing.T) {
	box := testkit.New(t)
	expect(t, box.Must("reprise", "doctor").Stdout, `(?ms)^kernel +yes +Linux \d.*^round trip +yes`)
	if left, _ := os.ReadDir(box.Traces); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestDoctorNoticesThatReplayCannotWork(t *testing.T) {
	r := without(t, testkit.New(t), unix.SYS_SOCKETPAIR, "doctor")
	expect(t, r.String(), `(?ms)^status 1.*^round trip +no +replay failed.*not permitted`)
}

// served matches a recording of daemon.c. It reads into a read-only page, which draws a warning if the read has had to wait.
const served = `stdout: \d+\nok \w+\n\nstderr: (reprise: read was given a bad buffer.*\n)?$`

// TestServerDropsItsUser records as root in a container, which lacks CAP_SYS_PTRACE.
func TestServerDropsItsUser(t *testing.T) {
	container, daemon := testkit.Compile(t, "testdata/programs/container.c"), testkit.Compile(t, "testdata/programs/daemon.c")
	expect(t, asRoot(t, testkit.New(t), container, daemon, "serve").Stdout, passed)
	for _, mode := range []string{"--snapshots=10ms", "-n"} {
		box := testkit.New(t)
		recorded := asRoot(t, box, container, testkit.Reprise(t), "record", mode, daemon, "serve")
		expect(t, recorded.String(), served)
		recorded.Stderr = ""
		if replayed := asRoot(t, box, container, testkit.Reprise(t), "replay", "-a"); replayed != recorded {
			t.Errorf("recorded: %v\nreplayed: %v", recorded, replayed)
		}
	}
	r := asRoot(t, testkit.New(t), container, testkit.Reprise(t), "record", daemon, "change_effective_user")
	expect(t, r.String(), `stdout: ok \w+\n\nstderr: reprise: .*only some of its ids.*--cap-add=SYS_PTRACE\n$`)
}

func TestFilesOfAnImage(t *testing.T) {
	box, program := testkit.New(t), testkit.Compile(t, "testdata/programs/image.c")
	if image := os.Getenv("REPRISE_TEST_IMAGE"); image != "" { // see test/kernels
		box.Env = append(box.Env, "REPRISE_TEST_IMAGE="+image)
		expect(t, roundTrip(t, box, passed, program, "copy_up_a_mapped_file").Stderr, "overlayfs copied .*/2 up")
	}
	roundTrip(t, box, passed, program, "change_files")
	roundTrip(t, box, passed, "-n", program, "change_files")
	box.Must(program, "change_files")
}

func TestWithoutCallsOnOtherProcesses(t *testing.T) {
	for _, nr := range []int{unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV} {
		box := testkit.New(t)
		recorded := without(t, box, nr, "record", testkit.Compile(t, "testdata/programs/daemon.c"), "serve")
		expect(t, recorded.String(), served)
		recorded.Stderr = ""
		replayMatches(t, box, recorded)
		if replayed := without(t, box, nr, "replay", "-a"); replayed != recorded {
			t.Errorf("without call %d\nrecorded: %v\nreplayed: %v", nr, recorded, replayed)
		}
	}
}

func TestSignalsReachTheProgramWithoutPidfds(t *testing.T) {
	box, forbid := testkit.New(t), testkit.Compile(t, "testdata/programs/forbid.c")
	p := box.Start(box.Command(forbid, strconv.Itoa(unix.SYS_PIDFD_OPEN), forbid, strconv.Itoa(unix.SYS_PIDFD_SEND_SIGNAL),
		testkit.Reprise(t), "record", "sh", "-c", "echo ready; exec sleep 1000"))
	p.Await("ready")
	must(t, p.Process.Signal(syscall.SIGTERM))
	if r := p.Wait(); r.Signal != syscall.SIGTERM {
		t.Error(r)
	}
}

// hardened runs a script in pid and mount namespaces of its own, with reprise as $0.
func hardened(t *testing.T, script string) testkit.Result {
	t.Helper()
	return asRoot(t, testkit.New(t), "unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", script, testkit.Reprise(t))
}

const recordAndReplay = `"$0" record date +%N >recorded; "$0" replay -a | cmp - recorded; cat recorded`

func TestTraceOnANoexecMount(t *testing.T) {
	expect(t, hardened(t, `mount -t tmpfs -o noexec none "$REPRISE_TRACE_DIR"; `+recordAndReplay).String(), `^status 0.*\nstdout: \d+`)
}

func TestMemfdsThatCannotBeExecuted(t *testing.T) {
	// The setting belongs to a pid namespace, in every kernel that has it.
	const setting = "/proc/sys/vm/memfd_noexec"
	if _, err := os.Stat(setting); err != nil {
		t.Skip(err)
	}
	for _, level := range []string{"1", "2"} {
		expect(t, hardened(t, "echo "+level+" >"+setting+"; "+recordAndReplay).String(), `^status 0.*\nstdout: \d+`)
	}
	r := hardened(t, "echo 2 >"+setting+`; mount -t tmpfs -o noexec none "$TMPDIR"; `+recordAndReplay)
	expect(t, r.Stderr, `reprise: .*vm.memfd_noexec.*set TMPDIR`)
}

// TestLoaderInAnotherRoot has the program see, at the loader's path, a copy whose messages differ.
func TestLoaderInAnotherRoot(t *testing.T) {
	box := isolatingSandbox(t)
	loader, err := filepath.EvalSymlinks("/lib64/ld-linux-x86-64.so.2")
	must(t, err)
	code, err := os.ReadFile(loader)
	must(t, err)
	other := box.Write("loader", string(bytes.ReplaceAll(code, []byte("cannot be preloaded"), []byte("will not be let in!"))))
	recorded := roundTrip(t, box, `^\d+\n$`, "bwrap", "--dev-bind", "/", "/", "--bind", other, loader, "--setenv", "LD_PRELOAD", "absent.so", "date", "+%N")
	expect(t, recorded.Stderr, "^[^\n]*will not be let in![^\n]*\n$")
}

func TestTraceIsRemovedMeanwhile(t *testing.T) {
	box := testkit.New(t)
	r := box.Run("reprise", "record", "-o", "t", "rm", "-r", "t")
	expect(t, r.String(), `^status 0.*\n.*\nstderr: reprise: the trace was removed.*\n$`)
	r = box.Run("reprise", "record", "-o", "t", "sh", "-c", `rm -r t; date`)
	expect(t, r.String(), `^status 70.*\n.*\nstderr: reprise: recording stopped.*the trace was removed.*none of it was kept\n$`)
}

func TestPackRefusesATraceThatLacksAFile(t *testing.T) {
	box := testkit.New(t)
	box.Must("reprise", "record", "-o", "t", "true")
	copies, _ := filepath.Glob(box.Dir + "/t/" + strings.Repeat("[0-9a-f]", 32))
	must(t, os.Remove(copies[0]))
	refused(t, box.Run("reprise", "pack", "t", "-o", "t.pack"), filepath.Base(copies[0])+".* is missing")
}
