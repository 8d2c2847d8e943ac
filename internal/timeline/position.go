package timeline

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Position names a state of a recording, in text that no shell acts on:
//
//	118               just after event 118
//	118:401136.3      after that, before the third run of the instruction at 0x401136
//	118:w404040+8.3   after that, just after the third write to the 8 bytes at 0x404040
//	118:end           after that, where the next event is about to happen
//
// Legs can follow each other. A position may end in @PID, or in @PID/TID to choose a thread too.
type Position struct {
	Event trace.Seq
	// Leg is the last, if its Count is not 0.
	Leg
	earlier *Position // has the legs before it
	End     bool
	// Pid may be 0 for the process that Event belongs to, and Tid for the thread that runs next.
	Pid, Tid trace.Tid
}

// Leg runs the next thread up to its Count-th write to Write, or if that is empty, its Count-th visit of Visit.
type Leg struct {
	Visit linux.Addr
	Write linux.Range
	Count uint64
}

// then returns the position one leg further on.
func (p Position) then(leg Leg) Position {
	if p.Count > 0 {
		p.earlier = new(p)
	}
	p.Leg = leg
	return p
}

func (p Position) legs() (legs []Leg) {
	for at := &p; at != nil && at.Count > 0; at = at.earlier {
		legs = append(legs, at.Leg)
	}
	slices.Reverse(legs)
	return legs
}

func (p Position) String() string {
	text := strconv.AppendUint(nil, uint64(p.Event), 10)
	for _, leg := range p.legs() {
		if leg.Write.Len() > 0 {
			text = fmt.Appendf(text, ":w%x+%d.%d", uint64(leg.Write.Start), leg.Write.Len(), leg.Count)
		} else {
			text = fmt.Appendf(text, ":%x.%d", uint64(leg.Visit), leg.Count)
		}
	}
	if p.End {
		text = append(text, ":end"...)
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
var (
	legSyntax      = pattern.Lazy(`:(?:([0-9a-f]{1,12})|w([0-9a-f]{1,12})\+([1-9]\d{0,9}))\.([1-9]\d{0,17})`)
	positionSyntax = pattern.Lazy(`^(\d{1,19})(:end)?(?:@([1-9]\d{0,8})(?:/([1-9]\d{0,8}))?)?$`)
)

// UnmarshalText reads what String gives.
func (p *Position) UnmarshalText(text []byte) error {
	number := func(digits []byte, base int) uint64 {
		n, _ := strconv.ParseUint(string(digits), base, 64) // an absent part is 0
		return n
	}
	*p = Position{}
	for _, m := range legSyntax().FindAllSubmatch(text, -1) {
		*p = p.then(Leg{linux.Addr(number(m[1], 16)), linux.Span(linux.Addr(number(m[2], 16)), number(m[3], 10)), number(m[4], 10)})
	}
	m := positionSyntax().FindSubmatch(legSyntax().ReplaceAll(text, nil))
	if m != nil {
		p.Event, p.End, p.Pid, p.Tid = trace.Seq(number(m[1], 10)), m[2] != nil, trace.Tid(number(m[3], 10)), trace.Tid(number(m[4], 10))
	}
	if m == nil || p.Count > 0 && p.String() != string(text) {
		return fmt.Errorf("%q is neither an event number nor a position such as 118:401136.3", text)
	}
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
