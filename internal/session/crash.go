package session

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// CrashSignals are those that a fault or an abort raises.
var CrashSignals = tracee.Signals(unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGABRT, unix.SIGTRAP, unix.SIGSYS)

// SeekCrash goes back to the crash that a thread is handling, and returns its signal, or nil. A handler that
// prints a report does much that programs otherwise do not, so replay may diverge between a crash and the end.
func (s *Session) SeekCrash() (*trace.Event, error) {
	// The registers that each running handler interrupted identify its signal.
	type interrupted struct {
		tid    trace.Tid
		pc, sp uint64
	}
	const deepest = 1024
	var handled []interrupted
	for _, t := range s.Threads() {
		depth, below := 0, false
		for a := range s.Program().Activations(s.Space(), source.RegistersOf(&t.Regs)) {
			if below {
				handled = append(handled, interrupted{t.Tid, uint64(a.Regs.PC()), uint64(a.Regs.SP())})
			}
			depth, below = depth+1, a.Signal
			if depth == deepest {
				break
			}
		}
	}
	if len(handled) == 0 {
		return nil, nil
	}
	latest := make([]*trace.Event, len(handled))
	regs := map[trace.Tid]interrupted{} // of each thread, as of its last event
	err := s.Events(s.Space().ID, s.Event(), func(e *trace.Event) error {
		if e.Regs != nil {
			regs[e.Tid] = interrupted{e.Tid, e.Regs.Rip, e.Regs.Rsp}
		}
		var info tracee.Siginfo
		copy(info[:], e.Siginfo)
		if i := slices.Index(handled, regs[e.Tid]); i >= 0 && e.Kind == trace.KindSignal && e.Seq <= s.Event() && CrashSignals.Has(info.Signal()) {
			latest[i] = e
		}
		if e.After != nil {
			regs[e.Tid] = interrupted{e.Tid, e.After.Rip, e.After.Rsp}
		}
		return nil
	})
	var first *trace.Event
	for _, e := range latest {
		if e != nil && (first == nil || e.Seq < first.Seq) {
			first = e
		}
	}
	if first == nil || err != nil {
		return nil, err
	}
	if _, err := s.SeekPosition(timeline.Position{Event: first.Seq - 1, End: true, Tid: first.Tid}); err != nil {
		return nil, err
	}
	return first, nil
}
