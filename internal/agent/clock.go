package agent

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// A recording agent can have a working copy of the vDSO, with the kernel's
// data pages just below it. They take the place of ProbeData, which only replay uses.
var (
	ClockData = ProbeData
	ClockCode = ClockData + 0xc000
	ClockEnd  = codeList
	codeList  = ClockCode + 0x3000
	// MostCodeRanges bounds the list that SetClock takes.
	MostCodeRanges = linux.PageSize/16 - 1
)

// Clock gives the addresses of the vDSO's functions. The zero Clock has the agent make system calls.
type Clock struct{ GetTime, GetTimeOfDay linux.Addr }

// SetClock tells the agent how to read the clock. While it has a vDSO, it defers no call that could add code, or change that in the list.
func (c Control) SetClock(clock Clock, code []linux.Range) error {
	var list []byte
	for _, r := range append(slices.Clip(code), linux.Range{}) {
		list = le.AppendUint64(le.AppendUint64(list, uint64(r.Start)), uint64(r.End))
	}
	fields := le.AppendUint64(le.AppendUint64(nil, uint64(clock.GetTime)), uint64(clock.GetTimeOfDay))
	return errors.Join(c.Mem.Write(codeList, list), c.Mem.Write(control+offCode, le.AppendUint64(nil, uint64(codeList))), c.Mem.Write(control+offClock, fields))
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
