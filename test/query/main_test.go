// Package query_test runs log and writes on real recordings, and has GDB check them.
package query_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// recording is the latest trace in a sandbox.
type recording struct {
	*testkit.Sandbox
	t      testing.TB
	source string
}

func record(t testing.TB, source string, flags []string, args ...string) recording {
	t.Helper()
	r := recording{testkit.New(t), t, filepath.Join("testdata", source)}
	r.Must("reprise", append([]string{"record", testkit.Compile(t, r.source, flags...)}, args...)...)
	return r
}

func recordShop(t *testing.T, flags ...string) recording {
	t.Helper()
	return record(t, "shop.c", flags, testkit.Compile(t, "testdata/plugin.c", "-O0", "-shared", "-fPIC"))
}

// line is the location of the line whose comment is @mark.
func (r recording) line(mark string) string {
	r.t.Helper()
	text, err := os.ReadFile(r.source)
	before, _, found := strings.Cut(string(text), "// @"+mark+"\n")
	if err != nil || !found {
		r.t.Fatalf("no mark %s in %s: %v", mark, r.source, err)
	}
	return fmt.Sprintf("%s:%d", filepath.Base(r.source), strings.Count(before, "\n")+1)
}

type place struct {
	Function, File string
	Line           int
}

func (p place) location() string { return fmt.Sprintf("%s:%d", filepath.Base(p.File), p.Line) }

// result is a line of either command's JSON.
type result struct {
	place
	Position                    string
	Goroutine                   int
	Pid, Tid                    int
	Values                      []struct{ Expr, Value, Error string }
	By, Syscall, Expr, Old, New string
	Address                     string
	Caller                      place
	Backtrace                   []place
}

// values joins a pass's values as GDB's output command shows simple ones.
func (r result) values() string {
	var list []string
	for _, v := range r.Values {
		if list = append(list, v.Value); v.Error != "" {
			list[len(list)-1] = "<" + v.Error + ">"
		}
	}
	return strings.Join(list, " ")
}

func (r recording) query(args ...string) (results []result) {
	r.t.Helper()
	for line := range strings.Lines(r.Must("reprise", append(args, "--json")...).Stdout) {
		var one result
		if err := json.Unmarshal([]byte(line), &one); err != nil {
			r.t.Fatalf("%q: %v", line, err)
		}
		results = append(results, one)
	}
	return results
}

// expect compares one line for each result: a pass's values, or a write's change.
func (r recording) expect(results []result, want ...string) {
	r.t.Helper()
	var got []string
	for _, one := range results {
		if one.By == "" {
			got = append(got, one.values())
		} else {
			got = append(got, fmt.Sprintf("%s: %s -> %s", one.Expr, one.Old, one.New))
		}
	}
	pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(want, "\n")), `\.\.\.`, ".*")
	if !regexp.MustCompile("^" + pattern + "$").MatchString(strings.Join(got, "\n")) {
		r.t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// gdb runs a script on the replay, and returns what follows "= " on the lines that start so.
func (r recording) gdb(script string, flags ...string) (lines []string) {
	r.t.Helper()
	testkit.Need(r.t, "gdb")
	// Reading the C library's debug information would take most of the time.
	args := append(append([]string{"replay", "-q"}, flags...), "--", "-batch", "-nx", "-iex", "set debug-file-directory /none",
		"-iex", "set auto-load off", "-x", r.Write("script.gdb", "set breakpoint pending on\n"+script+"\n"))
	out := r.Run("reprise", args...)
	for line := range strings.Lines(out.Stdout) {
		if text, ok := strings.CutPrefix(strings.TrimSpace(line), "= "); ok {
			lines = append(lines, strings.ReplaceAll(text, "optimized", "optimised"))
		}
	}
	if len(lines) == 0 {
		r.t.Fatalf("GDB printed nothing for\n%s\n%v", script, out)
	}
	return lines
}
