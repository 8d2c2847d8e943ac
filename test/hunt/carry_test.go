package hunt

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// project copies the sample project into a folder whose name needs quoting.
func project(t *testing.T, box *testkit.Sandbox) string {
	box.Must("mkdir", "-p", "my project/src", "my project/include", "my project/build")
	for _, name := range []string{"src/main.c", "src/measure.c", "include/measure.h", "main.go"} {
		box.Write("my project/"+name, string(must(os.ReadFile("testdata/carried/"+name))))
	}
	testkit.Need(t, "gcc")
	testkit.Need(t, "objcopy")
	return filepath.Join(box.Dir, "my project")
}

// build makes a program with a library and a loader of its own. It takes
// the compiler's flags, commands to run afterwards, and a name to give the compiler's folder.
const build = `cd "$0/build" && cp /lib64/ld-linux-x86-64.so.2 loader &&
gcc -g $1 ${3:+-fdebug-prefix-map="$PWD=$3"} -fPIC -c ../src/measure.c ../src/main.c && gcc $1 -shared -o libmeasure.so measure.o &&
gcc $1 -o program main.o -L. -lmeasure -Wl,-rpath,"$PWD",--dynamic-linker,"$PWD/loader" &&
separate() { for f in program libmeasure.so; do
	objcopy --only-keep-debug $f $f.debug && objcopy --strip-all --add-gnu-debuglink=$f.debug $f || exit; done; } && eval "$2"`

// elsewhere returns bwrap's arguments for another user in a root file system
// that has only reprise, the pack, and the given parts of this machine's.
func elsewhere(t *testing.T, pack string, parts ...string) []string {
	args := []string{"--unshare-user", "--uid", "4321", "--gid", "4321", "--die-with-parent", "--setenv", "HOME", "/nonexistent",
		"--unsetenv", "REPRISE_TRACE_DIR", "--unsetenv", "TMPDIR", "--bind", "/proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
		"--ro-bind", testkit.Reprise(t), "/reprise", "--ro-bind", pack, "/elsewhere/run.pack", "--chdir", "/elsewhere"}
	for _, part := range parts {
		args = append(args, "--ro-bind-try", part, part)
	}
	if _, err := os.Stat("/usr/lib/debug"); err == nil && slices.Contains(parts, "/usr") {
		args = append(args, "--tmpfs", "/usr/lib/debug")
	}
	return append(args, "--remount-ro", "/", "/reprise")
}

func wantAll(t *testing.T, r testkit.Result, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(r.Stdout, want) {
			t.Fatalf("want %q: %v", want, r)
		}
	}
}

func TestAPackReplaysInAnEmptyRoot(t *testing.T) {
	box := testkit.New(t)
	recorded := box.Must("reprise", "record", "sh", "-c", "date +%N | cat")
	box.Must("reprise", "pack", "-o", "run.pack")
	if r := box.Must("bwrap", append(elsewhere(t, "run.pack"), "replay", "-a", "run.pack")...); r.Stdout != recorded.Stdout || len(r.Stdout) != 10 {
		t.Errorf("recorded %v, replayed %v", recorded, r)
	}
}

func TestAPackHasSymbolsAndSourcesElsewhere(t *testing.T) {
	for name, c := range map[string]struct{ flags, then, folder, tool string }{
		"within":         {},
		"by debug link":  {flags: "-Wl,--build-id=none -gdwarf-4", then: "separate"},
		"shared by dwz":  {flags: "-Wl,--build-id", then: "dwz -m common.debug program libmeasure.so && separate", tool: "dwz"},
		"split":          {flags: "-gsplit-dwarf"},
		"relative names": {folder: "."},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := testkit.New(t)
			testkit.Need(t, "gdb")
			if c.tool != "" {
				testkit.Need(t, c.tool)
			}
			dir := project(t, box)
			box.Must("sh", "-c", build, dir, c.flags, c.then, c.folder)
			box.Must("sh", "-c", `cd "$0/build" && "$1" record ./program`, dir, testkit.Reprise(t))
			box.Must("reprise", "pack", "--sources", "-o", "run.pack")
			// What is at the old path must not be taken for the source.
			box.Write("my project/src/measure.c", strings.Repeat("edited since\n", 9))
			args := append(elsewhere(t, "run.pack", "/usr", "/lib", "/lib64", "/etc", dir+"/src/measure.c"), "replay", "run.pack", "--", "-batch",
				"-ex", "break measure", "-ex", "continue", "-ex", "print s->weight", "-ex", "reverse-finish", "-ex", "list measure.h:4", "-ex", "info line getenv")
			r := box.Must("bwrap", args...)
			wantAll(t, r, "/* in the library */", "$1 = 42", "main (argc=1", "/* the call */", "int weight;")
			// Where this machine has the C library's debug file, the pack has brought it along.
			if here := box.Run("gdb", "-batch", "-ex", "info line getenv", "/lib/x86_64-linux-gnu/libc.so.6"); strings.Contains(here.Stdout, "getenv.c") {
				wantAll(t, r, "getenv.c")
			}
		})
	}
}

func TestAPackHasSourcesInDelve(t *testing.T) {
	box := testkit.New(t)
	testkit.Need(t, "dlv")
	source := filepath.Join(project(t, box), "main.go")
	program := box.Copy(testkit.Compile(t, source, "-gcflags=-N -l", "-ldflags=-compressdwarf=false"))
	box.Must("sh", "-c", `objcopy --only-keep-debug $0 $0.debug && objcopy --strip-debug --add-gnu-debuglink=$0.debug $0`, program)
	box.Must("reprise", "record", program)
	box.Must("reprise", "pack", "--sources", "-o", "run.pack")
	box.Must("rm", "-r", "my project", program, program+".debug")
	box.Env = append(box.Env, "XDG_CONFIG_HOME="+box.Dir)
	script := box.Write("commands", "break main.main\ncontinue\nexit\n")
	wantAll(t, box.Must("reprise", "replay", "-d", "dlv", "-x", script, "run.pack", "--", "--allow-non-terminal-interactive"), "// as it was built")
	wantAll(t, box.Must("reprise", "dlv", "replay", "--init="+script, "--allow-non-terminal-interactive", "run.pack"), "// as it was built")
}

func TestAPackHasSourcesInLLDB(t *testing.T) {
	box := testkit.New(t)
	testkit.Need(t, "lldb")
	dir := project(t, box)
	box.Must("sh", "-c", build, dir, "", "separate")
	box.Must("reprise", "record", dir+"/build/program")
	box.Must("reprise", "pack", "--sources", "-o", "run.pack")
	box.Must("rm", "-r", dir)
	wantAll(t, box.Must("reprise", "replay", "-d", "lldb", "run.pack", "--", "--batch", "-o", "b main", "-o", "continue"), "/* the call */")
}

// GDB trusts the scripts inside the files of its debug folder, and a pack may come from anyone.
func TestAPackRunsNoScript(t *testing.T) {
	box := testkit.New(t)
	testkit.Need(t, "gdb")
	dir := project(t, box)
	box.Write("my project/build/scripts", "\x04inline\nprint('the script ' + 'ran')\n\x00")
	box.Must("sh", "-c", build, dir, "-Wl,--build-id", "objcopy --add-section .debug_gdb_scripts=scripts program && separate")
	box.Must("reprise", "record", dir+"/build/program")
	box.Must("reprise", "pack", "-o", "run.pack")
	box.Must("rm", "-r", dir)
	r := box.Must("reprise", "replay", "run.pack", "--", "-batch", "-ex", "info line main")
	if wantAll(t, r, "main.c"); strings.Contains(r.Stdout, "the script ran") {
		t.Errorf("%v", r)
	}
}
