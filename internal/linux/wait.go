package linux

import "golang.org/x/sys/unix"

// waitCalls wait for descriptors or futexes. A futex word is never an output
// of a blocking row: such outputs are moved, and a futex is known by its address.
var waitCalls = rows{
	unix.SYS_POLL:     fast("poll", "pdd", pollFds).polls(BlockPoll, 2),
	unix.SYS_PPOLL:    traced("ppoll", "pdppu", pollFds, fixed(2, sizeTime).always()).waits().masks(WaitMask{Arg: 3}),
	unix.SYS_SELECT:   traced("select", "dpppp", selectOutputs...).waits(),
	unix.SYS_PSELECT6: traced("pselect6", "dppppp", selectOutputs...).waits().masks(WaitMask{Arg: 5, Indirect: true}),

	unix.SYS_EPOLL_CREATE:  fast("epoll_create", "d"),
	unix.SYS_EPOLL_CREATE1: fast("epoll_create1", "x"),
	unix.SYS_EPOLL_CTL:     fast("epoll_ctl", "fdfp"),
	unix.SYS_EPOLL_WAIT:    fast("epoll_wait", "fpdd", epollEvents).polls(BlockEpoll, 3),
	// A temporary signal mask lasts until delivery, which only the recorder can follow.
	unix.SYS_EPOLL_PWAIT: traced("epoll_pwait", "fpddpu", epollEvents).polls(BlockEpoll, 3).masks(WaitMask{Arg: 4}).
		mux(4, cases{0: fastCase(epollEvents).polls(BlockEpoll, 3)}),
	unix.SYS_EPOLL_PWAIT2: traced("epoll_pwait2", "fpdppu", epollEvents).waitsFor(3).masks(WaitMask{Arg: 4}),

	unix.SYS_FUTEX: absent("futex", "pxdppx", "Unknown operations are refused.").
		muxBits(1, ^uint32(futexPrivate|futexClockRealtime), futexCases),
	unix.SYS_FUTEX_WAITV:     traced("futex_waitv", "pdxpd").waits().note("The node that FUTEX2_NUMA stores is not recorded."),
	unix.SYS_SET_ROBUST_LIST: fast("set_robust_list", "pu"),
	unix.SYS_GET_ROBUST_LIST: fast("get_robust_list", "dpp", fixed(1, sizeLong), fixed(2, sizeLong)),
}

var (
	pollFds     = counted(0, 1, sizePollfd).always()
	epollEvents = resultItems(1, 2, sizeEpollEvent)

	selectOutputs = []Out{
		bitmap(1, 0).always(), bitmap(2, 0).always(), bitmap(3, 0).always(), fixed(4, sizeTime).always(),
	}
)

// From <linux/futex.h>.
const (
	futexWait          = 0
	futexWake          = 1
	futexRequeue       = 3
	futexCmpRequeue    = 4
	futexWakeOp        = 5
	futexLockPI        = 6
	futexUnlockPI      = 7
	futexTrylockPI     = 8
	futexWaitBitset    = 9
	futexWakeBitset    = 10
	futexWaitRequeuePI = 11
	futexCmpRequeuePI  = 12
	futexLockPI2       = 13

	futexPrivate       = 128
	futexClockRealtime = 256
)

// FutexRequeues reports whether a futex call with these arguments moves waiters to its second word.
func FutexRequeues(args Args) bool {
	op := uint32(args[1]) &^ futexPrivate
	return op == futexRequeue || op == futexCmpRequeue
}

var futexCases = cases{
	futexWait:       fastCase().waitsFor(3),
	futexWaitBitset: fastCase().waits(),
	futexWake:       fastCase(),
	futexWakeBitset: fastCase(),
	futexRequeue:    fastCase(),
	futexCmpRequeue: fastCase(),
	futexWakeOp:     fastCase(fixed(4, sizeInt)),

	futexLockPI:        tracedCase().waits().role(RolePriorityLock).note("Priority-inheriting locks work, but lend no priority."),
	futexLockPI2:       tracedCase().waits().role(RolePriorityLock),
	futexUnlockPI:      tracedCase().role(RolePriorityUnlock),
	futexTrylockPI:     tracedCase().role(RolePriorityLock),
	futexWaitRequeuePI: tracedCase().waits().role(RoleRequeueWait),
	futexCmpRequeuePI:  tracedCase().role(RoleRequeue),
}
