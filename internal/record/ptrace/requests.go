package ptrace

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// preparePtrace answers the requests by which one task traces another.
func (em *Emulator) preparePtrace(t *proc.Task, c *proc.Call) error {
	request, data := c.Args[0], c.Args[3]
	switch request {
	case unix.PTRACE_TRACEME:
		parent := em.table.Tasks[t.Creator]
		if parent == nil || parent.Space == nil || parent.Process == t.Process || em.links[t] != nil || becomeTracer(parent) != nil {
			return proc.Refuse(unix.EPERM)
		}
		em.newLink(parent, t)
		return proc.Answer(0)
	case unix.PTRACE_ATTACH, unix.PTRACE_SEIZE:
		return em.attach(t, c)
	}
	i := slices.IndexFunc(em.all, func(l *link) bool { return l.tracer == t && l.id == tracee.Tid(c.Args[1]) })
	if i < 0 || em.all[i].target.Space == nil {
		return proc.Refuse(unix.ESRCH)
	}
	l := em.all[i]
	register, isDebug := debugIndex(c.Args[2])
	switch {
	case request == unix.PTRACE_INTERRUPT:
		if err := t.Exclude(l.target.Space); err != nil {
			return err
		}
		l.interrupt()
	case request == unix.PTRACE_KILL:
		l.target.Process.Kill()
	case l.current == nil:
		return proc.Refuse(unix.ESRCH)
	case request == unix.PTRACE_GET_SYSCALL_INFO: // as before Linux 5.3
		return proc.Refuse(unix.EIO)
	case request == unix.PTRACE_POKEUSR && isDebug:
		return l.setDebug(register, data)
	case request == unix.PTRACE_PEEKUSR && isDebug:
		return t.AnswerWith(c, 0, data, le.AppendUint64(nil, l.debug[register]))
	case request == unix.PTRACE_SETSIGINFO:
		if copy(l.current.info[:], t.Space.Mem.Peek(linux.Addr(data), len(l.current.info))) < len(l.current.info) {
			return proc.Refuse(unix.EFAULT)
		}
	case request == unix.PTRACE_SETOPTIONS:
		l.options = data
	case request == unix.PTRACE_DETACH, request == unix.PTRACE_LISTEN,
		request == unix.PTRACE_CONT, request == unix.PTRACE_SYSCALL, request == unix.PTRACE_SINGLESTEP:
		return em.release(c, l)
	case request == unix.PTRACE_POKETEXT, request == unix.PTRACE_POKEDATA, request == unix.PTRACE_POKEUSR,
		request == unix.PTRACE_SETREGS, request == unix.PTRACE_SETFPREGS, request == unix.PTRACE_SETREGSET:
		return em.alter(t, c, l)
	default:
		return em.inspect(t, c, l)
	}
	return proc.Answer(0)
}

// release answers the requests that end a stop. Their errors are deaths, which show up as stops.
func (em *Emulator) release(c *proc.Call, l *link) error {
	const lastSignal = 64
	request, sig, then := c.Args[0], unix.Signal(c.Args[3]), (*link).resume
	switch {
	case request == unix.PTRACE_LISTEN:
		if !l.seized || !l.current.group {
			return proc.Refuse(unix.EIO)
		}
		l.listening = true
		_ = l.send()
	case c.Args[3] > lastSignal:
		return proc.Refuse(unix.EIO)
	case request == unix.PTRACE_DETACH:
		then = em.detach
		if l.current.group {
			_ = l.send()
		}
		_ = l.pass(sig)
	default:
		if !l.reportJobStop(sig) {
			_ = l.pass(sig)
		}
		l.step = request == unix.PTRACE_SINGLESTEP
		l.stepped = l.step && l.target.Call != nil
		if calls := request == unix.PTRACE_SYSCALL; calls != l.calls {
			l.calls = calls
			_ = l.restrictAgent()
		}
	}
	c.Then(func(*trace.Event) error { return proc.IgnoreDeath(then(l)) })
	return proc.Answer(0)
}

func (em *Emulator) attach(t *proc.Task, c *proc.Call) error {
	target, ok := em.table.Find(t, c.Args[1])
	if !ok || target.Space == nil || target.Process == t.Process || em.links[target] != nil {
		return proc.Refuse(unix.EPERM)
	}
	if err := t.Exclude(target.Space); err != nil {
		return err
	}
	if err := becomeTracer(t); err != nil {
		return err
	}
	l := em.newLink(t, target)
	l.seized = c.Args[0] == unix.PTRACE_SEIZE
	if l.seized {
		l.options = c.Args[3]
	} else {
		l.interrupt()
	}
	return proc.Answer(0)
}

func becomeTracer(t *proc.Task) error {
	return t.Space.Agent.Decline(func(nr uint32) bool { return nr == unix.SYS_WAIT4 })
}

// interrupt stops a target that is in its tracer's domain, and so does not have the turn.
func (l *link) interrupt() {
	t := l.target
	if l.stopped() {
		return
	}
	l.halting = t.Call != nil
	if l.halting {
		t.Nudge()
		return
	}
	if t.State() == sched.Ready {
		t.Move(sched.Traced)
	}
	l.halt()
}

func (em *Emulator) inspect(t *proc.Task, c *proc.Call, l *link) error {
	request, addr, data := c.Args[0], c.Args[2], c.Args[3]
	regs, _ := binary.Append(nil, le, &l.current.regs)
	// A target in a job control stop keeps these from us.
	xstate, err := l.target.Xstate()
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
		if word, ok := l.target.Space.Mem.Word(linux.Addr(addr)); ok {
			value = le.AppendUint64(nil, word)
		}
	case unix.PTRACE_PEEKUSR:
		value = make([]byte, 8)
		if addr < uint64(len(regs)) {
			copy(value, regs[addr:])
		}
	case unix.PTRACE_GETREGS:
		value = regs
	case unix.PTRACE_GETFPREGS:
		value = xstate[:fxsaveSize]
	case unix.PTRACE_GETSIGINFO:
		value = l.current.info[:]
		if l.current.group && !l.seized { // which is how such a tracer knows the stop
			return proc.Refuse(unix.EINVAL)
		}
	case unix.PTRACE_GETEVENTMSG:
		value = le.AppendUint64(nil, l.current.message)
	case unix.PTRACE_GETREGSET:
		value = map[uint64][]byte{generalRegs: regs, floatingRegs: xstate[:fxsaveSize], unix.NT_X86_XSTATE: xstate}[addr]
		iov := t.Space.Mem.Peek(linux.Addr(data), outputs.IovecSize)
		if value == nil || len(iov) < outputs.IovecSize {
			return proc.Refuse(unix.EINVAL)
		}
		value = value[:min(uint64(len(value)), le.Uint64(iov[8:]))]
		_ = t.AnswerWith(c, 0, data+8, le.AppendUint64(nil, uint64(len(value))))
		data = le.Uint64(iov)
	default:
		em.warn("ptrace request %#x, which reprise does not emulate, got EIO", request)
	}
	if value == nil {
		return proc.Refuse(unix.EIO)
	}
	return t.AnswerWith(c, 0, data, value)
}
