// Package seccomp enforces the program's own seccomp filters. In the kernel
// they would hide calls from the recorder, and forbid those that it injects.
package seccomp

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var le = binary.LittleEndian

// Sandboxes holds the seccomp state of the tasks that have any.
type Sandboxes struct {
	journal *journal.Journal
	// traced does what SECCOMP_RET_TRACE asks. It returns nil if the call is to go on.
	traced func(t *proc.Task, data uint32) error
	tasks  map[*proc.Task]sandbox
	// inherited says that we were started with no_new_privs, which our filter needs in any case.
	inherited bool
	// unfiltered says that we have no filter, so that the kernel knows the truth about both.
	unfiltered bool
}

type sandbox struct {
	filters    []linux.Filter // shared between tasks, so never changed in place
	kernel     []linux.Filter // those that it had before the recording, which the kernel enforces
	strict     bool
	noNewPrivs bool // the program has asked for that
}

// New returns the state of a recording that has no filter yet.
func New(j *journal.Journal, traced func(t *proc.Task, data uint32) error, unfiltered bool) *Sandboxes {
	set, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	return &Sandboxes{j, traced, map[*proc.Task]sandbox{}, set == 1 || unfiltered, unfiltered}
}

// Adopt is told of the filters that a running thread has already.
func (all *Sandboxes) Adopt(t *proc.Task, filters []linux.Filter) error {
	if len(filters) > 0 {
		all.tasks[t] = sandbox{kernel: filters}
	}
	return all.RestrictAgent(t)
}

// Of returns what the recorder enforces for t.
func (all *Sandboxes) Of(t *proc.Task) (filters []linux.Filter, strict bool) {
	return all.tasks[t].filters, all.tasks[t].strict
}

// Verdict returns the harshest of the filters' verdicts on a call by the instruction that ends at pc.
func Verdict(filters []linux.Filter, pc linux.Addr, nr uint64, args linux.Args) uint32 {
	entry := linux.Regs{Rip: uint64(pc), OrigRax: nr}
	entry.SetArgs(args)
	verdict, _ := sandbox{filters: filters}.judge(linux.SeccompData(&entry))
	return verdict & unix.SECCOMP_RET_ACTION_FULL
}

// Roles handles the calls that install filters.
func (all *Sandboxes) Roles() proc.Roles {
	return proc.Roles{linux.RoleFilter: all.prepareFilter, linux.RoleStrictMode: all.prepareStrictMode, linux.RoleConfinement: all.prepareConfinement}
}

// Born gives a new task the filters of its parent.
func (all *Sandboxes) Born(t, parent *proc.Task) {
	if s, ok := all.tasks[parent]; ok {
		all.tasks[t] = s
	}
}

// Forget drops a task that has ended.
func (all *Sandboxes) Forget(t *proc.Task) { delete(all.tasks, t) }

// strictCalls gives, for each ABI, its numbers for read, write, exit and sigreturn.
var strictCalls = map[uint32][]uint32{
	unix.AUDIT_ARCH_X86_64: {unix.SYS_READ, unix.SYS_WRITE, unix.SYS_EXIT, unix.SYS_RT_SIGRETURN},
	unix.AUDIT_ARCH_I386:   {3, 4, 1, 119},
}

// judge returns the harshest verdict on a prefix of linux.SeccompData, or false if that depends on the rest.
func (s sandbox) judge(data []uint32) (verdict uint32, sure bool) {
	if s.strict && !slices.Contains(strictCalls[data[1]], data[0]) {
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
	if len(s.kernel) == 0 {
		return verdict, true
	}
	// The kernel's SIGSYS would name our code as the caller, and handlers check that.
	v, sure := sandbox{filters: s.kernel}.judge(data)
	if !sure {
		return 0, false
	} else if v&unix.SECCOMP_RET_ACTION_FULL == unix.SECCOMP_RET_TRAP && int32(verdict&unix.SECCOMP_RET_ACTION_FULL) > unix.SECCOMP_RET_TRAP {
		verdict = v
	}
	return verdict, true
}

func (s sandbox) active() bool { return s.strict || len(s.filters)+len(s.kernel) > 0 }

// RestrictAgent has the agent leave to the recorder each call that t's filters might not allow.
func (all *Sandboxes) RestrictAgent(t *proc.Task) error {
	s := all.tasks[t]
	if !s.active() {
		return nil
	}
	return t.Space.Agent.Decline(func(nr uint32) bool {
		verdict, _ := s.judge([]uint32{nr, unix.AUDIT_ARCH_X86_64})
		return verdict != unix.SECCOMP_RET_ALLOW
	})
}

// prepareConfinement answers as if our own filter were not there.
func (all *Sandboxes) prepareConfinement(t *proc.Task, c *proc.Call) error {
	s, option := all.tasks[t], int32(c.Args[0])
	switch {
	case option == unix.PR_SET_NO_NEW_PRIVS:
		c.OnSuccess(func(*trace.Event) error {
			s.noNewPrivs = true
			all.tasks[t] = s
			return nil
		})
	case option == unix.PR_GET_SECCOMP && !s.active() && !tracee.Confined() && !all.unfiltered,
		option == unix.PR_GET_NO_NEW_PRIVS && !s.noNewPrivs && !all.inherited && c.Args[1]|c.Args[2]|c.Args[3]|c.Args[4] == 0:
		return proc.Answer(0)
	}
	return nil
}

func (all *Sandboxes) prepareStrictMode(t *proc.Task, c *proc.Call) error {
	if all.tasks[t].active() || c.Nr == unix.SYS_SECCOMP && c.Args[1]|c.Args[2] != 0 {
		return proc.Refuse(unix.EINVAL)
	}
	all.tasks[t] = sandbox{strict: true}
	c.Then(func(*trace.Event) error { return all.RestrictAgent(t) })
	return proc.Answer(0)
}

// prepareFilter gives the kernel a copy that begins by allowing everything. It still checks the rest.
func (all *Sandboxes) prepareFilter(t *proc.Task, c *proc.Call) error {
	const instruction = 8 // struct sock_filter
	arch := c.Row.Arch
	header := 2 * arch.Word() // struct sock_fprog
	flags := c.Args[1]
	if c.Nr == unix.SYS_PRCTL {
		if c.Args[1] == unix.SECCOMP_MODE_STRICT {
			return all.prepareStrictMode(t, c)
		}
		flags = 0
	}
	if flags&unix.SECCOMP_FILTER_FLAG_NEW_LISTENER != 0 {
		return proc.Refuse(unix.EINVAL)
	}
	program := t.Space.Mem.Peek(linux.Addr(c.Args[2]), int(header))
	if uint64(len(program)) < header {
		return nil // the kernel refuses it
	}
	count := int(le.Uint16(program))
	code := t.Space.Mem.Peek(linux.Addr(arch.Get(program, 1)), count*instruction)
	if count == 0 || count > unix.BPF_MAXINSNS || len(code) < count*instruction {
		return nil
	}
	if !all.inherited && !all.tasks[t].noNewPrivs && !t.Can(unix.CAP_SYS_ADMIN) {
		return proc.Refuse(unix.EACCES)
	}
	c.OnSuccess(func(*trace.Event) error {
		if c.Result != 0 { // the id of a thread that could not be synchronised
			return nil
		}
		all.tasks[t] = sandbox{filters: append(slices.Clip(all.tasks[t].filters), code), noNewPrivs: all.tasks[t].noNewPrivs}
		for _, other := range t.Space.Tasks {
			if flags&unix.SECCOMP_FILTER_FLAG_TSYNC != 0 && other.Process == t.Process {
				all.tasks[other] = all.tasks[t]
			}
		}
		return all.RestrictAgent(t)
	})
	t.Regs.SetArg(2, uint64(agent.Work))
	harmless := le.AppendUint64(arch.Append(nil, uint64(count+1), uint64(agent.Work)+header), unix.SECCOMP_RET_ALLOW<<32|unix.BPF_RET)
	return t.Space.Mem.Write(agent.Work, append(harmless, code...))
}

// Enforce does to a call what t's filters say. It returns nil if the call, which it may have replaced, is to be made.
func (all *Sandboxes) Enforce(t *proc.Task, c *proc.Call) error {
	s := all.tasks[t]
	if !s.active() || t.InVDSO() {
		return nil
	}
	const mostErrno = 4095
	verdict, _ := s.judge(linux.SeccompData(&c.Entry))
	action, data := verdict&unix.SECCOMP_RET_ACTION_FULL, verdict&unix.SECCOMP_RET_DATA
	switch action {
	case unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_LOG:
		return nil
	case unix.SECCOMP_RET_ERRNO:
		return proc.Refuse(unix.Errno(min(data, mostErrno)))
	case unix.SECCOMP_RET_TRACE:
		return all.traced(t, data)
	case unix.SECCOMP_RET_USER_NOTIF:
		return proc.Refuse(unix.ENOSYS)
	}
	if action == unix.SECCOMP_RET_KILL_THREAD && slices.ContainsFunc(t.Space.Tasks, t.IsSibling) {
		err := all.journal.Arrive(t)
		c.Nr, c.Row, t.Regs.OrigRax = unix.SYS_EXIT, linux.Row(unix.SYS_EXIT), c.Entry.CallArch().Number(unix.SYS_EXIT)
		return err
	}
	info := tracee.SeccompSignal(&c.Entry, data)
	if s.strict {
		le.PutUint32(info[:], uint32(unix.SIGKILL))
	} else if err := t.Force(unix.SIGSYS, action != unix.SECCOMP_RET_TRAP); err != nil {
		return err
	}
	t.AddPendingSignal(info)
	return proc.Answer(uint32(c.Entry.OrigRax))
}
