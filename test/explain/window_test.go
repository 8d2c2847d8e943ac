package explain

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
)

// beginsAsleep reports whether the live window starts with the main thread, the waiter and the child each in a call.
func beginsAsleep(box *testkit.Sandbox) bool {
	t, err := trace.Open(filepath.Join(box.Traces, "latest-trace"))
	if err != nil {
		return false
	}
	defer t.Close()
	if t.Origin == nil {
		return false
	}
	asleep := 0
	for _, thread := range t.Origin.Images[0].Threads {
		if thread.Call != nil {
			asleep++
		}
	}
	return asleep == 3
}

func TestAWindowThatHasLostTheStart(t *testing.T) {
	t.Parallel()
	box := testkit.New(t)
	cmd := box.Command("reprise", "record", "--last", "1s", built("window.c", "-O0").path(t))
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	recorder := box.Start(cmd)
	if !testkit.Eventually(box.Deadline, func() bool { return beginsAsleep(box) }) {
		t.Fatal("the window never lost the start")
	}
	_ = input.Close()
	recorder.Wait()

	r := report(t, box)
	contains(t, r.Trail[len(r.Trail)-1].Summary, "already held it when the window began")
	contains(t, strings.Join(r.Notes, "\n"), "larger --last")
	if len(r.Output) > 0 {
		t.Errorf("the parent has the child's output: %v", r.Output)
	}

	found := box.Must("reprise", "grep", "--json", "last")
	if contains(t, found.Stderr, "this window begins at event"); strings.Contains(found.Stdout, fmt.Sprintf(`"pid":%d,`, r.Pid)) {
		t.Errorf("the child's line is given to its parent: %v", found)
	}
	contains(t, box.Must("reprise", "log", "puts").Stderr, "1 pass")
	contains(t, box.Must("reprise", "dump", "--perfetto", "--syscall", "futex").Stdout, `"name":"futex"`)
	for _, command := range []string{"explain", "view", "dump", "log main", "writes value", "grep last"} {
		contains(t, box.Run("reprise", append(strings.Fields(command), "--to", "1")...).Stderr, "this window has no event 1;")
	}
}
