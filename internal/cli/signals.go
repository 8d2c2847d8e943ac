package cli

import (
	"os"
	"os/signal"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const gracePeriod = 5 * time.Second // as in rr

// forwardSignals keeps reprise alive through the signals that are meant for the
// program, and returns the function by which it learns where to send them.
// With insist, a program that outlasts SIGTERM is killed, which rr's callers rely on.
// So is one that outlasts limit, unless that is 0.
func forwardSignals(insist bool, limit time.Duration) func(pid int) {
	signals := make(chan os.Signal, 16)
	catch := func(sigs ...os.Signal) {
		for _, sig := range sigs {
			if !signal.Ignored(sig) { // the program inherits that
				signal.Notify(signals, sig)
			}
		}
	}
	catch(unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGINT)
	return func(pid int) {
		// Ignoring these only now keeps the program from inheriting that.
		signal.Ignore(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE, unix.SIGXFSZ)
		// A pidfd cannot come to mean another process.
		program, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			return
		}
		if limit > 0 {
			time.AfterFunc(limit, func() { signals <- unix.SIGKILL })
		}
		go func() {
			for sig := range signals {
				if (sig != unix.SIGINT && sig != unix.SIGQUIT) || !inForeground() {
					_ = unix.PidfdSendSignal(program, sig.(unix.Signal), nil, 0) // it may have ended
				}
				if insist && sig == unix.SIGTERM {
					time.AfterFunc(gracePeriod, func() { signals <- unix.SIGKILL })
				}
			}
		}()
	}
}

// inForeground reports whether a terminal's keys signal our process group, and so the program too.
func inForeground() bool {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty) //nolint:errcheck // read-only
	group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// exitLike ends reprise as the program ended.
func exitLike(status unix.WaitStatus) error {
	if !status.Signaled() {
		return exitError{status: status.ExitStatus()}
	}
	sig := status.Signal()
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // our core is of no use to anyone
	runtime.LockOSThread()
	var defaultAction [4]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
	return exitError{status: 128 + int(sig)}
}
