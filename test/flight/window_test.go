package flight

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// service is testdata/service.c under a flight recorder.
type service struct {
	*testkit.Process
	t     *testing.T
	box   *testkit.Sandbox
	input io.Writer
	dir   string // of the live window
	said  int
}

func start(t *testing.T, box *testkit.Sandbox, flags ...string) *service {
	t.Helper()
	return startUnder(t, box, "reprise", nil, flags...)
}

func startUnder(t *testing.T, box *testkit.Sandbox, program string, args []string, flags ...string) *service {
	t.Helper()
	cmd := box.Command(program, slices.Concat(args, []string{"record"}, flags, []string{testkit.Compile(t, "testdata/service.c")})...)
	input, err := cmd.StdinPipe()
	check(t, err)
	s := &service{Process: box.Start(cmd), t: t, box: box, input: input}
	s.Await("pid ")
	s.dir, _ = filepath.EvalSymlinks(filepath.Join(box.Traces, "latest-trace"))
	return s
}

// do has the service carry out a command, and waits for its answer.
func (s *service) do(command string, n int) {
	s.t.Helper()
	s.said++
	fmt.Fprintf(s.input, "%s %d mark %d\n", command, n, s.said)
	s.Await(fmt.Sprintf("mark %d: ", s.said))
}

func (s *service) end(command string, n int) testkit.Result {
	s.t.Helper()
	fmt.Fprintln(s.input, command, n)
	return s.Wait()
}

func (s *service) until(what string, condition func() bool) {
	s.t.Helper()
	if !testkit.Eventually(s.box.Deadline, condition) {
		s.t.Fatalf("waited in vain until %s", what)
	}
}

// awaitSnapshots waits until the window has had n more snapshots, whole or not.
func (s *service) awaitSnapshots(n int) {
	s.t.Helper()
	seen := map[string]bool{}
	count := func() int {
		names, _ := filepath.Glob(s.dir + "/snapshot-*")
		for _, name := range names {
			seen[name] = true
		}
		return len(seen)
	}
	n += count()
	s.until("more snapshots were taken", func() bool { return count() >= n })
}

// awaitLossOfStart waits until the window has dropped all that has been recorded so far, in however many segments.
func (s *service) awaitLossOfStart() {
	s.t.Helper()
	segments := func() []string {
		names, _ := filepath.Glob(s.dir + "/events-*")
		return names
	}
	early := segments()
	s.until("the first segments were dropped", func() bool {
		return !slices.ContainsFunc(segments(), func(name string) bool { return slices.Contains(early, name) })
	})
}

func expect(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Fatalf("%q does not match %q", text, pattern)
	}
}

// replays checks that a window prints part of what was recorded, with a match of want in it.
func replays(t *testing.T, box *testkit.Sandbox, dir string, recorded testkit.Result, want string) {
	t.Helper()
	replayed := box.Must("reprise", "replay", "-a", dir)
	if !strings.Contains(recorded.Stdout, replayed.Stdout) {
		t.Fatalf("recorded: %v\nreplayed: %v", recorded, replayed)
	}
	expect(t, replayed.Stdout, want+`\d+\n`)
}

func folderSize(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return nil
	})
	return size
}

// A window long enough that no test's last steps can fall out of it, however slow the machine, has to be cut by size.
var smallWindow = []string{"--max-size=24MB", "--snapshots=30ms"}

func TestLastDropsThePast(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	s := start(t, box, "--last", "300ms")
	s.do("noise", 0) // the first line can be read before its event is written, but not after the second
	s.awaitLossOfStart()
	recorded := s.end("spoil 0 use", 1)
	expect(t, recorded.Stderr, "^reprise: the window is kept in "+s.dir+"\n$")
	if recorded.Signal != syscall.SIGSEGV {
		t.Fatal(recorded)
	}
	if replayed := box.Must("reprise", "replay", "-a"); !strings.HasSuffix(recorded.Stdout, replayed.Stdout) || strings.Contains(replayed.Stdout, "pid") {
		t.Fatalf("recorded: %v\nreplayed: %v", recorded, replayed)
	}
}

func TestCrashIsDebuggedBackwardsAcrossSnapshots(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	s := start(t, box, smallWindow...)
	s.do("noise", 40)
	s.do("spoil", 0)
	s.awaitSnapshots(3)
	s.end("use", 1)
	if open(t, s.dir).Origin == nil {
		t.Fatal("the window still has the start of the run")
	}
	testkit.Need(t, "gdb")
	packed := filepath.Join(box.Dir, "packed")
	box.Must("reprise", "pack", "-o", packed)
	for _, name := range []string{s.dir, packed} {
		r := box.Must("reprise", "replay", "-e", "-q", name, "--", "-batch", "-ex", "bt", "-ex", "watch -l pointer",
			"-ex", "reverse-continue", "-ex", "bt", "-ex", "delete", "-ex", "reverse-continue", "-ex", "info threads", "-ex", "continue")
		expect(t, r.Stdout, `(?s)#0 .*main .*the guilty store.*#0 +spoil.*(No more reverse-execution|Reached end of recorded) history.*Thread.*Thread.*SIGSEGV`)
	}
	for _, command := range []string{"ps", "dump"} {
		expect(t, box.Must("reprise", command).Stdout, "SIGSEGV|-11")
	}
}

func TestMaxSizeHolds(t *testing.T) {
	for _, flag := range []string{"--wait", "-n", "--twin-above=0"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			s := start(t, box, "--max-size", "16MB", flag)
			for range 6 {
				s.do("noise", 10)
				s.do("run", 0)
			}
			recorded := s.end("exit", 3)
			if size := folderSize(s.dir); size > 16e6 || recorded.Status != 3 {
				t.Fatalf("the window has %d bytes\n%v", size, recorded)
			}
			expect(t, recorded.Stderr, "^reprise: the window is kept in .*\n$")
			replays(t, box, s.dir, recorded, "42\nrun 0: .*\nmark 12: ")
			checkSnapshots(t, s.dir)
		})
	}
}

func TestSave(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	s := start(t, box, smallWindow...)
	s.do("noise", 40)
	s.do("nothing", 0) // an answer is seen before its call has ended, so a save need only hold the one before
	first := strings.TrimSpace(box.Must("reprise", "save", strconv.Itoa(s.Process.Process.Pid)).Stdout)
	s.do("noise", 40)
	s.do("nothing", 0)
	program := fmt.Sprint(open(t, first).Processes[0].Pid)
	expect(t, box.Must("reprise", "save", "-o", "second", program).Stdout, "^second\n$")
	expect(t, box.Run("reprise", "save", "-o", "second", program).Stderr, "second exists, so the window stays in .*service-saved-1")
	s.do("noise", 40)
	recorded := s.end("exit", 0)
	expect(t, recorded.Stderr, "^$")
	replays(t, box, first, recorded, "mark 1: ")
	replays(t, box, "./second", recorded, "mark 3: ")
	explained := box.Must("reprise", "explain", "./second")
	expect(t, explained.Stderr+explained.Stdout, "^Process .*\nThe window was saved while it went on running")
	replays(t, box, s.dir, recorded, "mark 5: ")
}

func TestChildCrashSavesWindow(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	s := start(t, box, "--last=1h", "--snapshots=30ms", "--keep=failed")
	s.do("child", int(syscall.SIGTERM))
	s.do("child", int(syscall.SIGABRT))
	saved := filepath.Join(box.Traces, "service-crash-0")
	s.until("the window was saved", func() bool { return folderSize(saved) > 0 })
	recorded := s.end("exit", 0)
	expect(t, recorded.Stderr, `^reprise: process \d+ \(.*service\) died of SIGABRT; the window is saved in `+saved+"\n$")
	if traces, _ := store.List(box.Traces); len(traces) != 1 {
		t.Fatalf("kept %v", traces)
	}
	testkit.Need(t, "gdb")
	expect(t, box.Must("reprise", "replay", "-e", "-q", "--", "-batch", "-ex", "bt").Stdout, `(?s)raise.* main `)
}

func TestRestartsKeepTheLastFailures(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	kept := func() (statuses []int) {
		dirs, _ := store.List(box.Traces)
		for _, dir := range dirs {
			if trace.Recording(dir) {
				continue
			}
			statuses = append(statuses, syscall.WaitStatus(open(t, dir).Processes[0].Status).ExitStatus())
		}
		slices.Sort(statuses)
		return statuses
	}
	start(t, box).end("exit", 1) // no window, so never removed
	for _, status := range []int{2, 3, 0, 4, 0} {
		start(t, box, "--last=1m", "--keep-failures=2").end("exit", status)
	}
	if got := kept(); !slices.Equal(got, []int{0, 1, 3, 4}) {
		t.Fatalf("kept the runs that exited with %v", got)
	}
	for status := 5; status < 8; status++ {
		s := start(t, box, "--max-size=24MB", "--total-size=48MB")
		s.do("noise", 14)
		s.end("exit", status)
	}
	if got := kept(); !slices.Equal(got, []int{1, 7}) {
		t.Fatalf("kept the runs that exited with %v", got)
	}
	// A success does not push a failure out, and the run that fails last counts as the latest.
	older := start(t, box, "--last=1m", "--keep-failures=1")
	s := start(t, box, "--max-size=24MB", "--total-size=48MB")
	s.do("noise", 14)
	if s.end("exit", 0); !slices.Contains(kept(), 7) {
		t.Fatalf("kept the runs that exited with %v", kept())
	}
	start(t, box, "--last=1m").end("exit", 8)
	if older.end("exit", 9); !slices.Equal(kept(), []int{1, 9}) {
		t.Fatalf("kept the runs that exited with %v", kept())
	}
}

func TestFoldersThatUsersNamedStay(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	for _, name := range []string{"run-1", "run-2", "run"} {
		box.Must("reprise", "record", "--last=1m", "-o", name, "true")
	}
	if dirs, _ := store.List(box.Dir); len(dirs) != 3 {
		t.Fatalf("kept %v", dirs)
	}
}

func TestWindowMovesOnThroughCrashes(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	s := &service{t: t, box: box, dir: filepath.Join(box.Dir, "live")}
	s.Process = box.Start(box.Command("reprise", "record", "--last=300ms", "--keep-failures=2", "-o", s.dir,
		"sh", "-c", `echo up; while [ ! -e stop ]; do sh -c 'kill -KILL $$'; done 2>/dev/null`))
	s.Await("up")
	s.until("two crashes were saved", func() bool { return folderSize(s.dir+"-crash-1") > 0 })
	s.awaitSnapshots(3)
	s.awaitLossOfStart()
	box.Write("stop", "")
	s.Wait()
	dirs, _ := store.List(box.Dir)
	for _, dir := range dirs {
		if box.Must("reprise", "replay", "-a", dir); dir != s.dir {
			expect(t, box.Must("reprise", "ps", dir).Stdout, "-9|SIGKILL")
		}
	}
	if len(dirs) != 3 {
		t.Fatalf("kept %v", dirs)
	}
}

func TestKilledRecorderLeavesWindow(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	s := start(t, box, smallWindow...)
	s.do("noise", 40)
	s.do("nothing", 0)
	s.awaitSnapshots(2)
	check(t, s.Process.Process.Kill())
	replays(t, box, s.dir, s.Wait(), "mark 1: ")
}

// awaitRecording waits until the service can be saved, or cannot.
func (s *service) awaitRecording(want bool, pid int) {
	s.t.Helper()
	s.until(fmt.Sprint("recording was ", want), func() bool {
		r := s.box.Run("reprise", "save", strconv.Itoa(pid))
		if r.Status == 0 {
			_ = os.RemoveAll(fmt.Sprintf("/proc/%d/root%s", pid, strings.TrimSpace(r.Stdout)))
		}
		return r.Status == 0 == want
	})
}

func TestSnapshotLargerThanMaxSize(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	s := start(t, box, "--max-size=12MB")
	s.do("heap", 40)
	s.awaitRecording(false, s.Process.Process.Pid)
	s.do("noise", 5)
	if size := folderSize(s.dir); size > 12e6 {
		t.Fatalf("the window has %d bytes", size)
	}
	s.do("heap", 0)
	s.awaitRecording(true, s.Process.Process.Pid)
	s.do("run", 0)
	recorded := s.end("exit", 0)
	expect(t, recorded.Stderr, `^reprise: recording is suspended.*--max-size is too small for a snapshot of \d+ MB.*\nreprise: recording has resumed.*\n$`)
	replays(t, box, s.dir, recorded, "42\nrun 0: .*\nmark 4: ")
}

func TestFullDiskSuspendsRecording(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	if r := box.Run("bwrap", "--dev-bind", "/", "/", "true"); r.Status != 0 && os.Getenv("CI") == "" {
		t.Skip("user namespaces are forbidden")
	}
	const script = `echo $$ >pid; "$0" "$@"; cp -r /mnt/trace kept`
	s := startUnder(t, box, "bwrap", []string{"--dev-bind", "/", "/", "--size", "40000000", "--tmpfs", "/mnt",
		"sh", "-c", script, testkit.Reprise(t)}, "--last=1h", "--snapshots=300ms", "-o", "/mnt/trace") // a save needs room to copy the last segment
	shell := strings.TrimSpace(box.Must("cat", "pid").Stdout)
	recorder, err := strconv.Atoi(strings.TrimSpace(box.Must("cat", "/proc/"+shell+"/task/"+shell+"/children").Stdout))
	check(t, err)
	filler := "/proc/" + shell + "/root/mnt/filler"
	box.Run("sh", "-c", `cat /dev/zero >"$0"`, filler)
	s.do("noise", 2)
	s.do("run", 0)
	s.awaitRecording(false, recorder)
	check(t, os.Remove(filler))
	s.awaitRecording(true, recorder)
	s.do("noise", 100) // its own past fills the disk too
	s.awaitRecording(true, recorder)
	s.do("run", 0)
	recorded := s.end("exit", 0)
	expect(t, recorded.Stderr, `(?s)reprise: recording is suspended, and the program runs on: .*no space.*reprise: recording has resumed`)
	replays(t, box, "./kept", recorded, "42\nrun 0: .*\nmark 4: ")
}

func TestDamagedWindowIsRefused(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	s := start(t, box, "--max-size=12MB")
	s.do("noise", 20)
	s.end("exit", 0)
	origin := open(t, s.dir).Origin
	for _, name := range []string{fmt.Sprint("events-", origin.Seq), fmt.Sprint("snapshot-", origin.Seq), "pages-" + string(origin.Images[0].Pages[0])} {
		path := filepath.Join(s.dir, name)
		sound, err := os.ReadFile(path)
		check(t, err)
		for _, at := range []int{3, 20, len(sound) / 2} {
			spoilt := slices.Clone(sound)
			spoilt[at] ^= 0x55
			check(t, os.WriteFile(path, spoilt, 0))
			if r := box.Run("reprise", "replay", "-a", "-q"); r.Status != 65 || !strings.Contains(r.Stderr, "damaged") {
				t.Errorf("byte %d of %s: %v", at, name, r)
			}
		}
		check(t, os.WriteFile(path, sound, 0))
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	for args, want := range map[string]string{
		"record --last 10 true":                          "such as 500ms, 90s",
		"record --last -1s true":                         "such as 500ms, 90s",
		"record --max-size 500 true":                     "such as 500MB or 1GiB",
		"record --max-size 1kB true":                     "at least 4MiB",
		"record --max-size 99999999TB true":              "such as 500MB or 1GiB",
		"record --keep-failures 3 true":                  "need --last or --max-size",
		"record --last 1s --keep-failures 0 true":        "at least 1",
		"record --last 1s --snapshots off true":          "need snapshots",
		"record --snapshots often true":                  "auto, off, or an interval",
		"record --max-size 1GiB --total-size 1.5GB true": "at least twice",
		"record --last 1s ./absent":                      "no such file",
		"save":                                           "name the process",
		"save nginx":                                     "not a process id",
		"save 2147483647":                                "no process",
	} {
		if r := box.Run("reprise", strings.Fields(args)...); r.Status == 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s: %v", args, r)
		}
	}
	if traces, _ := store.List(box.Traces); len(traces) > 0 {
		t.Errorf("left %v", traces)
	}
	s := start(t, box)
	expect(t, box.Run("reprise", "save", strconv.Itoa(s.Process.Process.Pid)).Stderr, "not under a flight recorder")
	s.end("exit", 0)
}
