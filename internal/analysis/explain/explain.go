// Package explain says why a process ended. It reports what the replay shows
// and says so where that ends; it never offers a likely story instead.
package explain

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// explainer builds one report.
type explainer struct {
	*session.Session
	session.Range
	history *history
	output  tail
	report  *Report

	texts   map[string][]string // holds the lines of the source files that have been read
	modules []*source.File      // lists the files that backtraces have shown
}

// Explain replays the session's process to its end, and works backwards within
// the range. If the process outlives the range, its state there is explained.
func Explain(ctx context.Context, opened *session.Session, r session.Range) (*Report, error) {
	p := opened.Process()
	if r.To < p.First || p.Last != 0 && r.From > p.Last {
		return nil, fmt.Errorf(`process %d has no events in that range; "reprise ps --json" gives its first and last`, p.Pid)
	}
	s := &explainer{Session: opened, Range: r, texts: map[string][]string{}, report: &Report{Pid: p.Pid, Argv: p.Argv}}
	if err := s.Do(ctx, s.explain); err != nil {
		return nil, err
	}
	return s.report, nil
}

func (s *explainer) explain() error {
	if err := s.readHistory(); err != nil {
		return err
	}
	if err := s.readOutput(); err != nil {
		return err
	}
	stop, err := s.toEnd()
	if stop.Reason == timeline.Diverged {
		err = s.explainDiverged(err)
	} else if err == nil {
		err = s.explainEnding(stop)
	}
	if err != nil {
		if s.report.Summary == "" {
			return err
		}
		s.note("The search ended early: %v.", err) // What has been found so far is still true.
	}
	s.report.Notes = slices.Concat(s.Warnings, s.report.Notes)
	s.report.Output = last(s.output.lines, lastLines)
	s.noteModules()
	return nil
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

// reverseContinue runs backwards to one of the stops. It reports false if history, or the range, begins first.
func (s *explainer) reverseContinue(stops timeline.Stops) (timeline.Stop, bool, error) {
	if len(stops.Breakpoints)+len(stops.Watchpoints) == 0 {
		return timeline.Stop{}, false, nil
	}
	stops.Pass = math.MaxUint64
	stop, err := s.Continue(timeline.Backward, &stops)
	return stop, s.within(stop), err
}

// reverseStep undoes one instruction of the current thread.
func (s *explainer) reverseStep() (bool, error) {
	stop, err := s.Step(timeline.Backward, s.Stop.Tid, nil)
	return s.within(stop), err
}

func (s *explainer) within(stop timeline.Stop) bool {
	return stop.Reason != timeline.AtBegin && s.Event()+1 >= s.From
}

// noteWindow is called when a search has found nothing. If a flight recorder dropped
// the program's start, it adds a note and reports true.
func (s *explainer) noteWindow() bool {
	origin := s.Trace.Origin
	if origin == nil || origin.Image(s.history.space) == nil || s.From > s.Trace.First {
		return false
	}
	s.note("The search reached event %d, where this window begins. To see further back, record with a larger --last or --max-size.", s.Trace.First)
	return true
}

// lookAround runs look, which may move, and then returns to the present.
func (s *explainer) lookAround(look func() error) error {
	tid := s.Stop.Tid
	mark, err := s.Mark()
	if err != nil {
		return err
	}
	defer mark.Release()
	err = look()
	_, returnErr := s.Goto(mark)
	s.Stop.Tid = tid
	return errors.Join(err, returnErr)
}

// state is the current thread, with the instruction that it is about to run.
func (s *explainer) state() *insn.State { return stateOf(s.Space(), s.Stop.Tid) }

func stateOf(space *replay.Space, tid trace.Tid) *insn.State {
	t := space.Threads[tid]
	return insn.StateOf(space, &t.Regs, func() ([]byte, error) { return space.Xstate(t) })
}

func (s *explainer) code() insn.Code { return insn.Code{Memory: s.Space(), Functions: s.Program()} }

func (s *explainer) after(seq trace.Seq, tid trace.Tid) timeline.Position {
	return timeline.After(s.Trace, seq, s.Process().Pid, tid)
}

func (s *explainer) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.report.Notes, text) {
		s.report.Notes = append(s.report.Notes, text)
	}
}

func (s *explainer) conclude(cause Cause, format string, args ...any) {
	s.report.Cause, s.report.Summary = cause, fmt.Sprintf(format, args...)
}

func hex[T ~uint64](v T) string { return fmt.Sprintf("%#x", uint64(v)) }
