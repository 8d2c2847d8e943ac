package replay

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const forkFlags = unix.CLONE_PARENT | uint64(unix.SIGCHLD)

// filter lets the agent's page make the calls that replay injects, and stops at all others.
// That page holds whatever code the trace likes, so none of them may reach outside the process.
func filter() []unix.SockFilter {
	const (
		load, ret      = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_RET | unix.BPF_K
		equal, atLeast = unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JGE
		first, third   = 16, 32 // arguments, in struct seccomp_data
	)
	allow := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ALLOW}
	deny := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}
	inner := []unix.SockFilter{{Code: load}}
	for _, nr := range []uint32{unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MREMAP,
		unix.SYS_RECVMSG, unix.SYS_CLOSE, unix.SYS_ARCH_PRCTL, unix.SYS_MODIFY_LDT} {
		inner = append(inner, unix.SockFilter{Code: equal, K: nr, Jf: 1}, allow)
	}
	return tracee.TraceAllBut(linux.Range{Start: agent.Base, End: agent.UntracedEnd}, append(inner, []unix.SockFilter{
		{Code: equal, K: unix.SYS_CLONE, Jf: 4}, {Code: load, K: first}, {Code: equal, K: uint32(forkFlags), Jf: 1}, allow, deny,
		{Code: equal, K: unix.SYS_MADVISE, Jf: 4}, {Code: load, K: third}, {Code: atLeast, K: unix.MADV_HWPOISON, Jt: 1}, allow, deny,
		{Code: ret, K: unix.SECCOMP_RET_TRACE},
	}...)...)
}
