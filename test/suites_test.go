package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// sameVerdicts runs a suite natively and recorded, and replays it. The lines that match verdict must
// be the same both times, but for those that match excused.
func sameVerdicts(t *testing.T, box *testkit.Sandbox, verdict, excused string, command ...string) {
	t.Helper()
	verdicts := func(r testkit.Result) []string {
		lines := regexp.MustCompile(`(?m)`+verdict).FindAllString(r.Stdout+r.Stderr, -1)
		return slices.DeleteFunc(lines, regexp.MustCompile(excused).MatchString)
	}
	native, recorded := isolated(box, command...), recordIsolated(t, box, command...)
	want, got := verdicts(native), verdicts(recorded)
	t.Logf("%d verdicts; status %d natively, %d recorded", len(want), native.Status, recorded.Status)
	for _, line := range got {
		if i := slices.Index(want, line); i >= 0 {
			want = slices.Delete(want, i, i+1)
		} else {
			t.Errorf("only when recorded: %s", line)
		}
	}
	if len(want) > 0 || len(got) == 0 {
		t.Errorf("only natively: %q\nrecorded: %v", want[:min(len(want), 20)], recorded)
	}
	if t.Failed() {
		t.Log("the whole output is in", box.Write("recorded.log", recorded.Stdout+recorded.Stderr))
	}
	replayMatches(t, box, recorded)
}

// goDifferences matches Go's tests that skip themselves without clone3 or under
// a tracer, and those that want SIGPROF to land between two system calls.
const goDifferences = `(PASS|SKIP): Test(PidFDClone3|DebugCall\w*)$|(PASS|FAIL): TestCgoPprof(PIE)?$`

func TestCPythonSuites(t *testing.T) {
	onlyIfWide(t)
	for _, name := range []string{"os", "signal", "threading", "subprocess", "socket", "mmap", "select"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sameVerdicts(t, isolatingSandbox(t), `^test\w+ \(.*\) \.\.\. \w+|^(FAIL|ERROR): .*|^Ran \d+`, "UDPLITE", // without it in the kernel, their errors vary

				testkit.Need(t, "python3"), "-m", "test", "-v", "--ignore=*VSOCK*", "test_"+name) // no namespace confines vsock
		})
	}
}

func TestGoSuites(t *testing.T) {
	onlyIfWide(t)
	for _, pkg := range []string{"os", "os/exec", "os/signal", "syscall", "net", "sync", "runtime"} {
		t.Run(strings.ReplaceAll(pkg, "/", "-"), func(t *testing.T) {
			t.Parallel()
			box := isolatingSandbox(t)
			box.Deadline *= 3 // runtime's tests build much of the toolchain
			binary := filepath.Join(box.Dir, "suite.test")
			if out, err := exec.Command("go", "test", "-c", "-vet=off", "-o", binary, pkg).CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			source := strings.TrimSpace(box.Must("go", "list", "-f", "{{.Dir}}", pkg).Stdout)
			sameVerdicts(t, box, `^--- \w+: \w+`, goDifferences, "env", "-C", source, binary, "-test.short", "-test.v")
		})
	}
}

// unsafeStressors make random calls, reach the machine's devices and settings, or use up its memory or processes.
const unsafeStressors = `apparmor bad-ioctl bigheap binderfs cpu-online dev efivar enosys forkheavy idle-page klog kvm
	loop memhotplug mlockmany mmapfork oom-pipe opcode pci procfs quota reboot resources rtc sockabuse swap sysbadaddr syscall
	sysfs sysinval vforkmany watchdog`

// refusedStressors need something that reprise refuses. Each has the words for it in docs/system-calls.md.
var refusedStressors = map[string]string{
	"io-uring":    "Some flags and operations look unsupported",
	"remap":       "`remap_file_pages` | 216 | ENOSYS",
	"rseq":        "`rseq` | 334 | ENOSYS",
	"userfaultfd": "`userfaultfd` | 323 | ENOSYS",
	"usersyscall": "Syscall user dispatch would hide calls",
	"vm-splice":   "`vmsplice` | 278 | ENOSYS",
}

func TestRefusedStressorsAreDocumented(t *testing.T) {
	manual, err := os.ReadFile("../docs/system-calls.md")
	must(t, err)
	for name, refusal := range refusedStressors {
		if !strings.Contains(string(manual), refusal) {
			t.Errorf("the stressor %s is excused, but the manual no longer says %q", name, refusal)
		}
	}
}

// gaveUp matches what stress-ng says of a stressor that did not do its work. It mostly exits with 0 all the same.
var gaveUp = regexp.MustCompile(`(?m)^stress-ng: (fail:|error:|.*(skipp|finished prematurely))`)

// TestStressors runs stress-ng's stressors of the operating system for a moment each.
func TestStressors(t *testing.T) {
	onlyIfWide(t)
	class := testkit.New(t).Run("stress-ng", "--class", "os?")
	_, list, _ := strings.Cut(class.Stdout+class.Stderr, ":")
	for name := range strings.FieldsSeq(list) {
		if slices.Contains(strings.Fields(unsafeStressors), name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := isolatingSandbox(t)
			command := []string{"stress-ng", "--" + name, "1", "--" + name + "-ops", "20", "--timeout", "1", "--verify"}
			native := isolated(box, command...)
			if native.Status != 0 {
				t.Skipf("it does not run here: %v", native)
			}
			recorded := recordIsolated(t, box, command...)
			const notImplemented, noResource = 4, 3
			switch {
			case refusedStressors[name] != "":
				if !slices.Contains([]int{0, notImplemented, noResource}, recorded.Status) {
					t.Error(recorded)
				}
			case recorded.Status != 0, gaveUp.MatchString(recorded.Stdout+recorded.Stderr) && !gaveUp.MatchString(native.Stdout+native.Stderr):
				t.Errorf("natively: %v\nrecorded: %v", native, recorded)
			}
			replayMatches(t, box, recorded)
		})
	}
}
