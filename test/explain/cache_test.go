package explain

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
)

// answers lists the files of a trace's cache.
func answers(t *testing.T, dir string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, trace.AnswersName, "*"))
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// run gives a command's output, and reports whether it replayed anything.
func run(box *testkit.Sandbox, args ...string) (out string, replayed bool) {
	cmd := box.Command("reprise", args...)
	cmd.Env = append(slices.Clip(cmd.Env), "REPRISE_LOG=events")
	r := box.Start(cmd).Wait()
	return fmt.Sprint(r.Status, r.Stdout), regexp.MustCompile(`event \d+: space`).MatchString(r.Stderr)
}

func TestAnswersAreCachedAndNeverWrong(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "gcc")
	box := testkit.New(t)
	box.Write("p.c", "#include <stdio.h>\nint main(void) {\n\tdprintf(1, \"one\\n\"), dprintf(2, \"two\\n\");\n\treturn *(volatile int *)0;\n}\n")
	box.Must("gcc", "-g", "p.c")
	box.Run("reprise", "record", "-o", "t", "./a.out")
	dir := filepath.Join(box.Dir, "t")
	questions, want := [][]string{{"explain", "t"}, {"grep", "o", "t"}}, map[string]string{}
	askAll := func(when string, replays bool) {
		t.Helper()
		for _, q := range questions {
			out, replayed := run(box, q...)
			if want[q[0]] = cmp.Or(want[q[0]], out); out != want[q[0]] || replayed != replays {
				t.Errorf("%s, %v replayed: %v; and printed\n%s\nin place of\n%s", when, q, replayed, out, want[q[0]])
			}
		}
	}
	box.Must("reprise", "grep", "t", "-m", "1", "one")
	askAll("with the start of the output cached", true)
	contains(t, want["grep"], "stdout  one", "stderr  two")
	askAll("the second time", false)

	for _, file := range answers(t, dir) {
		box.Must("sh", "-c", `printf X | dd of="$0" bs=1 seek=27 conv=notrunc`, file)
	}
	askAll("with the cache damaged", true)

	if box.Must("reprise", "gc"); len(answers(t, dir)) > 0 {
		t.Error("gc has left answers")
	}
	box.Must("chmod", "a-w", dir)
	askAll("with no room for a cache", true)
	box.Must("chmod", "u+w", dir)
	askAll("with room again", true)

	box.Run("reprise", "record", "-o", "other", "echo", "only")
	box.Must("cp", "-rp", "t/"+trace.AnswersName, "other/")
	contains(t, box.Must("reprise", "grep", "other", "o").Stdout, "only")
	contains(t, box.Must("reprise", "explain", "other").Stdout, "succeeded")
}

func TestOutputIsTheSameFromSnapshots(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	script := `i=0; while [ $i -lt 40 ] || [ "$(ls t | grep -c snapshot-)" -lt 4 ]; do i=$((i+1)); printf "$i "; (echo "$$"); done`
	recorded := box.Must("reprise", "record", "-o", "t", "--snapshots", "20ms", "sh", "-c", script).Stdout
	inParts := box.Must("reprise", "grep", "t", "--json", "").Stdout
	box.Must("sh", "-c", "rm -f t/pages-*")
	withDamage := box.Must("reprise", "grep", "t", "--json", "").Stdout
	box.Must("sh", "-c", "rm t/snapshot-*")
	whole := box.Must("reprise", "grep", "t", "--json", "").Stdout
	if inParts != whole || withDamage != whole || strings.Count(whole, "\n") != strings.Count(recorded, "\n")+1 {
		t.Errorf("in parts:\n%s\nwith damage:\n%s\nwhole:\n%s", inParts, withDamage, whole)
	}
}

func TestLogIsTheSameFromSnapshots(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "gcc")
	box := testkit.New(t)
	box.Write("p.c", `#include <glob.h>
		volatile long sink;
		void pass(int i, int *p) { sink += i; }
		int main(void) {
			glob_t found = {0};
			for (int i = 0; found.gl_pathc < 4; glob("t/snapshot-*", 0, 0, &found))
				for (int n = 0; n < 100000; n++, i++) pass(i, i == 5 ? 0 : &n);
		}`)
	box.Must("gcc", "-g", "p.c")
	box.Must("reprise", "record", "-o", "t", "--snapshots", "20ms", "./a.out")
	log := []string{"log", "t", "pass", "i", "sink", "--if", "*p % 40000 == 0"}
	inParts := box.Must("reprise", log...)
	box.Must("sh", "-c", "rm -f t/pages-*")
	withDamage := box.Must("reprise", log...).Stdout
	box.Must("sh", "-c", "rm t/snapshot-*")
	if whole := box.Must("reprise", log...).Stdout; inParts.Stdout != whole || withDamage != whole || whole == "" {
		t.Errorf("in parts:\n%s\nwith damage:\n%s\nwhole:\n%s", inParts.Stdout, withDamage, whole)
	}
	contains(t, inParts.Stderr, "could not be evaluated at 1 pass")
}
