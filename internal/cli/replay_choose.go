package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/reprise-dev/reprise/internal/culprit"
	"github.com/reprise-dev/reprise/internal/trace"
)

// choose finds the process to replay, and says which it is if there was a choice.
func (o *replayOptions) choose(stderr io.Writer, t *trace.Trace) (culprit.Match, error) {
	if len(t.Processes) == 0 {
		return culprit.Match{}, exitError{statusBadTrace, errors.New("this trace ends before its first process starts; record again")}
	}
	if trace.Seq(o.event) > t.Last {
		return culprit.Match{}, exitError{statusBadChoice, fmt.Errorf("this trace has no event %d; its last is %d", o.event, t.Last)}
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
	if o.event != 0 {
		owner, err := culprit.At(t, trace.Seq(o.event))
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
