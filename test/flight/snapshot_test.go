// Package flight tests snapshots and the flight recorder, on real programs under the real kernel.
package flight

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/trace"
)

var (
	sampled   = flag.Int("sampled", 2, "snapshots to start from in each trace")
	everyMode = flag.Bool("every-mode", false, "record every case in every mode")
)

func TestMain(m *testing.M) { testkit.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string) *trace.Trace {
	t.Helper()
	tr, err := trace.Open(dir)
	check(t, err)
	t.Cleanup(tr.Close)
	return tr
}

// run replays from a start until an event is complete, or to the end, and returns what was printed after that start.
func run(t *testing.T, host *replay.Host, start replay.Start, printedAfter, until trace.Seq) (*replay.Machine, string) {
	t.Helper()
	for {
		m, err := host.Begin(start, true)
		check(t, err)
		var printed []byte
		m.Output = func(e *trace.Event, _ int, data []byte) {
			if e.Seq > printedAfter {
				printed = append(printed, data...)
			}
		}
		for err == nil && m.Next != nil && m.Next.Seq <= until {
			if _, err = m.Run(&replay.Control{}); err == nil && m.Arrived {
				err = m.Apply()
			}
		}
		if !errors.Is(err, replay.ErrRewind) {
			if err != nil {
				t.Fatalf("in %s, starting after event %d: %v", host.Trace.Dir, start.After(), err)
			}
			return m, string(printed)
		}
		m.Close()
	}
}

// sameState compares a space that was restored with one that was replayed.
func sameState(t *testing.T, restored, replayed *replay.Space, where string) {
	t.Helper()
	blocked := false
	for tid, thread := range replayed.Threads {
		got := restored.Threads[tid]
		if got == nil || len(restored.Threads) != len(replayed.Threads) || (got.Call == nil) != (thread.Call == nil) ||
			got.Regs.Rip != thread.Regs.Rip || got.Regs.Rsp != thread.Regs.Rsp || got.Regs.Args() != thread.Regs.Args() {
			t.Fatalf("%s: thread %d is %+v, want %+v", where, tid, got, thread)
		}
		blocked = blocked || thread.Call != nil || bytes.Equal(replayed.Peek(thread.Regs.PC(), 2), []byte{0x0f, 0x05})
	}
	if blocked && len(replayed.Threads) == 1 { // the kernel may have written its call's results already
		return
	}
	for _, s := range []*replay.Space{restored, replayed} {
		pages, err := s.WritablePages()
		check(t, err)
		for _, page := range pages {
			if !bytes.Equal(restored.Peek(page, linux.PageSize), replayed.Peek(page, linux.PageSize)) {
				t.Fatalf("%s: the page at %v differs", where, page)
			}
		}
	}
}

// checkSnapshots starts replay from some of a trace's snapshots. Each must give the
// state that replay from the beginning has there, and go on to the same end.
func checkSnapshots(t *testing.T, dir string) (checked int) {
	t.Helper()
	tr := open(t, dir)
	host, err := replay.NewHost(tr)
	check(t, err)
	defer host.Close()
	all := tr.Snapshots()
	for i := range min(*sampled, len(all)) {
		snapshot, err := tr.Snapshot(all[(2*i+1)*len(all)/(2*min(*sampled, len(all)))])
		if check(t, err); snapshot == nil {
			continue
		}
		id := snapshot.Images[i%len(snapshot.Images)].Space
		start, err := replay.StartFor(tr, id, snapshot.End())
		if check(t, err); start.After() != snapshot.End() { // the space later shares memory with one that has no image
			continue
		}
		whole := replay.Start{Plan: replay.PlanFor(tr, id), Snapshot: tr.Origin}
		restored, _ := run(t, host, start, 0, start.After())
		replayed, _ := run(t, host, whole, 0, start.After())
		sameState(t, restored.Spaces[id], replayed.Spaces[id], dir)
		restored.Close()
		replayed.Close()
		restored, got := run(t, host, start, start.After(), tr.Last)
		replayed, want := run(t, host, whole, start.After(), tr.Last)
		if got != want {
			t.Fatalf("in %s, starting after event %d printed %q, want %q", dir, start.After(), got, want)
		}
		restored.Close()
		replayed.Close()
		checked++
	}
	return checked
}

// TestSnapshotsOfCases takes snapshots as fast as it can in the round-trip cases.
// Those that are about snapshots run in every mode, and the others in one.
func TestSnapshotsOfCases(t *testing.T) {
	modes := []string{"--last=1h --twin-above=0", "--twin-above=0", "--last=1h", "-n"}
	sources, _ := filepath.Glob("../testdata/cases/*.c")
	for _, source := range sources {
		text, err := os.ReadFile(source)
		check(t, err)
		subject := strings.TrimSuffix(filepath.Base(source), ".c")
		for i, match := range regexp.MustCompile(`(?m)^CASE\((\w+)\)`).FindAllStringSubmatch(string(text), -1) {
			for k, mode := range modes {
				if bytes.Contains(text, []byte("__WALL")) { // a process's first such wait can see its twin, as the manual says
					mode = strings.TrimSuffix(mode, "--twin-above=0")
				}
				if *everyMode || subject == "snapshots" || k == i%len(modes) {
					t.Run(subject+"/"+match[1]+"/"+mode, func(t *testing.T) {
						t.Parallel()
						checked := checkCase(t, strings.Fields(mode), testkit.Compile(t, source), match[1])
						if checked == 0 && subject == "snapshots" { // other cases may end before their first
							t.Error("there was no snapshot to start from")
						}
					})
				}
			}
		}
	}
}

// checkCase returns the number of snapshots that replay started from.
func checkCase(t *testing.T, flags []string, program, name string) int {
	// Only a native run can say what the machine lacks. A recorded one also lacks what reprise gets wrong.
	if native := testkit.New(t).Must(program, name); strings.HasPrefix(native.Stdout, "skip") {
		t.Skip(native.Stdout)
	}
	box := testkit.New(t)
	dir := filepath.Join(box.Dir, "trace")
	recorded := box.Must("reprise", slices.Concat([]string{"record", "-o", dir, "--wait", "--snapshots=2ms"}, flags, []string{program, name})...)
	expect(t, recorded.Stdout, `(?m)^ok [0-9a-f]{16}$`)
	if replayed := box.Must("reprise", "replay", "-a", dir); replayed.Stdout != recorded.Stdout {
		t.Fatalf("recorded: %v\nreplayed: %v", recorded, replayed)
	}
	return checkSnapshots(t, dir)
}
