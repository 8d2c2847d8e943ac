package ptrace

import (
	"os"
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
	call    bool // it is at the entry to a call, or the exit from one
	taken   bool // by a wait
}

// The messages of the stops at a call, from <linux/ptrace.h>.
const callEntry, callExit = 1, 2

func stoppedBy(sig unix.Signal) uint32 { return uint32(sig)<<8 | 0x7f }

func (l *link) noteRestart() {
	if c := l.target.Interrupted; c != nil && c.Nr != unix.SYS_RESTART_SYSCALL {
		l.restarts = uint32(c.Entry.OrigRax)
	}
}

func (l *link) add(stop report) {
	l.noteRestart()
	if stop.regs.OrigRax == tracee.NoCall {
		stop.regs.OrigRax = tracee.Ran
	}
	l.pending, l.halting = append(l.pending, stop), false
	l.notify()
}

func (l *link) notify() {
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

// describe returns a stop with a signal, or for a ptrace event.
func (l *link) describe(sig unix.Signal, event uint32, message uint64) report {
	stop := report{status: event<<16 | stoppedBy(sig), message: message, regs: l.target.Regs}
	stop.info = l.siginfo(sig&0x7f, stop.status>>8)
	return stop
}

// siginfo describes a signal that the target has sent itself.
func (l *link) siginfo(sig unix.Signal, code uint32) (info tracee.Siginfo) {
	for i, field := range []uint32{uint32(sig), 0, code, 0, uint32(l.id), uint32(os.Getuid())} {
		le.PutUint32(info[4*i:], field)
	}
	return info
}

func (l *link) stop(sig unix.Signal, event uint32, message uint64) {
	l.add(l.describe(sig, event, message))
}

// halt reports the stop that follows an attachment, an interrupt or a birth.
func (l *link) halt() {
	switch t := l.target; {
	case !l.seized:
		l.add(report{status: stoppedBy(unix.SIGSTOP), regs: t.Regs, info: tracee.Siginfo{byte(unix.SIGSTOP)}, signal: true})
	case t.RunsStopped && t.Process.JobStop != 0 && !t.ContinuePending():
		l.stopForJob(t.Process.JobStop)
	default:
		l.stop(unix.SIGTRAP, unix.PTRACE_EVENT_STOP, 0)
	}
}

func (l *link) callSignal() unix.Signal {
	if l.options&unix.PTRACE_O_TRACESYSGOOD != 0 {
		return unix.SIGTRAP | 0x80
	}
	return unix.SIGTRAP
}

// stopAtCall reports the entry to, or the exit from, the call that has this value of orig_rax.
func (l *link) stopAtCall(message, nr uint64) {
	stop := l.describe(l.callSignal(), 0, message)
	stop.call, stop.regs.OrigRax = true, nr
	l.add(stop)
}

// ReportEntry stops t at the entry to a call, if its tracer has asked for that, and reports whether it did.
func (em *Emulator) ReportEntry(t *proc.Task) bool {
	l := em.links[t]
	if l == nil || !l.calls || t.InVDSO() {
		return false
	}
	l.inCall, l.skips = true, l.emulates
	if l.skips {
		t.Call.Row = cancelledCall
	}
	l.stopAtCall(callEntry, t.Regs.OrigRax)
	return true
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
	nr := t.Regs.OrigRax
	if c := t.Previous; nr == tracee.NoCall && (c.Row != cancelledCall || l.skips) { // the recorder has answered it
		nr = c.Entry.OrigRax
	}
	l.endCall(nr)
}

// endCall reports the exit from a call. If the tracer has yet to end a stop within it, resume sees whether it still wants that.
func (l *link) endCall(nr uint64) {
	l.noteRestart()
	if l.inCall && (l.calls && !l.emulates || l.stopped()) {
		l.stopAtCall(callExit, nr)
	} else if l.halting {
		l.halt()
	}
	l.filtered, l.inCall, l.skips = false, false, false
}

// ReportVforkDone tells t's tracer that its child has let go of its memory.
func (em *Emulator) ReportVforkDone(t *proc.Task, child uint64) {
	if l := em.links[t]; l.wants(unix.PTRACE_EVENT_VFORK_DONE) {
		l.inCall = true
		l.stop(unix.SIGTRAP, unix.PTRACE_EVENT_VFORK_DONE, child)
	}
}

// ReportExit stops t, which is about to end, for its tracer if that has asked, and reports
// whether it did. t keeps its memory, and must become Traced.
func (em *Emulator) ReportExit(t *proc.Task, status uint64) (bool, error) {
	// An exec keeps the turn until the other threads are gone.
	l, atPoint := em.links[t], !t.HasTurn() || t.State() == sched.InKernel && (t.Call == nil || t.Call.Arrived)
	if !l.wants(unix.PTRACE_EVENT_EXIT) || l.leaving || !atPoint || t.EndedBy() != nil {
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
	former, execve := l.id, t.Space.Arch.Number(unix.SYS_EXECVE)
	l.id, l.debug, l.hits = l.tracer.IDOf(t), debugRegs{}, 0
	if l.wants(unix.PTRACE_EVENT_EXEC) {
		stop := l.describe(unix.SIGTRAP, unix.PTRACE_EVENT_EXEC, uint64(former))
		stop.regs.OrigRax, stop.regs.Rax, l.inCall = execve, proc.EntryRegs(t.Regs).Rax, true
		l.add(stop)
	}
	l.endCall(execve) // even after execveat
	if !l.wants(unix.PTRACE_EVENT_EXEC) && !l.seized {
		stop := report{status: stoppedBy(unix.SIGTRAP), regs: t.Regs, info: l.siginfo(unix.SIGTRAP, 0), signal: true}
		stop.regs.OrigRax = execve
		l.add(stop)
	}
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
	em.links[t].inCall = true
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
