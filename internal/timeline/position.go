package timeline

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Position names a state of a recording, in text that no shell acts on:
//
//	118               just after event 118
//	118:401136.3      after that, before the third run of the instruction at 0x401136
//	118:w404040+8.3   after that, just after the third write to the 8 bytes at 0x404040
//	118:end           after that, where the next event is about to happen
//
// Each may end in @PID, or in @PID/TID to choose a thread too.
type Position struct {
	Event trace.Seq
	// Count, if not 0, counts visits of Visit or else writes to Write, by the thread that runs next.
	Count uint64
	Visit linux.Addr
	Write linux.Range
	End   bool
	// Pid may be 0 for the process that Event belongs to, and Tid for the thread that runs next.
	Pid, Tid trace.Tid
}

func (p Position) String() string {
	text := strconv.AppendUint(nil, uint64(p.Event), 10)
	switch {
	case p.End:
		text = append(text, ":end"...)
	case p.Count > 0 && p.Write.Len() > 0:
		text = fmt.Appendf(text, ":w%x+%d.%d", uint64(p.Write.Start), p.Write.Len(), p.Count)
	case p.Count > 0:
		text = fmt.Appendf(text, ":%x.%d", uint64(p.Visit), p.Count)
	}
	if p.Pid != 0 {
		text = fmt.Appendf(text, "@%d", p.Pid)
		if p.Tid != 0 {
			text = fmt.Appendf(text, "/%d", p.Tid)
		}
	}
	return string(text)
}

// MarshalText makes a position a string in JSON.
func (p Position) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// The lengths keep every number, and every sum of two, within its type.
var positionSyntax = regexp.MustCompile(
	`^(\d{1,19})(?::(?:(end)|(?:([0-9a-f]{1,12})|w([0-9a-f]{1,12})\+([1-9]\d{0,8}))\.([1-9]\d{0,17})))?(?:@([1-9]\d{0,8})(?:/([1-9]\d{0,8}))?)?$`)

// UnmarshalText reads what String gives.
func (p *Position) UnmarshalText(text []byte) error {
	m := positionSyntax.FindSubmatch(text)
	if m == nil {
		return fmt.Errorf("%q is neither an event number nor a position such as 118:401136.3", text)
	}
	number := func(i, base int) uint64 {
		n, _ := strconv.ParseUint(string(m[i]), base, 64) // an absent part is 0
		return n
	}
	*p = Position{Event: trace.Seq(number(1, 10)), End: m[2] != nil, Visit: linux.Addr(number(3, 16)),
		Write: linux.Span(linux.Addr(number(4, 16)), number(5, 10)), Count: number(6, 10),
		Pid: trace.Tid(number(7, 10)), Tid: trace.Tid(number(8, 10))}
	return nil
}

// After is the position just after an event, in a thread of process pid. tid may be 0.
func After(t *trace.Trace, seq trace.Seq, pid, tid trace.Tid) Position {
	if len(t.Processes) == 1 && tid == 0 {
		pid = 0
	}
	return Position{Event: seq, Pid: pid, Tid: tid}
}

// Process finds the process that p names by its id, which may have been used more than once.
func (p Position) Process(t *trace.Trace) (found *trace.Process) {
	for i := range t.Processes {
		if q := &t.Processes[i]; q.Pid == p.Pid && (found == nil || q.First <= p.Event && q.First > found.First) {
			found = q
		}
	}
	return found
}
