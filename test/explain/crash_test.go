package explain

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/testkit"
)

var (
	plainC, fastC   = built("crashes.c", "-O0", "-w"), built("crashes.c", "-O2", "-w")
	plainGo, fastGo = built("crashes.go", "-gcflags=-N -l"), built("crashes.go")
	fastCxx         = built("crashes.cc", "-O2")
	fastRust        = built("crashes.rs", "-Copt-level=2")
)

func TestGuiltyLine(t *testing.T) {
	t.Parallel()
	both := []program{plainC, fastC}
	for _, c := range []struct {
		name     string
		programs []program
		cause    explain.Cause
		variable string
	}{
		{"bounds", both, explain.BadAccess, "table.head"},
		{"thread", both, explain.BadAccess, "shared"},
		{"smash", both, explain.BadJump, "the return address of smash"},
		{"nil", []program{plainGo, fastGo}, explain.BadAccess, "main.reload's s.config"},
		{"returned", []program{plainGo, fastGo}, explain.BadAccess, ""},
		{"missing", []program{fastGo}, explain.BadAccess, ""},
		{"null", both, explain.BadAccess, ""},
		{"element", both, explain.BadAccess, "items"},
		{"subscript", both, explain.BadAccess, "stats.count"},
		{"low", both[1:], explain.BadJump, "the return address of smash_low"},
		{"copy", both[1:], explain.BadAccess, "table.head"},
		{"string", both[1:], explain.BadAccess, ""},
		{"reused", both[1:], explain.BadAccess, ""},
		{"bytes", both[1:], explain.BadAccess, "n.head"},
		{"bulk", both[:1], explain.BadAccess, "bulk's b->head"},
		{"syscall", both[1:], explain.BadAccess, ""},
		{"same", both[:1], explain.BadAccess, ""},
		{"held", both[1:], explain.BadAccess, "table.head"},
		{"realloc", both[1:], explain.BadAccess, ""},
		{"unmapped", both[1:], explain.BadAccess, ""},
		{"unset", both[1:], explain.BadAccess, ""},
		{"handled", both[1:], explain.BadAccess, "table.head"},
		{"amid", both[1:], explain.BadAccess, "shared"},
		{"fork", both[1:], explain.BadAccess, "table.head"},
		{"call", both[1:], explain.BadJump, "handlers.run"},
		{"divide", both[:1], explain.Arithmetic, "stats.count"},
		{"canary", []program{built("crashes.c", "-O2", "-w", "-fstack-protector-strong", "-static")}, explain.StackSmashed, ""},
		{"moved", []program{fastCxx}, explain.BadAccess, "shop::cart.item"},
		{"pointer", []program{fastRust}, explain.BadAccess, ""},
	} {
		for _, p := range c.programs {
			t.Run(fmt.Sprint(c.name, "-", p), func(t *testing.T) {
				t.Parallel()
				r := report(t, record(t, p.path(t), c.name))
				step := blamed(t, r)
				p.check(t, r.Site.Backtrace, "at", c.name)
				p.check(t, step.Site.Backtrace, "by", c.name)
				if r.Cause != c.cause || c.variable != "" && step.Variable != c.variable {
					t.Errorf("got %s of %q; want %s of %q", r.Cause, step.Variable, c.cause, c.variable)
				}
				if c.name == "thread" && step.Site.Tid == r.Site.Tid {
					t.Error("the store is put down to the thread that crashed")
				}
			})
		}
	}
}

func TestEndings(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		program
		name    string
		cause   explain.Cause
		outcome string
		output  string
	}{
		{fastC, "assert", explain.Assertion, "died of SIGABRT", "Assertion `argc == 99' failed"},
		{fastC, "abort", explain.Abort, "died of SIGABRT", "case abort"},
		{fastC, "exit", explain.ExitStatus, "exited with 3", "in error"},
		{fastCxx, "throw", explain.Exception, "died of SIGABRT", "too many"},
		{fastGo, "panic", explain.Panic, "exited with 2", "panic: no good"},
		{fastGo, "range", explain.Panic, "exited with 2", "index out of range"},
		{fastRust, "panic", explain.Panic, "exited with 101", "RUST_BACKTRACE"},
	} {
		t.Run(fmt.Sprint(c.name, "-", c.program), func(t *testing.T) {
			t.Parallel()
			r := report(t, record(t, c.path(t), c.name))
			c.check(t, r.Site.Backtrace, "at", c.name)
			if r.Cause != c.cause || r.Outcome != c.outcome {
				t.Errorf("got %s, and it %s", r.Cause, r.Outcome)
			}
			contains(t, r.Output[len(r.Output)-1].Text, c.output)
		})
	}
}

func TestWhatLedToAnAbortIsFound(t *testing.T) {
	t.Parallel()
	for name, p := range map[string]program{"rethrow": fastCxx, "joined": fastRust} {
		r := report(t, record(t, p.path(t), name))
		if len(r.Earlier) != 1 {
			t.Fatalf("%s has %d earlier steps", name, len(r.Earlier))
		}
		p.check(t, r.Earlier[0].Site.Backtrace, "at", name)
	}
}

func TestStackOverflow(t *testing.T) {
	t.Parallel()
	r := report(t, record(t, plainC.path(t), "overflow"))
	b := r.Site.Backtrace
	if r.Cause != explain.StackOverflow || b[0].Function != "deep" || len(b) > 100 || b[len(b)-1].Depth < 1000 {
		t.Errorf("got %s in %s, with %d frames", r.Cause, b[0].Place(), len(b))
	}
	contains(t, fmt.Sprint(b[len(b)-6:]), " main ")
}

func TestNothingIsBlamedWithoutEvidence(t *testing.T) {
	t.Parallel()
	r := report(t, record(t, fastC.path(t), "unwritten"))
	fastC.check(t, r.Site.Backtrace, "at", "unwritten")
	if len(r.Trail) != 1 || r.Trail[0].Kind != trail.Unwritten || r.Trail[0].Blamed {
		t.Errorf("the trail is %+v", r.Trail)
	}
}

// GDB is opened by the very commands that the text gives.
func TestPositionsAndBacktracesAgreeWithGDB(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "gdb")
	box := record(t, plainC.path(t), "bounds")
	r := report(t, box)
	commands := regexp.MustCompile(`(?m)^ +\$ reprise (.*)$`).FindAllStringSubmatch(box.Must("reprise", "explain").Stdout, 2)
	for i, c := range []struct {
		site *scene.Site
		head string
	}{{r.Site, "= (struct node *) 0x1234004"}, {blamed(t, r).Site, "<first>"}} {
		out := box.Must("reprise", append(strings.Fields(commands[i][1]), "--", "-batch", "-ex", "bt", "-ex", "p $pc", "-ex", "p table.head")...).Stdout
		contains(t, out, c.head, ") "+c.site.Backtrace[0].PC+" <")
		for _, f := range c.site.Backtrace {
			if !f.Library && !regexp.MustCompile(fmt.Sprintf(`(?m)^#%d .* %s \(.*:%d$`, f.Depth, f.Function, f.Line)).MatchString(out) {
				t.Errorf("GDB lacks frame %d, %s:\n%s", f.Depth, f.Place(), out)
			}
		}
	}
}

// BenchmarkLongRecording gives explain's time as a multiple of a plain replay's,
// for a pointer that is spoiled three quarters of the run before the crash.
func BenchmarkLongRecording(b *testing.B) {
	box := testkit.New(b)
	box.Run("reprise", "record", testkit.Compile(b, fastC.source, fastC.flags...), "long")
	began := time.Now()
	box.Must("reprise", "replay", "-a")
	replay := time.Since(began)
	for b.Loop() {
		if out := box.Must("reprise", "explain").Stdout; !strings.Contains(out, "goes back to fill") {
			b.Fatal(out)
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(replay), "replays")
}
