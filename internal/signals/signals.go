// Package signals lets reprise stand in for a child that shares its terminal: the recorded program, or a debugger.
// Signals that are sent to reprise reach the child, and reprise ends as the child did.
package signals

import (
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const gracePeriod = 5 * time.Second // as in rr

// Catch keeps reprise alive through the signals that would end a debugger, until signal.Stop is called on the result.
func Catch() chan os.Signal {
	caught := make(chan os.Signal, 4)
	signal.Notify(caught, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGHUP)
	return caught
}

// Forward sends on each caught signal, except those that the terminal has sent to the child as well.
func Forward(caught <-chan os.Signal, send func(os.Signal) error) {
	for sig := range caught {
		if (sig != unix.SIGINT && sig != unix.SIGQUIT) || !inForeground() {
			_ = send(sig) // the child may have ended
		}
	}
}

// ForwardToProgram catches the signals that are meant for the recorded program, and returns the function
// to call once that has started. With killAfterTerm, a program that outlasts SIGTERM is killed,
// which rr's callers rely on. So is one that outlasts limit, unless that is 0.
func ForwardToProgram(killAfterTerm bool, limit time.Duration) func(pid int) {
	caught := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGINT} {
		if !signal.Ignored(sig) { // the program must inherit an ignored signal
			signal.Notify(caught, sig)
		}
	}
	kill := func() { caught <- unix.SIGKILL }
	return func(pid int) {
		// Had these been ignored earlier, the program would have inherited that.
		signal.Ignore(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE, unix.SIGXFSZ)
		send := sender(pid)
		if limit > 0 {
			time.AfterFunc(limit, kill)
		}
		go Forward(caught, func(sig os.Signal) error {
			if killAfterTerm && sig == unix.SIGTERM {
				time.AfterFunc(gracePeriod, kill)
			}
			return send(sig.(unix.Signal))
		})
	}
}

// sender returns a function that signals our child pid, and no later process that has its id.
func sender(pid int) func(unix.Signal) error {
	// A descriptor for this folder stays with its process. Before Linux 5.1, that can only tell whether it still exists.
	folder, _ := unix.Open("/proc/"+strconv.Itoa(pid), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return func(sig unix.Signal) error {
		if unix.PidfdSendSignal(folder, sig, nil, 0) == nil {
			return nil
		}
		if err := unix.Fstatat(folder, "stat", new(unix.Stat_t), 0); err != nil {
			return err
		}
		return unix.Kill(pid, sig)
	}
}

// inForeground reports whether a terminal's keys signal our process group, and so the child too.
func inForeground() bool {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty) //nolint:errcheck // read-only
	group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// Die ends reprise by a signal's default action, which Go's runtime would not take. It returns if that action is not fatal.
func Die(sig unix.Signal) {
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // our core is of no use to anyone
	runtime.LockOSThread()
	var defaultAction [4]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
}
