package ptrace

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// report is a stop, or an end, as the tracer sees it.
type report struct {
	status  uint32
	message uint64
	regs    linux.Regs
	info    tracee.Siginfo
	signal  bool // info is of a signal that the target has not had
	group   bool // the stop is for job control, by the signal in info
	taken   bool // by a wait
}

func stoppedBy(sig unix.Signal) uint32 { return uint32(sig)<<8 | 0x7f }

func (l *link) noteRestart() {
	if c := l.target.Interrupted; c != nil && c.Nr != unix.SYS_RESTART_SYSCALL {
		l.restarts = c.Nr
	}
}

func (l *link) add(stop report) {
	l.noteRestart()
	if stop.regs.OrigRax == tracee.NoCall {
		stop.regs.OrigRax = tracee.Ran
	}
	l.pending = append(l.pending, stop)
	_ = l.tracer.Process.Tgid.Signal(unix.SIGCHLD) // it is our tracee, so the id is still its own
	l.wakeTracer()
}

func (l *link) wakeTracer() {
	if l.tracer.Space == nil {
		return
	}
	for _, t := range l.tracer.Space.Tasks {
		// A task that has the turn may have begun to wait within the agent.
		if t.Call != nil && waitsForChild(t.Call) || t.InProgram() {
			t.Nudge()
		}
	}
}

// stop reports that the target has stopped with a signal, or for a ptrace event.
func (l *link) stop(sig unix.Signal, event uint32, message uint64) {
	stop := report{status: event<<16 | stoppedBy(sig), message: message, regs: l.target.Regs}
	le.PutUint32(stop.info[0:], uint32(sig&0x7f))
	le.PutUint32(stop.info[8:], stop.status>>8)
	l.add(stop)
}

// halt reports the stop that follows an attachment or a birth.
func (l *link) halt() {
	if l.seized {
		l.stop(unix.SIGTRAP, unix.PTRACE_EVENT_STOP, 0)
	} else {
		l.stop(unix.SIGSTOP, 0, 0)
	}
}

func (l *link) stopAtCall(entering bool) {
	l.inCall = entering
	if l.options&unix.PTRACE_O_TRACESYSGOOD != 0 {
		l.stop(unix.SIGTRAP|0x80, 0, 0)
	} else {
		l.stop(unix.SIGTRAP, 0, 0)
	}
}

// ReportEntry stops t at the entry to a call, if its tracer has asked for that, and reports whether it did.
func (em *Emulator) ReportEntry(t *proc.Task) bool {
	l := em.links[t]
	shown := l != nil && l.calls && !t.InVDSO()
	if shown {
		l.stopAtCall(true)
	}
	return shown
}

// ReportFiltered does what a seccomp filter's SECCOMP_RET_TRACE asks. It returns nil once the tracer has let the call go on.
func (em *Emulator) ReportFiltered(t *proc.Task, data uint32) error {
	l := em.links[t]
	switch {
	case !l.wants(unix.PTRACE_EVENT_SECCOMP):
		return proc.Refuse(unix.ENOSYS)
	case l.filtered:
		return nil
	}
	l.filtered, l.inCall = true, true
	l.stop(unix.SIGTRAP, unix.PTRACE_EVENT_SECCOMP, uint64(data))
	return proc.ForTracer
}

// ReportReturn tells t's tracer, if it has one, that a call has ended.
func (em *Emulator) ReportReturn(t *proc.Task) {
	l := em.links[t]
	if l == nil {
		return
	}
	l.noteRestart()
	if l.calls && l.inCall {
		l.stopAtCall(false)
	} else if l.halting {
		l.halt()
	}
	l.halting, l.filtered, l.inCall = false, false, false
}

// ReportVforkDone tells t's tracer that its child has let go of its memory.
func (em *Emulator) ReportVforkDone(t *proc.Task, child uint64) {
	if l := em.links[t]; l.wants(unix.PTRACE_EVENT_VFORK_DONE) {
		l.stop(unix.SIGTRAP, unix.PTRACE_EVENT_VFORK_DONE, child)
	}
}

// ReportExit stops t, which is about to end, for its tracer if that has asked, and reports
// whether it did. t keeps its memory, and must become Traced.
func (em *Emulator) ReportExit(t *proc.Task, status uint64) (bool, error) {
	// An exec keeps the turn until the other threads are gone.
	execs := func(other *proc.Task) bool {
		return t.IsSibling(other) && other.Call != nil && other.Call.Row.Role == linux.RoleExec
	}
	l, atPoint := em.links[t], !t.HasTurn() || t.State() == sched.InKernel && (t.Call == nil || t.Call.Arrived)
	if !l.wants(unix.PTRACE_EVENT_EXIT) || l.leaving || !atPoint || slices.ContainsFunc(t.Space.Tasks, execs) {
		return false, nil
	}
	if err := t.LoadRegs(); err != nil {
		return false, err
	}
	l.current, l.pending, l.leaving = nil, nil, true
	l.stop(unix.SIGTRAP, unix.PTRACE_EVENT_EXIT, status)
	return true, nil
}

// ReportExec tells t's tracer that t runs a new program.
func (em *Emulator) ReportExec(t *proc.Task) error {
	l := em.links[t]
	if l == nil {
		return nil
	}
	former := l.id
	l.id, l.debug, l.hits = l.tracer.IDOf(t), debugRegs{}, 0
	if l.wants(unix.PTRACE_EVENT_EXEC) {
		l.stop(unix.SIGTRAP, unix.PTRACE_EVENT_EXEC, uint64(former))
	} else if !l.seized {
		l.stop(unix.SIGTRAP, 0, 0)
	}
	em.ReportReturn(t)
	return l.restrictAgent()
}

// ReportBirth has t's tracer trace its new child too, if it has asked to.
func (em *Emulator) ReportBirth(t, child *proc.Task, flags uint64) {
	event := uint32(unix.PTRACE_EVENT_CLONE)
	if flags&unix.CLONE_VFORK != 0 {
		event = unix.PTRACE_EVENT_VFORK
	} else if flags&unix.CSIGNAL == uint64(unix.SIGCHLD) {
		event = unix.PTRACE_EVENT_FORK
	}
	if !em.links[t].wants(event) || flags&unix.CLONE_UNTRACED != 0 {
		return
	}
	l := em.newLink(em.links[t].tracer, child)
	l.seized, l.options = em.links[t].seized, em.links[t].options
	em.links[t].stop(unix.SIGTRAP, event, uint64(l.id))
	l.halt()
}

// Forget drops a task without telling its tracer, as when another thread's exec has taken its id.
func (em *Emulator) Forget(t *proc.Task) {
	em.all = proc.Without(em.all, em.links[t])
	delete(em.links, t)
	delete(em.childless, t)
}

// ReportEnd tells t's tracer of its end, and frees the tasks that it traced.
func (em *Emulator) ReportEnd(t *proc.Task, status unix.WaitStatus) error {
	if l := em.links[t]; l != nil {
		l.current, l.pending, l.ended = nil, nil, true
		if t.Tid == t.Process.Tgid && t.Process.Parent == l.tracer.Process.Pid { // the kernel tells a parent
			em.all = proc.Without(em.all, l)
			l.wakeTracer()
		} else {
			l.add(report{status: uint32(status)})
		}
	}
	delete(em.links, t)
	delete(em.childless, t)
	for _, l := range slices.Clone(em.all) {
		if l.tracer != t {
			continue
		}
		if l.options&unix.PTRACE_O_EXITKILL != 0 && !l.ended {
			l.target.Process.Kill()
		}
		if err := em.detach(l); !proc.Tolerable(err) {
			return err
		}
	}
	return nil
}
