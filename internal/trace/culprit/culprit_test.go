package culprit

import (
	"syscall"
	"testing"

	"github.com/reprise-dev/reprise/internal/trace"
)

func TestPick(t *testing.T) {
	exit := func(code int32) int32 { return code << 8 }
	const segv, term, kill, pipe = int32(syscall.SIGSEGV), int32(syscall.SIGTERM), int32(syscall.SIGKILL), int32(syscall.SIGPIPE)
	// Processes are numbered from 1, and end in order except that the first ends last.
	type row struct {
		parent   trace.Tid
		status   int32
		survivor bool
	}
	for name, c := range map[string]struct {
		rows []row
		want trace.Tid
	}{
		"success":                     {[]row{{}, {1, exit(1), false}}, 1},
		"ignored crash":               {[]row{{}, {1, segv, false}, {1, exit(1), false}}, 2},
		"crash under two shells":      {[]row{{0, exit(139), false}, {1, exit(139), false}, {2, segv, false}, {1, exit(1), false}}, 3},
		"harness goes on":             {[]row{{0, exit(2), false}, {1, exit(1), false}, {1, 0, false}}, 2},
		"timeout":                     {[]row{{0, exit(124), false}, {1, term, false}, {2, term, false}, {2, exit(1), false}}, 3},
		"watchdog killed":             {[]row{{0, exit(3), false}, {1, exit(3), false}, {1, term, false}}, 2},
		"parent crashes by itself":    {[]row{{0, segv, false}, {1, exit(1), false}}, 1},
		"broken pipe":                 {[]row{{0, exit(1), false}, {1, pipe, false}}, 1},
		"daemon left behind":          {[]row{{0, exit(1), false}, {1, kill, true}}, 1},
		"shell killed while it waits": {[]row{{0, term, false}, {1, kill, true}}, 2},
		"crash that a test expected":  {[]row{{0, exit(1), false}, {1, 0, false}, {2, segv, false}, {1, exit(1), false}}, 4},
	} {
		var processes []trace.Process
		for i, r := range c.rows {
			processes = append(processes, trace.Process{Pid: trace.Tid(i + 1), Parent: r.parent,
				First: trace.Seq(i + 1), Last: trace.Seq(50 + i), Status: r.status, Survivor: r.survivor})
		}
		processes[0].Last = 99
		if got, _ := Pick(processes); got.Pid != c.want {
			t.Errorf("%s: picked process %d, want %d", name, got.Pid, c.want)
		}
	}
}
