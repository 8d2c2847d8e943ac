package explain

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestProcessAndRange(t *testing.T) {
	t.Parallel()
	box := record(t, "sh", "-c", `"$0" none; "$0" thread; true; exit 139`, fastC.path(t))
	r := report(t, box)
	store := blamed(t, r).Site.Position.Event
	fastC.check(t, r.Site.Backtrace, "at", "thread")
	if len(r.Output) != 1 || r.Output[0].Text != "case thread" {
		t.Errorf("its output is %+v", r.Output)
	}
	if shell := report(t, box, "-p", "sh"); shell.Cause != explain.ExitStatus || *shell.ExitCode != 139 {
		t.Errorf("the shell %s", shell.Outcome)
	}
	if late := report(t, box, "--from", fmt.Sprint(store+3)); len(late.Trail) != 1 || late.Trail[0].Kind != trail.Unknown || len(late.Output) != 0 {
		t.Errorf("it looked before the range: %+v", late.Trail)
	}
	if early := report(t, box, "--to", fmt.Sprint(store)); early.Cause != explain.Unfinished || len(early.Threads) != 2 || early.Fault != nil {
		t.Errorf("it looked beyond the range: %s", early.Summary)
	}
	for args, want := range map[string]string{"--to 1": "no events in that range", "-p nosuch": "no process", "--from 9 --to 3": "after its end"} {
		if r := box.Run("reprise", strings.Fields("explain "+args)...); r.Status == 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("explain %s: %v", args, r)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	box := record(t, "-o", "a $(b) c", fastC.path(t), "exit", "\033[31m")
	for _, flag := range []string{"--json", "--json=false"} {
		out := box.Must("reprise", "explain", flag, "a $(b) c").Stdout
		if regexp.MustCompile(`[\x00-\x09\x0b-\x1f]`).MatchString(out) {
			t.Errorf("there is a control character in %q", out)
		}
		contains(t, out, "/no/such", "ENOENT", "]0;open", "[31m")
	}
	contains(t, box.Must("reprise", "explain", "a $(b) c").Stdout, "/a $(b) c'\n")
}

func TestLessDebugInformation(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "objcopy")
	for name, c := range map[string]struct{ prepare, want string }{
		"symbols":  {"objcopy --strip-debug p", `goes back to clear \(p\+0x\w+\): .* in shared (?s:.*)build it with -g`},
		"stripped": {"objcopy --strip-all p", `goes back to p\+0x\w+: (?s:.*)build it with -g`},
		"separate": {"objcopy --only-keep-debug --compress-debug-sections p p.debug && objcopy --strip-all --add-gnu-debuglink=p.debug p",
			fmt.Sprintf(`goes back to clear at crashes.c:%d`, fastC.line(t, "by", "thread"))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			box.Must("sh", "-c", `cp "$0" p && `+c.prepare, fastC.path(t))
			box.Run("reprise", "record", "./p", "thread")
			if out := box.Must("reprise", "explain").Stdout; !regexp.MustCompile(c.want).MatchString(out) {
				t.Errorf("no match for %s in:\n%s", c.want, out)
			}
		})
	}
}

func TestStrippedGo(t *testing.T) {
	t.Parallel()
	p := built("crashes.go", "-ldflags=-s -w")
	r := report(t, record(t, p.path(t), "nil"))
	p.check(t, r.Site.Backtrace, "at", "nil")
	p.check(t, blamed(t, r).Site.Backtrace, "by", "nil")
	contains(t, strings.Join(r.Notes, " "), "has no debug information")
}

// musl has no unwind rules.
func TestMusl(t *testing.T) {
	t.Parallel()
	path := testkit.CompileWith(t, "musl-gcc", fastC.source, "-O2", "-w", "-static")
	fastC.check(t, blamed(t, report(t, record(t, path, "string"))).Site.Backtrace, "by", "string")
	fastC.check(t, report(t, record(t, path, "assert")).Site.Backtrace, "at", "assert")
}

func TestDamagedExecutable(t *testing.T) {
	t.Parallel()
	for _, section := range []string{".debug_abbrev", ".debug_line", ".eh_frame"} {
		f, err := elf.Open(fastC.path(t))
		if err != nil {
			t.Fatal(err)
		}
		data, _ := os.ReadFile(fastC.path(t))
		copy(data[f.Section(section).Offset+4:], strings.Repeat("\xfe", 64))
		_ = f.Close() // read-only
		box := testkit.New(t)
		box.Run("reprise", "record", box.Write("p", string(data)), "call")
		contains(t, box.Must("reprise", "explain").Stdout, "null function pointer", "/p is damaged")
	}
}

func TestEditedSourceIsNotShown(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "gcc")
	box := testkit.New(t)
	box.Write("p.c", "int main(void) {\n\treturn *(volatile int *)0;\n}\n")
	box.Must("gcc", "-g", "p.c")
	box.Run("reprise", "record", "./a.out")
	contains(t, box.Must("reprise", "explain").Stdout, "return *(volatile int *)0;")
	if err := os.Chtimes(filepath.Join(box.Dir, "p.c"), time.Time{}, time.Now()); err != nil {
		t.Fatal(err)
	}
	if r := report(t, box); r.Site.Backtrace[0].Text != "" || !strings.Contains(fmt.Sprint(r.Notes), "has changed") {
		t.Errorf("it shows %q", r.Site.Backtrace[0].Text)
	}
}
