// Package kernels runs the round-trip tests on Debian's kernels, under QEMU's software emulation.
// They run as in a default Docker container: as root with few capabilities, under a filter, on overlayfs.
package kernels

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/testkit"
)

var (
	all    = flag.Bool("all", false, "fetch the kernels, and run every round-trip case")
	chosen = flag.String("tests", "", "run the tests of ../ that match this `pattern`")
)

// Each case is recorded once, with the fast paths on.
const (
	shortSet = `TestLettingGo|TestFilesOfAnImage|TestServerDropsItsUser|TestCases/./^(racing_threads|spawn|stack_overflow_on_an_alternate_stack)$/wait`
	fullSet  = `TestLettingGo|TestFilesOfAnImage|TestServerDropsItsUser|TestDoctorMakesARoundTrip|TestCases/././wait`
	// These fail under QEMU even when they are not recorded, for its debug registers, int1 and x87 tags.
	skipped = `TestCases/./^(debug_registers|own_debug_traps|x87_environment)$`
)

// scopes gives Yama's setting for each kernel. 1 is Ubuntu's default, and would hide that 6.1 refuses attach for its age.
var scopes = map[string]string{"6.1": "0", "6.12": "1"}

// tools are the programs that those tests run.
var tools = []string{"sh", "cat", "date", "grep", "setpriv"}

// libraries are loaded with dlopen, so ldd does not list them.
var libraries = []string{"libm.so.6", "libgcc_s.so.1"}

func TestMain(m *testing.M) { testkit.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// hostCommand runs as ourselves, in the folder of the round-trip tests.
func hostCommand(t *testing.T, env []string, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env = "..", append(os.Environ(), env...)
	return cmd
}

func onHost(t *testing.T, env []string, name string, args ...string) string {
	t.Helper()
	cmd := hostCommand(t, env, name, args...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

func findKernels(t *testing.T) string {
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = "/tmp/.cache" // as in .ci/run
	}
	dir := filepath.Join(cache, "reprise-ci", "kernels")
	if *all {
		onHost(t, nil, "kernels/fetch", dir)
	}
	if _, err := os.Stat(filepath.Join(dir, "6.12")); err != nil {
		t.Skipf("Debian's kernels are missing; run test/kernels/fetch %s", dir)
	}
	return dir
}

// guestImage builds everything here, since a compiler is slow under emulation.
func guestImage(t *testing.T, pattern string) *image {
	box, im := testkit.New(t), newImage(t)
	im.copy("/init", "testdata/init")
	im.addTool(box, "", "busybox")
	for _, tool := range tools {
		im.addTool(box, lower, tool)
	}
	for _, library := range libraries {
		im.copy(lower+"/lib/"+library, onHost(t, nil, "gcc", "-print-file-name="+library))
	}
	for i := range 3 {
		im.add(fmt.Sprint(lower, "/image/", i), unix.S_IFREG, make([]byte, 8192))
	}

	// A rehearsal leaves behind the programs that the tests compile.
	tests, container := filepath.Join(box.Dir, "tests"), testkit.Compile(t, "../testdata/programs/container.c")
	env := []string{"REPRISE_TEST_BINARY=" + testkit.Reprise(t), "REPRISE_TEST_PROGRAMS=" + box.Dir}
	onHost(t, []string{"CGO_ENABLED=0"}, "go", "test", "-c", "-vet=off", "-o", tests)
	_ = hostCommand(t, env, tests, "-test.run", pattern, "-test.skip", "TestCases/././.").Run() // its verdicts are another test's business
	folder, err := filepath.Abs("..")
	must(t, err)
	for _, path := range []string{box.Dir, testkit.Reprise(t), container, folder + "/testdata/cases", folder + "/testdata/programs"} {
		im.mirror(path)
	}
	env = append(env, "PATH=/bin", "REPRISE_TEST_AS_ROOT=1", "REPRISE_TEST_IMAGE=/image", "REPRISE_TEST_DEADLINE=1m", "REPRISE_LOG="+os.Getenv("REPRISE_LOG"))
	im.add(lower+"/tests", unix.S_IFREG, fmt.Appendf(nil, "cd '%s' && export '%s' && '%s' '%s' -test.v -test.parallel 1 -test.run '%s' -test.skip '%s'",
		folder, strings.Join(env, "' '"), container, tests, pattern, skipped))
	return im
}

func TestKernels(t *testing.T) {
	testkit.Need(t, "qemu-system-x86_64")
	kernels, pattern, deadline := findKernels(t), cmp.Or(*chosen, shortSet), 10*time.Minute
	if *all {
		pattern, deadline = cmp.Or(*chosen, fullSet), 3*time.Hour
	}
	// An instruction takes 2^shift nanoseconds. Spinning costs less on a slow clock, but some cases have timers that outrun it.
	shift := "shift=0"
	if pattern == shortSet {
		shift = "shift=2"
	}
	common := guestImage(t, pattern)
	for _, version := range []string{"6.1", "6.12"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			box, own := testkit.New(t), newImage(t)
			own.copy("/overlay.ko", filepath.Join(kernels, version, "overlay.ko"))
			box.Deadline = deadline
			// With -icount the guest's clock counts instructions, so a busy host cannot make its timeouts expire.
			cmd := box.Command("qemu-system-x86_64", "-accel", "tcg", "-icount", shift+",sleep=off", "-cpu", "max", "-m", "3G",
				"-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
				"-kernel", box.Copy(filepath.Join(kernels, version, "vmlinuz")), "-initrd", box.Write("image", common.String()+own.String()),
				"-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0 sysctl.kernel.yama.ptrace_scope="+scopes[version])
			cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
			var console strings.Builder
			cmd.Stdout = io.MultiWriter(&console, t.Output())
			r := box.Start(cmd).Wait()
			if text := console.String(); !strings.Contains(text, "--- PASS") || !strings.Contains(text, "\nPASS\r\n") {
				t.Errorf("the tests did not pass in the guest\n%s", r.Stderr)
			}
		})
	}
}
