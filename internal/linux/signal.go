package linux

import "golang.org/x/sys/unix"

var signalCalls = rows{
	unix.SYS_RT_SIGACTION: fast("rt_sigaction", "dppu", oldAction).mux(0, cases{
		uint32(unix.SIGILL):  tracedCase(oldAction).role(RoleSigaction).sets(1),
		uint32(unix.SIGSEGV): tracedCase(oldAction).role(RoleSigaction).sets(1),
		uint32(unix.SIGSYS):  tracedCase(oldAction).role(RoleSigaction).sets(1),
		uint32(unix.SIGTRAP): tracedCase(oldAction).role(RoleSigaction).sets(1),
	}),
	unix.SYS_RT_SIGPROCMASK: fast("rt_sigprocmask", "dppu", fixed(2, sizeSigset)),
	unix.SYS_SIGALTSTACK:    fast("sigaltstack", "pp", fixed(1, sizeStack)),
	unix.SYS_SIGNALFD:       fast("signalfd", "fpu"),
	unix.SYS_SIGNALFD4:      fast("signalfd4", "fpux"),
	unix.SYS_RT_SIGPENDING:  traced("rt_sigpending", "pu", counted(0, 1, 1)),
	unix.SYS_RT_SIGRETURN:   traced("rt_sigreturn", "").role(RoleSigreturn),

	unix.SYS_PAUSE:           traced("pause", "").waits(),
	unix.SYS_RT_SIGSUSPEND:   traced("rt_sigsuspend", "pu").waits().masks(WaitMask{Always: true}),
	unix.SYS_RT_SIGTIMEDWAIT: traced("rt_sigtimedwait", "pppu", fixed(1, sizeSiginfo)).waitsFor(2),
	unix.SYS_RESTART_SYSCALL: traced("restart_syscall", "").waits(),

	unix.SYS_KILL:              traced("kill", "dd").signals(1),
	unix.SYS_TKILL:             traced("tkill", "dd").signals(1),
	unix.SYS_TGKILL:            traced("tgkill", "ddd").signals(2),
	unix.SYS_RT_SIGQUEUEINFO:   traced("rt_sigqueueinfo", "ddp").signals(1),
	unix.SYS_RT_TGSIGQUEUEINFO: traced("rt_tgsigqueueinfo", "dddp").signals(2),
	unix.SYS_PIDFD_SEND_SIGNAL: traced("pidfd_send_signal", "fdpx").signals(1),
}

var oldAction = fixed(2, sizeSigaction)

// signals marks a call that sends the signal in an argument.
func (c *Call) signals(arg int) *Call {
	return c.mux(arg, cases{uint32(unix.SIGCONT): tracedCase().role(RoleContinue)})
}
