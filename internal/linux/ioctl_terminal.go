package linux

import "golang.org/x/sys/unix"

// keyboardType is KDGKBTYPE in <linux/kd.h>, with which programs test for a virtual console.
const keyboardType = 0x4b33

// terminalIoctls are for terminals and ptys. Requests that change one are
// traced, since they can raise SIGTTOU, SIGWINCH or SIGHUP.
var terminalIoctls = cases{
	unix.TCGETS:         fastCase(fixed(2, sizeTermios)),
	unix.TCGETS2:        fastCase(fixed(2, sizeTermios2)),
	unix.TIOCGWINSZ:     fastCase(fixed(2, sizeWinsize)),
	unix.TIOCGPGRP:      fastCase(fixed(2, sizeInt)),
	unix.TIOCGSID:       fastCase(fixed(2, sizeInt)),
	unix.TIOCOUTQ:       fastCase(fixed(2, sizeInt)),
	unix.TIOCGPTN:       fastCase(fixed(2, sizeInt)),
	unix.TCGETA:         returns(sizeTermio),
	unix.TIOCGLCKTRMIOS: returns(sizeTermios),
	unix.TIOCGETD:       returns(sizeInt),
	unix.TIOCGDEV:       returns(sizeInt),
	unix.TIOCGEXCL:      returns(sizeInt),
	unix.TIOCGPKT:       returns(sizeInt),
	unix.TIOCGPTLCK:     returns(sizeInt),
	unix.TIOCGSOFTCAR:   returns(sizeInt),
	unix.TIOCMGET:       returns(sizeInt),
	unix.TIOCSERGETLSR:  returns(sizeInt),
	unix.TIOCGSERIAL:    returns(sizeSerial),
	unix.TIOCGICOUNT:    returns(sizeSerialCounters),
	unix.TIOCGRS485:     returns(sizeSerialRS485),
	unix.TIOCSRS485:     returns(sizeSerialRS485),
	keyboardType:        returns(1),

	unix.TCSETS:         tracedCase().role(RoleTerminalMode),
	unix.TCSETS2:        tracedCase().role(RoleTerminalMode),
	unix.TCSETA:         tracedCase(),
	unix.TCFLSH:         tracedCase(),
	unix.TCXONC:         tracedCase(),
	unix.TIOCSWINSZ:     tracedCase(),
	unix.TIOCSPGRP:      tracedCase(),
	unix.TIOCSCTTY:      tracedCase(),
	unix.TIOCNOTTY:      tracedCase(),
	unix.TIOCEXCL:       tracedCase(),
	unix.TIOCNXCL:       tracedCase(),
	unix.TIOCCONS:       tracedCase(),
	unix.TIOCSTI:        tracedCase(),
	unix.TIOCSIG:        tracedCase(),
	unix.TIOCPKT:        tracedCase(),
	unix.TIOCSPTLCK:     tracedCase(),
	unix.TIOCGPTPEER:    tracedCase(),
	unix.TIOCSLCKTRMIOS: tracedCase(),
	unix.TIOCSSOFTCAR:   tracedCase(),
	unix.TIOCSSERIAL:    tracedCase(),
	unix.TIOCMSET:       tracedCase(),
	unix.TIOCMBIS:       tracedCase(),
	unix.TIOCMBIC:       tracedCase(),
	unix.TIOCCBRK:       tracedCase(),
	unix.TIOCVHANGUP:    tracedCase(),

	// These wait for output to drain, or for a modem line to change.
	unix.TCSETSW:    tracedCase().waits().role(RoleTerminalMode),
	unix.TCSETSF:    tracedCase().waits().role(RoleTerminalMode),
	unix.TCSETSW2:   tracedCase().waits().role(RoleTerminalMode),
	unix.TCSETSF2:   tracedCase().waits().role(RoleTerminalMode),
	unix.TCSETAW:    tracedCase().waits(),
	unix.TCSETAF:    tracedCase().waits(),
	unix.TCSBRK:     tracedCase().waits(),
	unix.TCSBRKP:    tracedCase().waits(),
	unix.TIOCSBRK:   tracedCase().waits(),
	unix.TIOCSETD:   tracedCase().waits(),
	unix.TIOCMIWAIT: tracedCase().waits(),
}
