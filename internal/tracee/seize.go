package tracee

import (
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// OnOwnThread calls f on a thread that then ends. The kernel detaches whatever a Tracer made by f still traces.
func OnOwnThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			f()
			return
		}
		OnOwnThread(f) // Go never ends the first thread
		runtime.UnlockOSThread()
	}()
	<-done
}

// Seize starts to trace a running thread, and asks it to stop. It would outlive us, and its children are not traced.
func (tr *Tracer) Seize(tid Tid) (*Thread, error) {
	t := tr.Thread(tid)
	if err := tid.AsOwner(func() error { return t.command(unix.PTRACE_SEIZE, 0, unix.PTRACE_O_TRACESYSGOOD) }); err != nil {
		tr.Forget(tid)
		return nil, tid.Check(err)
	}
	return t, t.Interrupt()
}

// HoldAll stops the threads that dispatch, but for those that spare chooses, and blocks their signals. They
// then wait quietly when the tracer has gone. It gives up on any that the kernel keeps beyond the deadline.
func (tr *Tracer) HoldAll(deadline time.Duration, spare func(*Thread) bool) {
	running := map[Tid]bool{}
	for tid, t := range tr.threads {
		// One that has a siginfo to give is already in a stop, within a call.
		if t.Dispatches() && !t.Gated() && t.last != Exiting && !spare(t) && t.Siginfo(new(Siginfo)) != nil && t.Interrupt() == nil {
			running[tid] = true
		}
	}
	for len(running) > 0 {
		stop, err := tr.collect(deadline, false)
		if err != nil {
			break
		}
		delete(running, stop.Tid)
		tr.early = append(tr.early, stop)
	}
	for _, t := range tr.threads {
		if t.Gated() {
			_ = t.setKernelMask(^Sigset(0)) // it may have been killed
		}
	}
}

// Abandon is Close for a tracer whose threads are to run on. They are detached when its thread ends.
// It returns the stops that nobody has taken.
func (tr *Tracer) Abandon() []Stop {
	_, _, _ = unix.RawSyscall(unix.SYS_TIMER_DELETE, uintptr(tr.timer), 0, 0)
	return tr.early
}
