// Package tracee controls processes through ptrace. The kernel takes requests
// only from the thread that attached, so a Tracer and all its Threads belong to
// one locked goroutine. A tracee can die at any time: every request can fail
// with ErrGone, and the death then arrives as a stop.
package tracee

import (
	"cmp"
	"errors"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Tid is a live thread.
type Tid int32

// Values of orig_rax.
const (
	// Ran is what every interrupt and fault stores there. Any other value means
	// that the thread has run no instruction since its last system call or Park.
	Ran = ^uint64(0)
	// NoCall makes the kernel skip a pending system call.
	NoCall = ^uint64(1)
)

// Thread is one traced thread.
type Thread struct {
	Tid Tid
	// RunsStopped says that it has been let out of its group stop, which the kernel would go on reporting for each interrupt.
	RunsStopped bool
	// PassesSignals has each signal delivered, and the thread interrupted, before the stop is taken.
	// A tracer that is killed then loses none. It needs UseDispatch.
	PassesSignals bool
	// PutsOffStop has a SIGSTOP that comes during RunOurs sent again afterwards, for the tracer to see.
	PutsOffStop bool

	tracer   *Tracer
	last     StopKind // the latest stop that the kernel has reported
	debug    [NumDebugRegs]DebugReg
	entrance entrance
	dispatch *dispatched // nil unless Dispatch has been called

	rights      Rights
	rightsKnown bool
}

// request is ptrace with a pointer to our memory, and command is ptrace with a number.
func (t *Thread) request(req int, addr uintptr, data unsafe.Pointer) error {
	_, _, e := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(req), uintptr(t.Tid), addr, uintptr(data), 0, 0)
	return t.ptraceError(req, e)
}

func (t *Thread) command(req int, addr, data uintptr) error {
	_, _, e := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(req), uintptr(t.Tid), addr, data, 0, 0)
	return t.ptraceError(req, e)
}

func (t *Thread) resume(req int, sig unix.Signal) error {
	t.tracer.recent.add(t.Tid)
	if t.Dispatches() {
		return t.resumeDispatched(req, sig)
	}
	return t.command(req, 0, uintptr(sig))
}

// Entering reports whether the thread has stopped at the entry to a system call, as it has after RunOurs.
func (t *Thread) Entering() bool { return t.last == CallEntered }

// Continue resumes the thread, delivering sig if it stopped for a signal and sig is not 0.
func (t *Thread) Continue(sig unix.Signal) error { return t.resume(unix.PTRACE_CONT, sig) }

// FinishCall resumes the thread until its system call returns.
func (t *Thread) FinishCall() error { return t.resume(unix.PTRACE_SYSCALL, 0) }

// Listen leaves the thread in its group stop, and reports when that ends.
func (t *Thread) Listen() error { return t.command(unix.PTRACE_LISTEN, 0, 0) }

// Interrupt asks for an Interrupted stop. If the thread has stopped already, that comes after its next resume.
func (t *Thread) Interrupt() error { return t.command(unix.PTRACE_INTERRUPT, 0, 0) }

// Step runs one instruction, or enters the handler of sig, and waits for the next stop.
func (t *Thread) Step(sig unix.Signal) (Stop, error) {
	for skipping := t.last == CallEntered && !t.Dispatches(); ; sig = 0 {
		if err := t.resume(unix.PTRACE_SINGLESTEP, sig); err != nil {
			return Stop{}, err
		}
		switch stop, err := t.Wait(); {
		case stop.Kind == Interrupted: // a late one
		case stop.IsTrap() && skipping:
			skipping = false // leaving a skipped call counts as a step, though nothing has run
		default:
			return stop, err
		}
	}
}

// Regs reads the general registers.
func (t *Thread) Regs(r *linux.Regs) error {
	if t.Gated() {
		*r = t.dispatch.regs
		return nil
	}
	err := t.request(unix.PTRACE_GETREGS, 0, unsafe.Pointer(r))
	if err == nil {
		t.dispatch.leaveLanding(r, t.tracer.gates.Landing)
		t.markCall(r)
	}
	return err
}

// SetRegs writes the general registers.
func (t *Thread) SetRegs(r *linux.Regs) error {
	if t.Gated() {
		t.dispatch.regs = *r
		return nil
	}
	return t.loadRegs(r)
}

// loadRegs gives the kernel the registers.
func (t *Thread) loadRegs(r *linux.Regs) error {
	if r.CallArch() == linux.I386 {
		return t.setMarkedRegs(*r)
	}
	return t.request(unix.PTRACE_SETREGS, 0, unsafe.Pointer(r))
}

// Park writes the general registers, and cancels any system call that is
// about to be made or restarted.
func (t *Thread) Park(r *linux.Regs) error {
	r.OrigRax = NoCall
	if linux.IsRestart(int64(r.Rax)) || t.entrance.int80 && linux.IsRestart(linux.I386.Signed(r.Rax)) {
		r.OrigRax = Ran // anything else would have the kernel restart a call
	}
	return t.SetRegs(r)
}

func (t *Thread) regset(req int, b []byte) (int, error) {
	iov := unix.Iovec{Base: &b[0], Len: uint64(len(b))}
	err := t.request(req, unix.NT_X86_XSTATE, unsafe.Pointer(&iov))
	runtime.KeepAlive(b)
	return int(iov.Len), err
}

// Xstate reads the vector and x87 registers, in the standard XSAVE layout.
func (t *Thread) Xstate() ([]byte, error) {
	if t.tracer.xstateSize == 0 {
		n, err := t.regset(unix.PTRACE_GETREGSET, make([]byte, 64<<10))
		if err != nil {
			return nil, err
		}
		t.tracer.xstateSize = n
	}
	b := make([]byte, t.tracer.xstateSize)
	_, err := t.regset(unix.PTRACE_GETREGSET, b)
	return b, err
}

// SetXstate writes what Xstate read.
func (t *Thread) SetXstate(b []byte) error {
	if len(b) == 0 {
		return errors.New("empty vector register state")
	}
	_, err := t.regset(unix.PTRACE_SETREGSET, b)
	return err
}

// Siginfo reads the signal that the thread stopped for.
func (t *Thread) Siginfo(info *Siginfo) error {
	return t.request(unix.PTRACE_GETSIGINFO, 0, unsafe.Pointer(info))
}

// SetSiginfo replaces the signal that the thread stopped for.
func (t *Thread) SetSiginfo(info *Siginfo) error {
	return t.request(unix.PTRACE_SETSIGINFO, 0, unsafe.Pointer(info))
}

// Blocked reads the signal mask.
func (t *Thread) Blocked() (Sigset, error) {
	if t.Dispatches() {
		return t.dispatch.mask, nil
	}
	return t.kernelMask()
}

func (t *Thread) kernelMask() (set Sigset, err error) {
	err = t.request(unix.PTRACE_GETSIGMASK, 8, unsafe.Pointer(&set))
	return set, err
}

// Block sets the signal mask.
func (t *Thread) Block(set Sigset) error {
	if t.Dispatches() {
		t.dispatch.mask, set = set, set&^Traps
	}
	return t.setKernelMask(set)
}

func (t *Thread) setKernelMask(set Sigset) error {
	return t.request(unix.PTRACE_SETSIGMASK, 8, unsafe.Pointer(&set))
}

// WithSignalsBlocked calls f with all of the thread's signals blocked, and then
// restores the mask, even if f fails. It returns the first error.
func (t *Thread) WithSignalsBlocked(f func() error) error {
	mask, err := t.Blocked()
	if err != nil {
		return err
	}
	if err := t.Block(^Sigset(0)); err != nil {
		return err
	}
	return cmp.Or(f(), t.Block(mask))
}

// Message is the detail of a Spawned, Execed or Exiting stop: the new thread,
// the thread's former id, or the wait status.
func (t *Thread) Message() (msg uint64, err error) {
	if err := t.request(unix.PTRACE_GETEVENTMSG, 0, unsafe.Pointer(&msg)); err != nil {
		return 0, err
	}
	if t.last == Exiting && t.tracer.queued(t.Tid) < 0 {
		return msg, nil
	}
	// SIGKILL moves a thread from any stop to its Exiting stop, whose message is no thread id.
	var info Siginfo
	if err = t.Siginfo(&info); err == nil && info.Code()>>8 == unix.PTRACE_EVENT_EXIT {
		return 0, ErrGone
	}
	return msg, err
}

// Tie gives a stopped thread the options of one that we have started. Only if tied is set does its process end when we do.
func (t *Thread) Tie(tied bool) error {
	if tied {
		return t.command(unix.PTRACE_SETOPTIONS, 0, options)
	}
	// With nobody to stop for, a filter's SECCOMP_RET_TRACE fails the call, as it does natively.
	return t.command(unix.PTRACE_SETOPTIONS, 0, options&^(unix.PTRACE_O_EXITKILL|unix.PTRACE_O_TRACESECCOMP))
}

// WaitUntil returns the thread's next stop, or ErrTimeout.
func (t *Thread) WaitUntil(deadline time.Duration) (Stop, error) { return t.wait(deadline, false) }

// Detach lets a stopped thread run on untraced, and delivers sig as Continue does.
func (t *Thread) Detach(sig unix.Signal) error {
	t.tracer.Forget(t.Tid)
	return t.command(unix.PTRACE_DETACH, 0, uintptr(sig))
}

// Rseq is struct ptrace_rseq_configuration: where a thread has registered its restartable sequences.
type Rseq struct {
	Area                  linux.Addr // 0 if it has not
	Size, Signature, _, _ uint32
}

// Rseq reads the thread's registration.
func (t *Thread) Rseq() (r Rseq, err error) {
	err = t.request(unix.PTRACE_GET_RSEQ_CONFIGURATION, unsafe.Sizeof(r), unsafe.Pointer(&r))
	return r, err
}

// Args are those of the call to rseq that makes the registration, or with flags of 1 undoes it.
func (r Rseq) Args(flags uint64) linux.Args {
	return linux.Args{uint64(r.Area), uint64(r.Size), flags, uint64(r.Signature)}
}

// Filters reads the stopped thread's seccomp filters. That needs CAP_SYS_ADMIN.
func (t *Thread) Filters() (filters []linux.Filter, err error) {
	const instruction = 8
	for {
		code := make([]byte, instruction*unix.BPF_MAXINSNS)
		n, _, e := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_SECCOMP_GET_FILTER, uintptr(t.Tid), uintptr(len(filters)), uintptr(unsafe.Pointer(&code[0])), 0, 0)
		if e == unix.ENOENT {
			return filters, nil
		} else if e != 0 {
			return nil, t.ptraceError(unix.PTRACE_SECCOMP_GET_FILTER, e)
		}
		filters = append(filters, code[:instruction*n])
	}
}
