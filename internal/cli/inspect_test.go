package cli

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// These tests run the commands that read traces, on traces made by hand.

func useTempRoot(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("REPRISE_TRACE_DIR", filepath.Join(dir, "root"))
	t.Setenv("TMPDIR", dir)
	t.Chdir(dir)
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// outputOf runs a command line, split at spaces, that must end with status.
func outputOf(t *testing.T, status int, line string) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	if got := executeAs("reprise", strings.Fields(line), &out, &errs); got != status {
		t.Errorf("%s: status %d, want %d; stderr: %s", line, got, status, &errs)
	}
	return out.String(), errs.String()
}

func expectOutput(t *testing.T, line, want string) {
	t.Helper()
	if got, _ := outputOf(t, 0, line); got != want {
		t.Errorf("%s: got\n%s\nwant\n%s", line, got, want)
	}
}

func expectFailure(t *testing.T, status int, line, want string) {
	t.Helper()
	out, errs := outputOf(t, status, line)
	if out != "" || !strings.HasPrefix(errs, "reprise: ") || strings.Count(errs, "\n") != 1 || !strings.Contains(errs, want) {
		t.Errorf("%s: stdout %q, stderr %q; want one line with %q", line, out, errs, want)
	}
}

func littleEndian(words ...uint64) (b []byte) {
	for _, w := range words {
		b = binary.LittleEndian.AppendUint64(b, w)
	}
	return b
}

var sampleStart = time.Date(2030, 1, 2, 3, 4, 0, 0, time.Local)

// startSample writes a program that vforks a child, which crashes. It leaves the Writer open.
func startSample(t *testing.T, program string, second int) *trace.Writer {
	argv := []string{program, "arg"}
	w, err := store.CreateIn(program, trace.Header{Argv: argv, Started: sampleStart.UnixNano() + int64(second)*1e9})
	noError(t, err)
	t.Cleanup(func() { _ = w.Close() })
	w.PutSpace(trace.Space{ID: 1, Pid: 10, First: 1, Exe: program, Argv: argv})
	w.PutProcess(trace.Process{Pid: 10, First: 1, Last: 10, Execed: true, Argv: argv, Status: 3 << 8})
	w.PutProcess(trace.Process{Pid: 11, Parent: 10, First: 5, Last: 8, Status: int32(unix.SIGSEGV)})
	calls := littleEndian(
		64|unix.SYS_READ<<32|3<<48|1<<56, 2, 0, 0x1000, 9, 0x1000, 2, 'h'|'i'<<8,
		16|trace.NrRDTSC<<32, 77)
	for _, e := range []trace.Event{
		{Seq: 1, Tid: 10, Kind: trace.KindExec, Ops: []trace.Op{{Kind: trace.OpMap, Addr: 0x1000, Len: 4096, Name: program, File: trace.FileID(program)}}},
		{Seq: 4, Tid: 10, Kind: trace.KindEnter, Point: trace.AtSyscall, Calls: calls, NumCalls: 2,
			Syscall: &trace.Syscall{Nr: unix.SYS_VFORK}, Ops: []trace.Op{{Kind: trace.OpSpawn, Tid: 11, Pid: 11}}},
		{Seq: 5, Tid: 11, Kind: trace.KindStart},
		{Seq: 6, Tid: 11, Kind: trace.KindSyscall, Point: trace.AtSyscall, Regs: &linux.Regs{Rax: 80}, After: &linux.Regs{Rax: 5},
			Syscall: &trace.Syscall{Nr: unix.SYS_CHDIR, Args: linux.Args{0x1000}, Result: -2, Strings: []string{program}}},
		{Seq: 7, Tid: 11, Kind: trace.KindSignal, Siginfo: littleEndian(11, 1, 0x18), Fatal: true},
		{Seq: 8, Tid: 11, Kind: trace.KindExit, Status: int32(unix.SIGSEGV)},
		{Seq: 9, Tid: 10, Kind: trace.KindSyscall, Syscall: &trace.Syscall{Nr: unix.SYS_VFORK, Result: 11}},
		{Seq: 10, Tid: 10, Kind: trace.KindExit, Status: 3 << 8},
	} {
		e.Space = 1
		w.Append(&e)
	}
	return w.Writer
}

func writeSample(t *testing.T, program string, second int) string {
	w := startSample(t, program, second)
	noError(t, w.Close())
	return w.Dir()
}

func TestPsListsProcesses(t *testing.T) {
	useTempRoot(t)
	writeSample(t, "/bin/sh", 0)
	expectOutput(t, "ps", "PID\tPPID\tEXIT\tCMD\n10\t--\t3\t/bin/sh arg\n11\t10\t-11\t(forked without exec)\n")
	expectOutput(t, "ps --json sh-0", `{"pid":10,"ppid":0,"first_event":1,"last_event":10,"exit_code":3,"execed":true,"argv":["/bin/sh","arg"]}
{"pid":11,"ppid":10,"first_event":5,"last_event":8,"signal":"SIGSEGV","execed":false}
`)
}

func TestPsWarnsOfATraceCutShort(t *testing.T) {
	useTempRoot(t)
	w := startSample(t, "sh", 0)
	w.PutProcess(trace.Process{Pid: 10, First: 1})
	noError(t, w.Abort())
	if out, errs := outputOf(t, 0, "ps"); !strings.Contains(out, "10\t--\tnone") || !strings.Contains(errs, "cut short after event 10") {
		t.Errorf("stdout %q, stderr %q", out, errs)
	}
}

func TestLsSortsAndDescribes(t *testing.T) {
	useTempRoot(t)
	expectOutput(t, "ls", "")
	writeSample(t, "zsh", 1)
	noError(t, os.Rename(writeSample(t, "sh", 2), "root/sh-10"))
	noError(t, os.Rename(writeSample(t, "sh", 0), "root/sh-9"))
	noError(t, os.Mkdir("root/notes", 0o700))
	expectOutput(t, "ls", "sh-9\nsh-10\nzsh-0\n")
	expectOutput(t, "ls -t", "sh-10\nzsh-0\nsh-9\n")
	expectOutput(t, "ls -tr root", "sh-9\nzsh-0\nsh-10\n")
	noError(t, os.Truncate("root/sh-9/events", 20))
	noError(t, startSample(t, "vi", 0).Abort())
	for line, wants := range map[string][]string{
		"ls -l":     {"2030-01-02 03:04:01  exited with 3  zsh arg", "unreadable", "incomplete"},
		"ls --json": {`"state":"complete","events":10,"exit_code":3`, `"error":"cannot read`},
	} {
		out, _ := outputOf(t, 0, line)
		for _, want := range wants {
			if !strings.Contains(out, want) {
				t.Errorf("%s lacks %q:\n%s", line, want, out)
			}
		}
	}
}

func TestRmRepairsTheLinkAndFreesTheStore(t *testing.T) {
	useTempRoot(t)
	writeSample(t, "b", 0)
	writeSample(t, "a", 1)
	noError(t, os.WriteFile("library", []byte("code"), 0o600))
	library, err := os.Open("library")
	noError(t, err)
	w := startSample(t, "c", 2)
	_, err = w.AddFile(library)
	noError(t, err)
	noError(t, library.Close())
	expectFailure(t, 1, "rm -f c-0", "still being recorded")
	noError(t, w.Close())

	expectOutput(t, "rm c-0", "")
	if target, _ := os.Readlink("root/latest-trace"); target != "a-0" {
		t.Errorf("the latest is %q", target)
	}
	if left, _ := os.ReadDir("root/.store"); len(left) > 0 {
		t.Errorf("the store keeps %v", left)
	}
	expectFailure(t, 65, "rm a-0 absent b-0", "no such folder")
	if left, _ := os.ReadDir("root"); len(left) != 1 {
		t.Errorf("the root keeps %v", left)
	}
}

func TestRmRemovesOnlyTraces(t *testing.T) {
	useTempRoot(t)
	noError(t, os.Mkdir("diary", 0o700))
	noError(t, os.WriteFile("diary/events", []byte("party at eight"), 0o600))
	expectFailure(t, 65, "rm -f diary", "not a reprise trace")
	expectFailure(t, 65, "rm -f .", "not a reprise trace")
	_, err := os.Stat("diary/events")
	noError(t, err)

	noError(t, os.Truncate(filepath.Join(writeSample(t, "sh", 0), "events"), 20))
	expectFailure(t, 65, "rm sh-0", "rm -f")
	expectOutput(t, "rm -f sh-0", "")
	expectOutput(t, "ls", "")
}

func TestDumpReadsLikeStrace(t *testing.T) {
	useTempRoot(t)
	writeSample(t, "/bin/sh", 0)
	expectOutput(t, "dump", `1        10      +++ exec /bin/sh ["/bin/sh" "arg"] +++
2        10      read(0, 0x1000, 9) = 2
3        10      --- rdtsc = 77 ---
4        10      vfork() <unfinished ...>
5        11      +++ process started +++
6        11      chdir("/bin/sh") = -1 ENOENT (no such file or directory)
7        11      --- SIGSEGV {si_code=1, si_addr=0x18}, fatal ---
8        11      +++ killed by SIGSEGV +++
9        10      <... resumed> vfork() = 11
10       10      +++ exited with 3 +++
`)
	for line, want := range map[string]string{
		"dump -v 2":        `write 0x1000 len=2 "hi"`,
		"dump -v 6":        "after rax=0x5\n",
		"dump -v --json 2": `"ops":[{"kind":"write","addr":"0x1000","data":"aGk="}]`,
		"dump --json 6":    `"name":"chdir","args":["0x1000","0x0","0x0","0x0","0x0","0x0"],"strings":["/bin/sh"],"result":-2,"failed":true}`,
	} {
		if out, _ := outputOf(t, 0, line); !strings.Contains(out, want) {
			t.Errorf("%s lacks %q:\n%s", line, want, out)
		}
	}
}

func TestDumpFilters(t *testing.T) {
	useTempRoot(t)
	writeSample(t, "sh", 0)
	for filter, want := range map[string][]int{
		"--pid 11":                {5, 6, 7, 8},
		"--tid 10 --kind exit":    {10},
		"--syscall read,vfork":    {2, 4, 9},
		"--kind exec,instruction": {1, 3},
		"--failed":                {6},
		"--from 3 --to 4":         {3, 4},
		"sh-0 2-3":                {2, 3},
		"9-":                      {9, 10},
		"99":                      nil,
	} {
		out, _ := outputOf(t, 0, "dump --json "+filter)
		var got []int
		for line := range strings.Lines(out) {
			var step struct{ Event int }
			noError(t, json.Unmarshal([]byte(line), &step))
			got = append(got, step.Event)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: events %v, want %v", filter, got, want)
		}
	}
}

func TestDumpStopsAtADamagedRecord(t *testing.T) {
	useTempRoot(t)
	w := startSample(t, "sh", 0)
	w.Append(&trace.Event{Seq: 12, Space: 1, NumCalls: 1, Calls: littleEndian(1<<31, 0)})
	noError(t, w.Close())
	if out, errs := outputOf(t, 65, "dump"); strings.Count(out, "\n") != 10 || !strings.Contains(errs, "damaged: event 12") {
		t.Errorf("stdout %q, stderr %q", out, errs)
	}
}

func TestADamagedTraceIsShownAsFarAsItGoes(t *testing.T) {
	useTempRoot(t)
	w := startSample(t, "sh", 0)
	w.Append(&trace.Event{Seq: 12, Space: 1, NumCalls: 1, Calls: littleEndian(1<<31, 0)})
	noError(t, w.Close())
	for line, want := range map[string]string{
		"dump --perfetto":          `"name":"SIGSEGV","cat":"fatal","pid":11,"tid":11`,
		"view --no-explain --json": `"position":"6:end@11","event":7`,
		"view --no-explain -o -":   "</html>",
	} {
		out, errs := outputOf(t, 65, line)
		if !strings.Contains(out, want) || !strings.Contains(errs, "damaged: event 12") || line[0] == 'd' && !json.Valid([]byte(out)) {
			t.Errorf("%s: stdout %.2000s, stderr %q", line, out, errs)
		}
	}
}

func TestTracesCannotControlTheTerminal(t *testing.T) {
	useTempRoot(t)
	writeSample(t, "x\x1b[2J\u009b\x9b\x7f\r\u202e", 0)
	for _, line := range []string{"ps", "ps --json", "ls", "ls -l", "ls --json", "dump -v", "dump -v --json"} {
		out, _ := outputOf(t, 0, line)
		control := func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' }
		if !strings.Contains(out, "[2J") || strings.ContainsFunc(out, control) || strings.ToValidUTF8(out, "") != out {
			t.Errorf("%s: %q", line, out)
		}
	}
	expectFailure(t, 65, "ps \x1bc", `\x1bc`)
}

func TestBadCommandLinesGetOneLine(t *testing.T) {
	useTempRoot(t)
	expectFailure(t, 65, "ps", "no latest trace")
	expectFailure(t, 65, "dump absent", "no such folder")
	for line, want := range map[string]string{
		"dumq":                 "did you mean dump",
		"ps --nonsense":        "reprise ps --help",
		"ps a b":               `unexpected argument "b"`,
		"ls absent":            "cannot list",
		"rm":                   "name the traces",
		"dump a b":             "not an event number",
		"dump 5-2":             "after its end",
		"dump --kind party":    "unknown kind",
		"dump --syscall party": "unknown system call",
	} {
		expectFailure(t, 1, line, want)
	}
}
