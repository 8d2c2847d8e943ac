// Package ptrace emulates ptrace for programs that trace each other, since a task can have only one real
// tracer, and that is the recorder. A target is denied the turn until its tracer has seen its stops.
package ptrace

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var le = binary.LittleEndian

// Emulator holds the links between tracers and their targets.
type Emulator struct {
	table   *proc.Table
	journal *journal.Journal
	warn    func(format string, args ...any)

	all       []*link              // including those whose target has ended, until that is reported
	links     map[*proc.Task]*link // by target
	childless map[*proc.Task]bool  // tracers whose last wait found no real child
}

// link is one task's tracing of another.
type link struct {
	tracer, target *proc.Task
	id             tracee.Tid // of the target, to the tracer
	seized         bool
	options        uint64
	calls          bool        // the target was resumed by PTRACE_SYSCALL
	emulates       bool        // or rather by PTRACE_SYSEMU
	inCall         bool        // the tracer has seen a stop within its call
	skips          bool        // that call is not to be made, whatever the tracer does
	step, stepped  bool        // it is to run one instruction; it has begun to
	passed         unix.Signal // on its way, with the tracer's consent
	listen         listenState
	continued      bool   // the end of its group stop has been reported, and its SIGCONT has not
	leaving        bool   // it is stopped at its exit
	restarts       uint32 // the call that restart_syscall would go on with, if that is known
	ended          bool
	halting        bool // it is to stop when its call returns, or its present stop ends
	filtered       bool // a seccomp filter has had it stop before this call
	debug          debugRegs
	hits           uint64 // bits of DR6 that are to be reported

	current *report // until the tracer resumes it
	pending []report
}

// New returns an emulator with no links.
func New(table *proc.Table, j *journal.Journal, warn func(string, ...any)) *Emulator {
	return &Emulator{table: table, journal: j, warn: warn, links: map[*proc.Task]*link{}, childless: map[*proc.Task]bool{}}
}

// Roles answers ptrace itself. The recorder gives the waits to PrepareWait.
func (em *Emulator) Roles() proc.Roles { return proc.Roles{linux.RolePtrace: em.preparePtrace} }

// InUse reports whether any task traces another.
func (em *Emulator) InUse() bool { return len(em.links) > 0 }

// IsTarget reports whether another task traces t.
func (em *Emulator) IsTarget(t *proc.Task) bool { return em.links[t] != nil }

// Halts reports whether t's tracer has interrupted its call, and waits for it to stop.
func (em *Emulator) Halts(t *proc.Task) bool { return em.links[t] != nil && em.links[t].halting }

// Detains reports whether t must not run, as its tracer has yet to see or to end a stop.
func (em *Emulator) Detains(t *proc.Task) bool { return em.links[t].stopped() }

func (l *link) stopped() bool { return l != nil && (l.current != nil || len(l.pending) > 0) }

func (l *link) wants(event uint32) bool { return l != nil && l.options&(1<<event) != 0 }

// restrictAgent has the agent leave every call to the recorder, if the tracer is to see them or watches memory.
func (l *link) restrictAgent() error {
	if !l.calls && !l.armed() {
		return nil
	}
	return l.target.Space.Agent.Decline(func(uint32) bool { return true })
}

func (em *Emulator) newLink(tracer, target *proc.Task) *link {
	l := &link{tracer: tracer, target: target, id: tracer.IDOf(target)}
	em.links[target], em.all = l, append(em.all, l)
	return l
}

func (em *Emulator) detach(l *link) error {
	em.all = proc.Without(em.all, l)
	delete(em.links, l.target)
	l.pending = nil
	l.rejoinStop()
	return l.resume()
}

// resume ends the present stop, and lets the target wait for the turn unless there is another.
func (l *link) resume() error {
	l.current = nil
	if len(l.pending) > 0 && l.pending[0].message == callExit && l.pending[0].call {
		if l.calls && !l.emulates {
			l.pending[0].status = stoppedBy(l.callSignal())
		} else {
			l.pending = l.pending[1:]
		}
	}
	if len(l.pending) > 0 {
		l.notify()
	}
	t := l.target
	if t.State() != sched.Traced || l.stopped() {
		return nil
	}
	if l.leaving {
		t.PendingStop = tracee.Stop{Tid: t.Tid, Kind: tracee.Exiting}
	}
	t.Move(sched.Ready)
	return t.Space.Domain.Schedule()
}
