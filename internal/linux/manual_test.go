package linux

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var update = flag.Bool("update", false, "rewrite docs/system-calls.md")

const manualPath = "../../docs/system-calls.md"

const manualHead = `# System calls

<!-- Generated from the table in internal/linux by "go test ./internal/linux -update". -->

How reprise records each x86-64 system call. A number that is not listed fails with ENOSYS.

| Handling | Meaning |
|---|---|
| fast | Can be recorded inside the process, with no stop. |
| traced | Stops in the recorder, which is slower. |
| skipped | Returns 0 without being made. |
| an error name | Fails with that error without being made, as on a kernel that lacks the feature. |

Where several are listed, an argument such as the command decides.

A call of [i386](compatibility.md#32-bit-programs) is handled as the one here that does the same, except that it is never fast.
io_uring and AIO fail there with ENOSYS.

| Call | Number | Handling | Limits |
|---|--:|---|---|
`

func TestManualIsCurrent(t *testing.T) {
	want := manual()
	if *update {
		if err := os.WriteFile(manualPath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(manualPath)
	if err != nil {
		t.Fatal(err)
	}
	if string(got) != want {
		t.Error("docs/system-calls.md is stale; run go test ./internal/linux -update")
	}
}

func manual() string {
	var lines []string
	for nr, c := range table {
		if c == nil {
			continue
		}
		var ways, notes []string
		for _, variant := range variants(c) {
			ways = appendNew(ways, handling(variant))
			notes = appendNew(notes, variant.Note)
		}
		slices.Sort(ways)
		lines = append(lines, fmt.Sprintf("| `%s` | %d | %s | %s |\n", c.Name, nr, strings.Join(ways, ", "), strings.Join(notes, " ")))
	}
	slices.Sort(lines)
	return manualHead + strings.Join(lines, "")
}

// variants lists the cases of a row in order, then the row itself.
func variants(c *Call) (all []*Call) {
	if c.Mux != nil {
		for _, key := range slices.Sorted(maps.Keys(c.Mux.Cases)) {
			all = append(all, c.Mux.Cases[key])
		}
	}
	return append(all, c)
}

func handling(c *Call) string {
	switch {
	case c.Refuse != 0:
		return unix.ErrnoName(c.Refuse)
	case c.Role == RolePretend:
		return "skipped"
	case c.Fast:
		return "fast"
	default:
		return "traced"
	}
}

func appendNew(list []string, s string) []string {
	if s == "" || slices.Contains(list, s) {
		return list
	}
	return append(list, s)
}
