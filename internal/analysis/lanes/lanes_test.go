package lanes

import (
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

const ms = 1_000_000

var everything = steps.Selection{To: math.MaxUint64}

// write makes a trace of process 10, whose events have times in milliseconds.
func write(t *testing.T, events ...trace.Event) *trace.Trace {
	t.Setenv("REPRISE_TRACE_DIR", filepath.Join(t.TempDir(), "root"))
	w, err := store.CreateIn("app", trace.Header{})
	if err != nil {
		t.Fatal(err)
	}
	w.PutSpace(trace.Space{ID: 1, Pid: 10, First: 1, Exe: "/bin/app"})
	w.PutProcess(trace.Process{Pid: 10, First: 1, Spaces: []trace.SpaceID{1}})
	for _, e := range events {
		e.Space, e.Time = 1, e.Time*ms
		w.Append(&e)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	opened, err := trace.Open(w.Dir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(opened.Close)
	return opened
}

func call(nr uint32) *trace.Syscall { return &trace.Syscall{Nr: nr} }

// agentCalls are records with no arguments and a result of 0.
func agentCalls(numbers ...byte) (records []byte) {
	for _, nr := range numbers {
		records = append(records, trace.CallHeaderSize, 0, 0, 0, nr, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
	}
	return records
}

func expect(t *testing.T, tr *trace.Trace, sel steps.Selection, want string) *Chart {
	t.Helper()
	c, err := Build(tr, sel, nil)
	if err != nil {
		t.Fatal(err)
	}
	span := func(s Span) string { return fmt.Sprintf("%.0f-%.0f", float64(s.Start)/ms, float64(s.End)/ms) }
	got := span(c.Span)
	for _, thread := range c.Processes[0].Threads {
		got += fmt.Sprintf("\n%d %s runs", thread.Tid, span(thread.Span))
		for _, run := range thread.Runs {
			got += " " + span(run)
		}
		for _, m := range thread.Marks {
			name, _, _ := strings.Cut(strings.Fields(c.Texts[m.Text])[0], "(")
			if got += fmt.Sprintf(", %s %s", name, span(m.Span)); m.Estimated {
				got += "?"
			}
		}
	}
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	return c
}

func TestThreadsTakeTurns(t *testing.T) {
	tr := write(t,
		trace.Event{Seq: 1, Time: 0, Tid: 10, Kind: trace.KindExec},
		trace.Event{Seq: 2, Time: 10, Tid: 11, Kind: trace.KindStart},
		trace.Event{Seq: 3, Time: 20, Tid: 10, Kind: trace.KindEnter, Point: trace.AtSyscall, Syscall: call(unix.SYS_PAUSE)},
		trace.Event{Seq: 6, Time: 50, Tid: 11, Kind: trace.KindEnter, Point: trace.AtSyscall, Syscall: call(unix.SYS_FLOCK),
			NumCalls: 2, Calls: agentCalls(unix.SYS_GETUID, unix.SYS_GETGID)},
		trace.Event{Seq: 7, Time: 70, Tid: 11, Kind: trace.KindSyscall, Syscall: call(unix.SYS_FLOCK)},
		trace.Event{Seq: 8, Time: 90, Tid: 11, Kind: trace.KindSignal, Point: trace.AtFault, Siginfo: []byte{11}, Fatal: true})
	c := expect(t, tr, everything, `0-90
10 0-90 runs 0-20, exec 0-0, pause 20-90
11 10-90 runs 20-50 70-90, thread 10-10, getuid 30-30?, getgid 40-40?, flock 50-70, SIGSEGV 90-90`)
	for _, test := range []struct {
		at   timeline.Position
		time int64
	}{
		{timeline.Position{Event: 7}, 70},
		{timeline.Position{Event: 7, Leg: timeline.Leg{Count: 3}}, 80},
		{timeline.Position{Event: 7, End: true}, 90},
	} {
		if thread, time := c.Locate(test.at, 11); thread.Tid != 11 || time != test.time*ms {
			t.Errorf("%v is at %d, want %d ms", test.at, time, test.time)
		}
	}
	// A wait that began before the range still shows.
	c = expect(t, tr, steps.Selection{From: 7, To: 8}, `70-90
10 70-90 runs, pause 70-90
11 70-90 runs 70-90, flock 70-70, SIGSEGV 90-90`)
	if thread, _ := c.Locate(timeline.Position{Event: 4}, 11); thread != nil {
		t.Error("a position before the range has a lane")
	}
}

func TestTheLikeliestCallGetsTheTime(t *testing.T) {
	tr := write(t,
		trace.Event{Seq: 1, Time: 0, Tid: 10, Kind: trace.KindExec},
		trace.Event{Seq: 2, Time: 99, Tid: 10, Kind: trace.KindSyscall, Point: trace.AtSyscall, Syscall: call(unix.SYS_BRK)},
		trace.Event{Seq: 6, Time: 100, Tid: 10, Kind: trace.KindExit, Point: trace.AfterCalls,
			NumCalls: 3, Calls: agentCalls(unix.SYS_READ, unix.SYS_NANOSLEEP, unix.SYS_GETUID)})
	expect(t, tr, everything, `0-100
10 0-100 runs 0-0 100-100, exec 0-0, brk 0-0?, read 0-0?, nanosleep 0-100?, getuid 100-100?, exited 100-100`)
}

func TestAFlushDoesNotCutAWait(t *testing.T) {
	flush := func(seq trace.Seq, time int64, nr byte) trace.Event {
		return trace.Event{Seq: seq, Time: time, Tid: 10, Kind: trace.KindPause, Point: trace.AfterCalls, NumCalls: 1, Calls: agentCalls(nr)}
	}
	tr := write(t, trace.Event{Seq: 1, Time: 0, Tid: 10, Kind: trace.KindExec},
		flush(3, 100, unix.SYS_GETUID), flush(5, 200, unix.SYS_GETGID), flush(7, 300, unix.SYS_NANOSLEEP))
	expect(t, tr, everything, `0-300
10 0-300 runs 0-100 300-300, exec 0-0, getuid 50-50?, getgid 100-100?, nanosleep 100-300?`)
}

func TestATraceMayBeginInTheMiddle(t *testing.T) {
	tr := write(t,
		trace.Event{Seq: 500, Time: 1000, Tid: 10, Kind: trace.KindSnapshot},
		trace.Event{Seq: 501, Time: 1030, Tid: 11, Kind: trace.KindSyscall, Syscall: call(unix.SYS_FLOCK)},
		trace.Event{Seq: 502, Time: 1040, Tid: 10, Kind: trace.KindExit})
	expect(t, tr, everything, `1000-1040
11 1000-1040 runs, flock 1000-1030
10 1000-1040 runs, exited 1040-1040`)
}
