package explain

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// rustPanicStatus is how a Rust program exits once a panic has unwound its main thread.
const rustPanicStatus = 101

// goFatal lists the functions from which the Go runtime ends a process.
var goFatal = []string{"runtime.fatalpanic", "runtime.fatalthrow", "runtime.sighandler"}

// explainEnding starts at the end, and decides what kind it is.
func (s *explainer) explainEnding(stop timeline.Stop) (err error) {
	r := s.report
	r.Site, err = s.Site()
	if err != nil {
		return err
	}
	s.listRecovered()
	if r.Site.Backtrace.Has(goFatal...) {
		s.output.dropGoTraceback()
	}
	switch {
	case r.ExitCode != nil && *r.ExitCode == 0:
		s.conclude(Success, "It succeeded.")
		if len(r.Recovered) > 0 {
			s.conclude(Success, "It succeeded, after recovering from a fault in %s.", r.Recovered[len(r.Recovered)-1].Frame.Place())
		}
		return nil
	case r.ExitCode == nil && r.Signal == "":
		s.conclude(Unfinished, "%s", s.whyUnfinished())
		return s.explainWaits()
	}
	if e := s.faultOnStack(stop); e != nil {
		defer s.leadWithGoPanic()
		return s.explainFault(e, stop)
	}
	ownSignal := stop.Reason == timeline.AtSignal && s.history.sentItself(&stop.Siginfo)
	switch caught := s.history.caught[stop.Siginfo.Signal()]; {
	case r.Signal == "", ownSignal && r.Signal == "SIGABRT" && caught == nil:
		return s.explainAbortOrExit()
	case stop.Reason != timeline.AtSignal:
		s.conclude(Signal, "No trace says who sent a SIGKILL. It may be a time limit, as of record --kill-after or hunt, or lack of memory.")
	case ownSignal && caught != nil: // A handler that reports a crash, or cleans up, ends like this.
		s.conclude(Signal, "%s A handler caught it at %v, and the process then sent it to itself again.", s.whoSent(siginfo(caught)), s.After(caught.Seq, caught.Tid))
	default:
		s.conclude(Signal, "%s", s.whoSent(stop.Siginfo))
	}
	return s.explainWaits()
}

// explainDiverged starts where replay diverged. It explains the crash that came before, or else returns the divergence.
func (s *explainer) explainDiverged(diverged error) error {
	e, err := s.SeekCrash()
	if e == nil {
		return cmp.Or(err, fmt.Errorf(`%w; no crash came before that, and "reprise replay -e" opens the history that replays`, diverged))
	}
	s.Unsure()
	s.Note("The end could not be reached, so this is the crash that was being handled: %v.", diverged)
	s.report.Site, err = s.Site()
	if err != nil {
		return err
	}
	switch info := siginfo(e); {
	case info.IsFault():
		return s.explainFault(e, s.Stop)
	case info.Signal() == unix.SIGABRT && s.history.sentItself(&info):
		return s.explainAbortOrExit()
	default:
		s.conclude(Signal, "%s", s.whoSent(info))
		return nil
	}
}

func (s *explainer) whyUnfinished() string {
	switch {
	case s.ended():
		return "It outlived the first process, so reprise ended it."
	case s.To < s.Trace.Last:
		return "The range of events ends before it does."
	case s.Trace.Saved && s.Trace.Header.Attached:
		return "It went on running after the trace ends."
	case s.Trace.Saved:
		return "The window was saved while it went on running."
	}
	return "The recording ends before it does."
}

func (s *explainer) whoSent(info tracee.Siginfo) string {
	const sentByKill, sentByQueue, sentByTkill = 0, -1, -6 // si_code, from <asm-generic/siginfo.h>
	sender := trace.Tid(info.Sender())
	switch code := info.Code(); {
	case info.Signal() == unix.SIGPIPE:
		return "It wrote to a pipe or a socket whose other end was closed."
	case code != sentByKill && code != sentByQueue && code != sentByTkill || sender == 0:
		return "The kernel sent the signal, as it does for a timer, a terminal or a limit."
	case sender == s.Process().Pid:
		return "It sent the signal to itself."
	}
	for _, p := range s.Trace.Processes {
		if p.Pid == sender && len(p.Argv) > 0 {
			return fmt.Sprintf("Process %d (%s) sent the signal.", sender, p.Argv[0])
		}
	}
	return fmt.Sprintf("Process %d sent the signal.", sender)
}

// faultOnStack finds the fault that kills the thread, or the outermost one whose handler is still running.
func (s *explainer) faultOnStack(stop timeline.Stop) *trace.Event {
	for i, call := range slices.Backward(s.Stack().Calls) {
		e := s.history.faults[call.Regs.PC()]
		if e == nil || call.Signal || call.At != call.Regs.PC() {
			continue
		}
		if info := siginfo(e); i > 0 || stop.Reason == timeline.AtSignal && stop.Siginfo.Signal() == info.Signal() {
			return e
		}
	}
	return nil
}

// explainAbortOrExit explains a process that called abort, or exited with a status.
func (s *explainer) explainAbortOrExit() error {
	r := s.report
	b, at := r.Site.Backtrace, r.Site.Backtrace.Own().Place()
	// libc++abi goes from a throw to abort by functions that have no symbols.
	terminates := b.Has("std::terminate") || r.ExitCode == nil && b.Has("__cxa_throw", "__cxa_rethrow")
	switch {
	case b.Has("__stack_chk_fail"):
		s.conclude(StackSmashed, "The stack protector found that a frame was overwritten, in %s.", at)
		return s.followCanary()
	case b.Has(assertionFailers...):
		return s.explainAssertion()
	case terminates && b.Has("__cxa_throw"):
		return s.explainException()
	case terminates, b.Has("__cxa_call_terminate", "__gxx_personality_v0"):
		s.conclude(Abort, "It called std::terminate in %s.", at)
		return s.findException()
	case b.Has(goFatal...):
		return s.explainGo()
	case r.ExitCode != nil:
		s.explainExit()
	default:
		s.conclude(Abort, "It aborted in %s.", at)
		if found, err := s.explainRefusal(); found || err != nil {
			return err
		}
	}
	if r.ExitCode == nil || *r.ExitCode == rustPanicStatus {
		if err := s.findRustPanics(); err != nil || r.Cause == Panic {
			return err
		}
	}
	// A watchdog may have ended a hang.
	if len(s.Threads()) == 1 {
		return nil
	}
	err := s.explainWaits()
	if len(r.Cycles) == 0 {
		r.Threads, r.Goroutines = nil, nil
	}
	return err
}

// followCanary goes back to the comparison that failed, and follows the frame's side of it.
func (s *explainer) followCanary() error {
	calls := s.Stack().Calls
	i := s.callOf(calls, "__stack_chk_fail", "__stack_chk_fail_local")
	if i < 0 || i+1 == len(calls) {
		return nil
	}
	caller := calls[i+1]
	g := s.Code().GraphAt(s.Program().Entry(caller.At))
	if g == nil {
		return nil
	}
	var stops timeline.Stops
	for _, in := range g.Insts {
		if in.ReadsCanary() {
			if b, ok := s.BreakIn(in.PC, caller.CFA); ok {
				stops.Breakpoints = append(stops.Breakpoints, b)
			}
		}
	}
	if _, ok, err := s.ReverseContinue(stops); !ok || err != nil {
		return err
	}
	return s.follow(s.Inst().FrameCanary(), trail.Options{Protected: true})
}
