package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// ErrNoProcess means that there is nothing to choose from.
var ErrNoProcess = errors.New("this trace ends before its first process starts; record again")

// ChoiceError means that the user has named a process or an event that the trace lacks.
type ChoiceError struct{ error }

func badChoice(format string, args ...any) error { return ChoiceError{fmt.Errorf(format, args...)} }

// Range is the events that a question is about, with both ends included.
type Range struct{ From, To trace.Seq }

// Check refuses a range that starts after the trace, or ends in what a flight recorder has dropped.
func (r Range) Check(t *trace.Trace) error {
	switch {
	case r.From > t.Last:
		return badChoice("this trace has no event %d; its last is %d", r.From, t.Last)
	case t.Origin != nil && r.To < t.First:
		return badChoice("this window has no event %d; its first is %d", r.To, t.First)
	}
	return nil
}

// Select narrows the range to the processes with a pid or a name. "" means all of them.
func (r Range) Select(t *trace.Trace, process string) (steps.Selection, error) {
	sel := steps.Selection{From: r.From, To: r.To}
	if process == "" {
		return sel, nil
	}
	matches, err := culprit.Find(t, process)
	if err != nil {
		return sel, ChoiceError{err}
	}
	sel.Processes = map[*trace.Process]bool{}
	for _, m := range matches {
		sel.Processes[m.Process] = true
	}
	return sel, nil
}

// Target is what the user has said about the process to open. The zero value means the one that made the run fail.
type Target struct {
	// Process and Fork each hold a pid or a name. History starts at the exec for one, and at the fork for the other.
	Process, Fork string
	// Position, unless it is zero, must lie within the process's history.
	Position timeline.Position
}

// Choice is the process that a Target stands for.
type Choice struct {
	culprit.Match
	FromFork bool
	// Guessed says that the user may have meant another process. Others lists the likeliest.
	Guessed bool
	Others  []*trace.Process
}

// Choose finds the target's process.
func Choose(t *trace.Trace, target Target) (c Choice, err error) {
	at, name := target.Position, cmp.Or(target.Process, target.Fork)
	positioned := at != timeline.Position{}
	if len(t.Processes) == 0 {
		return c, ErrNoProcess
	}
	if err := (Range{at.Event, t.Last}).Check(t); err != nil {
		return c, err
	}
	var process *trace.Process
	switch {
	case at.Pid != 0:
		process, err = processAt(t, at, name)
	case name != "":
		c, err = processNamed(t, name)
	case positioned:
		process, err = culprit.At(t, at.Event)
		c.Guessed = len(t.Processes) > 1
	default:
		process, c.Others = culprit.Pick(t.Processes)
		c.Guessed = len(t.Processes) > 1
	}
	if err != nil {
		return c, err
	}
	if process != nil {
		c.Match = culprit.Last(t, process)
	}
	programs := culprit.Programs(t, c.Process)
	beforeExec := positioned && len(programs) > 0 && at.Event < programs[0].First
	c.FromFork = target.Fork != "" || beforeExec && (target.Process == "" || at.Pid != 0)
	return c, nil
}

func processNamed(t *trace.Trace, name string) (Choice, error) {
	matches, err := culprit.Find(t, name)
	if err != nil {
		return Choice{}, ChoiceError{err}
	}
	c := Choice{Match: matches[0], Guessed: len(matches) > 1}
	for _, m := range matches[1:] {
		c.Others = append(c.Others, m.Process)
	}
	return c, nil
}

// processAt finds the process whose pid is in a position, and checks it against a name, if there is one.
func processAt(t *trace.Trace, at timeline.Position, name string) (*trace.Process, error) {
	p := at.Process(t)
	if p == nil {
		return nil, badChoice("this trace has no process %d; is position %v from another?", at.Pid, at)
	}
	if name != "" {
		matches, _ := culprit.Find(t, name) // Having no match is a conflict too.
		if !slices.ContainsFunc(matches, func(m culprit.Match) bool { return m.Process == p }) {
			return nil, badChoice("position %v is in process %d, not in %q", at, p.Pid, name)
		}
	}
	return p, nil
}
