package tracee

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// StopKind says why a thread stopped.
type StopKind uint8

// The kinds of stop.
const (
	CallEntered  StopKind = iota + 1 // before a system call
	CallReturned                     // after one, following FinishCall
	Signalled                        // Signal is about to be delivered
	Interrupted                      // by Interrupt, at birth, or by SIGCONT
	GroupStopped                     // by job control, with Signal
	Spawned                          // within clone, once the new thread exists
	Execed                           // within a successful exec
	Exiting                          // about to end; its memory is still there
	Exited                           // ended with Status, and reaped
)

// Stop is a decoded wait status.
type Stop struct {
	Tid    Tid
	Kind   StopKind
	Signal unix.Signal
	Status unix.WaitStatus
}

// IsTrap reports whether the thread stopped for SIGTRAP, as steps and breakpoints do.
func (s Stop) IsTrap() bool { return s.Kind == Signalled && s.Signal == unix.SIGTRAP }

// Dying reports whether the thread will run no more.
func (s Stop) Dying() bool { return s.Kind == Exiting || s.Kind == Exited }

func (s Stop) String() string {
	names := [...]string{"nothing", "a system call", "a return from a system call", "a signal",
		"an interrupt", "job control", "a new thread", "an exec", "an exit", "its end"}
	if s.Kind == Signalled {
		return fmt.Sprintf("signal %d (%v)", s.Signal, s.Signal)
	}
	return names[s.Kind]
}

func decode(tid Tid, status unix.WaitStatus) Stop {
	s := Stop{Tid: tid, Status: status, Signal: unix.Signal(status >> 8 & 0xff)}
	switch event := status >> 16; {
	case status&0xff != 0x7f:
		s.Kind = Exited
	case event == unix.PTRACE_EVENT_SECCOMP:
		s.Kind = CallEntered
	case event == unix.PTRACE_EVENT_STOP && s.Signal == unix.SIGTRAP:
		s.Kind = Interrupted
	case event == unix.PTRACE_EVENT_STOP:
		s.Kind = GroupStopped
	case event == unix.PTRACE_EVENT_EXEC:
		s.Kind = Execed
	case event == unix.PTRACE_EVENT_EXIT:
		s.Kind = Exiting
	case event != 0:
		s.Kind = Spawned
	case s.Signal == unix.SIGTRAP|0x80:
		s.Kind = CallReturned
	default:
		s.Kind = Signalled
	}
	return s
}
