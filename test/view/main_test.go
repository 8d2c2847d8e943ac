// Package view_test tests grep, view and dump --perfetto on real recordings, and the page in Chromium.
package view_test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type box struct {
	*testkit.Sandbox
	t testing.TB
}

func newBox(t *testing.T) box {
	t.Parallel()
	return box{testkit.New(t), t}
}

// record makes the latest trace. Many of the programs fail on purpose.
func (b box) record(argv ...string) { b.Run("reprise", append([]string{"record"}, argv...)...) }

// recordProgram records testdata/NAME.c.
func (b box) recordProgram(name string, args ...string) {
	b.Must("gcc", "-g", "-O0", "-pthread", "-o", name, filepath.Base(b.Copy("testdata/"+name+".c")))
	b.record(append([]string{"./" + name}, args...)...)
}

// recordBuild records make -j on a few files, one of which draws a warning.
func (b box) recordBuild() {
	testkit.Need(b.t, "make")
	for _, name := range []string{"lexer", "parser", "table", "eval"} {
		b.Write(name+".c", "#include <stdio.h>\nint "+name+"(int x) { return printf(\"%d\", x); }\n")
	}
	b.Write("main.c", "int main(void) { int forgotten; }\n")
	b.Write("Makefile", "CC = gcc\nCFLAGS = -O2 -Wall\napp: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n")
	b.Must("reprise", "record", "make", "-j3")
}

// page makes a page and returns its path.
func (b box) page(args ...string) string {
	b.t.Helper()
	return filepath.Join(b.Dir, strings.TrimSpace(b.Must("reprise", append([]string{"view"}, args...)...).Stdout))
}

// An object has the fields of a line of --json.
type object struct {
	Type, Kind, Position, Command, Stream, Text string
	Event, Pid, Tid                             int
	First                                       int   `json:"first_event"`
	Last                                        int   `json:"last_event"`
	Time                                        int64 `json:"time_ns"`
	Duration                                    int64 `json:"duration_ns"`
	Estimated                                   bool
}

func (b box) objects(command string, args ...string) (all []object) {
	b.t.Helper()
	for line := range strings.Lines(b.Must("reprise", append([]string{command, "--json"}, args...)...).Stdout) {
		var o object
		check(b.t, json.Unmarshal([]byte(line), &o))
		all = append(all, o)
	}
	return all
}

// debug runs a suggested command in a shell, with commands for GDB.
func (b box) debug(command string, gdbCommands ...string) string {
	b.t.Helper()
	testkit.Need(b.t, "gdb")
	args := []string{"-c", `reprise() { "$0" "$@"; }; ` + command + ` -q -- -batch -nx "$@" 2>&1`, testkit.Reprise(b.t)}
	for _, c := range gdbCommands {
		args = append(args, "-ex", c)
	}
	return b.Must("bash", args...).Stdout
}

func contains(t testing.TB, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("missing %q in:\n%s", want, text)
		}
	}
}

// hostile is text that a page, a terminal or a shell would act on.
const hostile = "</script><img src=x onerror=alert(1)><!--{{script}}'\"$(touch owned)`touch owned`\x1b]0;title\a\u009b2J\u202e\xff"
