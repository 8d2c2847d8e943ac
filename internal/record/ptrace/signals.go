package ptrace

import (
	"golang.org/x/sys/unix"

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
	return l.send()
}

// send has the target take the signal of its present stop.
func (l *link) send() error {
	l.passed = l.current.info.Signal()
	if proc.StopSignals.Has(l.passed) && l.target.ContinuePending() {
		l.passed = 0
		return nil
	}
	l.target.AddPendingSignal(l.current.info)
	return l.target.ReleaseSignals()
}

// reportJobStop stands in for pass if sig would stop the target. The real stop waits
// until the tracer lets it last, since nothing but SIGCONT could end that.
func (l *link) reportJobStop(sig unix.Signal) bool {
	if !l.current.signal || sig == 0 || !proc.StopSignals.Has(sig) || l.target.ContinuePending() {
		return false
	}
	if caught, ignored, _ := l.target.Handlers(); (caught | ignored).Has(sig) {
		return false
	}
	stop := report{status: stoppedBy(sig), regs: l.current.regs, info: tracee.Siginfo{byte(sig)}, group: true}
	if l.seized {
		stop.status |= unix.PTRACE_EVENT_STOP << 16
	}
	l.add(stop)
	return true
}
