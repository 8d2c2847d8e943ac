package tracee

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Inherited is the state that our parent gave us, and that Go's runtime has changed since.
type Inherited struct {
	Blocked, Ignored Sigset
	Closed           uint8        // a bit for each standard descriptor
	FileLimit        *unix.Rlimit // RLIMIT_NOFILE
}

// startState is what the kernel said before Go's runtime started.
type startState struct {
	known   bool // false in a build with cgo
	blocked Sigset
	actions [64]Sigaction
	flags   [3]int64 // of the standard descriptors, or an error
}

// atStart is filled in by inherited_amd64.s.
var atStart startState

// Inheritance returns what a program would have been given in our place.
func Inheritance() Inherited {
	in := Inherited{Blocked: atStart.blocked, FileLimit: inheritedFileLimit()}
	if !atStart.known { // most of the mask is still as it was
		_, _ = raw(unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, 0, uintptr(unsafe.Pointer(&in.Blocked)), 8)
	}
	for i, action := range atStart.actions {
		if action.Handler == SigIgnore {
			in.Ignored |= 1 << i
		}
	}
	for fd, flags := range atStart.flags {
		if flags < 0 {
			in.Closed |= 1 << fd
		}
	}
	return in
}

// inheritedFileLimit returns the limit on descriptors that we were started
// with. Go raises it at start-up, and puts it back only on the way into an exec.
func inheritedFileLimit() *unix.Rlimit {
	var raised, inherited unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &raised) != nil {
		return nil
	}
	_ = syscall.Exec("", nil, nil) // fails, as it must
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &inherited)
	_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &raised)
	return &inherited
}

// pidRoom holds the digits of any process id.
const pidRoom = "00000000"

// readdress finds the variables by which systemd says that sockets or a watchdog are meant for this very process.
// It returns an environment in which they have room for the child's id, and their places in it.
func readdress(env []string) (_ []string, places []int) {
	self := "=" + strconv.Itoa(os.Getpid())
	if slices.Contains(env, "LISTEN_PID"+self) { // this names us too, and need not be there
		env = slices.DeleteFunc(slices.Clone(env), func(v string) bool { return strings.HasPrefix(v, "LISTEN_PIDFDID=") })
	}
	for _, name := range []string{"LISTEN_PID", "WATCHDOG_PID", "SYSTEMD_EXEC_PID"} {
		if i := slices.Index(env, name+self); i >= 0 {
			env, places = slices.Clone(env), append(places, i)
			env[i] = name + "=" + pidRoom
		}
	}
	return env, places
}
