package tracee

import (
	"cmp"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// A seccomp filter can never be removed, so a process that is to outlive its tracer gets syscall user dispatch
// instead. That answers a call with SIGSYS, and does not make it. This file reports the signal as CallEntered,
// and resume.go has a thread that goes on from there make the call, so that callers see no difference.
//
// The tracer may also be killed at any instant, and the kernel then resumes each thread as it is. So a stopped thread
// is held: its registers are kept here, and the kernel's lead to code that only waits. Before each change
// to the kernel's, the tracer's keep function is called, and can store the thread's Standing where a rescuer finds it.

// OldestDispatch is the first version of Linux that lets a tracer set syscall user dispatch.
const OldestDispatch = "6.4"

// Traps are the signals that our own traps raise. A trap would reset the action of one that is blocked,
// so under dispatch the kernel blocks none of them, whatever the program has asked for.
var Traps = Signals(unix.SIGILL, unix.SIGSEGV, unix.SIGSYS, unix.SIGTRAP)

// Gates locates the code that dispatch needs in each process. All of it ends in waiting.
type Gates struct {
	Free            linux.Range // calls from here do not stop
	Hold, HoldInt80 linux.Addr  // a syscall instruction there, and an int $0x80
	Landing         linux.Addr  // follows another syscall instruction there; traced calls return to it
	Handler         linux.Addr  // can stand in for a signal's handler
}

// Phase says how far a thread's traced call has come.
type Phase uint8

// The phases.
const (
	Resting  Phase = iota // there is none
	Calling               // it is about to be made, or is in progress
	Returned              // the registers are those after it, and it may have been made with other arguments than the program's
)

// Standing is what a thread has to be given back, if it is found at one of the gates.
type Standing struct {
	Regs  linux.Regs // a call that has yet to be made looks like one that is to be restarted
	Mask  Sigset     // the program's own
	Phase Phase
	// Injecting says that the thread is running code of ours, wherever it is found.
	Injecting bool
	// Signal has been taken from the kernel, unless it is all zero. So has each of Withheld, which the program has blocked.
	Signal   Siginfo
	Withheld Sigset
	// Unmasked are the traps that have been taken out of the frame of a sigreturn in progress, which does not return to a gate.
	Unmasked Sigset
}

type dispatched struct {
	Standing
	regs  linux.Regs // while it is held
	entry linux.Regs // of the call in progress
	// mask is what Blocked reports, and own is that without the tracer's passing changes.
	mask, own Sigset

	held    bool
	calling bool
	// ownMask says that the latest call waits under a mask of its own, and underOwnMask that it is still in force.
	ownMask, underOwnMask bool
	raw                   bool // its stops are those of runToCall
	on                    bool // the kernel has been told to dispatch
	// request is the last resume.
	request    int
	delivering bool
	// owedStop says that the thread has been let out of a group stop to make a call, and is to take the stop again after it.
	// An interrupt cannot be left pending for that, since any stop cancels one.
	owedStop bool
}

// dispatchConfig is struct ptrace_sud_config.
type dispatchConfig struct{ mode, selector, offset, length uint64 }

// CanDispatch reports whether this machine lets a Tracer use dispatch.
var CanDispatch = sync.OnceValue(func() (can bool) {
	OnOwnThread(func() {
		tr, err := NewTracer()
		if err != nil {
			return
		}
		defer tr.Close()
		if t, err := tr.Start(&Launch{Path: "/proc/self/exe", Argv: []string{"reprise"}}); err == nil {
			maps, _ := t.Tid.Mappings()
			can = t.Undispatch() == nil && VDSO(maps).Len() > 0
		}
	})
	return can
})

// UseDispatch readies the tracer for Dispatch. keep is called whenever a thread's Standing has changed.
func (tr *Tracer) UseDispatch(gates Gates, keep func(*Thread)) { tr.gates, tr.keep = gates, keep }

// Dispatch holds a stopped thread, whose process has the gates, at these registers. From now
// on its calls stop, and so do those of the threads and processes that it starts, until an exec.
// Its signals are left blocked, since a handler must not start from a gate. The caller unblocks them with Standing's mask.
func (t *Thread) Dispatch(regs *linux.Regs) error {
	mask, err := t.kernelMask()
	if err != nil {
		return err
	}
	t.dispatch = &dispatched{regs: *regs, mask: mask, own: mask}
	t.Settle(regs)
	return cmp.Or(t.Block(^Sigset(0)), t.hold())
}

// Dispatches reports whether the thread's calls are stopped that way.
func (t *Thread) Dispatches() bool { return t.dispatch != nil }

// Standing is valid if the thread dispatches.
func (t *Thread) Standing() *Standing { return &t.dispatch.Standing }

// Settle makes these the registers that a held thread would go on from, were the tracer to die. Any call is over.
func (t *Thread) Settle(regs *linux.Regs) {
	d := t.dispatch
	d.Regs, d.Mask, d.Phase = *regs, d.own, Resting
	t.tracer.keep(t)
}

// NoteSignal is told what the signal that the thread has stopped for stands for, or with zeros that the caller keeps it now.
func (t *Thread) NoteSignal(info *Siginfo) {
	if t.Dispatches() {
		t.dispatch.Signal = *info
		t.tracer.keep(t)
	}
}

// HasDispatch reports whether syscall user dispatch is on, whoever has set it.
func (t *Thread) HasDispatch() (bool, error) {
	var config dispatchConfig
	err := t.request(unix.PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG, unsafe.Sizeof(config), unsafe.Pointer(&config))
	return config.mode != unix.PR_SYS_DISPATCH_OFF, err
}

// Undispatch turns that off.
func (t *Thread) Undispatch() error { return t.configure(dispatchConfig{}) }

func (t *Thread) configure(config dispatchConfig) error {
	return t.request(unix.PTRACE_SET_SYSCALL_USER_DISPATCH_CONFIG, unsafe.Sizeof(config), unsafe.Pointer(&config))
}

// IsDispatch reports whether the signal stands for a call, which has not been made. If so, it says of which ABI.
func (s *Siginfo) IsDispatch() (arch linux.Arch, ok bool) {
	const codeDispatch, archAt = 2, 28
	if le.Uint32(s[archAt:]) == unix.AUDIT_ARCH_I386 {
		arch = linux.I386
	}
	return arch, s.Signal() == unix.SIGSYS && s.Code() == codeDispatch
}

// Gated reports whether the thread is held: in a stop under dispatch, outside any call.
func (t *Thread) Gated() bool { return t.dispatch != nil && t.dispatch.held }

func (t *Thread) hold() error {
	t.dispatch.held = true
	regs := atGate(t.dispatch.regs, t.tracer.gates.Hold)
	return t.loadRegs(&regs)
}

// leaveLanding makes registers that have been read during or after a traced call those of one from the program's own site.
func (d *dispatched) leaveLanding(regs *linux.Regs, landing linux.Addr) {
	if d != nil && d.calling && regs.PC() == landing {
		regs.Rip, regs.Cs, regs.Rcx, regs.R11 = d.entry.Rip, d.entry.Cs, d.entry.Rcx, d.entry.R11
	}
}

// injecting notes that the thread is about to run code of ours, and returns what to call afterwards.
func (t *Thread) injecting() (done func()) {
	d := t.dispatch
	if d == nil {
		return func() {}
	}
	d.Injecting = true
	t.tracer.keep(t)
	return func() {
		d.Injecting = false
		t.tracer.keep(t)
	}
}

// intercept is wait4 under dispatch. Taking a stop makes the kernel forget its signal, so the thread is held first.
func (tr *Tracer) intercept(tid Tid, options int) (Tid, unix.WaitStatus, unix.Errno) {
	for {
		got, status, e := peekStop(tid, options)
		if e != 0 || got == 0 {
			return 0, 0, e
		}
		shown, reported, t := status, true, tr.threads[got]
		if t != nil && status != 0 && t.Dispatches() && !t.dispatch.raw {
			shown, reported = t.onStop(status)
		} else if t != nil && t.PassesSignals && status != 0 && decode(got, status).Kind == Signalled {
			_ = cmp.Or(t.Interrupt(), t.command(unix.PTRACE_CONT, 0, uintptr(status.StopSignal()))) // a death shows up as a stop
			continue
		}
		switch got, taken, _ := wait4(got, unix.WNOHANG); {
		case got <= 0: // it has been killed, and has yet to say so
		case taken != status || status == 0:
			return got, taken, 0
		case reported:
			return got, shown, 0
		default:
			_ = t.command(t.dispatch.request, 0, 0) // a death shows up as a stop
		}
	}
}

// peekStop is wait4, but leaves the stop where it is. The status is 0 for a thread that has ended.
func peekStop(tid Tid, options int) (Tid, unix.WaitStatus, unix.Errno) {
	const trapped, statusAt = 4, 24 // CLD_TRAPPED, and si_status
	var info Siginfo
	kind := unix.P_PID
	if tid == anyThread {
		kind = unix.P_ALL
	}
	_, _, e := unix.RawSyscall6(unix.SYS_WAITID, uintptr(kind), uintptr(tid), uintptr(unsafe.Pointer(&info)),
		uintptr(options|unix.WEXITED|unix.WNOWAIT|unix.WALL|unix.WNOTHREAD), 0, 0)
	if info.Code() != trapped {
		return info.Sender(), 0, e
	}
	return info.Sender(), unix.WaitStatus(le.Uint32(info[statusAt:])<<8 | 0x7f), e
}

// onStop holds a thread that has stopped, and returns the status to report. If it is not to be
// reported, the thread has been left to go on. Errors are deaths, which show up as stops.
func (t *Thread) onStop(status unix.WaitStatus) (shown unix.WaitStatus, reported bool) {
	d, stop := t.dispatch, decode(t.Tid, status)
	switch {
	case stop.Kind == Execed:
		t.dispatch = nil
		_ = t.Undispatch()
		return status, true
	case stop.Kind == Spawned:
		t.bequeath()
		return status, true
	case stop.Kind == Exiting || d.held || t.Regs(&d.regs) != nil:
		return status, true
	}
	var info Siginfo
	if stop.Kind == Signalled {
		_ = t.Siginfo(&info)
	} else if stop.Kind != CallReturned && t.overtakesTrap() {
		d.owedStop = d.owedStop || stop.Kind == GroupStopped
		return status, false
	}
	if !d.delivering || !stop.IsTrap() {
		d.underOwnMask = d.ownMask && int64(d.regs.OrigRax) >= 0 && d.regs.Rip == d.entry.Rip &&
			(linux.IsRestart(int64(d.regs.Rax)) || int64(d.regs.Rax) == -int64(unix.EINTR))
	}
	if stop.Kind == Signalled && !info.IsFault() && (d.mask & Traps).Has(stop.Signal) && !d.underOwnMask {
		d.Withheld |= Signals(stop.Signal)
		t.tracer.keep(t)
		return status, false
	}
	rest := d.regs
	if arch, ok := info.IsDispatch(); ok {
		status = unix.PTRACE_EVENT_SECCOMP<<16 | unix.WaitStatus(unix.SIGTRAP)<<8 | 0x7f
		rest = t.enterTrapped(arch)
	} else if stop.Kind == Signalled && (!info.IsFault() || info.IsPastInstruction()) {
		d.Signal = info
	}
	if stop.Kind == CallReturned && t.callSeesMask() {
		defer t.unblockTraps() // until the mask has been kept, the kernel's is the only record of it
		t.takeMask(d.Unmasked)
		t.EditSavedMask(linux.Addr(d.entry.Rsp)+ContextMask, d.Unmasked, 0)
		d.Mask, d.Unmasked = d.own, 0
	}
	if !d.Injecting {
		d.Regs, d.Phase = rest, Resting
		if stop.Kind == CallReturned {
			d.Phase = Returned
		}
	}
	if d.owedStop {
		d.owedStop = false
		_ = t.Interrupt()
	}
	d.calling = false
	t.tracer.keep(t)
	_ = t.hold()
	if d.delivering && stop.IsTrap() {
		t.enterHandler()
	}
	return status, true
}

// IsPastInstruction reports whether a fault has let its instruction finish, and so would not come again if the thread went on.
// That holds for int3 and for a seccomp filter's SIGSYS. Steps and debug registers are the tracer's affair.
func (s *Siginfo) IsPastInstruction() bool {
	return s.Signal() == unix.SIGTRAP && s.Code() == CodeKernel || s.Signal() == unix.SIGSYS && s.Code() == codeSeccomp
}

// overtakesTrap reports whether the thread has stopped between a call that was not made and its SIGSYS.
func (t *Thread) overtakesTrap() bool {
	regs := &t.dispatch.regs
	if int64(regs.OrigRax) < 0 || uint32(regs.Rax) != uint32(regs.OrigRax) {
		return false
	}
	queue, _ := t.Queued()
	for _, info := range queue {
		if _, ok := info.IsDispatch(); ok {
			return true
		}
	}
	return false
}

// enterTrapped gives the thread the registers of a filter's stop, and returns those with which it would make the call again.
func (t *Thread) enterTrapped(arch linux.Arch) (again linux.Regs) {
	d, noCall, restart := t.dispatch, -int64(unix.ENOSYS), int64(linux.RestartNoIntr)
	t.entrance = entrance{int80: arch == linux.I386, returnsTo: d.regs.Rip}
	d.regs.OrigRax, d.regs.Rax = arch.Mark(d.regs.Number()), uint64(noCall)
	again = d.regs
	again.Rax = uint64(restart)
	return again
}

// bequeath has the thread that t has just started dispatch too. It is born at the landing, or in code of ours.
func (t *Thread) bequeath() {
	var tid uint64
	if t.request(unix.PTRACE_GETEVENTMSG, 0, unsafe.Pointer(&tid)) != nil {
		return
	}
	d, child := t.dispatch, t.tracer.Thread(Tid(tid))
	child.dispatch = &dispatched{entry: d.entry, calling: d.calling, mask: d.mask, own: d.own}
	child.entrance = t.entrance
	if child.Regs(&child.dispatch.regs) == nil { // or else its first stop is still to come
		child.dispatch.calling = false
		_ = child.hold()
	}
}

// takeMask learns the mask after the kernel has changed it. The traps in hidden are blocked too, though the kernel does not know.
func (t *Thread) takeMask(hidden Sigset) {
	mask, _ := t.kernelMask()
	d := t.dispatch
	d.mask, d.own = mask|hidden, mask|hidden
}

// unblockTraps must follow takeMask.
func (t *Thread) unblockTraps() {
	if mask := t.dispatch.mask; mask&Traps != 0 {
		_ = t.Block(mask)
	}
}

// enterHandler is for a thread that has just been given a signal's frame, whose mask lacks the traps that the program had blocked.
func (t *Thread) enterHandler() {
	d := t.dispatch
	at := linux.Addr(d.regs.Rsp) + 8 + ContextMask
	if d.regs.Arch() == linux.I386 && d.regs.Rdx != 0 {
		at = linux.Addr(d.regs.Rsp) + 144 + 108 // rt_sigframe_ia32.uc.uc_sigmask
	} else if d.regs.Arch() == linux.I386 {
		at = linux.Addr(d.regs.Rsp) + 8 + 80 // sigframe_ia32.sc.oldmask
	}
	t.EditSavedMask(at, d.mask&Traps, 0)
	if d.underOwnMask { // the handler inherits that one, which the kernel knows whole
		t.takeMask(0)
	} else {
		t.takeMask(d.mask & Traps)
	}
	t.unblockTraps()
}

// ContextMask is the offset of uc_sigmask in a ucontext_t, at which the stack pointer stands in a sigreturn.
const ContextMask = 296

func (t *Thread) savedMask(at linux.Addr) (mask Sigset) {
	_ = t.request(unix.PTRACE_PEEKDATA, uintptr(at), unsafe.Pointer(&mask)) // a bad frame is the kernel's to refuse
	return mask
}

// EditSavedMask changes the mask at an address in a signal's frame.
func (t *Thread) EditSavedMask(at linux.Addr, add, remove Sigset) {
	if add|remove != 0 {
		_ = t.command(unix.PTRACE_POKEDATA, uintptr(at), uintptr(t.savedMask(at)&^remove|add)) // a death shows up as a stop
	}
}
