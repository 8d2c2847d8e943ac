package record

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// watch is one task's ptrace of another, which we emulate since a task has only one real tracer.
// The watched task is denied the turn until its tracer has seen its stops.
type watch struct {
	tracer, target *task
	id             tracee.Tid // of the target, to the tracer
	seized         bool
	options        uint64
	calls          bool        // it was resumed by PTRACE_SYSCALL
	inCall         bool        // the tracer has seen the entry to its call
	runnable       bool        // it would be waiting for the turn
	step, stepped  bool        // it is to run one instruction; it has begun to
	passed         unix.Signal // on its way, with the tracer's consent
	listening      bool        // it was left in a job control stop, whose end is to be reported
	leaving        bool        // it is held at its exit
	restarts       uint32      // the call that restart_syscall would go on with, if that is known
	ended          bool
	halting        bool // it is to stop when its call returns
	filtered       bool // a seccomp filter has had it stop before this call
	debug          debugRegs
	hits           uint64 // bits of DR6 that are to be reported

	current *report // until the tracer resumes it
	pending []report
}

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

func (w *watch) wants(event uint32) bool { return w != nil && w.options&(1<<event) != 0 }

func (t *task) frozen() bool {
	return t.watch != nil && (t.watch.current != nil || len(t.watch.pending) > 0)
}

func (t *task) showsCalls() bool { return t.watch != nil && t.watch.calls }

func (r *recorder) newWatch(tracer, target *task) *watch {
	target.watch = &watch{tracer: tracer, target: target, id: tracer.idOf(target)}
	r.watches = append(r.watches, target.watch)
	return target.watch
}

func (w *watch) noteRestart() {
	if c := w.target.interrupted; c != nil && c.Nr != unix.SYS_RESTART_SYSCALL {
		w.restarts = c.Nr
	}
}

func (w *watch) add(stop report) {
	w.noteRestart()
	if stop.regs.OrigRax == tracee.NoCall {
		stop.regs.OrigRax = tracee.Ran
	}
	w.pending = append(w.pending, stop)
	_ = unix.Kill(int(w.tracer.process.pid), unix.SIGCHLD) // it is our tracee, so the id is still its own
	w.wakeTracer()
}

func (w *watch) wakeTracer() {
	if w.tracer.space == nil {
		return
	}
	for _, t := range w.tracer.space.tasks {
		// A task that has the turn may have begun to wait within the agent.
		if t.call != nil && t.call.waitsForChild() || t.mode == inProgram {
			t.nudge()
		}
	}
}

// stop reports that the target has stopped with a signal, or for a ptrace event.
func (w *watch) stop(sig unix.Signal, event uint32, message uint64) {
	stop := report{status: event<<16 | stoppedBy(sig), message: message, regs: w.target.regs}
	le.PutUint32(stop.info[0:], uint32(sig&0x7f))
	le.PutUint32(stop.info[8:], stop.status>>8)
	w.add(stop)
}

// halt reports the stop that follows an attachment or a birth.
func (w *watch) halt() {
	if w.seized {
		w.stop(unix.SIGTRAP, unix.PTRACE_EVENT_STOP, 0)
	} else {
		w.stop(unix.SIGSTOP, 0, 0)
	}
}

func (w *watch) stopAtCall(entering bool) {
	if w.inCall = entering; w.options&unix.PTRACE_O_TRACESYSGOOD != 0 {
		w.stop(unix.SIGTRAP|0x80, 0, 0)
	} else {
		w.stop(unix.SIGTRAP, 0, 0)
	}
}

func (t *task) reportReturn() {
	w := t.watch
	if w == nil {
		return
	}
	if w.noteRestart(); w.calls && w.inCall {
		w.stopAtCall(false)
	} else if w.halting {
		w.halt()
	}
	w.halting, w.filtered, w.inCall = false, false, false
}

// intercepts reports whether t's tracer has yet to let a signal through.
func (t *task) intercepts(sig unix.Signal) bool {
	w := t.watch
	if w == nil {
		return false
	}
	passed := w.passed == sig
	if passed {
		w.passed = 0
	}
	return !passed
}

// reportSignal hands a signal to t's tracer, in place of delivering it.
func (t *task) reportSignal(info *tracee.Siginfo) {
	t.watch.step, t.watch.stepped = false, false
	t.watch.add(report{status: stoppedBy(info.Signal()), regs: t.regs, info: *info, signal: true})
}

// pass has the target take sig, unless that is 0, when it leaves a stop for a signal.
func (w *watch) pass(sig unix.Signal) error {
	if sig == 0 || !w.current.signal {
		return nil
	}
	if w.current.info.Signal() != sig {
		w.current.info = tracee.Siginfo{byte(sig)}
	}
	return w.send()
}

// send has the target take the signal of its present stop.
func (w *watch) send() error {
	if w.passed = w.current.info.Signal(); stopping.Has(w.passed) && w.target.continuePending() {
		w.passed = 0
		return nil
	}
	w.target.held = append(w.target.held, w.current.info)
	return w.target.releaseSignals()
}

// reportJobStop stands in for pass if sig would stop the target. The real stop waits
// until the tracer lets it last, since nothing but SIGCONT could end that.
func (w *watch) reportJobStop(sig unix.Signal) bool {
	if !w.current.signal || sig == 0 || !stopping.Has(sig) || w.target.continuePending() {
		return false
	}
	if caught, ignored, _ := w.target.Handlers(); (caught | ignored).Has(sig) {
		return false
	}
	stop := report{status: stoppedBy(sig), regs: w.current.regs, info: tracee.Siginfo{byte(sig)}, group: true}
	if w.seized {
		stop.status |= unix.PTRACE_EVENT_STOP << 16
	}
	w.add(stop)
	return true
}

// reportFiltered stops t for its tracer, as a seccomp filter has asked, before its call is made.
func (r *recorder) reportFiltered(t *task, data uint32) error {
	t.watch.filtered, t.watch.inCall = true, true
	t.watch.stop(unix.SIGTRAP, unix.PTRACE_EVENT_SECCOMP, uint64(data))
	if err := r.putOff(t); err != nil {
		return err
	}
	if err := r.enqueue(t); err != nil {
		return err
	}
	return later{}
}

// showsExit reports whether t, which is about to end, is to stop for its tracer first.
func (t *task) showsExit() bool {
	// An exec keeps the turn until the other threads are gone.
	execs := func(other *task) bool {
		return t.isSibling(other) && other.call != nil && other.call.row.Role == linux.RoleExec
	}
	atPoint := !t.hasTurn() || t.mode == inKernel && (t.call == nil || t.call.arrived)
	return t.watch.wants(unix.PTRACE_EVENT_EXIT) && !t.watch.leaving && atPoint && !slices.ContainsFunc(t.space.tasks, execs)
}

// reportExit holds t at its exit, with its memory, until its tracer resumes it.
func (r *recorder) reportExit(t *task, status uint64) error {
	w, d := t.watch, t.space.domain
	if err := t.Regs(&t.regs); err != nil {
		return err
	}
	w.current, w.pending, w.leaving, w.runnable = nil, nil, true, true
	w.stop(unix.SIGTRAP, unix.PTRACE_EVENT_EXIT, status)
	r.yield(t)
	d.queue = remove(d.queue, t)
	if err := r.releaseStreams(t); !tolerable(err) {
		return err
	}
	return r.schedule(d)
}

func (t *task) reportExec() {
	w := t.watch
	if w == nil {
		return
	}
	former := w.id
	w.debug, w.hits = debugRegs{}, 0
	if w.id = w.tracer.idOf(t); w.wants(unix.PTRACE_EVENT_EXEC) {
		w.stop(unix.SIGTRAP, unix.PTRACE_EVENT_EXEC, uint64(former))
	} else if !w.seized {
		w.stop(unix.SIGTRAP, 0, 0)
	}
	t.reportReturn()
}

func (r *recorder) reportBirth(t, child *task, flags uint64) {
	event := uint32(unix.PTRACE_EVENT_CLONE)
	if flags&unix.CLONE_VFORK != 0 {
		event = unix.PTRACE_EVENT_VFORK
	} else if flags&unix.CSIGNAL == uint64(unix.SIGCHLD) {
		event = unix.PTRACE_EVENT_FORK
	}
	if !t.watch.wants(event) || flags&unix.CLONE_UNTRACED != 0 {
		return
	}
	w := r.newWatch(t.watch.tracer, child)
	w.seized, w.options = t.watch.seized, t.watch.options
	t.watch.stop(unix.SIGTRAP, event, uint64(w.id))
	w.halt()
}

// reportEnd tells t's tracer of its end, and frees the tasks that it traced.
func (r *recorder) reportEnd(t *task, status unix.WaitStatus) error {
	if w := t.watch; w != nil {
		w.current, w.pending, w.ended = nil, nil, true
		if t.Tid == t.process.pid && t.process.Parent == w.tracer.process.Pid { // the kernel tells a parent
			r.watches = remove(r.watches, w)
			w.wakeTracer()
		} else {
			w.add(report{status: uint32(status)})
		}
	}
	for _, w := range slices.Clone(r.watches) {
		if w.tracer != t {
			continue
		}
		if w.options&unix.PTRACE_O_EXITKILL != 0 && !w.ended {
			_ = unix.Kill(int(w.target.process.pid), unix.SIGKILL) // it is our tracee, so the id is still its own
		}
		if err := r.detach(w); !tolerable(err) {
			return err
		}
	}
	return nil
}

func (r *recorder) detach(w *watch) error {
	r.watches, w.target.watch = remove(r.watches, w), nil
	return r.thaw(w)
}

func (r *recorder) thaw(w *watch) error {
	if w.current = nil; !w.runnable || w.target.space == nil {
		return nil
	}
	if w.runnable = false; w.leaving && !w.target.frozen() {
		w.target.parked = tracee.Stop{Tid: w.target.Tid, Kind: tracee.Exiting}
	}
	return r.enqueue(w.target)
}
