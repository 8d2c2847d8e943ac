package ptrace

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Intercepts reports whether t's tracer has yet to let a signal through.
func (em *Emulator) Intercepts(t *proc.Task, sig unix.Signal) bool {
	l := em.links[t]
	if l == nil {
		return false
	}
	passed := l.passed == sig
	if passed {
		l.passed = 0
	}
	return !passed
}

// ReportSignal hands a signal that Intercepts has claimed to t's tracer, in place of delivering it.
func (em *Emulator) ReportSignal(t *proc.Task, info *tracee.Siginfo) {
	l := em.links[t]
	l.step, l.stepped = false, false
	if info.Signal() == unix.SIGCONT && l.seized {
		if !l.continued {
			l.halt()
		}
		l.continued = false
	}
	l.add(report{status: stoppedBy(info.Signal()), regs: t.Regs, info: *info, signal: true})
}

// pass has the target take sig, unless that is 0, when it leaves a stop for a signal.
func (l *link) pass(sig unix.Signal) error {
	if sig == 0 || !l.current.signal {
		return nil
	}
	if l.current.info.Signal() != sig {
		l.current.info = tracee.Siginfo{byte(sig)}
	}
	l.passed = sig
	if proc.StopSignals.Has(l.passed) && l.target.ContinuePending() {
		l.passed = 0
		return nil
	}
	l.target.AddPendingSignal(l.current.info)
	return l.target.ReleaseSignals()
}

// signalMask answers PTRACE_GETSIGMASK and PTRACE_SETSIGMASK.
func (l *link) signalMask(t *proc.Task, c *proc.Call) error {
	mask, err := l.target.Blocked()
	given, readable := t.Space.Mem.Word(linux.Addr(c.Args[3]))
	switch {
	case c.Args[2] != 8:
		return proc.Refuse(unix.EINVAL)
	case !readable:
		return proc.Refuse(unix.EFAULT)
	case err == nil && c.Args[0] == unix.PTRACE_GETSIGMASK:
		return t.AnswerWith(c, 0, c.Args[3], le.AppendUint64(nil, uint64(mask)))
	case err != nil || l.target.Block(tracee.Sigset(given)) != nil:
		return proc.Refuse(unix.ESRCH)
	}
	return proc.Answer(0)
}
