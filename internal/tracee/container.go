package tracee

import (
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// A container's filter fails calls with no stop, since an error outranks a stop
// among seccomp's verdicts. SIGSYS outranks both. So under another filter, ours
// traps the calls that containers deny, unless they bear a mark.

// Confined reports whether we run under a seccomp filter.
var Confined = sync.OnceValue(func() bool {
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	return mode == unix.SECCOMP_MODE_FILTER
})

const (
	// trapMark is the data of our verdict, and the upper half of a marked call's last argument.
	trapMark = 0x7270
	// firstRecent begins the calls since Linux 5.1, which a container may be too old to know.
	firstRecent = unix.SYS_PIDFD_SEND_SIGNAL
	// cloneNamespace is the flags for which containers deny clone.
	cloneNamespace = unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET
)

var privileged = []uint64{
	unix.SYS_ACCT, unix.SYS_ADD_KEY, unix.SYS_CHROOT, unix.SYS_CLOCK_ADJTIME, unix.SYS_CLOCK_SETTIME,
	unix.SYS_DELETE_MODULE, unix.SYS_FANOTIFY_INIT, unix.SYS_FINIT_MODULE, unix.SYS_GET_MEMPOLICY,
	unix.SYS_INIT_MODULE, unix.SYS_IO_SETUP, unix.SYS_KCMP, unix.SYS_KEXEC_FILE_LOAD, unix.SYS_KEXEC_LOAD, unix.SYS_KEYCTL,
	unix.SYS_MBIND, unix.SYS_MIGRATE_PAGES, unix.SYS_MOUNT, unix.SYS_MOVE_PAGES, unix.SYS_NAME_TO_HANDLE_AT,
	unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_PERSONALITY, unix.SYS_PIVOT_ROOT, unix.SYS_QUOTACTL, unix.SYS_REBOOT,
	unix.SYS_REQUEST_KEY, unix.SYS_SETDOMAINNAME, unix.SYS_SETHOSTNAME, unix.SYS_SETNS, unix.SYS_SETTIMEOFDAY,
	unix.SYS_SET_MEMPOLICY, unix.SYS_SOCKET, unix.SYS_SWAPOFF, unix.SYS_SWAPON, unix.SYS_SYSFS, unix.SYS_SYSLOG,
	unix.SYS_UMOUNT2, unix.SYS_UNSHARE, unix.SYS_USTAT, unix.SYS_VHANGUP,
}

// Trapped reports whether a call with this first argument raises SIGSYS in place of a stop.
func Trapped(nr, first uint64) bool {
	// No argument of an i386 call has room for a mark.
	if !Confined() || int64(nr) < 0 || nr == linux.I386.Mark(nr) {
		return false
	}
	row := linux.Row(nr)
	return row == nil || row.Refuse != 0 && row.Mux == nil || row.Role == linux.RolePtrace || row.Role == linux.RoleRingEnter ||
		nr >= firstRecent && len(row.Args) < 6 || slices.Contains(privileged, nr) ||
		nr == unix.SYS_CLONE && first&cloneNamespace != 0
}

// Mark keeps a call from being trapped when the kernel checks it again, after its stop.
func Mark(regs *linux.Regs) {
	switch {
	case !Trapped(regs.OrigRax, regs.Rdi):
	case regs.OrigRax == unix.SYS_IO_URING_ENTER: // it uses all of its last argument, and half of its first
		regs.Rdi = trapMark<<32 | uint64(uint32(regs.Rdi))
	default:
		regs.R9 = trapMark<<32 | uint64(uint32(regs.R9))
	}
}

// IsTrappedCall reports whether the signal stands for a stop at a system call.
func (s *Siginfo) IsTrappedCall() bool {
	return s.Signal() == unix.SIGSYS && s.Code() == codeSeccomp && le.Uint32(s[4:]) == trapMark
}

// stopOrTrap is the part of a filter that judges the program's own calls.
func stopOrTrap() []unix.SockFilter {
	stop := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_TRACE}
	trap := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_TRAP | trapMark}
	if !Confined() {
		return []unix.SockFilter{stop}
	}
	code := []unix.SockFilter{{Code: load, K: 60}, {Code: jump | unix.BPF_JEQ, K: trapMark, Jf: 1}, stop,
		{Code: load}, {Code: jump | unix.BPF_JEQ, K: unix.SYS_IO_URING_ENTER, Jf: 3}, {Code: load, K: 20}, {Code: jump | unix.BPF_JEQ, K: trapMark, Jf: 1}, stop,
		{Code: load}, {Code: jump | unix.BPF_JSET, K: 1 << 31, Jf: 1}, stop,
		{Code: jump | unix.BPF_JGE, K: linux.NumCalls, Jf: 1}, trap}
	for nr := range uint32(linux.NumCalls) {
		if Trapped(uint64(nr), 0) {
			code = append(code, unix.SockFilter{Code: jump | unix.BPF_JEQ, K: nr, Jf: 1}, trap)
		}
	}
	return append(code, unix.SockFilter{Code: jump | unix.BPF_JEQ, K: unix.SYS_CLONE, Jf: 3},
		unix.SockFilter{Code: load, K: 16}, unix.SockFilter{Code: jump | unix.BPF_JSET, K: cloneNamespace, Jf: 1}, trap, stop)
}
