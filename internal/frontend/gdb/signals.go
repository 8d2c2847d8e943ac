package gdb

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	lastSignal  = 64
	sigTrap     = unix.SIGTRAP
	everySignal = ^tracee.Sigset(0)
)

// gdbSignals holds GDB's numbers where they differ from Linux's; see its include/gdb/signals.def.
var gdbSignals = map[unix.Signal]int{
	unix.SIGBUS: 10, unix.SIGSYS: 12, unix.SIGURG: 16, unix.SIGSTOP: 17, unix.SIGTSTP: 18, unix.SIGCONT: 19,
	unix.SIGCHLD: 20, unix.SIGIO: 23, unix.SIGUSR1: 30, unix.SIGUSR2: 31, unix.SIGPWR: 32,
	unix.SIGSTKFLT: 143, 32: 77, 64: 78,
}

func (k client) wireSignal(sig unix.Signal) int {
	n, differs := gdbSignals[sig]
	switch {
	case k == clientLLDB:
	case differs:
		return n
	case sig > 32:
		return int(sig) + 12
	}
	return int(sig)
}

func (c *connection) passSignals(f *fields) string {
	var pass tracee.Sigset
	for f.rest != "" {
		n := f.number(";")
		for sig := unix.Signal(1); sig <= lastSignal; sig++ {
			if uint64(c.client.wireSignal(sig)) == n {
				pass |= tracee.Signals(sig)
			}
		}
	}
	if f.bad {
		return replyMalformed
	}
	c.pass = pass
	return replyOK
}
