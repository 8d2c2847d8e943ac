package record

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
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
	ended          bool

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
}

func (t *task) frozen() bool {
	return t.watch != nil && (t.watch.current != nil || len(t.watch.pending) > 0)
}

func (t *task) showsCalls() bool { return t.watch != nil && t.watch.calls }

func (r *recorder) newWatch(tracer, target *task) *watch {
	target.watch = &watch{tracer: tracer, target: target, id: tracer.idOf(target)}
	r.watches = append(r.watches, target.watch)
	return target.watch
}

func (w *watch) add(stop report) {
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
		if t.call != nil && t.call.Nr == unix.SYS_WAIT4 || t.mode == inProgram {
			t.nudge()
		}
	}
}

// stop reports that the target has stopped with a signal, or for a ptrace event.
func (w *watch) stop(sig unix.Signal, event uint32, message uint64) {
	stop := report{status: event<<16 | uint32(sig)<<8 | 0x7f, message: message, regs: w.target.regs}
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
	if t.showsCalls() && t.watch.inCall {
		t.watch.stopAtCall(false)
	}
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
	t.watch.add(report{status: uint32(info.Signal())<<8 | 0x7f, regs: t.regs, info: *info, signal: true})
}

// pass has the target take sig, unless that is 0, when it leaves a stop for a signal.
func (w *watch) pass(sig unix.Signal) error {
	if sig == 0 || w.current == nil || !w.current.signal {
		return nil
	}
	info := w.current.info
	if w.passed = sig; info.Signal() != sig {
		info = tracee.Siginfo{byte(sig)}
	}
	w.target.held = append(w.target.held, info)
	return w.target.releaseSignals()
}

func (t *task) reportExec() {
	w := t.watch
	if w == nil {
		return
	}
	former := w.id
	if w.id = w.tracer.idOf(t); w.options&unix.PTRACE_O_TRACEEXEC != 0 {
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
	if t.watch == nil || t.watch.options&(1<<event) == 0 || flags&unix.CLONE_UNTRACED != 0 {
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
	w.runnable = false
	return r.enqueue(w.target)
}

// prepareWait answers wait4 with a stop of a watched task, or lets it wait until there is one.
func (r *recorder) prepareWait(t *task, c *call) error {
	pid, watching, childless := tracee.Tid(c.Args[0]), false, t.childless
	t.childless = false
	for _, w := range r.watches {
		if w.tracer.process != t.process || pid > 0 && pid != w.id {
			continue
		}
		if watching = true; w.current != nil || len(w.pending) == 0 {
			continue
		}
		w.current, w.pending = &w.pending[0], w.pending[1:]
		if w.ended {
			r.watches = remove(r.watches, w)
		}
		if c.Args[1] == 0 {
			return answer(w.id)
		}
		return t.answerWith(c, int64(w.id), c.Args[1], le.AppendUint32(nil, w.current.status))
	}
	switch {
	case !watching:
		return nil
	case childless && c.Args[2]&unix.WNOHANG != 0:
		return answer(0)
	case childless:
		t.regs.OrigRax = unix.SYS_PAUSE
	}
	c.then(func(*trace.Event) error {
		if t.regs.OrigRax = unix.SYS_WAIT4; childless {
			c.Result = linux.RestartSys
			t.regs.Rax = uint64(c.Result)
		} else if t.childless = c.Result == -int64(unix.ECHILD); t.childless {
			t.repeatCall(c)
		}
		return nil
	})
	return nil
}
