package record

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func (c *call) waitsForChild() bool { return c.Nr == unix.SYS_WAIT4 || c.Nr == unix.SYS_WAITID }

// waitOptions returns the options of wait4 or waitid, in waitid's terms.
func (c *call) waitOptions() uint64 {
	if c.Nr == unix.SYS_WAIT4 {
		return c.Args[2] | unix.WEXITED
	}
	return c.Args[3]
}

// awaits reports whether t's call waits for the target of w. A process group stands for any.
func (t *task) awaits(c *call, w *watch) bool {
	switch {
	case w.tracer.process != t.process || w.ended && c.waitOptions()&unix.WEXITED == 0:
		return false
	case c.Nr == unix.SYS_WAIT4:
		return tracee.Tid(c.Args[0]) <= 0 || tracee.Tid(c.Args[0]) == w.id
	case uint32(c.Args[0]) == unix.P_PIDFD:
		info, _ := t.Tid.Read("fdinfo/" + strconv.Itoa(int(int32(c.Args[1]))))
		return tracee.Field(info, "Pid") == strconv.Itoa(int(w.target.Tid))
	}
	return uint32(c.Args[0]) != unix.P_PID || tracee.Tid(c.Args[1]) == w.id
}

// prepareWait answers wait4 or waitid with a stop of a watched task, or lets it wait until there is one.
func (r *recorder) prepareWait(t *task, c *call) error {
	watching, childless := false, t.childless
	t.childless = false
	t.process.seesTwins = t.process.seesTwins || c.waitOptions()&(unix.WALL|unix.WCLONE) != 0
	for _, w := range r.watches {
		if !t.awaits(c, w) {
			continue
		}
		if watching = true; w.current == nil && len(w.pending) > 0 {
			w.current, w.pending = &w.pending[0], w.pending[1:]
		}
		if w.current == nil || w.current.taken {
			continue
		}
		if w.current.taken = c.waitOptions()&unix.WNOWAIT == 0; w.current.taken && w.ended {
			r.watches = remove(r.watches, w)
		}
		return t.answerWait(c, w.id, w.current.status)
	}
	switch {
	case !watching:
		return nil
	case childless && c.waitOptions()&unix.WNOHANG != 0:
		return t.answerWait(c, 0, 0)
	case childless:
		t.regs.OrigRax = unix.SYS_PAUSE
	}
	c.then(func(*trace.Event) error {
		if t.regs.OrigRax = uint64(c.Nr); childless {
			c.Result = linux.RestartSys
			t.regs.Rax = uint64(c.Result)
		} else if t.childless = c.Result == -int64(unix.ECHILD); t.childless {
			t.repeatCall(c)
		}
		return nil
	})
	return nil
}

// answerWait reports the status of task id, or, if that is 0, that there is nothing to report.
func (t *task) answerWait(c *call, id tracee.Tid, status uint32) error {
	const rusageSize = 144
	result, at, usage, data := int64(id), c.Args[1], c.Args[3], le.AppendUint32(nil, status)
	if c.Nr == unix.SYS_WAITID {
		result, at, usage, data = 0, c.Args[2], c.Args[4], childInfo(id, unix.WaitStatus(status))
	} else if id == 0 {
		return answer(0)
	}
	if usage != 0 && id != 0 {
		result = int64(t.answerWith(c, result, usage, make([]byte, rusageSize)))
	}
	if at == 0 {
		return answer(result)
	}
	return t.answerWith(c, result, at, data)
}

// childInfo is the part of a siginfo_t that waitid fills in.
func childInfo(id tracee.Tid, status unix.WaitStatus) []byte {
	const exited, killed, dumped, trapped = 1, 2, 3, 4 // CLD_*, from <signal.h>
	info, code, detail := make([]byte, 28), uint32(trapped), uint32(status>>8)
	switch {
	case id == 0:
		return info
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
	return info
}
