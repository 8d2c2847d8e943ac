package agent

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// A recording agent can have a working copy of the vDSO, with the kernel's
// data pages just below it. They take the place of ProbeData, which only replay uses.
const (
	ClockData = ProbeData
	ClockCode = ClockData + 0xc000
	ClockEnd  = Work
)

// Clock gives the addresses of the vDSO's functions. The zero Clock has the agent make system calls.
type Clock struct{ GetTime, GetTimeOfDay linux.Addr }

// SetClock tells the agent how to read the clock. While it has a vDSO, it defers no call that could change code.
func (c Control) SetClock(clock Clock) error {
	return c.Mem.Write(control+offClock, le.AppendUint64(le.AppendUint64(nil, uint64(clock.GetTime)), uint64(clock.GetTimeOfDay)))
}

// ReadsClock reports whether at least n of the records are reads of the clock or of the time-stamp counter.
func ReadsClock(records []byte, n int) bool {
	for ; len(records) > 0 && n > 0; records = records[le.Uint32(records):] {
		switch le.Uint16(records[4:]) {
		case unix.SYS_CLOCK_GETTIME, unix.SYS_GETTIMEOFDAY, trace.NrRDTSC, trace.NrRDTSCP:
			n--
		}
	}
	return n == 0
}
