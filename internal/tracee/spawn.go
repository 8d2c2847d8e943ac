package tracee

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Launch describes a process to start.
type Launch struct {
	Path       string
	Argv, Env  []string
	Filter     []unix.SockFilter // none, for a tracer that goes on to use dispatch
	Inherited  Inherited
	Input      int  // becomes descriptor 0
	OwnSession bool // keeps the terminal's signals away
	// Outlives gives it a parent that does not end with the tracer's thread, which would send it its PR_SET_PDEATHSIG.
	Outlives bool
}

// ErrForbidden means that this machine or container does not let us trace a child.
var ErrForbidden = errors.New("ptrace is not permitted here; allow it with " +
	"kernel.yama.ptrace_scope=1 or, in a container, --cap-add=SYS_PTRACE, and run under no other tracer")

// OldestKernel is the first version of Linux that has all that reprise cannot do without.
const OldestKernel = "4.18"

// Other things that a machine may forbid.
var (
	ErrNoCounterTrap = errors.New("this kernel or container forbids prctl(PR_SET_TSC), which reprise needs")
	ErrNoFilters     = errors.New("this kernel or container forbids seccomp filters, which reprise needs, or is older than Linux " + OldestKernel)
)

// Instructions of a filter.
const (
	load = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
	jump = unix.BPF_JMP | unix.BPF_K
	ret  = unix.BPF_RET | unix.BPF_K
)

// TraceAllBut returns a filter that stops at every system call made outside
// the code in r, which lies below 4 GiB. Inside, inner decides.
func TraceAllBut(r linux.Range, inner ...unix.SockFilter) []unix.SockFilter {
	skip, narrow := uint8(len(inner)+1), stopOrTrap(linux.I386)
	return slices.Concat([]unix.SockFilter{
		{Code: load, K: 4}, // seccomp_data.arch: int 0x80 uses another table
		{Code: jump | unix.BPF_JEQ, K: unix.AUDIT_ARCH_X86_64, Jf: 1},
		{Code: jump | unix.BPF_JA, K: uint32(len(narrow))},
	}, narrow, []unix.SockFilter{
		{Code: load, K: 12}, // the halves of the instruction pointer; the vsyscall page allows no stop
		{Code: jump | unix.BPF_JEQ, K: 0xffffffff, Jf: 1},
		{Code: ret, K: unix.SECCOMP_RET_TRAP | vsyscallMark},
		{Code: jump | unix.BPF_JEQ, K: 0, Jf: skip + 3},
		{Code: load, K: 8},
		{Code: jump | unix.BPF_JGE, K: uint32(r.Start), Jf: skip + 1},
		{Code: jump | unix.BPF_JGE, K: uint32(r.End), Jt: skip},
	}, inner, []unix.SockFilter{{Code: ret, K: unix.SECCOMP_RET_ALLOW}}, stopOrTrap(linux.AMD64))
}

// childPlan is all that the child needs between fork and exec, where Go's runtime is unusable.
type childPlan struct {
	launch     *Launch
	path       *byte
	argv, env  []*byte
	filter     unix.SockFprog
	gate       [2]int
	pids       []*[len(pidRoom) + 1]byte // in env, to be filled in
	action     Sigaction
	everything Sigset
	previous   Sigset
}

// Exit statuses of a child that could not set itself up.
const (
	failedCounter = 125
	failedFilter  = 126
	failedExec    = 128 // plus the errno
)

//go:nosplit
//go:norace
func raw(nr, a, b, c, d uintptr) (uintptr, syscall.Errno) {
	r, _, e := syscall.RawSyscall6(nr, a, b, c, d, 0, 0)
	return r, e
}

// fork starts the child. os/exec cannot be used: it attaches with
// PTRACE_TRACEME, which rules out interrupts and job control, and it renumbers descriptors.
//
//go:nosplit
//go:norace
func (p *childPlan) fork() (uintptr, syscall.Errno) {
	_, _ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&p.everything)), uintptr(unsafe.Pointer(&p.previous)), 8)
	pid, e := raw(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0)
	if pid != 0 || e != 0 {
		_, _ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&p.previous)), 0, 8)
		return pid, e
	}
	for sig := uintptr(1); sig <= 64; sig++ {
		_, _ = raw(unix.SYS_RT_SIGACTION, sig, 0, uintptr(unsafe.Pointer(&p.action)), 8)
		if ignored := uint64(p.launch.Inherited.Ignored >> (sig - 1) & 1); p.action.Handler > SigIgnore || ignored != 0 {
			p.action = Sigaction{Handler: ignored * SigIgnore}
			_, _ = raw(unix.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&p.action)), 0, 8)
		}
	}
	if p.launch.OwnSession {
		_, _ = raw(unix.SYS_SETSID, 0, 0, 0, 0)
	}
	if p.launch.Input != 0 {
		_, _ = raw(unix.SYS_DUP2, uintptr(p.launch.Input), 0, 0, 0)
	}
	if p.launch.Inherited.FileLimit != nil {
		_, _ = raw(unix.SYS_SETRLIMIT, unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(p.launch.Inherited.FileLimit)), 0, 0)
	}
	for fd := range uintptr(3) {
		if p.launch.Inherited.Closed>>fd&1 != 0 {
			_, _ = raw(unix.SYS_CLOSE, fd, 0, 0, 0)
		}
	}
	p.fillInPid()
	_, _ = raw(unix.SYS_CLOSE, uintptr(p.gate[1]), 0, 0, 0)
	if n, _ := raw(unix.SYS_READ, uintptr(p.gate[0]), uintptr(unsafe.Pointer(&p.action)), 1, 0); n != 1 {
		_, _ = raw(unix.SYS_EXIT_GROUP, 1, 0, 0, 0)
	}
	if _, e = raw(unix.SYS_PRCTL, unix.PR_SET_TSC, unix.PR_TSC_SIGSEGV, 0, 0); e != 0 {
		_, _ = raw(unix.SYS_EXIT_GROUP, failedCounter, 0, 0, 0)
	}
	_, _ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&p.launch.Inherited.Blocked)), 0, 8)
	if p.filter.Len > 0 {
		_, _ = raw(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0)
		if _, e = raw(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&p.filter)), 0); e != 0 {
			_, _ = raw(unix.SYS_EXIT_GROUP, failedFilter, 0, 0, 0)
		}
	}
	_, e = raw(unix.SYS_EXECVE, uintptr(unsafe.Pointer(p.path)), uintptr(unsafe.Pointer(&p.argv[0])), uintptr(unsafe.Pointer(&p.env[0])), 0)
	for {
		_, _ = raw(unix.SYS_EXIT_GROUP, failedExec+uintptr(e), 0, 0, 0)
	}
}

func (p *childPlan) forkFromLastingThread() (pid uintptr, e syscall.Errno) {
	forked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		pid, e = p.fork()
		close(forked)
		select {}
	}()
	<-forked
	return pid, e
}

//go:nosplit
//go:norace
func (p *childPlan) fillInPid() {
	pid, _ := raw(unix.SYS_GETPID, 0, 0, 0, 0)
	for _, text := range p.pids {
		unit := uintptr(1)
		for unit*10 <= pid {
			unit *= 10
		}
		for i := range text {
			text[i] = 0
			if unit > 0 {
				text[i], unit = byte('0'+pid/unit%10), unit/10
			}
		}
	}
}

// ExecError is the kernel's refusal to run a program.
type ExecError struct{ Errno syscall.Errno }

func (e ExecError) Error() string { return e.Errno.Error() }

const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_EXITKILL |
	unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK |
	unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACEEXIT

// SkipExitingStop lets a stopped thread, and those that it starts, end with no Exiting stop.
func (t *Thread) SkipExitingStop() error {
	if t.Dispatches() { // its exit status would be lost if we died first
		return t.command(unix.PTRACE_SETOPTIONS, 0, options&^(unix.PTRACE_O_TRACEEXIT|unix.PTRACE_O_EXITKILL))
	}
	return t.command(unix.PTRACE_SETOPTIONS, 0, options&^unix.PTRACE_O_TRACEEXIT)
}

// Start runs a program, with rdtsc trapped, up to the Execed stop.
func (tr *Tracer) Start(l *Launch) (t *Thread, err error) {
	p := &childPlan{launch: l, everything: ^Sigset(0),
		filter: unix.SockFprog{Len: uint16(len(l.Filter)), Filter: unsafe.SliceData(l.Filter)}}
	var errs [3]error
	p.path, errs[0] = syscall.BytePtrFromString(l.Path)
	p.argv, errs[1] = syscall.SlicePtrFromStrings(l.Argv)
	env, places := readdress(l.Env)
	p.env, errs[2] = syscall.SlicePtrFromStrings(env)
	if err := errors.Join(append(errs[:], unix.Pipe2(p.gate[:], unix.O_CLOEXEC))...); err != nil {
		return nil, err
	}
	for _, i := range places {
		p.pids = append(p.pids, (*[len(pidRoom) + 1]byte)(unsafe.Add(unsafe.Pointer(p.env[i]), len(env[i])-len(pidRoom))))
	}
	defer unix.Close(p.gate[0]) //nolint:errcheck // nothing is lost
	defer unix.Close(p.gate[1]) //nolint:errcheck // nothing is lost
	syscall.ForkLock.Lock()
	fork := p.fork
	if l.Outlives {
		fork = p.forkFromLastingThread
	}
	pid, e := fork()
	syscall.ForkLock.Unlock()
	if e != 0 {
		return nil, fmt.Errorf("cannot start a process: %w", e)
	}
	t = tr.Thread(Tid(pid))
	if t.command(unix.PTRACE_SEIZE, 0, options) != nil {
		err = ErrForbidden
	} else if _, err = unix.Write(p.gate[1], []byte{0}); err == nil {
		err = t.awaitExec()
	}
	if err != nil {
		t.Kill()
		return nil, err
	}
	return t, nil
}

func (t *Thread) awaitExec() error {
	for {
		stop, err := t.Wait()
		if err != nil {
			return err
		}
		switch stop.Kind {
		case Execed:
			return nil
		case CallEntered:
			err = t.FinishCall()
		case CallReturned:
			var regs linux.Regs
			return errors.Join(t.Regs(&regs), ExecError{syscall.Errno(-regs.Rax)})
		case Signalled:
			err = t.Continue(stop.Signal)
		case Exited:
			switch status := stop.Status.ExitStatus(); {
			case status == failedCounter:
				return ErrNoCounterTrap
			case status == failedFilter:
				return ErrNoFilters
			case status > failedExec: // with no filter, the call has not stopped
				return ExecError{syscall.Errno(status - failedExec)}
			}
			return errors.New("the program was killed before it started")
		default:
			err = t.Continue(0)
		}
		if err != nil {
			return err
		}
	}
}
