package attach

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/seccomp"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// A filter that a process has already stays in the kernel, and judges our calls as well as the program's.

// ownCalls lists the calls that reprise has a process make, each with a first argument that filters may tell apart.
var ownCalls = [][2]uint64{
	{unix.SYS_GETPID}, {unix.SYS_GETTID}, {unix.SYS_MUNMAP}, {unix.SYS_MREMAP}, {unix.SYS_MPROTECT}, {unix.SYS_MADVISE},
	{unix.SYS_BRK}, {unix.SYS_RT_SIGACTION}, {unix.SYS_RT_SIGRETURN}, {unix.SYS_RT_SIGTIMEDWAIT}, {unix.SYS_RT_TGSIGQUEUEINFO},
	{unix.SYS_RSEQ}, {unix.SYS_WAIT4}, {unix.SYS_CLOSE}, {unix.SYS_FUTEX}, {unix.SYS_FSTAT}, {unix.SYS_NEWFSTATAT}, {unix.SYS_FCNTL},
	{unix.SYS_POLL}, {unix.SYS_RESTART_SYSCALL}, {unix.SYS_GETSOCKOPT}, {unix.SYS_IOCTL},
	{unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC}, {unix.SYS_CLOCK_GETRES}, {unix.SYS_GETTIMEOFDAY}, {unix.SYS_TIME}, {unix.SYS_GETCPU},
	{unix.SYS_PRCTL, unix.PR_SET_TSC}, {unix.SYS_PRCTL, unix.PR_GET_TSC}, {unix.SYS_PRCTL, unix.PR_GET_TID_ADDRESS}, {unix.SYS_ARCH_PRCTL, cpu.SetCPUID},
}

// optionalCalls may fail, as long as they do not kill.
var optionalCalls = [][2]uint64{{unix.SYS_CLONE, unix.CLONE_FILES}, {unix.SYS_CLOSE_RANGE}, {unix.SYS_USERFAULTFD}, {unix.SYS_PRCTL, unix.PR_SET_PTRACER}}

var errUnreadable = errors.New("it has a seccomp filter, which might kill it for reprise's calls; run reprise as root, outside any container, so that it can read the filter")

// hasForeignFilters reports whether a thread has other filters than those that we have too, as in a container.
// It needs no stop, and so can refuse a process without waking its calls.
func hasForeignFilters(status []byte) (bool, error) {
	self := tracee.Thread{Tid: tracee.Tid(os.Getpid())}
	switch mode := tracee.Field(status, "Seccomp"); {
	case mode == "1":
		return false, errors.New("it is in seccomp's strict mode" + restart)
	case mode != "2" || tracee.Field(status, "Seccomp_filters") == tracee.Field(self.Status(), "Seccomp_filters"):
		return false, nil
	case tracee.Field(self.Status(), "Seccomp") == "2" || !self.Can(unix.CAP_SYS_ADMIN):
		return false, errUnreadable
	}
	return true, nil
}

func checkFilters(threads []*Thread) error {
	var last []linux.Filter
	for _, t := range threads {
		foreign, err := hasForeignFilters(t.Status())
		if err != nil {
			return err
		} else if !foreign {
			continue
		}
		filters, err := t.Filters()
		if err != nil {
			return t.Tid.Check(errUnreadable)
		}
		if !slices.EqualFunc(filters, last, func(a, b linux.Filter) bool { return bytes.Equal(a, b) }) {
			if err := checkCalls(filters); err != nil {
				return err
			}
			last = filters
		}
		t.Sandbox = last
	}
	return nil
}

func checkCalls(filters []linux.Filter) error {
	check := func(what string, nr uint64, args linux.Args, mayFail bool) error {
		verdict := seccomp.Verdict(filters, agent.Base, nr, args)
		if verdict == unix.SECCOMP_RET_ALLOW || verdict == unix.SECCOMP_RET_LOG || verdict == unix.SECCOMP_RET_ERRNO && mayFail {
			return nil
		}
		return fmt.Errorf("its seccomp filter forbids %s, which reprise needs; allow that"+`, or start it with "reprise record"`, what)
	}
	var err error
	for i, call := range append(ownCalls, optionalCalls...) {
		err = cmp.Or(err, check(linux.CallName(call[0]), call[0], linux.Args{call[1]}, i >= len(ownCalls)))
	}
	// Sandboxes judge a mapping by its protection and its flags.
	const protAt, flagsAt, private = 2, 3, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	args := agent.MapRegion().Args
	err = cmp.Or(err, check("memory that is both writable and executable", unix.SYS_MMAP, args, false))
	for _, kind := range [][2]uint64{
		{unix.PROT_READ | unix.PROT_EXEC, private | unix.MAP_FIXED_NOREPLACE}, // stubs
		{agent.Hidden, private | unix.MAP_NORESERVE},                          // scratch
		{unix.PROT_NONE, private | unix.MAP_FIXED},                            // the place of the vDSO's data
	} {
		args[protAt], args[flagsAt] = kind[0], kind[1]
		err = cmp.Or(err, check(fmt.Sprintf("mmap with protection %#x and flags %#x", kind[0], kind[1]), unix.SYS_MMAP, args, false))
	}
	return err
}
