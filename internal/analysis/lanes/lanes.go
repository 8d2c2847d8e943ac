// Package lanes lays a trace out in time, with one lane for each thread. It needs no replay.
//
// The agent takes no times, so the calls that it recorded are placed between
// their thread's stops, and are marked as estimated.
package lanes

import (
	"slices"
	"sort"

	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Span is a time in nanoseconds since the recording began, or an instant if it has no length.
type Span struct{ Start, End int64 }

// Chart is the lanes of a trace, or of a part of one.
type Chart struct {
	Span
	From, To  trace.Seq  // its first and last events
	Processes []*Process // each follows its parent, or its older sibling's descendants
	// Texts describe the marks. Each is there once, since most of a long trace repeats itself; the first is empty.
	Texts []string
}

// Process is a group of lanes.
type Process struct {
	*trace.Process
	Span
	Up      *Process // its parent, if that is in the chart
	Name    string
	Command []string // of its last program, which may be its parent's
	Threads []*Thread
}

// Thread is a lane.
type Thread struct {
	Span
	Pid, Tid trace.Tid
	// Alone says that its process has no other thread, so that a position need not name it.
	Alone bool
	// Marks and Runs are in order, and no two of them overlap.
	Marks []Mark
	Runs  []Span // when it was scheduled
}

// Mark is something that happened in a thread. Only a system call has a length.
type Mark struct {
	Span
	Seq  trace.Seq // of a call's end, if it had one
	Text int32     // in the chart's Texts
	Kind Kind
	// Estimated says that the times are not measured. A length is then only how long the call may have waited.
	Estimated bool
}

// Kind says how a mark is drawn.
type Kind uint8

// The kinds of mark. The page knows their numbers.
const (
	Call Kind = iota
	Failure
	Output
	Pause
	Start
	Exec
	Exit
	Signal
	Fatal
)

func (k Kind) String() string {
	return [...]string{"call", "failure", "output", "pause", "start", "exec", "exit", "signal", "fatal"}[k]
}

// After is the position just after an event, in this thread.
func (t *Thread) After(seq trace.Seq) timeline.Position {
	if t.Alone {
		return timeline.Position{Event: seq}
	}
	return timeline.Position{Event: seq, Pid: t.Pid, Tid: t.Tid}
}

// Position is where a debugger opens for a mark: just after it, unless the thread is gone by then.
func (t *Thread) Position(m Mark) timeline.Position {
	p := t.After(m.Seq)
	if m.Kind == Fatal || m.Kind == Exit {
		p.Event, p.End, p.Pid = m.Seq-1, true, t.Pid
	}
	return p
}

// Locate finds a position in the lane of thread tid. Between two events, the time is a guess.
// The thread is nil if the chart does not show the position.
func (c *Chart) Locate(at timeline.Position, tid trace.Tid) (*Thread, int64) {
	for _, p := range slices.Backward(c.Processes) {
		for _, t := range slices.Backward(p.Threads) {
			if t.Tid == tid && len(t.Marks) > 0 && p.First <= at.Event+1 && c.From <= at.Event+1 && at.Event <= c.To {
				return t, p.timeOf(at, t)
			}
		}
	}
	return nil, 0
}

func (p *Process) timeOf(at timeline.Position, t *Thread) int64 {
	next := func(t *Thread) int {
		return sort.Search(len(t.Marks), func(i int) bool { return t.Marks[i].Seq > at.Event })
	}
	from, to := t.Start, t.End
	if i := next(t); i < len(t.Marks) {
		to = t.Marks[i].End
	}
	if at.End {
		return to
	}
	for _, other := range p.Threads {
		if i := next(other); i > 0 && other == t {
			from = max(from, t.Marks[i-1].End)
		} else if i > 0 && at.Count > 0 {
			from = max(from, other.Marks[i-1].Start) // it may never have ended
		}
	}
	i := sort.Search(len(t.Runs), func(i int) bool { return t.Runs[i].End > from })
	if at.Count == 0 || i == len(t.Runs) {
		return min(from, to)
	}
	return min((max(from, t.Runs[i].Start)+min(to, t.Runs[i].End))/2, to)
}
