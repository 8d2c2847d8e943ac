package ptrace

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
)

// A target's group stop is a real one, so its other threads and its parent see it as they would
// natively. The recorder holds the target in that stop, and runs it or listens as the tracer says.

// listenState follows PTRACE_LISTEN.
type listenState uint8

const (
	notListening listenState = iota
	toListen                 // the target has yet to be put back in its group stop
	listening                // it waits there for SIGCONT
	recalled                 // it has been interrupted there, so that the stop is reported again
)

// ReportGroupStop tells t's tracer that job control has stopped t at a point. If it reports true, t must become Traced.
func (em *Emulator) ReportGroupStop(t *proc.Task, sig unix.Signal) bool {
	l := em.links[t]
	if l == nil || l.listen == listening {
		return false
	}
	attached := l.listen == recalled && !l.seized
	l.listen, l.continued, t.RunsStopped = notListening, false, true
	l.stopForJob(sig)
	if attached {
		l.halt()
	}
	return true
}

func (l *link) stopForJob(sig unix.Signal) {
	event := uint32(0)
	if l.seized {
		event = unix.PTRACE_EVENT_STOP
	}
	stop := l.describe(sig, event, 0)
	stop.group = true
	l.add(stop)
}

// recall has a target that waits for SIGCONT stop again, and reports whether it is such a one.
func (l *link) recall() bool {
	if l.target.State() != sched.JobStopped {
		return false
	}
	l.listen = recalled
	_ = l.target.Interrupt() // a death shows up as a stop
	return true
}

// rejoinStop sends a target that is about to run back to its process's group stop, if that lasts.
func (l *link) rejoinStop() {
	if t := l.target; t.RunsStopped && !l.ended {
		t.RunsStopped = false
		_ = t.Interrupt() // a death shows up as a stop
	}
}
