// Package attach tests recordings that a process outlives: those of "attach", and a flight recorder's.
package attach

import (
	"bufio"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var (
	rounds = flag.Int("rounds", 3, "how often to attach to each service")
	kills  = flag.Int("kills", 20, "how often to kill the recorder")
)

func TestMain(m *testing.M) { testkit.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t testing.TB, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Fatalf("%q does not match %q", text, pattern)
	}
}

// newSandbox skips the test on a machine where one process may not attach to its sibling.
func newSandbox(t testing.TB) *testkit.Sandbox {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if len(scope) > 0 && scope[0] != '0' || !tracee.CanDispatch() {
		if os.Getenv("CI") != "" {
			t.Fatal("CI must run every test, and cannot attach")
		}
		t.Skip("attaching needs Linux " + tracee.OldestDispatch + ", and kernel.yama.ptrace_scope=0")
	}
	box := testkit.New(t)
	box.Deadline = 10 * time.Minute // a service lasts as long as its test
	return box
}

// resident is testdata/resident.c, running.
type resident struct {
	*testkit.Process
	t     *testing.T
	box   *testkit.Sandbox
	input io.WriteCloser
	asked int
}

// startResident runs it with some jobs, under a command that may be empty.
func startResident(t *testing.T, box *testkit.Sandbox, under []string, jobs ...string) *resident {
	return startProgram(t, box, append(append(under, testkit.Compile(t, "testdata/resident.c")), jobs...)...)
}

// startProgram runs any program that answers each line of input.
func startProgram(t *testing.T, box *testkit.Sandbox, command ...string) *resident {
	cmd := box.Command(command[0], command[1:]...)
	// Unlike StdinPipe's, this stays open when a recorder that stands in for the program has ended.
	theirs, input, err := os.Pipe()
	check(t, err)
	defer theirs.Close() //nolint:errcheck // nothing was written
	cmd.Stdin = theirs
	r := &resident{box.Start(cmd), t, box, input, 0}
	r.say("")
	return r
}

func (r *resident) pid() string { return strconv.Itoa(r.Process.Process.Pid) }

// say waits for the answer to a line, which shows that every job is well. An empty line stands for a new one.
func (r *resident) say(line string) string {
	r.t.Helper()
	if r.asked++; line == "" {
		line = fmt.Sprint("question ", r.asked)
	}
	if _, err := io.WriteString(r.input, line+"\n"); err != nil {
		r.t.Fatal(err, r.Wait())
	}
	r.Await(" " + line + "\n")
	return line
}

func (r *resident) end() testkit.Result {
	r.t.Helper()
	check(r.t, r.input.Close())
	result := r.Wait()
	if result.Status != 0 && result.Signal != syscall.SIGKILL || strings.Contains(result.Stderr, ".c:") {
		r.t.Fatal(result)
	}
	return result
}

// recorder is "reprise attach", running.
type recorder struct {
	*testkit.Process
	dir    string
	stderr *bufio.Reader
}

func startRecorder(t testing.TB, box *testkit.Sandbox, pid string, flags ...string) *recorder {
	dir := filepath.Join(box.Dir, fmt.Sprint("trace-", rand.Uint64()))
	cmd := box.Command("reprise", append(append([]string{"attach", "-o", dir}, flags...), pid)...)
	stderr, theirs, err := os.Pipe()
	check(t, err)
	defer theirs.Close() //nolint:errcheck // nothing was written
	t.Cleanup(func() { _ = stderr.Close() })
	cmd.Stderr = theirs
	return &recorder{box.Start(cmd), dir, bufio.NewReader(stderr)}
}

// attach returns once the process is being recorded.
func attach(t testing.TB, box *testkit.Sandbox, pid string, flags ...string) *recorder {
	t.Helper()
	r := startRecorder(t, box, pid, flags...)
	line, _ := r.stderr.ReadString('\n')
	expect(t, line, `^reprise: recording process `+pid+` `)
	return r
}

// finish waits for the recorder and its rescuer, and returns the rest of what they have said.
func (r *recorder) finish() (string, testkit.Result) {
	said, _ := io.ReadAll(r.stderr)
	return string(said), r.Wait()
}

// replays waits for a recording that has been asked to end, and returns what replay prints.
func (r *recorder) replays(t testing.TB, box *testkit.Sandbox, fate string) string {
	t.Helper()
	said, result := r.finish()
	if result.Status != 0 || said != "reprise: the process "+fate+"; the trace is in "+r.dir+"\n" {
		t.Fatalf("%s%v", said, result)
	}
	replayed := box.Must("reprise", "replay", "-a", r.dir)
	if strings.Contains(replayed.Stderr, "reprise:") {
		t.Fatal(replayed)
	}
	return replayed.Stdout
}

// awaitUntraced allows for a thread that is in the middle of a transfer, which stays traced until that ends.
func awaitUntraced(t *testing.T, pid string) {
	t.Helper()
	if !testkit.Eventually(time.Minute, func() bool { return !strings.Contains(tracers(pid), "traced") }) {
		t.Fatalf("process %s is still traced", pid)
	}
}

func tracers(pid string) (all string) {
	threads, _ := filepath.Glob("/proc/" + pid + "/task/*/status")
	for _, path := range threads {
		if status, err := os.ReadFile(path); err == nil && tracee.Field(status, "TracerPid") != "0" {
			all += "traced "
		}
	}
	return all
}

// portrait describes all that a recorder changes in a process: its mappings, code, descriptors, actions and masks.
func portrait(t *testing.T, pid string) string {
	t.Helper()
	id, _ := strconv.Atoi(pid)
	var text strings.Builder
	maps, err := tracee.Tid(id).Mappings()
	check(t, err)
	mem, err := tracee.OpenMemory(tracee.Tid(id))
	check(t, err)
	defer mem.Close()
	for _, m := range maps {
		fmt.Fprintln(&text, m.Range, m.Prot, m.Name)
		if m.Prot&syscall.PROT_EXEC != 0 {
			fmt.Fprintf(&text, "%x\n", sha256.Sum256(mem.Peek(m.Start, int(m.Len()))))
		}
	}
	fds, _ := tracee.Tid(id).List("fd")
	threads, _ := tracee.Tid(id).List("task")
	fmt.Fprintln(&text, fds, tracee.Children(tracee.Tid(id)))
	for _, tid := range threads {
		status, _ := tracee.Tid(tid).Read("status")
		for _, name := range []string{"TracerPid", "SigBlk", "SigIgn", "SigCgt", "Seccomp", "NoNewPrivs", "Cpus_allowed"} {
			fmt.Fprintln(&text, tid, name, tracee.Field(status, name))
		}
	}
	return text.String()
}

func TestAttachRecordDetach(t *testing.T) {
	ends := map[string]func(*testing.T, *testkit.Sandbox, *recorder, string){
		"Ctrl-C": func(t *testing.T, _ *testkit.Sandbox, r *recorder, _ string) {
			check(t, r.Process.Process.Signal(syscall.SIGINT))
		},
		"timeout": func(t *testing.T, _ *testkit.Sandbox, r *recorder, _ string) {
			for range 5 { // timeout(1) sends two
				check(t, r.Process.Process.Signal(syscall.SIGTERM))
				time.Sleep(time.Millisecond)
			}
		},
		"detach": func(t *testing.T, box *testkit.Sandbox, r *recorder, pid string) {
			expect(t, box.Must("reprise", "detach", pid).Stdout, "^"+r.dir+"\n$")
		},
	}
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := newSandbox(t)
			service, replayed := startResident(t, box, nil), []string{}
			for round := range *rounds {
				r := attach(t, box, service.pid(), [][]string{nil, {"-n"}, {"--last=1h", "--snapshots=20ms", "--twin-above=0"}}[round%3]...)
				line := service.say("")
				service.say("") // so that the first answer's call has surely ended
				end(t, box, r, service.pid())
				printed := r.replays(t, box, "runs on")
				expect(t, printed, `^\d+ `+line+`\n`)
				replayed = append(replayed, printed)
				service.say("")
				awaitUntraced(t, service.pid())
			}
			for all := service.end().Stdout; len(replayed) > 0; replayed = replayed[1:] {
				if !strings.Contains(all, replayed[0]) {
					t.Errorf("replay printed %q, and the service %q", replayed[0], all)
				}
			}
		})
	}
}

var steadyJobs = []string{"timeouts", "echoes", "locks", "arithmetic", "clocks"}

func TestNothingIsLeft(t *testing.T) {
	t.Parallel()
	box := newSandbox(t)
	service := startResident(t, box, nil, steadyJobs...)
	before := portrait(t, service.pid())
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		r := attach(t, box, service.pid(), "--twin-above=0")
		for range 10 {
			service.say("")
		}
		if portrait(t, service.pid()) == before {
			t.Fatal("the portrait does not show a recording")
		}
		check(t, r.Process.Process.Signal(sig))
		r.finish()
		service.say("")
		if after := portrait(t, service.pid()); after != before {
			t.Fatalf("after %v the process is\n%s\nand it was\n%s", sig, after, before)
		}
	}
	service.end()
}

func TestTimeoutsGoOn(t *testing.T) {
	t.Parallel()
	box, jobs := newSandbox(t), []string{"long_epoll", "long_poll", "long_sleep", "long_nap", "long_select"}
	service := startResident(t, box, nil, jobs...)
	for range 12 {
		attach(t, box, service.pid(), "--for=100ms").replays(t, box, "runs on")
	}
	printed := service.end().Stdout
	for _, job := range jobs {
		if _, since, _ := strings.Cut(printed, "question 1\n"); !strings.Contains(since, job+" has ended") {
			t.Errorf("%s never ended", job)
		}
	}
}

func TestDetachAmidNewPrograms(t *testing.T) {
	t.Parallel()
	box := newSandbox(t)
	service := startResident(t, box, nil, "extra_programs", "children")
	for range *rounds {
		r := attach(t, box, service.pid(), "--for=50ms")
		r.replays(t, box, "runs on")
		service.say("")
	}
	service.end()
}

func TestServiceOutlivesKilledRecorder(t *testing.T) {
	t.Parallel()
	box := newSandbox(t)
	service := startResident(t, box, nil)
	for range *kills {
		r := attach(t, box, service.pid(), "--twin-above=0")
		time.Sleep(rand.N(80 * time.Millisecond))
		check(t, r.Process.Process.Kill())
		said, _ := r.finish()
		expect(t, said, "^reprise: the recorder has died; process "+service.pid()+" runs on unrecorded\n$")
		service.say("")
		awaitUntraced(t, service.pid())
		check(t, os.RemoveAll(r.dir))
	}
	service.end()
}

// Until its threads are held, a call that stopping has woken can fail or be short. These jobs make none that would.
func TestServiceOutlivesKillWhileAttaching(t *testing.T) {
	t.Parallel()
	box := newSandbox(t)
	service := startResident(t, box, nil, "echoes", "locks", "arithmetic", "clocks", "signals", "faults", "threads", "children")
	for range *kills {
		r := startRecorder(t, box, service.pid())
		for deadline := time.Now().Add(time.Minute); tracers(service.pid()) == "" && time.Now().Before(deadline); {
			time.Sleep(100 * time.Microsecond)
		}
		time.Sleep(rand.N(10 * time.Millisecond))
		check(t, r.Process.Process.Kill())
		r.finish()
		service.say("")
	}
	service.end()
}

func TestFlightRecorderIsOutlived(t *testing.T) {
	flight := []string{"reprise", "record", "--last=1h"}
	t.Run("kill", func(t *testing.T) {
		t.Parallel()
		for range max(*kills/4, 1) {
			service := startResident(t, newSandbox(t), flight)
			time.Sleep(rand.N(30 * time.Millisecond))
			check(t, service.Process.Process.Kill())
			service.say("")
			expect(t, service.end().Stderr, `^reprise: the recorder has died; process \d+ runs on unrecorded\n$`)
		}
	})
	t.Run("libuv", func(t *testing.T) {
		t.Parallel()
		program := testkit.Compile(t, "testdata/resident.c", "-rdynamic", "-Wl,--defsym=uv_loop_init=main")
		service := startProgram(t, newSandbox(t), "reprise", "record", "--last=1h", program, "echoes")
		service.say("no ring")
		check(t, service.Process.Process.Kill())
		service.say("")
		service.end()
	})
	t.Run("detach", func(t *testing.T) {
		t.Parallel()
		box := newSandbox(t)
		service := startResident(t, box, flight)
		service.say("")
		dir := strings.TrimSpace(box.Must("reprise", "detach", service.pid()).Stdout)
		service.say("")
		_, err := io.WriteString(service.input, "crash\n")
		check(t, err)
		if result := service.Wait(); result.Signal != syscall.SIGSEGV { // reprise still stands in for it
			t.Fatal(result)
		}
		expect(t, box.Must("reprise", "replay", "-a", dir).Stdout, `^\d+ question 1\n(\d+ question 2\n)?$`)
	})
	t.Run("detach is no death of its parent", func(t *testing.T) {
		t.Parallel()
		box := newSandbox(t)
		service := startResident(t, box, append(flight[:3:3], "setpriv", "--pdeathsig=ABRT"), "clocks")
		box.Must("reprise", "detach", service.pid())
		service.say("")
		service.end()
	})
	t.Run("lost rescuer", func(t *testing.T) {
		t.Parallel()
		service := startResident(t, newSandbox(t), flight, steadyJobs...)
		for _, child := range tracee.Children(tracee.Tid(service.Process.Process.Pid)) {
			if name, _ := child.Read("cmdline"); strings.HasPrefix(string(name), "rescuer") {
				check(t, child.Signal(syscall.SIGKILL))
			} else {
				defer service.end()
				defer service.say("")
				defer awaitUntraced(t, strconv.Itoa(int(child)))
			}
		}
	})
	for name, c := range map[string]struct{ flag, line, said string }{
		"tied":     {"--tied", "", `^$`},
		"io_uring": {"--last=1h", "ring", `^reprise: .* uses io_uring or AIO, and so cannot outlive reprise; --no-async-io .*\n.*cannot run without`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := newSandbox(t)
			service := startResident(t, box, append(flight[:3:3], c.flag), "clocks")
			service.say(c.line)
			if refused := box.Run("reprise", "detach", service.pid()); refused.Status != 1 {
				t.Fatal(refused)
			}
			check(t, service.Process.Process.Kill())
			expect(t, service.Wait().Stderr, c.said)
			box.CheckNoProcesses()
		})
	}
}

func TestSandboxOutlivesRecorder(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(sig.String(), func(t *testing.T) {
			t.Parallel()
			box := newSandbox(t)
			service := startResident(t, box, nil, steadyJobs...)
			r := attach(t, box, service.pid())
			service.say("no ring")
			service.say("confine")
			check(t, r.Process.Process.Signal(sig))
			r.finish()
			service.say("")
			service.end()
		})
	}
}

func TestCrashIsExplained(t *testing.T) {
	t.Parallel()
	box := newSandbox(t)
	service := startResident(t, box, nil)
	r := attach(t, box, service.pid(), "--last=30s")
	service.say("")
	_, err := io.WriteString(service.input, "crash\n")
	check(t, err)
	if result := service.Wait(); result.Signal != syscall.SIGSEGV {
		t.Fatal(result)
	}
	r.replays(t, box, "died of SIGSEGV")
	source, err := os.ReadFile("testdata/resident.c")
	check(t, err)
	before, _, _ := strings.Cut(string(source), "the line of the crash")
	expect(t, box.Must("reprise", "explain", r.dir).Stdout, fmt.Sprintf(`(?s)died of SIGSEGV.*crash .*resident\.c:%d\b`, 1+strings.Count(before, "\n")))
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	box := newSandbox(t)
	refused := func(pid, want string, flags ...string) {
		t.Helper()
		r := box.Run("reprise", append(append([]string{"attach"}, flags...), pid)...)
		expect(t, r.Stderr, `^reprise: cannot attach to process `+pid+`: `+want+`[^\n]*\n$`)
		if traces, _ := filepath.Glob(box.Traces + "/[a-z]*"); r.Status != 69 || len(traces) > 0 {
			t.Fatal(r, traces)
		}
	}
	gone := box.Start(box.Command("true"))
	gone.Wait()
	refused(strconv.Itoa(gone.Process.Pid), "there is no such process; ")
	refused("1", "it belongs to user 0; run reprise as")

	service := startResident(t, box, nil, "timeouts")
	pid := service.pid()
	threads, _ := tracee.Tid(service.Process.Process.Pid).List("task")
	refused(strconv.Itoa(threads[0]+threads[1]-service.Process.Process.Pid), "that is a thread; name its process, "+pid)
	r := attach(t, box, pid)
	refused(pid, `it is being recorded already; .*"reprise detach `)
	box.Must("reprise", "detach", pid)
	r.finish()
	expect(t, box.Run("reprise", "detach", pid).Stderr, `^reprise: process \d+ is not being recorded by`)
	expect(t, box.Run("reprise", "record", "-p", pid).Stderr, `^reprise: .*"reprise attach `+pid+`"`)

	service.say("starve")
	service.Await("starved\n")
	before := portrait(t, pid)
	refused(pid, "cannot map reprise's .* raise its limit", "--tree") // by then the parent has been changed
	service.say("")
	if after := portrait(t, pid); after != before {
		t.Fatalf("the process is\n%s\nand it was\n%s", after, before)
	}
	service.say("ring")
	refused(pid, `it already has an io_uring.*; start it with "reprise record"`)
	service.end()

	for want, under := range map[string][]string{
		`it is already traced by process \d+ \(strace\); detach`: {"strace", "-D", "-o", "/dev/null"},
		"it has a seccomp filter.*; run reprise as root":         {testkit.Compile(t, "../testdata/programs/forbid.c"), "999"},
	} {
		service := startResident(t, box, under, "timeouts")
		refused(service.pid(), want)
		service.end()
	}

	sleeper := box.Start(box.Command("sleep", "600"))
	check(t, sleeper.Process.Signal(syscall.SIGSTOP))
	testkit.Eventually(time.Minute, func() bool {
		stat, _ := tracee.Tid(sleeper.Process.Pid).Stat()
		return stat[3] == "T"
	})
	refused(strconv.Itoa(sleeper.Process.Pid), "it is stopped; continue it")
}

// TestUnit checks the unit in the manual, with programs that exist here.
func TestUnit(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/flight-recorder.md")
	check(t, err)
	unit := regexp.MustCompile("(?s)```ini\n(.*?)```").FindStringSubmatch(string(manual))[1]
	box := testkit.New(t)
	path := box.Write("server.service", strings.Replace(unit, "/usr/bin/reprise", testkit.Reprise(t), 1))
	check(t, os.Chmod(path, 0o644))
	if r := box.Must("systemd-analyze", "verify", path); strings.Contains(r.Stdout+r.Stderr, "server.service") {
		t.Fatal(r)
	}
}
