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
	if !Confined() || int64(nr) < 0 {
		return false
	} else if number := linux.I386.Cut(nr); nr == linux.I386.Mark(nr) {
		return int32(number) >= firstRecent || slices.Contains(trapped386(), number) || number == clone386 && first&cloneNamespace != 0
	}
	return trapped64(nr, first)
}

func trapped64(nr, first uint64) bool {
	row := linux.Row(nr)
	return row == nil || row.Refuse != 0 && row.Mux == nil || row.Role == linux.RolePtrace || row.Role == linux.RoleRingEnter ||
		nr >= firstRecent && len(row.Args) < 6 || slices.Contains(privileged, nr) ||
		nr == unix.SYS_CLONE && first&cloneNamespace != 0
}

const clone386 = 120

// trapped386 lists the older calls of i386 that are always trapped.
var trapped386 = sync.OnceValue(func() (numbers []uint64) {
	for number, nr := range linux.Namesakes {
		if number < firstRecent && trapped64(nr, 0) {
			numbers = append(numbers, number)
		}
	}
	return numbers
})

// Mark keeps a call from being trapped when the kernel checks it again, after its stop.
func Mark(regs *linux.Regs) {
	switch {
	case regs.CallArch() == linux.I386:
		if Trapped(regs.OrigRax, regs.Rbx) { // a filter sees all 64 bits of its registers too
			regs.Rbp = trapMark<<32 | uint64(uint32(regs.Rbp))
		}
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

// TrappedEntry turns the registers at such a signal into those at the entry to its call.
func (s *Siginfo) TrappedEntry(regs *linux.Regs) {
	const archAt = 28 // si_arch
	noCall := -int64(unix.ENOSYS)
	regs.Rax = uint64(noCall)
	if le.Uint32(s[archAt:]) == unix.AUDIT_ARCH_I386 {
		regs.OrigRax = linux.I386.Mark(regs.OrigRax)
	}
}

// stopOrTrap is the part of a filter that judges the program's own calls of one ABI.
func stopOrTrap(arch linux.Arch) []unix.SockFilter {
	stop := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_TRACE}
	trap := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_TRAP | trapMark}
	end, clone := uint32(linux.NumCalls), uint32(unix.SYS_CLONE)
	if arch == linux.I386 {
		stop.K, end, clone = stop.K|int80Mark, firstRecent, clone386
	}
	if !Confined() {
		return []unix.SockFilter{stop}
	}
	code := []unix.SockFilter{{Code: load, K: 60}, {Code: jump | unix.BPF_JEQ, K: trapMark, Jf: 1}, stop,
		{Code: load}, {Code: jump | unix.BPF_JEQ, K: unix.SYS_IO_URING_ENTER, Jf: 3}, {Code: load, K: 20}, {Code: jump | unix.BPF_JEQ, K: trapMark, Jf: 1}, stop,
		{Code: load}, {Code: jump | unix.BPF_JSET, K: 1 << 31, Jf: 1}, stop,
		{Code: jump | unix.BPF_JGE, K: end, Jf: 1}, trap}
	for nr := range end {
		if Trapped(arch.Mark(uint64(nr)), 0) {
			code = append(code, unix.SockFilter{Code: jump | unix.BPF_JEQ, K: nr, Jf: 1}, trap)
		}
	}
	return append(code, unix.SockFilter{Code: jump | unix.BPF_JEQ, K: clone, Jf: 3},
		unix.SockFilter{Code: load, K: 16}, unix.SockFilter{Code: jump | unix.BPF_JSET, K: cloneNamespace, Jf: 1}, trap, stop)
}
