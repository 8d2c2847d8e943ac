// Package explain says why a process ended. It reports what the replay shows
// and says so where that ends; it never offers a likely story instead.
package explain

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/analysis/heap"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// explainer builds one report.
type explainer struct {
	*scene.Scene
	history *history
	output  tail
	report  *Report
	// lockNames holds the variable at each address that a thread waits on.
	lockNames map[uint64]string
}

// Explain replays the session's process to its end, and works backwards within
// the range. If the process outlives the range, its state there is explained.
func Explain(ctx context.Context, opened *session.Session, r session.Range) (*Report, error) {
	return build(ctx, opened, r, (*explainer).explainEnd)
}

// ExplainFault explains the fault that is the range's last event, though the program may have recovered from it.
func ExplainFault(ctx context.Context, opened *session.Session, r session.Range) (*Report, error) {
	return build(ctx, opened, r, (*explainer).explainChosenFault)
}

func build(ctx context.Context, opened *session.Session, r session.Range, subject func(*explainer) error) (*Report, error) {
	p := opened.Process()
	if r.To < p.First || p.Last != 0 && r.From > p.Last {
		return nil, fmt.Errorf(`process %d has no events in that range; "reprise ps --json" gives its first and last`, p.Pid)
	}
	s := &explainer{Scene: scene.New(opened, r), lockNames: map[uint64]string{}, report: &Report{Pid: p.Pid, Argv: p.Argv}}
	if err := s.Do(ctx, func() error { return s.explain(subject) }); err != nil {
		return nil, err
	}
	return s.report, nil
}

func (s *explainer) explain(subject func(*explainer) error) error {
	if err := s.readHistory(); err != nil {
		return err
	}
	if err := s.readOutput(); err != nil {
		return err
	}
	if err := subject(s); err != nil {
		if s.report.Summary == "" {
			return err
		}
		s.EndedEarly(err)
	}
	s.report.Notes = s.AllNotes()
	s.report.Output = last(s.output.lines, lastLines)
	return nil
}

func (s *explainer) explainEnd() error {
	stop, err := s.toEnd()
	if stop.Reason == timeline.Diverged {
		return s.explainDiverged(err)
	} else if err != nil {
		return err
	}
	if err := s.explainPython(stop); err != nil {
		return err
	}
	return s.explainChaos()
}

// ended reports whether the process's end is within the range.
func (s *explainer) ended() bool { return s.Process().Last != 0 && s.Process().Last <= s.To }

func (s *explainer) toEnd() (timeline.Stop, error) {
	r, status := s.report, unix.WaitStatus(s.Process().Status)
	if !s.ended() && s.To < s.Trace.Last {
		r.Outcome = fmt.Sprintf("was still running at event %d", s.To)
		return s.Seek(s.To)
	}
	r.Outcome = culprit.Outcome(s.Process())
	switch {
	case !s.ended() || s.Process().Survivor:
	case status.Signaled():
		r.Signal = linux.SignalName(int(status.Signal()))
	default:
		r.ExitCode = new(status.ExitStatus())
	}
	return s.SeekEnd()
}

func (s *explainer) conclude(cause Cause, format string, args ...any) {
	s.report.Cause, s.report.Summary = cause, fmt.Sprintf(format, args...)
}

// follow adds the history of the value that c has now, and any misuse of the heap on the way.
func (s *explainer) follow(c insn.Loc, o trail.Options) error {
	return s.addTrail(heap.Follow(s.Scene, o, func(o trail.Options) (trail.Trail, error) { return trail.Follow(s.Scene, c, o) }))
}

func (s *explainer) addTrail(t trail.Trail, finding *heap.Finding, err error) error {
	r := s.report
	r.Trail = t.Steps
	if t.PredatesUnmap {
		r.Earlier[0].Blamed = true
	}
	if finding != nil {
		r.Summary, r.Misuse, r.Earlier = r.Summary+" "+finding.Summary, finding.Misuse, append(r.Earlier, finding.Steps...)
	}
	return err
}

// explainRefusal explains an abort or a fault within the allocator, and reports whether it has found the cause. If not, it has not moved.
func (s *explainer) explainRefusal() (found bool, err error) {
	err = s.LookAround(func() error {
		refusal, err := heap.ExplainRefusal(s.Scene)
		if refusal == nil {
			return err
		}
		if s.report.Cause == Abort {
			s.conclude(Abort, "The allocator refused a call of %s in %s.", refusal.Function, s.report.Site.Backtrace.Chain())
		}
		if found = refusal.Finding != nil; !found && err == nil {
			s.Note("The heap may be corrupt, and reprise cannot tell which store did that.")
		}
		return s.addTrail(refusal.Trail, refusal.Finding, err)
	})
	return found, err
}
