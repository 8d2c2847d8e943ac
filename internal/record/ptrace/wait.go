package ptrace

import (
	"bytes"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func waitsForChild(c *proc.Call) bool { return c.Nr == unix.SYS_WAIT4 || c.Nr == unix.SYS_WAITID }

// waitOptions returns the options of wait4 or waitid, in waitid's terms.
func waitOptions(c *proc.Call) uint64 {
	if c.Nr == unix.SYS_WAIT4 {
		return c.Args[2] | unix.WEXITED
	}
	return c.Args[3]
}

// WaitsForClones reports whether c, a wait, can see children that have no exit signal.
func WaitsForClones(c *proc.Call) bool { return waitOptions(c)&(unix.WALL|unix.WCLONE) != 0 }

// awaits reports whether t's call waits for the target of l. A process group stands for any.
func awaits(t *proc.Task, c *proc.Call, l *link) bool {
	switch {
	case l.tracer.Process != t.Process || l.ended && waitOptions(c)&unix.WEXITED == 0:
		return false
	case c.Nr == unix.SYS_WAIT4:
		return tracee.Tid(c.Args[0]) <= 0 || tracee.Tid(c.Args[0]) == l.id
	case uint32(c.Args[0]) == unix.P_PIDFD:
		info, _ := t.Tid.Read("fdinfo/" + strconv.Itoa(int(int32(c.Args[1]))))
		return tracee.Field(info, "Pid") == strconv.Itoa(int(l.target.Tid))
	}
	return uint32(c.Args[0]) != unix.P_PID || tracee.Tid(c.Args[1]) == l.id
}

// PrepareWait answers wait4 or waitid with a stop of a traced task, or lets it wait until there is one.
func (em *Emulator) PrepareWait(t *proc.Task, c *proc.Call) error {
	tracing, childless := false, em.childless[t]
	delete(em.childless, t)
	for _, l := range em.all {
		if !awaits(t, c, l) {
			continue
		}
		tracing = true
		if l.current == nil && len(l.pending) > 0 {
			l.current, l.pending = &l.pending[0], l.pending[1:]
		}
		if l.current == nil || l.current.taken {
			continue
		}
		l.current.taken = waitOptions(c)&unix.WNOWAIT == 0
		if l.current.taken && l.ended {
			em.all = proc.Without(em.all, l)
		}
		return answerWait(t, c, l.id, l.current.status)
	}
	switch {
	case !tracing:
		return nil
	case childless && waitOptions(c)&unix.WNOHANG != 0:
		return answerWait(t, c, 0, 0)
	case childless:
		t.Regs.OrigRax = c.Row.Arch.Number(unix.SYS_PAUSE)
	}
	c.Then(func(*trace.Event) error {
		t.Regs.OrigRax = c.Entry.OrigRax
		if childless {
			c.Result = linux.RestartSys
			t.Regs.Rax = uint64(c.Result)
		} else if c.Result == -int64(unix.ECHILD) {
			em.childless[t] = true
			t.RepeatCall(c)
		} else if em.repeatsStop(t, c) {
			t.RepeatCall(c)
		}
		return nil
	})
	return nil
}

// repeatsStop reports whether the kernel has told t, as a parent, of a group stop that t learns of as a tracer.
func (em *Emulator) repeatsStop(t *proc.Task, c *proc.Call) bool {
	const childStopped = 5 // CLD_STOPPED
	id, stopped := uint64(c.Result), false
	if c.Nr == unix.SYS_WAIT4 {
		stopped = c.Result > 0 && bytes.Equal(t.Space.Mem.Peek(linux.Addr(c.Args[1]), 1), []byte{0x7f})
	} else if info := t.Space.Mem.Peek(linux.Addr(c.Args[2]), 20); len(info) == 20 && c.Args[3]&unix.WNOWAIT == 0 {
		id, stopped = uint64(le.Uint32(info[8+c.Row.Arch.Word():])), c.Result == 0 && le.Uint32(info[8:]) == childStopped
	}
	return stopped && slices.ContainsFunc(em.all, func(l *link) bool { return l.tracer.Process == t.Process && l.id == tracee.Tid(id) })
}

// answerWait reports the status of task id, or, if that is 0, that there is nothing to report.
func answerWait(t *proc.Task, c *proc.Call, id tracee.Tid, status uint32) error {
	result, at, usage, data := int64(id), c.Args[1], c.Args[3], le.AppendUint32(nil, status)
	if c.Nr == unix.SYS_WAITID {
		result, at, usage, data = 0, c.Args[2], c.Args[4], childInfo(c.Row.Arch, id, unix.WaitStatus(status))
	} else if id == 0 {
		return proc.Answer(0)
	}
	if usage != 0 && id != 0 {
		result = int64(t.AnswerWith(c, result, usage, make([]byte, c.Row.Out[1].Size)))
	}
	if at == 0 {
		return proc.Answer(result)
	}
	return t.AnswerWith(c, result, at, data)
}

// childInfo is the part of a siginfo_t that waitid fills in.
func childInfo(arch linux.Arch, id tracee.Tid, status unix.WaitStatus) []byte {
	const exited, killed, dumped, trapped = 1, 2, 3, 4 // CLD_*, from <signal.h>
	var info tracee.Siginfo
	size := 20 + arch.Word()
	code, detail := uint32(trapped), uint32(status>>8)
	switch {
	case id == 0:
		return info[:size]
	case status.Exited():
		code = exited
	case status.CoreDump():
		code, detail = dumped, uint32(status.Signal())
	case status.Signaled():
		code, detail = killed, uint32(status.Signal())
	}
	for i, field := range []uint32{uint32(unix.SIGCHLD), 0, code, 0, uint32(id), uint32(os.Getuid()), detail} {
		le.PutUint32(info[4*i:], field)
	}
	return new(info.Convert(linux.AMD64, arch))[:size]
}
