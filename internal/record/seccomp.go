package record

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// sandbox is a task's own seccomp state. We enforce it, because in the kernel
// it would hide calls from us and forbid those that we make.
type sandbox struct {
	filters []linux.Filter // shared between tasks, so never changed in place
	strict  bool
}

var strictCalls = []uint32{unix.SYS_READ, unix.SYS_WRITE, unix.SYS_EXIT, unix.SYS_RT_SIGRETURN}

// judge returns the harshest verdict on a prefix of linux.SeccompData, or false if that depends on the rest.
func (s *sandbox) judge(data []uint32) (verdict uint32, sure bool) {
	if s.strict && !slices.Contains(strictCalls, data[0]) {
		return unix.SECCOMP_RET_KILL_THREAD, true
	}
	verdict = unix.SECCOMP_RET_ALLOW
	for _, f := range s.filters {
		v, sure := f.Run(data)
		if !sure {
			return 0, false
		}
		if int32(v&unix.SECCOMP_RET_ACTION_FULL) <= int32(verdict&unix.SECCOMP_RET_ACTION_FULL) {
			verdict = v
		}
	}
	return verdict, true
}

func (s *sandbox) active() bool { return s.strict || len(s.filters) > 0 }

// narrowAgent has the agent leave us the calls that t's filters, or its tracer, must see.
func (t *task) narrowAgent() error {
	watched := t.showsCalls() || t.watch.armed() // the agent would touch watched memory
	if !t.sandbox.active() && !watched {
		return nil
	}
	return t.space.agent.Decline(func(nr uint32) bool {
		verdict, _ := t.sandbox.judge([]uint32{nr, unix.AUDIT_ARCH_X86_64})
		return verdict != unix.SECCOMP_RET_ALLOW || watched
	})
}

func (r *recorder) prepareStrictMode(t *task, c *call) error {
	if t.sandbox.active() || c.Nr == unix.SYS_SECCOMP && c.Args[1]|c.Args[2] != 0 {
		return refusal(unix.EINVAL)
	}
	t.sandbox.strict = true
	c.then(func(*trace.Event) error { return t.narrowAgent() })
	return answer(0)
}

// prepareFilter gives the kernel a copy that begins by allowing everything. It still checks the rest.
func (r *recorder) prepareFilter(t *task, c *call) error {
	const instruction, header = 8, 16 // struct sock_filter, struct sock_fprog
	flags := c.Args[1]
	if c.Nr == unix.SYS_PRCTL {
		if flags = 0; c.Args[1] == unix.SECCOMP_MODE_STRICT {
			return r.prepareStrictMode(t, c)
		}
	}
	if flags&unix.SECCOMP_FILTER_FLAG_NEW_LISTENER != 0 {
		return refusal(unix.EINVAL)
	}
	program := t.space.mem.Peek(linux.Addr(c.Args[2]), header)
	if len(program) < header {
		return nil // the kernel refuses it
	}
	count := int(le.Uint16(program))
	code := t.space.mem.Peek(linux.Addr(le.Uint64(program[8:])), count*instruction)
	if count == 0 || count > unix.BPF_MAXINSNS || len(code) < count*instruction {
		return nil
	}
	c.onSuccess(func(*trace.Event) error {
		if c.Result != 0 { // the id of a thread that could not be synchronised
			return nil
		}
		t.sandbox.filters = append(slices.Clip(t.sandbox.filters), code)
		for _, other := range t.space.tasks {
			if flags&unix.SECCOMP_FILTER_FLAG_TSYNC != 0 && other.process == t.process {
				other.sandbox = t.sandbox
			}
		}
		return t.narrowAgent()
	})
	t.regs.Rdx = uint64(agent.Work)
	var harmless []byte
	for _, word := range []uint64{uint64(count + 1), uint64(agent.Work + header), unix.SECCOMP_RET_ALLOW<<32 | unix.BPF_RET} {
		harmless = le.AppendUint64(harmless, word)
	}
	return t.space.mem.Write(agent.Work, append(harmless, code...))
}

// enforceSandbox does to a call what t's filters say, and reports whether they let it be.
func (r *recorder) enforceSandbox(t *task, c *call) (allowed bool, err error) {
	if !t.sandbox.active() || t.inVDSO() {
		return true, nil
	}
	const mostErrno = 4095
	verdict, _ := t.sandbox.judge(linux.SeccompData(c.Nr, c.entry.PC(), c.Args))
	action, data := verdict&unix.SECCOMP_RET_ACTION_FULL, verdict&unix.SECCOMP_RET_DATA
	switch action {
	case unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_LOG:
		return true, nil
	case unix.SECCOMP_RET_ERRNO:
		return false, refusal(unix.Errno(min(data, mostErrno)))
	case unix.SECCOMP_RET_TRACE:
		if !t.watch.wants(unix.PTRACE_EVENT_SECCOMP) {
			return false, refusal(unix.ENOSYS)
		} else if !t.watch.filtered {
			return false, r.reportFiltered(t, data)
		}
		return true, nil
	case unix.SECCOMP_RET_USER_NOTIF:
		return false, refusal(unix.ENOSYS)
	}
	if action == unix.SECCOMP_RET_KILL_THREAD && slices.ContainsFunc(t.space.tasks, t.isSibling) {
		err := r.arrive(t)
		c.Nr, c.row, t.regs.OrigRax = unix.SYS_EXIT, linux.Row(unix.SYS_EXIT), unix.SYS_EXIT
		return false, err
	}
	info := tracee.SeccompSignal(c.Nr, c.entry.PC(), data)
	if t.sandbox.strict {
		le.PutUint32(info[:], uint32(unix.SIGKILL))
	} else if err := t.force(unix.SIGSYS, action != unix.SECCOMP_RET_TRAP); err != nil {
		return false, err
	}
	t.held = append(t.held, info)
	return false, answer(c.Nr)
}

// force readies t for a signal that kills it if it is fatal, blocked or ignored.
func (t *task) force(sig unix.Signal, fatal bool) error {
	mask, err := t.Blocked()
	if err != nil {
		return err
	}
	_, ignored, err := t.Handlers()
	if err != nil || !fatal && !(mask|ignored).Has(sig) {
		return err
	}
	if err := t.setAction(sig, make([]byte, sigactionSize)); err != nil {
		return err
	}
	return t.Block(mask &^ tracee.Signals(sig))
}

func (t *task) isSibling(other *task) bool { return other != t && other.process == t.process }

// inVDSO reports whether t is at a call that it would not make natively.
func (t *task) inVDSO() bool { return t.space.vdso.Contains(t.regs.PC()) }
