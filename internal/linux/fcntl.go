package linux

import "golang.org/x/sys/unix"

// fcntlGetOwnerUIDs is F_GETOWNER_UIDS in <asm-generic/fcntl.h>.
const fcntlGetOwnerUIDs = 17

var fcntlCases = cases{
	unix.F_DUPFD:            fastCase(),
	unix.F_DUPFD_CLOEXEC:    fastCase(),
	unix.F_DUPFD_QUERY:      fastCase(),
	unix.F_CREATED_QUERY:    fastCase(),
	unix.F_GETFD:            fastCase(),
	unix.F_SETFD:            fastCase(),
	unix.F_GETFL:            fastCase(),
	unix.F_SETFL:            fastCase(),
	unix.F_GETPIPE_SZ:       fastCase(),
	unix.F_SETPIPE_SZ:       fastCase(),
	unix.F_GET_SEALS:        fastCase(),
	unix.F_ADD_SEALS:        fastCase(),
	unix.F_GET_RW_HINT:      tracedCase(fixed(2, sizeLong)),
	unix.F_GET_FILE_RW_HINT: tracedCase(fixed(2, sizeLong)),
	unix.F_SET_RW_HINT:      tracedCase(),
	unix.F_SET_FILE_RW_HINT: tracedCase(),

	unix.F_GETLK:      fastCase(fixed(2, sizeFlock)),
	unix.F_OFD_GETLK:  fastCase(fixed(2, sizeFlock)),
	unix.F_SETLK:      fastCase(),
	unix.F_OFD_SETLK:  fastCase(),
	unix.F_SETLKW:     fastCase().waits(),
	unix.F_OFD_SETLKW: fastCase().waits(),

	unix.F_GETOWN:     tracedCase(),
	unix.F_SETOWN:     tracedCase(),
	unix.F_SETOWN_EX:  tracedCase(),
	unix.F_GETSIG:     tracedCase(),
	unix.F_SETSIG:     tracedCase(),
	unix.F_GETLEASE:   tracedCase(),
	unix.F_SETLEASE:   tracedCase(),
	unix.F_SETDELEG:   tracedCase(),
	unix.F_NOTIFY:     tracedCase(),
	unix.F_GETOWN_EX:  tracedCase(fixed(2, 2*sizeInt)),
	unix.F_GETDELEG:   tracedCase(fixed(2, 2*sizeInt)),
	fcntlGetOwnerUIDs: tracedCase(fixed(2, 2*sizeInt)),
}
