// Package explain says why a process ended. It reports what the replay shows
// and says so where that ends; it never offers a likely story instead.
package explain

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// Options narrows an explanation. The zero value will do.
type Options struct {
	// From is the first event to look at. If the process outlives To, its state there is explained. 0 means no limit.
	From, To trace.Seq
	Progress func(at, of trace.Seq)
}

// session is one explanation in the making.
type session struct {
	Options
	trace   *trace.Trace
	process *trace.Process
	tl      *timeline.Timeline
	library *source.Library
	catalog debuginfo.Catalog
	history *history
	output  tail
	report  *Report

	tid     trace.Tid       // the thread of the last stop
	code    *source.Program // at the present; nil until it is needed
	texts   map[string][]string
	modules []*source.File // that backtraces have shown
}

// Explain replays p to its end and works backwards. As timeline.Open does, it
// locks the calling goroutine to its thread for good.
func Explain(t *trace.Trace, p *trace.Process, o Options) (*Report, error) {
	if o.To == 0 {
		o.To = math.MaxUint64
	}
	if o.To < p.First || p.Last != 0 && o.From > p.Last {
		return nil, fmt.Errorf(`process %d has no events in that range; "reprise ps --json" gives its first and last`, p.Pid)
	}
	s := &session{Options: o, trace: t, process: p, library: source.NewLibrary(t), catalog: debuginfo.Catalog{}, texts: map[string][]string{},
		report: &Report{Pid: p.Pid, Argv: p.Argv}}
	defer s.library.Close()
	var err error
	if s.history, err = s.readHistory(); err != nil {
		return nil, err
	}
	s.tl, err = timeline.Open(t, p, timeline.Options{Progress: o.Progress, Warn: func(message string) { s.note("%s", message) }})
	if err != nil {
		return nil, err
	}
	defer s.tl.Close()
	if err := s.readOutput(); err != nil {
		return nil, err
	}
	stop, err := s.toEnd()
	if err != nil {
		return nil, err
	}
	s.report.FailedCalls = s.history.failed
	// What has been found so far is still true.
	if err := s.explainEnding(stop); err != nil {
		if s.report.Summary == "" {
			return nil, err
		}
		s.note("The search ended early: %v.", err)
	}
	s.report.Output = last(s.output.lines, lastLines)
	s.noteModules()
	return s.report, nil
}

// ended reports whether the process's end is within the range.
func (s *session) ended() bool { return s.process.Last != 0 && s.process.Last <= s.To }

func (s *session) toEnd() (timeline.Stop, error) {
	r, status := s.report, unix.WaitStatus(s.process.Status)
	if !s.ended() && s.To < s.trace.Last {
		r.Outcome = fmt.Sprintf("was still running at event %d", s.To)
		return s.moved(s.tl.Seek(s.To))
	}
	switch r.Outcome = culprit.Outcome(s.process); {
	case !s.ended() || s.process.Survivor:
	case status.Signaled():
		r.Signal = linux.SignalName(int(status.Signal()))
	default:
		r.ExitCode = new(status.ExitStatus())
	}
	return s.moved(s.tl.SeekEnd())
}

// moved takes the result of every move of the timeline.
func (s *session) moved(stop timeline.Stop, err error) (timeline.Stop, error) {
	s.tid, s.code = stop.Tid, nil
	if stop.Reason == timeline.Diverged {
		return stop, stop.Err
	}
	return stop, err
}

// back runs backwards to one of the stops. It reports false if history, or the range, begins first.
func (s *session) back(stops timeline.Stops) (timeline.Stop, bool, error) {
	if len(stops.Breakpoints)+len(stops.Watchpoints) == 0 {
		return timeline.Stop{}, false, nil
	}
	stops.Pass = math.MaxUint64
	stop, err := s.moved(s.tl.Continue(timeline.Backward, &stops))
	return stop, s.within(stop), err
}

// stepBack undoes one instruction of the present thread.
func (s *session) stepBack() (bool, error) {
	stop, err := s.moved(s.tl.Step(timeline.Backward, s.tid, nil))
	return s.within(stop), err
}

func (s *session) within(stop timeline.Stop) bool {
	return stop.Reason != timeline.AtBegin && s.tl.Event()+1 >= s.From
}

// noteWindow follows a search that found nothing. It reports whether that lacked the program's start, and says so.
func (s *session) noteWindow() bool {
	origin := s.trace.Origin
	if origin == nil || origin.Image(s.history.space) == nil || s.From > s.trace.First {
		return false
	}
	s.note("The search reached event %d, where this window begins. To see further back, record with a larger --last or --max-size.", s.trace.First)
	return true
}

// aside runs look, which may move, and then returns to the present.
func (s *session) aside(look func() error) error {
	tid := s.tid
	mark, err := s.tl.Mark()
	if err != nil {
		return err
	}
	defer mark.Release()
	err = look()
	_, returnErr := s.moved(s.tl.Goto(mark))
	s.tid = tid
	return errors.Join(err, returnErr)
}

func (s *session) program() *source.Program {
	if s.code == nil {
		s.code = s.library.Program(s.tl.Mappings(), s.tl.Space())
	}
	return s.code
}

// regs are the present thread's registers.
func (s *session) regs() *linux.Regs { return &s.tl.Space().Threads[s.tid].Regs }

func (s *session) after(seq trace.Seq, tid trace.Tid) timeline.Position {
	return timeline.After(s.trace, seq, s.process.Pid, tid)
}

func (s *session) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.report.Notes, text) {
		s.report.Notes = append(s.report.Notes, text)
	}
}

func (s *session) conclude(cause Cause, format string, args ...any) {
	s.report.Cause, s.report.Summary = cause, fmt.Sprintf(format, args...)
}

func hex[T ~uint64](v T) string { return fmt.Sprintf("%#x", uint64(v)) }
