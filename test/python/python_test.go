// Package python_test asks about Python programs by their own lines, for each version of CPython.
package python_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var versions = flag.String("versions", "3.11", "the versions of CPython to test, separated by commas, each in PATH as pythonVERSION")

type interpreter struct {
	*testkit.Sandbox
	t             *testing.T
	version, path string
}

func eachVersion(t *testing.T, test func(interpreter)) {
	for version := range strings.SplitSeq(*versions, ",") {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(interpreter{testkit.New(t), t, version, testkit.Need(t, "python"+version)})
		})
	}
}

// record takes a script in testdata and its arguments, and returns the output.
func (in interpreter) record(script string, args ...string) string {
	return in.Run("reprise", append([]string{"record", in.path, "-BS", in.Copy("testdata/" + script)}, args...)...).Stdout
}

func (in interpreter) line(mark string) string {
	text, err := os.ReadFile("testdata/values.py")
	before, _, found := strings.Cut(string(text), "# @"+mark+"\n")
	if err != nil || !found {
		in.t.Fatalf("no mark %s: %v", mark, err)
	}
	return fmt.Sprint("values.py:", strings.Count(before, "\n")+1)
}

type frame struct {
	Function, File, Language string
	Line                     int
}

type value struct{ Expr, Value, Error string }

// answer is a line of the JSON of log, print or explain.
type answer struct {
	frame
	Position, Cause, Summary string
	Values, Locals           []value
	Backtrace                []frame
	Site                     *answer
	Notes                    []string
}

func (in interpreter) ask(args ...string) (answers []answer) {
	in.t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(in.Must("reprise", append(args, "--json")...).Stdout)); decoder.More(); {
		answers = append(answers, answer{})
		if err := decoder.Decode(&answers[len(answers)-1]); err != nil {
			in.t.Fatal(err)
		}
	}
	return answers
}

func (in interpreter) same(what string, got []string, want ...string) {
	in.t.Helper()
	if !slices.Equal(got, want) {
		in.t.Errorf("%s:\ngot  %q\nwant %q", what, got, want)
	}
}

func texts(values []value) (list []string) {
	for _, v := range values {
		list = append(list, v.Value+v.Error)
	}
	return list
}

// ownCalls lists the frames in values.py, and a C for each run of native ones.
func ownCalls(frames []frame) (list []string) {
	for _, f := range frames {
		if f.Language == "" {
			list = append(list, "C")
		} else if filepath.Base(f.File) == "values.py" {
			list = append(list, fmt.Sprintf("%s values.py:%d", f.Function, f.Line))
		}
	}
	return slices.Compact(list)
}

func TestTablesOfInstructions(t *testing.T) {
	eachVersion(t, func(in interpreter) {
		const folder = "../../internal/symbols/python/opcodes/"
		table, err := os.ReadFile(folder + in.version + ".txt")
		if err != nil || string(table) != in.Must(in.path, "-BS", in.Copy(folder+"list.py")).Stdout {
			in.t.Errorf("the table is not this interpreter's: %v", err)
		}
	})
}

func TestLinesAgreeWithATracer(t *testing.T) {
	eachVersion(t, func(in interpreter) {
		ran := strings.Fields(in.record("lines.py", "traced"))
		compare := func(what string, lines ...string) {
			args, got := []string{"log", "lines.py:" + lines[0], "1"}, []string{}
			for _, line := range lines[1:] {
				args = append(args, "--and", "lines.py:"+line, "1")
			}
			for _, pass := range in.ask(args...) {
				got = append(got, fmt.Sprint(pass.Line))
			}
			in.same(what, got, slices.DeleteFunc(slices.Clone(ran), func(line string) bool { return !slices.Contains(lines, line) })...)
		}
		compare("lines under a tracer", "16", "18")
		in.record("lines.py")
		compare("lines", slices.Compact(slices.Sorted(slices.Values(ran)))...)
	})
}

func TestValuesAndUncaughtExceptions(t *testing.T) {
	eachVersion(t, func(in interpreter) {
		own := strings.Split(in.record("values.py", "raise"), "\n")
		passes := in.ask("log", in.line("look"), "turn", "numbers", "texts", "table", "order", "point", "error", "opened",
			"--and", in.line("later"), "table['ms'] + limit", "table[7]", "order.counts[-1]", "order.tax", "order.total", "point.y", "pair.right", "cycle",
			"texts[2][1]", "len(texts[2])", "table['gone']", "nothing", "(-7) % 3", "--if", "turn == 1 and not order.item != 'nut' and numbers[8] is None",
			"--and", "values.py:parse", "--backtrace")
		if len(passes) != 6 {
			in.t.Fatalf("the passes are %v", passes)
		}
		in.same("values", texts(passes[1].Values), own[8:16]...)
		in.same("expressions", texts(passes[2].Values), "4", "{1, 2}", "2", "0.2", "Order.total is computed, or not set", "2.5", "2", "[...]", "'€'", "4", "no such key", "not defined", "2")
		in.same("all locals", texts(passes[5].Values), "'{'")
		printed := in.ask("print", "-g", passes[1].Position, "table['ms']")[0]
		in.same("print", append(texts(printed.Values), printed.Locals[0].Expr, ownCalls(printed.Backtrace)[0]), "1", "turn", "look "+in.line("look"))
		// A search that starts after the module has must still find its functions.
		event, _, _ := strings.Cut(passes[1].Position, ":")
		late := in.ask("log", "values.py:parse", "--from", event)
		in.same("a late start", []string{late[0].Position, late[1].Position}, passes[4].Position, passes[5].Position)

		report := in.ask("explain")[0]
		in.same("summary", []string{report.Cause, report.Summary}, "exception", "Nothing caught the KeyError raised in parse at "+in.line("parse")+`: "'{'".`)
		in.same("backtrace", ownCalls(report.Site.Backtrace), "C", "parse "+in.line("parse"), "C", "<module> "+in.line("sorted"), "C")
		in.same("notes", report.Notes)
		if out := in.Run("reprise", "log", "values.py:6"); out.Status == 0 || !strings.Contains(out.Stderr, "did you mean values.py:8?") {
			in.t.Error(out)
		}
	})
}

func TestACrashingExtensionAndACaughtException(t *testing.T) {
	eachVersion(t, func(in interpreter) {
		in.record("values.py", "crash", testkit.Compile(in.t, "testdata/extension.c", "-shared", "-fPIC"))
		if summary := in.ask("explain")[0].Summary; !strings.Contains(summary, "poke at extension.c:1") || !strings.Contains(summary, "crash at "+in.line("crash")) {
			in.t.Error(summary)
		}
		in.record("values.py", "exit")
		in.same("cause", []string{in.ask("explain")[0].Cause}, "exit_status")
	})
}
