package ptrace

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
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
	arch := c.Row.Arch
	register, isDebug := debugIndex(arch, c.Args[2])
	switch {
	case request == unix.PTRACE_INTERRUPT && !l.seized:
		return proc.Refuse(unix.EIO)
	case request == unix.PTRACE_INTERRUPT:
		if err := t.Exclude(l.target.Space); err != nil {
			return err
		}
		l.interrupt()
	case request == unix.PTRACE_KILL:
		l.target.Process.Kill()
	case l.current == nil:
		return proc.Refuse(unix.ESRCH)
	case request == unix.PTRACE_GET_SYSCALL_INFO:
		info := l.current.callInfo()
		return t.AnswerWith(c, int64(len(info)), data, info[:min(uint64(len(info)), c.Args[2])])
	case request == unix.PTRACE_GETSIGMASK, request == unix.PTRACE_SETSIGMASK:
		return l.signalMask(t, c)
	case request == unix.PTRACE_POKEUSR && isDebug:
		return l.setDebug(register, data)
	case request == unix.PTRACE_PEEKUSR && isDebug:
		return t.AnswerWith(c, 0, data, arch.Append(nil, l.debug[register]))
	case request == getThreadArea:
		return l.threadArea(t, c)
	case request == unix.PTRACE_SETSIGINFO:
		if copy(l.current.info[:], t.Space.Mem.Peek(linux.Addr(data), len(l.current.info))) < len(l.current.info) {
			return proc.Refuse(unix.EFAULT)
		}
		l.current.info = l.current.info.Convert(arch, linux.AMD64)
	case request == unix.PTRACE_SETOPTIONS && data&^unix.PTRACE_O_MASK != 0:
		return proc.Refuse(unix.EINVAL)
	case request == unix.PTRACE_SETOPTIONS:
		l.options = data
	case request == unix.PTRACE_DETACH, request == unix.PTRACE_LISTEN, request == unix.PTRACE_SYSEMU, request == unix.PTRACE_SYSEMU_SINGLESTEP,
		request == unix.PTRACE_CONT, request == unix.PTRACE_SYSCALL, request == unix.PTRACE_SINGLESTEP:
		return em.release(c, l)
	case request == unix.PTRACE_POKETEXT, request == unix.PTRACE_POKEDATA, request == unix.PTRACE_POKEUSR,
		request == unix.PTRACE_SETREGS, request == unix.PTRACE_SETFPREGS, request == unix.PTRACE_SETREGSET, request == setFPXRegs && arch == linux.I386,
		request == unix.PTRACE_ARCH_PRCTL && (data == setFS || data == setGS):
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
		if l.seized && !l.current.group {
			em.warn("PTRACE_LISTEN got EIO, since reprise emulates it only in a group stop")
		}
		if !l.seized || !l.current.group {
			return proc.Refuse(unix.EIO)
		}
		l.listen = toListen
	case c.Args[3] > lastSignal:
		return proc.Refuse(unix.EIO)
	case request == unix.PTRACE_DETACH:
		then = em.detach
		_ = l.pass(sig)
	default:
		_ = l.pass(sig)
		l.emulates = request == unix.PTRACE_SYSEMU || request == unix.PTRACE_SYSEMU_SINGLESTEP
		l.step = request == unix.PTRACE_SINGLESTEP || request == unix.PTRACE_SYSEMU_SINGLESTEP
		l.stepped = l.step && !l.emulates && l.target.Call != nil
		if calls := request == unix.PTRACE_SYSCALL || l.emulates; calls != l.calls {
			l.calls = calls
			_ = l.restrictAgent()
		}
	}
	c.Then(func(*trace.Event) error { return proc.IgnoreDeath(then(l)) })
	return proc.Answer(0)
}

func (em *Emulator) attach(t *proc.Task, c *proc.Call) error {
	target, ok := em.table.Find(t, c.Args[1])
	seizes := c.Args[0] == unix.PTRACE_SEIZE
	switch pid := int(int32(c.Args[1])); {
	case pid <= 0 || !ok && unix.Kill(pid, 0) == unix.ESRCH:
		return proc.Refuse(unix.ESRCH)
	case seizes && (c.Args[2] != 0 || c.Args[3]&^unix.PTRACE_O_MASK != 0):
		return proc.Refuse(unix.EIO)
	case !ok:
		em.warn("the program tried to trace a process that is not being recorded, or is in another pid namespace; it got EPERM")
		return proc.Refuse(unix.EPERM)
	case target.Space == nil || target.Process == t.Process || em.links[target] != nil,
		target.Space.Undumpable && !t.Can(unix.CAP_SYS_PTRACE):
		return proc.Refuse(unix.EPERM)
	}
	if err := t.Exclude(target.Space); err != nil {
		return err
	}
	if err := becomeTracer(t); err != nil {
		return err
	}
	l := em.newLink(t, target)
	l.seized = seizes
	if l.seized {
		l.options = c.Args[3]
		l.recall()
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
	if l.recall() {
		return
	}
	l.listen, l.halting = notListening, t.Call != nil || l.stopped()
	if t.Call != nil {
		t.Nudge()
	}
	if l.halting {
		return
	}
	if t.State() == sched.Ready {
		t.Move(sched.Traced)
	}
	l.halt()
}

func (em *Emulator) inspect(t *proc.Task, c *proc.Call, l *link) error {
	request, addr, data := c.Args[0], c.Args[2], c.Args[3]
	arch := c.Row.Arch
	regs := l.current.general(arch)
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
		if word, ok := arch.Load(l.target.Space.Mem, linux.Addr(addr)); ok {
			value = arch.Append(nil, word)
		}
	case unix.PTRACE_PEEKUSR:
		value = make([]byte, arch.Word())
		if addr < uint64(len(regs)) {
			copy(value, regs[addr:])
		}
	case unix.PTRACE_ARCH_PRCTL:
		offset, known := baseOffsets[data]
		if !known || arch == linux.I386 {
			return proc.Refuse(unix.EINVAL)
		}
		value, data = regs[offset:][:8], addr
	case unix.PTRACE_GETREGS:
		value = regs
	case unix.PTRACE_GETFPREGS:
		value = l.current.registerSets(arch, xstate)[floatingRegs]
	case getFPXRegs:
		value = l.current.registerSets(arch, xstate)[floatingRegs386]
	case unix.PTRACE_GETSIGINFO:
		value = new(l.current.info.Convert(linux.AMD64, arch))[:]
		if l.current.group && !l.seized { // which is how such a tracer knows the stop
			return proc.Refuse(unix.EINVAL)
		}
	case unix.PTRACE_GETEVENTMSG:
		value = arch.Append(nil, l.current.message)
	case unix.PTRACE_GETREGSET:
		value = l.current.registerSets(l.current.regs.Arch(), xstate)[addr]
		iov := t.Space.Mem.Peek(linux.Addr(data), int(2*arch.Word()))
		if value == nil || uint64(len(iov)) < 2*arch.Word() {
			return proc.Refuse(unix.EINVAL)
		}
		value = value[:min(uint64(len(value)), arch.Get(iov, 1))]
		_ = t.AnswerWith(c, 0, data+arch.Word(), arch.Append(nil, uint64(len(value))))
		data = arch.Get(iov, 0)
	default:
		em.warn("ptrace request %#x, which reprise does not emulate, got EIO", request)
	}
	if value == nil {
		return proc.Refuse(unix.EIO)
	}
	return t.AnswerWith(c, 0, data, value)
}

// callInfo returns a struct ptrace_syscall_info, as far as it is in use.
func (r *report) callInfo() []byte {
	op, details := uint32(unix.PTRACE_SYSCALL_INFO_NONE), []byte(nil)
	entry, _ := binary.Append(le.AppendUint64(nil, r.regs.Number()), le, r.regs.RawArgs())
	switch marked := r.call && r.status == stoppedBy(unix.SIGTRAP|0x80); {
	case marked && r.message == callEntry:
		op, details = unix.PTRACE_SYSCALL_INFO_ENTRY, entry
	case marked:
		op, details = unix.PTRACE_SYSCALL_INFO_EXIT, append(le.AppendUint64(nil, r.regs.Rax), 0)
		if linux.Failed(int64(r.regs.Rax)) {
			details[8] = 1
		}
	case r.status>>16 == unix.PTRACE_EVENT_SECCOMP:
		op, details = unix.PTRACE_SYSCALL_INFO_SECCOMP, le.AppendUint32(entry, uint32(r.message))
	}
	info := le.AppendUint32(le.AppendUint32(nil, op), r.arch().Audit())
	return append(le.AppendUint64(le.AppendUint64(info, r.regs.Rip), r.regs.Rsp), details...)
}
