package tracee

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
)

// ErrGone means that a tracee has died, or is dying. Only this package makes it.
var ErrGone = errors.New("the traced thread is gone")

// Gone reports whether err wraps ErrGone.
func Gone(err error) bool { return errors.Is(err, ErrGone) }

// Check takes the error of an operation on the thread or on its files in /proc.
// It adds ErrGone if the thread is dead or dying, which an errno alone cannot tell.
func (tid Tid) Check(err error) error {
	if err == nil || Gone(err) || !tid.dying() {
		return err
	}
	return fmt.Errorf("%w: %w", ErrGone, err)
}

func (tid Tid) dying() bool {
	text, _ := readFile(tid.Path("stat"))
	fields := statFields(text)
	if fields == nil {
		return unix.Kill(int(tid), 0) == unix.ESRCH
	}
	// From <linux/sched.h>. PF_EXITING is set before a thread loses its memory and descriptors.
	const pfExiting, pfSignaled = 0x4, 0x400
	flags, _ := strconv.ParseUint(fields[9], 10, 64)
	pending, _ := strconv.ParseUint(fields[31], 10, 64)
	return flags&(pfExiting|pfSignaled) != 0 || Sigset(pending).Has(unix.SIGKILL)
}

// ptraceError turns the errno of a request into an error, or nil. The kernel answers ESRCH
// as soon as a fatal signal wakes a stopped thread, which /proc may not show yet.
func (t *Thread) ptraceError(req int, errno unix.Errno) error {
	switch errno {
	case 0:
		return nil
	case unix.ESRCH:
		return fmt.Errorf("thread %d: %w", t.Tid, ErrGone)
	}
	return fmt.Errorf("ptrace request %#x on thread %d: %w", req, t.Tid, errno)
}

// Killed reports whether a thread that we left stopped has been killed since. Resuming it could then make us miss its Exiting stop.
func (t *Thread) Killed() bool {
	var info Siginfo
	return Gone(t.Siginfo(&info)) || info.Code() == int32(unix.SIGTRAP)|unix.PTRACE_EVENT_EXIT<<8
}
