package record

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// preparePtrace answers the requests by which one task traces another.
func (r *recorder) preparePtrace(t *task, c *call) error {
	request, data := c.Args[0], c.Args[3]
	switch request {
	case unix.PTRACE_TRACEME:
		parent := r.tasks[t.creator]
		if parent == nil || parent.space == nil || parent.process == t.process || t.watch != nil || parent.becomeTracer() != nil {
			return refusal(unix.EPERM)
		}
		r.newWatch(parent, t)
		return answer(0)
	case unix.PTRACE_ATTACH, unix.PTRACE_SEIZE:
		return r.attach(t, c)
	}
	i := slices.IndexFunc(r.watches, func(w *watch) bool { return w.tracer == t && w.id == tracee.Tid(c.Args[1]) })
	if i < 0 || r.watches[i].target.space == nil {
		return refusal(unix.ESRCH)
	}
	w := r.watches[i]
	register, isDebug := debugIndex(c.Args[2])
	switch {
	case request == unix.PTRACE_INTERRUPT:
		if err := r.exclude(t, []view{{space: w.target.space}}); err != nil {
			return err
		}
		w.interrupt()
	case request == unix.PTRACE_KILL:
		_ = unix.Kill(int(w.target.process.pid), unix.SIGKILL) // it is our tracee, so the id is still its own
	case w.current == nil:
		return refusal(unix.ESRCH)
	case request == unix.PTRACE_GET_SYSCALL_INFO: // as before Linux 5.3
		return refusal(unix.EIO)
	case request == unix.PTRACE_POKEUSR && isDebug:
		return w.setDebug(register, data)
	case request == unix.PTRACE_PEEKUSR && isDebug:
		return t.answerWith(c, 0, data, le.AppendUint64(nil, w.debug[register]))
	case request == unix.PTRACE_SETSIGINFO:
		if copy(w.current.info[:], t.space.mem.Peek(linux.Addr(data), len(w.current.info))) < len(w.current.info) {
			return refusal(unix.EFAULT)
		}
	case request == unix.PTRACE_SETOPTIONS:
		w.options = data
	case request == unix.PTRACE_DETACH, request == unix.PTRACE_LISTEN,
		request == unix.PTRACE_CONT, request == unix.PTRACE_SYSCALL, request == unix.PTRACE_SINGLESTEP:
		return r.release(c, w)
	case request == unix.PTRACE_POKETEXT, request == unix.PTRACE_POKEDATA, request == unix.PTRACE_POKEUSR,
		request == unix.PTRACE_SETREGS, request == unix.PTRACE_SETFPREGS, request == unix.PTRACE_SETREGSET:
		return r.alter(t, c, w)
	default:
		return r.inspect(t, c, w)
	}
	return answer(0)
}

// release answers the requests that end a stop. Their errors are deaths, which show up as stops.
func (r *recorder) release(c *call, w *watch) error {
	const lastSignal = 64
	request, sig, then := c.Args[0], unix.Signal(c.Args[3]), r.thaw
	switch {
	case request == unix.PTRACE_LISTEN:
		if !w.seized || !w.current.group {
			return refusal(unix.EIO)
		}
		w.listening = true
		_ = w.send()
	case c.Args[3] > lastSignal:
		return refusal(unix.EIO)
	case request == unix.PTRACE_DETACH:
		if then = r.detach; w.current.group {
			_ = w.send()
		}
		_ = w.pass(sig)
	default:
		if !w.reportJobStop(sig) {
			_ = w.pass(sig)
		}
		w.step = request == unix.PTRACE_SINGLESTEP
		w.stepped = w.step && w.target.call != nil
		if calls := request == unix.PTRACE_SYSCALL; calls != w.calls {
			w.calls = calls
			_ = w.target.narrowAgent()
		}
	}
	c.then(func(*trace.Event) error { return survivable(then(w)) })
	return answer(0)
}

// survivable hides another task's death from a caller that would take it for its own.
func survivable(err error) error {
	if tolerable(err) {
		return nil
	}
	return err
}

func (r *recorder) attach(t *task, c *call) error {
	target, ok := r.known(t, c.Args[1])
	if !ok || target.space == nil || target.process == t.process || target.watch != nil {
		return refusal(unix.EPERM)
	}
	if err := r.exclude(t, []view{{space: target.space}}); err != nil {
		return err
	}
	if err := t.becomeTracer(); err != nil {
		return err
	}
	w := r.newWatch(t, target)
	if w.seized = c.Args[0] == unix.PTRACE_SEIZE; w.seized {
		w.options = c.Args[3]
	} else {
		w.interrupt()
	}
	return answer(0)
}

func (t *task) becomeTracer() error {
	return t.space.agent.Decline(func(nr uint32) bool { return nr == unix.SYS_WAIT4 })
}

// interrupt stops a target that is in its tracer's domain, and so does not have the turn.
func (w *watch) interrupt() {
	t, d := w.target, w.target.space.domain
	if t.frozen() {
		return
	}
	if w.halting = t.call != nil; w.halting {
		t.nudge()
		return
	}
	w.runnable, d.queue = slices.Contains(d.queue, t), remove(d.queue, t)
	w.halt()
}

func (r *recorder) inspect(t *task, c *call, w *watch) error {
	request, addr, data := c.Args[0], c.Args[2], c.Args[3]
	regs, _ := binary.Append(nil, le, &w.current.regs)
	// A target in a job control stop keeps these from us.
	xstate, err := w.target.Xstate()
	if err != nil {
		if xstate, err = t.Xstate(); err != nil {
			return err
		}
		clear(xstate[32:416]) // the x87 and SSE registers
		clear(xstate[fxsaveSize:])
	}
	var value []byte
	switch request {
	case unix.PTRACE_PEEKTEXT, unix.PTRACE_PEEKDATA:
		if word, ok := w.target.space.mem.Word(linux.Addr(addr)); ok {
			value = le.AppendUint64(nil, word)
		}
	case unix.PTRACE_PEEKUSR:
		if value = make([]byte, 8); addr < uint64(len(regs)) {
			copy(value, regs[addr:])
		}
	case unix.PTRACE_GETREGS:
		value = regs
	case unix.PTRACE_GETFPREGS:
		value = xstate[:fxsaveSize]
	case unix.PTRACE_GETSIGINFO:
		if value = w.current.info[:]; w.current.group && !w.seized { // which is how such a tracer knows the stop
			return refusal(unix.EINVAL)
		}
	case unix.PTRACE_GETEVENTMSG:
		value = le.AppendUint64(nil, w.current.message)
	case unix.PTRACE_GETREGSET:
		value = map[uint64][]byte{generalRegs: regs, floatingRegs: xstate[:fxsaveSize], unix.NT_X86_XSTATE: xstate}[addr]
		iov := t.space.mem.Peek(linux.Addr(data), iovecSize)
		if value == nil || len(iov) < iovecSize {
			return refusal(unix.EINVAL)
		}
		value = value[:min(uint64(len(value)), le.Uint64(iov[8:]))]
		_ = t.answerWith(c, 0, data+8, le.AppendUint64(nil, uint64(len(value))))
		data = le.Uint64(iov)
	default:
		r.warnOnce("ptrace request %#x, which reprise does not emulate, got EIO", request)
	}
	if value == nil {
		return refusal(unix.EIO)
	}
	return t.answerWith(c, 0, data, value)
}
