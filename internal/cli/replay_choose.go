package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// positionFlag is the value of -g.
type positionFlag struct{ timeline.Position }

func (f *positionFlag) Set(text string) error { return f.UnmarshalText([]byte(text)) }

func (*positionFlag) Type() string { return "position" }

func (f *positionFlag) given() bool { return f.Position != timeline.Position{} }

// choose finds the process to replay, and says which it is if there was a choice.
func (o *replayOptions) choose(stderr io.Writer, t *trace.Trace) (culprit.Match, error) {
	if len(t.Processes) == 0 {
		return culprit.Match{}, exitError{statusBadTrace, errors.New("this trace ends before its first process starts; record again")}
	}
	if o.start.Event > t.Last {
		return culprit.Match{}, exitError{statusBadChoice, fmt.Errorf("this trace has no event %d; its last is %d", o.start.Event, t.Last)}
	}
	if o.start.Pid != 0 {
		return o.namedByPosition(t)
	}
	if name := cmp.Or(o.process, o.fork); name != "" {
		matches, err := culprit.Find(t, name)
		if err != nil {
			return culprit.Match{}, exitError{statusBadChoice, err}
		}
		var others []*trace.Process
		for _, m := range matches[1:] {
			others = append(others, m.Process)
		}
		if len(others) > 0 {
			announce(stderr, matches[0].Process, others)
		}
		return matches[0], nil
	}
	chosen, others := culprit.Pick(t.Processes)
	match := culprit.Last(t, chosen)
	if o.start.given() {
		owner, err := culprit.At(t, o.start.Event)
		if err != nil {
			return culprit.Match{}, err
		}
		match, others = culprit.Last(t, owner), nil
	}
	if len(t.Processes) > 1 {
		announce(stderr, match.Process, others)
	}
	return match, nil
}

func (o *replayOptions) namedByPosition(t *trace.Trace) (culprit.Match, error) {
	p := o.start.Process(t)
	if p == nil {
		return culprit.Match{}, exitError{statusBadChoice, fmt.Errorf("this trace has no process %d; is position %v from another?", o.start.Pid, o.start.Position)}
	}
	if name := cmp.Or(o.process, o.fork); name != "" {
		matches, _ := culprit.Find(t, name) // no match is a conflict too
		if !slices.ContainsFunc(matches, func(m culprit.Match) bool { return m.Process == p }) {
			return culprit.Match{}, exitError{statusBadChoice, fmt.Errorf("position %v is in process %d, not in %q", o.start.Position, p.Pid, name)}
		}
	}
	return culprit.Last(t, p), nil
}

func announce(stderr io.Writer, chosen *trace.Process, others []*trace.Process) {
	const mostOthers = 5
	describe := func(p *trace.Process) string {
		command := "forked without exec"
		if p.Execed {
			command = fmt.Sprintf("%.80s", commandLine(p.Argv))
		}
		return fmt.Sprintf("%d (%s), which %s", p.Pid, command, culprit.Outcome(p))
	}
	notify(stderr, "replaying process %s", describe(chosen))
	for _, p := range others[:min(len(others), mostOthers)] {
		notify(stderr, "  or try -p %s", describe(p))
	}
	if len(others) > mostOthers {
		notify(stderr, `  or one of %d more; "reprise ps" lists them`, len(others)-mostOthers)
	}
}
