package linux

import "golang.org/x/sys/unix"

var timeCalls = rows{
	unix.SYS_TIME:          fast("time", "p", fixed(0, sizeLong)),
	unix.SYS_GETTIMEOFDAY:  fast("gettimeofday", "pp", fixed(0, sizeTime), fixed(1, sizeTimezone)),
	unix.SYS_CLOCK_GETTIME: fast("clock_gettime", "dp", fixed(1, sizeTime)),
	unix.SYS_CLOCK_GETRES:  fast("clock_getres", "dp", fixed(1, sizeTime)),
	unix.SYS_TIMES:         fast("times", "p", fixed(0, sizeTms)),
	unix.SYS_SETTIMEOFDAY:  traced("settimeofday", "pp"),
	unix.SYS_CLOCK_SETTIME: traced("clock_settime", "dp"),
	unix.SYS_ADJTIMEX:      traced("adjtimex", "p", fixed(0, sizeTimex).always()),
	unix.SYS_CLOCK_ADJTIME: traced("clock_adjtime", "dp", fixed(1, sizeTimex)),

	unix.SYS_NANOSLEEP: fast("nanosleep", "pp", fixed(1, sizeTime).always()).waitsFor(0),
	unix.SYS_CLOCK_NANOSLEEP: fast("clock_nanosleep", "dxpp", fixed(3, sizeTime).always()).waitsFor(2).
		muxBits(1, unix.TIMER_ABSTIME, cases{unix.TIMER_ABSTIME: fastCase().waits()}),

	unix.SYS_ALARM:            fast("alarm", "d"),
	unix.SYS_GETITIMER:        fast("getitimer", "dp", fixed(1, sizeItimer)),
	unix.SYS_SETITIMER:        fast("setitimer", "dpp", fixed(2, sizeItimer)),
	unix.SYS_TIMER_CREATE:     traced("timer_create", "dpp", fixed(2, sizeInt).always()), // the id is stored before the clock can refuse
	unix.SYS_TIMER_SETTIME:    fast("timer_settime", "dxpp", fixed(3, sizeItimer)),
	unix.SYS_TIMER_GETTIME:    fast("timer_gettime", "dp", fixed(1, sizeItimer)),
	unix.SYS_TIMER_GETOVERRUN: fast("timer_getoverrun", "d"),
	unix.SYS_TIMER_DELETE:     fast("timer_delete", "d"),
	unix.SYS_TIMERFD_CREATE:   fast("timerfd_create", "dx"),
	unix.SYS_TIMERFD_SETTIME:  fast("timerfd_settime", "fxpp", fixed(3, sizeItimer)),
	unix.SYS_TIMERFD_GETTIME:  fast("timerfd_gettime", "fp", fixed(1, sizeItimer)),
}
