package query_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// logs checks the first pass of look. It takes pairs of an expression and its value.
func (r recording) logs(pairs ...string) {
	r.t.Helper()
	args := []string{"log", "look"}
	for i := 0; i < len(pairs); i += 2 {
		args = append(args, pairs[i])
	}
	passes := r.query(args...)
	if len(passes) == 0 {
		r.t.Fatal("look is never passed")
	}
	for i, v := range passes[0].Values {
		one := result{Values: passes[0].Values[i : i+1]}
		if one.Values[0].Value = v.Expr + " is " + v.Value; v.Error != "" {
			one.Values[0].Value, one.Values[0].Error = v.Expr+" is <"+v.Error+">", ""
		}
		r.expect([]result{one}, v.Expr+" is "+pairs[2*i+1])
	}
}

var (
	atom  = regexp.MustCompile(`"[^"]*"|-?\b\d+(\.\d+)?\b|\btrue\b|\bfalse\b`)
	noise = regexp.MustCompile(`0x[0-9a-f]+|len: \d+, cap: \d+|\[\d+\]int64`)
)

// atoms keeps the numbers and strings of a value in their order, which is what debuggers have in common.
func atoms(text string) string {
	return strings.Join(atom.FindAllString(noise.ReplaceAllString(text, ""), -1), " ")
}

func (r recording) atomsOf(exprs []string) (list []string) {
	for _, v := range r.query(append([]string{"log", "look"}, exprs...)...)[0].Values {
		list = append(list, strings.TrimSpace(v.Expr+" "+atoms(v.Value)))
	}
	return list
}

// flatten has GDB's printers take a value apart.
const flatten = `python
def atoms(v):
    if isinstance(v, int):
        return [str(bool(v)).lower()]
    if not isinstance(v, gdb.Value):
        return ['"%s"' % v.value().string(length=v.length)] if hasattr(v, "length") else []
    printer, t = gdb.default_visualizer(v), v.type.strip_typedefs()
    if hasattr(printer, "children"):
        return [a for _, child in printer.children() for a in atoms(child)]
    if printer:
        return atoms(printer.to_string())
    if t.code == gdb.TYPE_CODE_STRUCT:
        return [a for f in t.fields() for a in atoms(v[f])]
    return atoms(v.dereference()) if t.code == gdb.TYPE_CODE_PTR else [str(v)]
end
break %s
continue
`

func (r recording) agreeWithPrinters(setup, function string, exprs ...string) {
	r.t.Helper()
	script := setup + "\n" + strings.Replace(flatten, "break %s", "break "+function, 1)
	for _, e := range exprs {
		script += `python print("=", "` + e + `", *atoms(gdb.parse_and_eval("` + e + `")))` + "\n"
	}
	r.agree("printers", r.atomsOf(exprs), r.gdb(script))
}

func TestContainersOfCxx(t *testing.T) {
	for name, build := range map[string][]string{"gcc": {"g++"}, "clang": {"clang++-14"}, "libc++": {"clang++-14", "-stdlib=libc++"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := recording{testkit.New(t), t, "testdata/containers.cc"}
			r.Must("reprise", "record", testkit.CompileWith(t, build[0], r.source, append(build[1:], "-std=c++17", "-O0")...))
			r.logs("h.ages", `{"ann": 31, "bob": 42}`, "h.repeats", `{'a': 1, 'a': 2}`, "h.paths", "{{x=1, y=2}: [3, 4]}", "h.primes", "{2, 3, 5, 7}",
				"h.none", "{}", "h.chain", "[1, 2, 3]", "h.single", "[4, 5]", "h.waiting", "[8, 9]", "h.bits", "[true, false, true]",
				"h.some", `"here"`, "h.nothing", "nullopt", "h.either", `"text"`, "h.triple", "(1, 'c', 2.5)", "h.pet", "0x... -> Cat{legs=4, lives=9}",
				"h.freed", "0x... -> 0", "h.shared", "0x... -> {x=5, y=6}", "h.empty", "0x0", "h.counter", "12", "h.own", "{c=1, top=2}",
				"h.paths[p][1]", "4", "h.primes[3]", "true", "h.primes[4]", "false", "h.chain[2]", "3", "h.chain[3]", "<index out of range>",
				"h.ends[0]", "-58", "h.ends[59]", "59", `h.ages["eve"]`, "<no such key>", "h.names[74]", `"nn"`, "h.ids.size()", "60",
				`h.some == "here" && !h.nothing`, "true", "*h.nothing", "<nullopt>", "h.triple[2]", "2.5")
			r.expect(r.query("log", "look", "round", "--if", `round > 0 && h.ages["ann"] == 33`), "2")
			if name == "gcc" {
				r.agreeWithPrinters("python import sys; sys.path.append('/usr/share/gcc/python'); import libstdcxx.v6 as v; v.register_libstdcxx_printers(None)",
					"look", "h.ages", "h.tree", "h.paths", "h.primes", "h.names", "h.ids", "h.chain", "h.single", "h.ends", "h.waiting", "h.bits", "h.some", "h.either", "h.shared")
				r.expect(r.query("writes", `h.ages["ann"]`, "--at", "look"), "... -> 31", "...: 31 -> 32", "...: 32 -> 33", "...: 33 -> 34")
			}
		})
	}
}

func TestContainersOfRust(t *testing.T) {
	t.Parallel()
	r := record(t, "containers.rs", nil)
	own := strings.Split(r.Must("reprise", "replay", "-a").Stdout, "\n")
	r.logs("h.ages", own[0], "h.wide", own[1], "h.ids", own[2], "h.tree", own[3], "h.words", own[4], "h.none", own[5], "h.ends", own[6],
		"h.shared", "0x... -> [1, 2]", "h.locked", "0x... -> {radius=3}", "h.text", `"shared"`, "h.boxed", "Circle{radius=4}", "h.counted", `String("dyn")`,
		"h.path", `"/etc"`, "h.counter", "12", "shape", "Circle{radius=5}", "shape.radius + h.locked.radius", "8", `h.ages["bob"]`, "42",
		"h.shared[1]", "2", "h.tree[7]", "-1", `h.words["a"]`, "true")
	root, err := exec.Command("rustc", "--print", "sysroot").Output()
	printers, _ := filepath.Glob(strings.TrimSpace(string(root)) + "/lib/rustlib/etc/*.py")
	if err != nil || len(printers) == 0 {
		t.Log("this Rust has no printers for GDB") // Debian packages them apart.
		return
	}
	for _, path := range printers {
		r.Copy(path)
	}
	r.agreeWithPrinters("source gdb_load_rust_pretty_printers.py", "containers::look", "h.ages", "h.wide", "h.ids", "h.tree", "h.words", "h.ends")
}

func TestContainersOfGo(t *testing.T) {
	t.Parallel()
	r := record(t, "holdings/main.go", nil)
	r.logs("h.Ages", `{"ann": 31}`, "h.None", "nil", "h.Mixed[1]", `"one"`, `h.Mixed["two"]`, `"2"`, "h.Queue", "0x... -> [2, 3]",
		"h.Wrapped", `&fmt.wrapError{msg="reading: EOF", err=&errors.errorString{s="EOF"}}`, "h.Errno", "syscall.Errno(2)", "h.NoError", "nil",
		"h.Struct", "main.point{X=5, Y=6}", "h.Number + 1", "43", "len(h.Text)", "4", `h.Map["yes"]`, "true", "h.Paths[p]", "[3, 4]",
		"h.Indirect[1].ID", "7", "h.Huge[4999]", "-4999", "h.Huge[5000]", "<no such key>", "len(h.Huge)", "5000", "h.NoError.s", "<nil interface>",
		"h.Wave", "(0.1-2i)")
	r.expect(r.query("log", "look", "p.X", "--if", "err == io.EOF"), "2")
	r.expect(r.query("log", "look", "p.X", "--if", `err != nil && err.s == "boom"`), "1")

	testkit.Need(t, "dlv")
	exprs := []string{"h.Ages", "h.Medium", "h.Paths", "h.Indirect", "h.Plain", "h.Wrapped", "h.Number", "h.Text", "h.Struct", "h.Map", "h.Huge[77]"}
	script := "config max-variable-recurse 5\nbreak main.look\ncontinue\n"
	for _, e := range exprs {
		script += "print \"@\"\nprint " + e + "\n"
	}
	r.Env = append(r.Env, "TERM=dumb", "XDG_CONFIG_HOME="+r.Dir)
	out := r.Must("reprise", "dlv", "replay", "--allow-non-terminal-interactive", "--init", r.Write("script", script+"print \"@\"\nexit\n"), filepath.Join(r.Traces, "latest-trace"))
	var theirs []string
	for i, text := range strings.Split(out.Stdout, `"@"`) {
		if i > 0 && i <= len(exprs) {
			theirs = append(theirs, exprs[i-1]+" "+atoms(text))
		}
	}
	r.agree("Delve", r.atomsOf(exprs), theirs)
}
