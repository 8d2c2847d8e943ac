package linux

import "golang.org/x/sys/unix"

// Reasons that several refusals share.
const (
	asynchronous   = "The kernel would change memory at times that cannot be observed."
	protectionKeys = "Replay does not reproduce protection keys."
	segments       = "Replay does not reproduce a thread's own segment descriptors."
	shadowStacks   = "Replay does not reproduce shadow stacks."
	portIO         = "Port input cannot be recorded."
	futex2         = "Programs fall back to futex."
	kernelProbes   = "Only the kernel's own probe trampolines may call it."
	obsolete       = "Current kernels do not have it."
)

// refusedCalls fail without being made. Programs that use them expect kernels that lack them.
var refusedCalls = rows{
	unix.SYS_CLONE3:           absent("clone3", "pu", "Programs fall back to clone."),
	unix.SYS_RSEQ:             absent("rseq", "pdxx", asynchronous),
	unix.SYS_RSEQ_SLICE_YIELD: absent("rseq_slice_yield", "", "It needs rseq."),
	unix.SYS_USERFAULTFD:      absent("userfaultfd", "x", asynchronous),
	unix.SYS_PERF_EVENT_OPEN:  absent("perf_event_open", "pddfx", asynchronous),
	unix.SYS_BPF:              absent("bpf", "dpd", asynchronous),
	unix.SYS_FUTEX_WAIT:       absent("futex_wait", "pxxxpd", futex2),
	unix.SYS_FUTEX_WAKE:       absent("futex_wake", "pxdx", futex2),
	unix.SYS_FUTEX_REQUEUE:    absent("futex_requeue", "pxdd", futex2),

	unix.SYS_VMSPLICE:         absent("vmsplice", "fpux", "The pipe would share pages with the program."),
	unix.SYS_PROCESS_MADVISE:  absent("process_madvise", "fpudx", "It could drop the pages of another process."),
	unix.SYS_REMAP_FILE_PAGES: absent("remap_file_pages", "puxux", "Replay does not reproduce non-linear mappings."),
	unix.SYS_MSEAL:            absent("mseal", "pux", "The recorder and the debugger must be able to change mappings."),
	unix.SYS_MEMFD_SECRET:     absent("memfd_secret", "x", "The recorder could not read the memory."),
	unix.SYS_MAP_SHADOW_STACK: absent("map_shadow_stack", "pux", shadowStacks),
	unix.SYS_PKEY_ALLOC:       absent("pkey_alloc", "xx", protectionKeys),
	unix.SYS_PKEY_FREE:        absent("pkey_free", "d", protectionKeys),
	unix.SYS_PKEY_MPROTECT:    absent("pkey_mprotect", "puxd", protectionKeys),
	unix.SYS_SET_THREAD_AREA:  absent("set_thread_area", "p", segments),
	unix.SYS_GET_THREAD_AREA:  absent("get_thread_area", "p", segments),
	unix.SYS_URETPROBE:        absent("uretprobe", "", kernelProbes),
	unix.SYS_UPROBE:           absent("uprobe", "", kernelProbes),

	unix.SYS_IOPL:   traced("iopl", "d").refuse(unix.EPERM, portIO),
	unix.SYS_IOPERM: traced("ioperm", "uud").refuse(unix.EPERM, portIO),

	unix.SYS__SYSCTL:         absent("_sysctl", "p", obsolete),
	unix.SYS_AFS_SYSCALL:     absent("afs_syscall", "", obsolete),
	unix.SYS_CREATE_MODULE:   absent("create_module", "su", obsolete),
	unix.SYS_EPOLL_CTL_OLD:   absent("epoll_ctl_old", "", obsolete),
	unix.SYS_EPOLL_WAIT_OLD:  absent("epoll_wait_old", "", obsolete),
	unix.SYS_GET_KERNEL_SYMS: absent("get_kernel_syms", "p", obsolete),
	unix.SYS_GETPMSG:         absent("getpmsg", "", obsolete),
	unix.SYS_LOOKUP_DCOOKIE:  absent("lookup_dcookie", "xpu", obsolete),
	unix.SYS_NFSSERVCTL:      absent("nfsservctl", "dpp", obsolete),
	unix.SYS_PUTPMSG:         absent("putpmsg", "", obsolete),
	unix.SYS_QUERY_MODULE:    absent("query_module", "sdpup", obsolete),
	unix.SYS_SECURITY:        absent("security", "", obsolete),
	unix.SYS_TUXCALL:         absent("tuxcall", "", obsolete),
	unix.SYS_USELIB:          absent("uselib", "s", obsolete),
	unix.SYS_VSERVER:         absent("vserver", "", obsolete),
}
