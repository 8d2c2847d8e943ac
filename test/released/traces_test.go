// Package released holds reprise to what it has released: the traces that a release
// wrote, and its commands, flags, exit statuses and JSON. Any of those may grow, and
// none may shrink or change. The tests use the binary alone, so REPRISE_TEST_BINARY
// can check them against the release itself.
package released

import (
	"encoding/json"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const format1 = "testdata/format1"

// A fixture is a trace in format1, and what is known to be in it.
type fixture struct {
	name    string
	from    string         // the first output in a window, which has lost what came before
	stderr  string         // the standard output is in a file beside the trace
	kinds   map[string]int // how many events there are of each kind
	moments int
	ps      string
	explain []string
}

var nullPointer = []string{"died of SIGSEGV", "null pointer, in read_account at sample.c:36", "goes back to close_account at sample.c:32"}

var fixtures = []fixture{
	{
		name:    "threads",
		kinds:   map[string]int{"exec": 1, "start": 1, "enter": 9, "syscall": 25, "memory": 1, "pause": 11, "signal": 1, "exit": 2},
		moments: 11,
		ps:      "10\t--\t-11\t./sample threads\n",
		explain: nullPointer,
	},
	{
		name:    "processes",
		stderr:  "/missing: No such file or directory\n",
		kinds:   map[string]int{"exec": 2, "start": 3, "enter": 17, "syscall": 56, "instruction": 2, "memory": 3, "pause": 1, "signal": 1, "exit": 5},
		moments: 1,
		ps:      "9\t--\t3\t./sample processes\n13\t9\t0\t(forked without exec)\n14\t9\t3\t./sample child\n15\t9\t-9\t(forked without exec)\n",
		explain: []string{"Process 14 (./sample child) exited with 3"},
	},
	{
		name:    "killed",
		kinds:   map[string]int{"exec": 1, "start": 3, "enter": 10, "syscall": 25, "memory": 3, "exit": 4},
		ps:      "8\t--\t-9\t./sample stuck\n",
		explain: []string{"thread 11 waits for right, held by thread 15", "thread 15 waits for left, held by thread 11"},
	},
	{
		name:    "snapshots",
		kinds:   map[string]int{"exec": 1, "start": 1, "enter": 18, "syscall": 33, "memory": 1, "snapshot": 6, "signal": 1, "exit": 2},
		ps:      "8\t--\t-11\t./sample service 8\n",
		explain: nullPointer,
	},
	{
		name:    "window",
		from:    "tick 23:",
		kinds:   map[string]int{"enter": 16, "syscall": 25, "snapshot": 6, "signal": 1, "exit": 2},
		ps:      "9\t--\t-11\t./sample service 30\n",
		explain: []string{nullPointer[0], nullPointer[1], "already held it when the window began"},
	},
	{
		name:    "packed.pack",
		kinds:   map[string]int{"exec": 1, "start": 1, "enter": 18, "syscall": 33, "memory": 1, "snapshot": 5, "signal": 1, "exit": 2},
		ps:      "9\t--\t-11\t./sample service 8\n",
		explain: []string{nullPointer[2], "account = NULL;"}, // only the pack has the source
	},
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// withFixtures makes a sandbox that has the traces in its working directory, with the
// modes and times that a checkout gives them.
func withFixtures(t *testing.T) *testkit.Sandbox {
	t.Helper()
	here := cpu.Describe()
	if lacking := cpu.BelowLevelThree(&here); len(lacking) > 0 {
		t.Skipf("a portable trace needs %v, which this processor lacks", lacking)
	}
	box := testkit.New(t)
	traces := os.DirFS(format1)
	check(t, fs.WalkDir(traces, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			box.Must("mkdir", name)
			return nil
		}
		content, err := fs.ReadFile(traces, name)
		check(t, err)
		return os.Chmod(box.Write(name, string(content)), 0o644)
	}))
	return box
}

// stdout is what the program printed when it was recorded.
func (f fixture) stdout(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(format1, strings.TrimSuffix(f.name, ".pack")+".stdout"))
	check(t, err)
	return string(text[strings.Index(string(text), f.from):])
}

func eachFixture(t *testing.T, test func(*testing.T, *testkit.Sandbox, fixture)) {
	t.Parallel()
	for _, f := range fixtures {
		t.Run(f.name, func(t *testing.T) { test(t, withFixtures(t), f) })
	}
}

// decode parses a series of JSON values, of which there must be at least one.
func decode[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		var value T
		err := decoder.Decode(&value)
		if err == io.EOF && len(values) > 0 {
			return values
		} else if err != nil {
			t.Fatalf("%v in %q", err, text)
		}
		values = append(values, value)
	}
}

func (f fixture) checkReplay(t *testing.T, box *testkit.Sandbox, trace string) {
	t.Helper()
	if r, want := box.Must("reprise", "replay", "-a", trace), f.stdout(t); r.Stdout != want || r.Stderr != f.stderr {
		t.Errorf("replayed: %v\nrecorded stdout: %s\nrecorded stderr: %s", r, want, f.stderr)
	}
}

func TestTracesReplay(t *testing.T) {
	eachFixture(t, func(t *testing.T, box *testkit.Sandbox, f fixture) {
		f.checkReplay(t, box, "./"+f.name)
		box.Must("reprise", "pack", "./"+f.name, "-o", "again.pack")
		f.checkReplay(t, box, "./again.pack")
	})
}

func TestTracesDump(t *testing.T) {
	eachFixture(t, func(t *testing.T, box *testkit.Sandbox, f fixture) {
		events := decode[struct{ Kind, Point, Text string }](t, box.Must("reprise", "dump", "-v", "--json", "./"+f.name).Stdout)
		kinds, moments := map[string]int{}, 0
		text := box.Must("reprise", "dump", "./"+f.name).Stdout
		for _, e := range events {
			contains(t, text, e.Text)
			kinds[e.Kind]++
			if e.Point == "moment" {
				moments++
			}
		}
		if !maps.Equal(kinds, f.kinds) || moments != f.moments {
			t.Errorf("got %v and %d moments; want %v and %d", kinds, moments, f.kinds, f.moments)
		}
		if got, want := box.Must("reprise", "ps", "./"+f.name).Stdout, "PID\tPPID\tEXIT\tCMD\n"+f.ps; got != want {
			t.Errorf("ps printed\n%swant\n%s", got, want)
		}
	})
}

func TestTracesExplain(t *testing.T) {
	eachFixture(t, func(t *testing.T, box *testkit.Sandbox, f fixture) {
		contains(t, box.Must("reprise", "explain", "./"+f.name).Stdout, f.explain...)
	})
}

// TestTracesDebug starts at each crash, and runs backwards: across moments, and across snapshots.
func TestTracesDebug(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		trace, ticks, stop string
		skipped            string // output that precedes the last snapshot, and so is not echoed
	}{
		{"threads", "6", "close_account () at", ""},
		{"snapshots", "8", "close_account () at", "tick 1:"},
		{"packed.pack", "8", "account = NULL;", "tick 1:"},
		{"window", "30", " history", "tick 23:"},
	} {
		t.Run(c.trace, func(t *testing.T) {
			testkit.Need(t, "gdb")
			r := withFixtures(t).Must("reprise", "replay", "-e", "./"+c.trace, "--", "-batch", "-nx",
				"-ex", "backtrace", "-ex", "print ticks", "-ex", "watch account", "-ex", "reverse-continue")
			contains(t, r.Stdout, "read_account () at", "tick "+c.ticks+":", "$1 = "+c.ticks+"\n", c.stop)
			if c.skipped != "" && strings.Contains(r.Stdout, c.skipped) {
				t.Errorf("replay did not start from a snapshot: %v", r)
			}
		})
	}
}

// Positions are kept in bug reports, so one that the release printed must still lead to its place.
func TestPositionsKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "gdb")
	box := withFixtures(t)
	for position, want := range map[string][]string{
		"42@8/11":     {"(Thread 8.11)", "$1 = 0x405199", "$2 = 2"},
		"24:405eec.1": {"(Thread 8.15)", "$1 = 0x405eec", "$2 = 1"},
	} {
		r := box.Must("reprise", "replay", "-g", position, "./killed", "--", "-batch", "-nx", "-ex", "thread", "-ex", "print/x $pc", "-ex", "print turn")
		contains(t, r.Stdout, want...)
	}
}
