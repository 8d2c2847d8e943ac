package released

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

var pin = flag.Bool("pin", false, "add the JSON fields of a new release to "+pinnedJSON)

const pinnedJSON = "testdata/json.txt"

// fields maps each kind of JSON object to the set of its fields, each as a path and a type.
type fields map[string]map[string]bool

var explanationFrame = regexp.MustCompile(`^(explain|view explanation)\..*\.(backtrace|ahead)\[\]$`)

// add notes the fields of a value. The frames of an explanation's many backtraces count as
// one kind, since which of their fields are present depends on the code that they are in.
func (f fields) add(kind, path string, value any) {
	var name string
	switch value := value.(type) {
	case map[string]any:
		name = "object"
		kind, path := kind, path
		if explanationFrame.MatchString(kind + path) {
			kind, path = kind+" frame", ""
		}
		for key, field := range value {
			f.add(kind, path+"."+key, field)
		}
	case []any:
		name = "array"
		for _, element := range value {
			f.add(kind, path+"[]", element)
		}
	case float64:
		name = "number"
	default:
		name = fmt.Sprintf("%T", value)
	}
	if f[kind] == nil {
		f[kind] = map[string]bool{}
	}
	if path != "" {
		f[kind][path+" "+name] = true
	}
}

// run notes the fields that a command prints. Objects with a "type" are told apart by it.
func (f fields) run(t *testing.T, box *testkit.Sandbox, command string) {
	t.Helper()
	args := strings.Fields(command)
	r := box.Run("reprise", args...)
	if r.Stdout == "" {
		t.Fatalf("reprise %s: %v", command, r)
	}
	for _, object := range decode[map[string]any](t, r.Stdout) {
		kind := args[0] + " " + args[1]
		if name, ok := object["type"].(string); ok {
			kind += " " + name
		}
		f.add(strings.Replace(kind, " --json", "", 1), "", object)
	}
}

// recordJoin records a thread that waits for another to end, which explain recognises only with glibc.
func recordJoin(t *testing.T, box *testkit.Sandbox) {
	recorder := box.Start(box.Command("reprise", "record", "-o", "join", testkit.Compile(t, "../explain/testdata/hangs.c"), "join"))
	waits := regexp.MustCompile(`futex\(\w+, 0x1[08]9,`) // FUTEX_WAIT_BITSET
	if !testkit.Eventually(box.Deadline, func() bool {
		return len(waits.FindAllString(box.Run("reprise", "dump", "--kind", "enter", "./join").Stdout, -1)) == 2
	}) {
		t.Fatal("the program never hung")
	}
	check(t, recorder.Process.Signal(syscall.SIGTERM))
	recorder.Wait()
}

// TestJSONFields runs commands that between them print every field, even those that are left out when empty.
func TestJSONFields(t *testing.T) {
	t.Parallel()
	box, got := withFixtures(t), fields{}
	box.Run("reprise", "record", "-o", "goroutines", testkit.Compile(t, "../explain/testdata/crashes.go"), "cycle")
	box.Run("reprise", "record", "-o", "freed", testkit.Compile(t, "../explain/testdata/crashes.c", "-O0", "-w"), "twice")
	recordJoin(t, box)
	box.Must("cp", "-r", "threads", "damaged")
	box.Must("truncate", "-s", "20", "damaged/events")
	box.Write("fail", "#!/bin/sh\necho failing\nexit 1\n")
	for _, f := range fixtures {
		for _, command := range []string{"dump --json -v", "dump --perfetto", "ps --json", "explain --json", "view --json"} {
			got.run(t, box, command+" ./"+f.name)
		}
	}
	for _, command := range []string{
		"doctor --json",
		"ls --json .",
		"hunt --json -n 1 ./fail",
		"grep --json ./threads tick",
		"explain --json -p 9 ./processes",
		"explain --json ./goroutines",
		"explain --json ./freed",
		"explain --json ./join",
		"log --json --backtrace ./threads sample.c:22 n *account *(int*)0",
		"writes --json --backtrace ./threads ticks",
		"writes --json --backtrace ./threads secret",
	} {
		got.run(t, box, command)
	}

	pinned := readPinned(t, pinnedJSON)
	for kind, want := range pinned {
		for _, field := range want {
			if !got[kind][field] {
				t.Errorf("%s no longer has %s", kind, field)
			}
		}
	}
	if len(pinned) == 0 && !*pin {
		t.Error("no fields are pinned")
	}
	if *pin && !t.Failed() {
		check(t, os.WriteFile(pinnedJSON, []byte(got.String()), 0o644))
	}
}

func (f fields) String() string {
	text := "# The JSON fields of every release so far. \"go test ./test/released -pin\" adds those of a new one.\n"
	for _, kind := range slices.Sorted(maps.Keys(f)) {
		text += "\n" + kind + "\n\t" + strings.Join(slices.Sorted(maps.Keys(f[kind])), "\n\t") + "\n"
	}
	return text
}
