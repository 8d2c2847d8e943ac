package linux

import "golang.org/x/sys/unix"

const (
	ownFilters      = "The recorder enforces seccomp filters itself; listeners are refused."
	ownTSC          = "PR_GET_TSC and PR_SET_TSC: the recorder traps rdtsc."
	ownCPUID        = "ARCH_GET_CPUID and ARCH_SET_CPUID: the recorder traps cpuid."
	writeXorExecute = "PR_GET_MDWE and PR_SET_MDWE: the recorder adds code to the process."
)

var prctlCases = cases{
	unix.PR_GET_NAME:             fastCase(fixed(1, sizeTaskName)),
	unix.PR_GET_PDEATHSIG:        fastCase(fixed(1, sizeInt)),
	unix.PR_GET_CHILD_SUBREAPER:  fastCase(fixed(1, sizeInt)),
	unix.PR_GET_TID_ADDRESS:      tracedCase(fixed(1, sizeLong)),
	unix.PR_GET_AUXV:             tracedCase(resultBytes(1, 2)),
	unix.PR_SCHED_CORE:           tracedCase(fixed(4, sizeLong)),
	unix.PR_CAPBSET_READ:         fastCase(),
	unix.PR_GET_IO_FLUSHER:       fastCase(),
	unix.PR_GET_KEEPCAPS:         fastCase(),
	unix.PR_GET_MEMORY_MERGE:     fastCase(),
	unix.PR_GET_SECUREBITS:       fastCase(),
	unix.PR_GET_SPECULATION_CTRL: fastCase(),
	unix.PR_GET_THP_DISABLE:      fastCase(),
	unix.PR_GET_TIMERSLACK:       fastCase(),
	unix.PR_GET_TIMING:           fastCase(),
	unix.PR_MCE_KILL_GET:         fastCase(),

	unix.PR_SET_NAME:                 tracedCase().role(RoleSetName),
	unix.PR_SET_TIMERSLACK:           fastCase(),
	unix.PR_SET_VMA:                  fastCase(),
	unix.PR_CAPBSET_DROP:             tracedCase(),
	unix.PR_CAP_AMBIENT:              tracedCase(),
	unix.PR_FUTEX_HASH:               tracedCase(),
	unix.PR_MCE_KILL:                 tracedCase(),
	unix.PR_SET_CHILD_SUBREAPER:      tracedCase(),
	unix.PR_SET_IO_FLUSHER:           tracedCase(),
	unix.PR_SET_KEEPCAPS:             tracedCase(),
	unix.PR_SET_MEMORY_MERGE:         tracedCase(),
	unix.PR_SET_PDEATHSIG:            tracedCase(),
	unix.PR_SET_SECUREBITS:           tracedCase(),
	unix.PR_SET_SPECULATION_CTRL:     tracedCase(),
	unix.PR_SET_THP_DISABLE:          tracedCase(),
	unix.PR_SET_TIMING:               tracedCase(),
	unix.PR_TASK_PERF_EVENTS_DISABLE: tracedCase(),
	unix.PR_TASK_PERF_EVENTS_ENABLE:  tracedCase(),

	unix.PR_SET_SECCOMP:      tracedCase().role(RoleFilter).note(ownFilters),
	unix.PR_GET_SECCOMP:      tracedCase().role(RoleConfinement),
	unix.PR_GET_NO_NEW_PRIVS: tracedCase().role(RoleConfinement),
	unix.PR_SET_NO_NEW_PRIVS: tracedCase().role(RoleConfinement),
	unix.PR_GET_DUMPABLE:     tracedCase().role(RoleDumpable),
	unix.PR_SET_DUMPABLE:     tracedCase().role(RoleDumpable).note("PR_SET_DUMPABLE prevents core dumps, but leaves /proc/PID open to the same user."),
	unix.PR_SET_PTRACER:      tracedCase().role(RolePretend).note("PR_SET_PTRACER has no effect."),

	unix.PR_GET_TSC:                   invalidCase(ownTSC),
	unix.PR_SET_TSC:                   invalidCase(ownTSC),
	unix.PR_GET_MDWE:                  invalidCase(writeXorExecute),
	unix.PR_SET_MDWE:                  invalidCase(writeXorExecute),
	unix.PR_SET_MM:                    invalidCase("PR_SET_MM would move the heap and stack bounds that the recorder tracks."),
	unix.PR_SET_SYSCALL_USER_DISPATCH: invalidCase("Syscall user dispatch would hide calls from the recorder."),
}

var seccompCases = cases{
	unix.SECCOMP_SET_MODE_STRICT:  tracedCase().role(RoleStrictMode),
	unix.SECCOMP_SET_MODE_FILTER:  tracedCase().role(RoleFilter).note(ownFilters),
	unix.SECCOMP_GET_ACTION_AVAIL: tracedCase(),
	unix.SECCOMP_GET_NOTIF_SIZES:  tracedCase(fixed(2, 3*sizeShort)),
}

// From <asm/prctl.h>.
const (
	archSetGS        = 0x1001
	archSetFS        = 0x1002
	archGetFS        = 0x1003
	archGetGS        = 0x1004
	archGetCPUID     = 0x1011
	archSetCPUID     = 0x1012
	archGetXcompSupp = 0x1021
	archGetXcompPerm = 0x1022
	archReqXcompPerm = 0x1023
	archShstkEnable  = 0x5001
	archShstkDisable = 0x5002
	archShstkLock    = 0x5003
	archShstkUnlock  = 0x5004
	archShstkStatus  = 0x5005
)

var archPrctlCases = cases{
	archSetFS:        tracedCase().role(RoleSetFS),
	archSetGS:        tracedCase(),
	archGetFS:        tracedCase(fixed(1, sizeLong)),
	archGetGS:        tracedCase(fixed(1, sizeLong)),
	archGetXcompSupp: tracedCase(fixed(1, sizeLong)),
	archGetXcompPerm: tracedCase(fixed(1, sizeLong)),

	archGetCPUID:     invalidCase(ownCPUID),
	archSetCPUID:     invalidCase(ownCPUID),
	archReqXcompPerm: invalidCase("ARCH_REQ_XCOMP_PERM would change the size of the saved registers."),
	archShstkEnable:  invalidCase(shadowStacks),
	archShstkDisable: invalidCase(shadowStacks),
	archShstkLock:    invalidCase(shadowStacks),
	archShstkUnlock:  invalidCase(shadowStacks),
	archShstkStatus:  invalidCase(shadowStacks),
}
