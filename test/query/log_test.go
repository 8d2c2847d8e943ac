package query_test

import (
	"debug/elf"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

func TestValuesOfC(t *testing.T) {
	t.Parallel()
	r := recordShop(t, "-O0")
	r.expect(r.query("log", "add", "*it", "it->next->name", "it->name[0]", "it->name[1:3]", "grid", "(char)(count + 65)", "stock"),
		`{id=1, name="bolt", price=1.5, state=PAID, taxed=1, delta=-1, next=0x0} <cannot read 0x8> 'b' "ol" [[1, 2, 3], [4, 5, 6]] 'A' 0x... <stock>`,
		`{id=2, name="nut", price=3, state=LOST, taxed=0, delta=-2, next=0x...} "bolt" 'n' "ut" ... 'K' ...`,
		`{id=3, name="\x1b[31m$(red)\n", ...} "nut" '\x1b' "[3" ... 'U' ...`)
	r.expect(r.query("log", r.line("errno"), "errno", "line", "((struct item *)head)->id", "&table[3] - table", "1 / (argc - 2)"), `9 "xxxxx" 77 3 <division by zero>`)
	passes := r.query("log", "twice", "n", "--backtrace", "--if", "n == 20")
	if r.expect(passes, "20"); len(passes) == 1 {
		if stack := passes[0].Backtrace; len(stack) < 3 || stack[0].location() != r.line("twice") || stack[1].Function != "add" || stack[2].Function != "main" {
			t.Errorf("the backtrace is %v", stack)
		}
	}
}

func TestValuesOfOtherLanguages(t *testing.T) {
	t.Parallel()
	r := record(t, "shapes.cc", []string{"-O0"})
	r.expect(r.query("log", "Shape::draw", "*this", "label", "at", "sides[1]", "inner->name", "drawn + 1", "name.size()", "--if", `name != "dot" && colour == Colour::Green`),
		`{name="triangle", sides=[3], colour=Green, inner=0x0} "triangle!" [7, -8] <index out of range> <cannot read 0x10> 1 8`,
		`{name="a name too long to be kept in place", sides=[3, 4], colour=Green, inner=0x... -> {name="dot", ...}} "a name ...!" [7, -8] 4 "dot" 18 35`)
	r.expect(r.query("log", "scale<double>", "x"), "3.5")
	for _, level := range []string{"0", "2"} {
		r = record(t, "queue.rs", []string{"-Copt-level=" + level})
		r.expect(r.query("log", "Job::run", "self", "owner", "weights", "self.retry.Some.0", "self.steps.len()", `self.name == "tést"`, "--if", `owner == "ann"`),
			`{name="build", steps=[7], retry=None, span=(-1, 'z')} "ann" [0.5, 2] <not Some> 1 false`,
			`{name="tést", steps=[7, 7], retry=Some(3), span=(-1, 'z')} "ann" [0.5, 2] 3 2 true`)
	}
	r.expect(r.query("log", r.line("run"), "cost"), "<optimised out>", "<optimised out>")
	for _, flags := range [][]string{{"-gcflags=-N -l"}, nil} {
		r = record(t, "ledger/main.go", flags)
		r.expect(r.query("log", "deposit", "*a", "note", "a.ID", "len(a.Tags)", "balance", "note == a.Owner", "--if", `note == "pay" && a.Err == nil`),
			`{base={ID=4}, Owner="ann", History=[], Tags={}, Parent=nil, Err=nil} "pay" 4 0 0 false`,
			`{base={ID=4}, Owner="ann", History=[10, 20], ...} "pay" 4 2 30 false`)
	}
}

// A condition is tested in the process, and a value worked out in reprise. The two must agree.
func TestConditionsAgreeWithValues(t *testing.T) {
	t.Parallel()
	r := recordShop(t, "-O2")
	conditions := []string{"count", "!count || rate >= 2.25", "rate == 1.25", "it->price / 2 - rate < 0.3", "(int)(it->price * 3) == 9", "(float)count > 10.5",
		"it->delta < -1", "it->delta + 2 > 5u", "it->taxed && it->state == PAID", "-count / 3 == -3", "count % -1 == 0 && count >> 2 == 5", "(~count & 8) != 0",
		`it->name == "nut"`, `it->name != "nu" && it->id > 1`, "it->next && it->next->id == 1", "it->next == NULL", "grid[1][it->id - 1] ^ 5", "(unsigned long)-count > 1e19", "it == head && mine < count"}
	args := []string{"log", "add"}
	for _, c := range conditions {
		args = append(args, "(bool)("+c+")")
	}
	all := r.query(args...)
	for i, c := range conditions {
		var want, got []string
		for _, pass := range all {
			if pass.Values[i].Value == "true" {
				want = append(want, pass.Position)
			}
		}
		for _, pass := range r.query("log", "add", "--if", c) {
			got = append(got, pass.Position)
		}
		if len(want) == 0 || len(want) == len(all) || !slices.Equal(got, want) {
			t.Errorf("%s holds at %v, and is true at %v of %d passes", c, got, want, len(all))
		}
	}
}

func TestRangesSplitTheResults(t *testing.T) {
	t.Parallel()
	r := recordShop(t, "-O0")
	reads := r.query("writes", "line")
	event, _, _ := strings.Cut(reads[1].Position, "@") // a call that the process recorded by itself
	r.expect(r.query("writes", "line", "--from", event, "--to", event), `line: "abc" -> "def"`)
	r.expect(r.query("writes", "line", "--to", event), `line: "" -> "abc"`, `line: "abc" -> "def"`)
	r.expect(r.query("log", r.line("read"), "i", "--to", event), "0", "1")
	r.expect(r.query("log", r.line("read"), "i", "--from", event), "1", "2")
}

func TestLogFollowsAnExec(t *testing.T) {
	t.Parallel()
	r := recording{testkit.New(t), t, "testdata/hot.c"}
	r.Must("reprise", "record", "env", testkit.Compile(t, r.source), "3")
	r.expect(r.query("log", "mix", "i"), "0", "1", "2")
	r.expect(r.query("writes", "c->weight", "--at", "mix"), "c->weight: 0 -> 0.5", "c->weight: 0.5 -> 1", "c->weight: 1 -> 1.5")
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	r := recording{testkit.New(t), t, "testdata/shop.c"}
	const name = "it's $(a) \x1b[1m"
	r.Must("reprise", "record", "-o", name, testkit.Compile(t, r.source, "-O0"))
	out := r.Must("reprise", "log", name, "stock", "id", "name", "--if", "id == 3")
	if !regexp.MustCompile(`^[\w:.@]+ \[\d+\] stock at shop.c:\d+: id=3 name="\\x1b\[31m\$\(red\)\\n"\n$`).MatchString(out.Stdout) || strings.Contains(out.Stderr, "\x1b") {
		t.Fatal(out)
	}
	testkit.Need(t, "gdb")
	_, command, _ := strings.Cut(strings.TrimSpace(out.Stderr), "to debug it: reprise")
	if opened := r.Must("bash", "-c", testkit.Reprise(t)+command+" -- -batch -nx -ex 'print id'"); !strings.Contains(opened.Stdout, "$1 = 3") {
		t.Fatal(opened)
	}
}

func TestWithoutDebugInformation(t *testing.T) {
	t.Parallel()
	r := recordShop(t, "-O0", "-g0", "-no-pie")
	out := r.Must("reprise", "log", "stock", "$rdi", "(char *)$rsi", "total", "--if", "$rdi == 2")
	if !strings.Contains(out.Stdout, `stock in shop: $rdi=2 (char *)$rsi="nut" total=2`) || !strings.Contains(out.Stderr, "build it with -g") {
		t.Error(out)
	}
	r.expect(r.query("log", r.query("log", "stock", "$pc")[0].values(), "$rdi"), "1", "2", "3")
	r.expect(r.query("log", "getppid", "flag"), "1", "1", "1")
	writes := r.query("writes", "flag")
	r.expect(writes, "flag: 0 -> 1", "flag: 1 -> 1", "flag: 1 -> 1", "flag: 1 -> 1")
	r.expect(r.query("writes", writes[0].Address, "--size", "1"), "0x...: 0 -> 1", "...", "...", "...")
	r.refuses("build it with -g", "log", "shop.c:45")
	r.refuses("build it with -g", "log", "stock", "id")
}

func (r recording) refuses(want string, args ...string) {
	r.t.Helper()
	if out := r.Run("reprise", args...); out.Status <= 0 || out.Stdout != "" || !strings.Contains(out.Stderr, want) || strings.Contains(out.Stderr, "goroutine") {
		r.t.Errorf("want an error with %q from %q: %v", want, args, out)
	}
}

func TestMistakesAreExplained(t *testing.T) {
	t.Parallel()
	r := recordShop(t, "-O2")
	for want, args := range map[string][]string{
		"name a location":                    {"log"},
		`"12" is not a location`:             {"log", "12"},
		"did you mean stock?":                {"log", "stokc"},
		"did you mean plug?":                 {"log", "plgu"},
		"/shop.c?":                           {"log", "shpo.c:45"},
		"no code at or after line 900":       {"log", "shop.c:900"},
		"in add; did you mean count?":        {"log", "add", "cuont"},
		`no field "prise"; did you mean pri`: {"log", "add", "--if", "it->prise > 1"},
		"give a line within its block":       {"log", "worker", "i"},
		"to compare, use ==":                 {"log", "add", "--if", "count = 1"},
		"it ends where ] should be":          {"log", "add", "grid[1"},
		"cannot be called":                   {"log", "add", "twice(1)"},
		"is not a pointer":                   {"log", "add", "*count"},
		`no type "itme"; did you mean item?`: {"log", "add", "(struct itme *)0"},
		"no-such-0":                          {"log", "no-such-0", "add"},
		"has no event 99999":                 {"log", "add", "--from", "99999"},
		"did you mean total?":                {"writes", "totl"},
		"add --at sum":                       {"writes", "acc"},
		"keeps it out of memory":             {"writes", "count", "--at", "add"},
		"each thread has its own":            {"writes", "mine"},
		"not a place in memory":              {"writes", "total > 1"},
		"never holds":                        {"writes", "it->id", "--at", "add", "--if", "count < 0"},
		"--if needs --at":                    {"writes", "total", "--if", "total"},
		"--size must be":                     {"writes", "0x1000", "--size", "0"},
		"never reaches position":             {"replay", "-s", "0", "-g", "50:1000.1"},
		"neither an event number nor":        {"replay", "-g", "50:x"},
	} {
		r.refuses(want, args...)
	}
	for _, nowhere := range []string{"0", "0xffffffffffffffff", "0x70000000"} {
		r.expect(r.query("writes", nowhere))
	}
	out := r.Must("reprise", "log", "add", "--if", "it->next->id == 2")
	if strings.Count(out.Stdout, "\n") != 1 || !strings.Contains(out.Stderr, "could not be evaluated at 1 pass") {
		t.Error(out)
	}
}

func TestDamagedDebugInformation(t *testing.T) {
	t.Parallel()
	r := recording{testkit.New(t), t, "testdata/hot.c"}
	exe := testkit.Compile(t, r.source, "-O2")
	for i, section := range []string{".debug_info", ".debug_abbrev", ".debug_line"} {
		image, err := os.ReadFile(exe)
		if err != nil {
			t.Fatal(err)
		}
		at, size := sectionOf(t, exe, section)
		copy(image[at+14:at+size], strings.Repeat("\xfe", int(size)))
		path := r.Write(fmt.Sprint("damaged", i), string(image))
		r.Must("chmod", "+x", path)
		r.Must("reprise", "record", path, "3")
		r.refuses("is damaged", "log", r.line("mix"), "i")
	}
}

func sectionOf(t *testing.T, exe, name string) (offset, size uint64) {
	f, err := elf.Open(exe)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close() //nolint:errcheck // read-only
	return f.Section(name).Offset, f.Section(name).FileSize
}
