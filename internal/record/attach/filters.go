package attach

import (
	"errors"
	"fmt"
	"os"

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
	{unix.SYS_GETPID}, {unix.SYS_GETTID}, {unix.SYS_MMAP}, {unix.SYS_MUNMAP}, {unix.SYS_MREMAP}, {unix.SYS_MPROTECT}, {unix.SYS_MADVISE},
	{unix.SYS_BRK}, {unix.SYS_RT_SIGACTION}, {unix.SYS_RT_SIGRETURN}, {unix.SYS_RT_SIGTIMEDWAIT}, {unix.SYS_RT_TGSIGQUEUEINFO},
	{unix.SYS_RSEQ}, {unix.SYS_WAIT4}, {unix.SYS_CLOSE}, {unix.SYS_FUTEX}, {unix.SYS_FSTAT}, {unix.SYS_NEWFSTATAT}, {unix.SYS_FCNTL},
	{unix.SYS_POLL}, {unix.SYS_RESTART_SYSCALL}, {unix.SYS_GETSOCKOPT}, {unix.SYS_IOCTL},
	{unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC}, {unix.SYS_CLOCK_GETRES}, {unix.SYS_GETTIMEOFDAY}, {unix.SYS_TIME}, {unix.SYS_GETCPU},
	{unix.SYS_PRCTL, unix.PR_SET_TSC}, {unix.SYS_PRCTL, unix.PR_GET_TSC}, {unix.SYS_PRCTL, unix.PR_GET_TID_ADDRESS}, {unix.SYS_ARCH_PRCTL, cpu.SetCPUID},
}

// optionalCalls may fail, as long as they do not kill.
var optionalCalls = [][2]uint64{{unix.SYS_CLONE, unix.CLONE_FILES}, {unix.SYS_CLOSE_RANGE}, {unix.SYS_USERFAULTFD}, {unix.SYS_PRCTL, unix.PR_SET_PTRACER}}

func checkFilters(threads []*Thread) error {
	own, _ := tracee.Tid(os.Getpid()).Read("status")
	checked := map[string]bool{} // threads with as many filters are taken to have the same
	for _, t := range threads {
		status := t.Status()
		count := tracee.Field(status, "Seccomp_filters")
		if mode := tracee.Field(status, "Seccomp"); mode == "1" {
			return errors.New("it is in seccomp's strict mode" + restart)
		} else if mode != "2" || checked[count] || count == tracee.Field(own, "Seccomp_filters") { // we are in the same container
			continue
		}
		checked[count] = true
		filters, err := t.Filters()
		if err != nil {
			return t.Tid.Check(errors.New("it has a seccomp filter, which might kill it for reprise's calls; run reprise as root, outside any container, so that it can read the filter"))
		}
		if err := checkCalls(filters); err != nil {
			return err
		}
	}
	return nil
}

func checkCalls(filters []linux.Filter) error {
	for i, call := range append(ownCalls, optionalCalls...) {
		switch verdict := seccomp.Verdict(filters, agent.Base, call[0], linux.Args{call[1]}); {
		case verdict == unix.SECCOMP_RET_ALLOW, verdict == unix.SECCOMP_RET_LOG, verdict == unix.SECCOMP_RET_ERRNO && i >= len(ownCalls):
		default:
			return fmt.Errorf("its seccomp filter forbids %s, which reprise needs; allow that"+`, or start it with "reprise record"`, linux.CallName(call[0]))
		}
	}
	return nil
}
