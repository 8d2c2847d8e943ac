// Package lanes lays a trace out in time, with one lane for each thread. It needs no replay.
//
// The agent takes no times, so the calls that it recorded are placed between
// their thread's stops, and are marked as estimated.
package lanes

import "github.com/reprise-dev/reprise/internal/trace"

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
