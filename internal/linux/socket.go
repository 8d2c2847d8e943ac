package linux

import "golang.org/x/sys/unix"

var socketCalls = rows{
	unix.SYS_SOCKET:      fast("socket", "dxd"),
	unix.SYS_SOCKETPAIR:  fast("socketpair", "dxdp", fixed(3, 2*sizeInt).always()), // the numbers are stored before the sockets are made
	unix.SYS_BIND:        fast("bind", "fpd"),
	unix.SYS_LISTEN:      fast("listen", "fd"),
	unix.SYS_CONNECT:     fast("connect", "fpd").waits(),
	unix.SYS_ACCEPT:      fast("accept", "fpp", sized(1, 2)).reads(),
	unix.SYS_ACCEPT4:     fast("accept4", "fppx", sized(1, 2)).reads(),
	unix.SYS_SHUTDOWN:    fast("shutdown", "fd"),
	unix.SYS_GETSOCKNAME: fast("getsockname", "fpp", sized(1, 2)),
	unix.SYS_GETPEERNAME: fast("getpeername", "fpp", sized(1, 2)),
	unix.SYS_SETSOCKOPT:  fast("setsockopt", "fddpd").note("The counters that replacing a netfilter table returns are not recorded."),
	unix.SYS_GETSOCKOPT: fast("getsockopt", "fddpp", sized(3, 4).always(), optionLength).
		mux(2, cases{unix.SO_GET_FILTER: tracedCase(custom(3, socketFilter), optionLength)}).
		note("TCP_ZEROCOPY_RECEIVE is not supported."),

	unix.SYS_SENDTO:   fast("sendto", "fpuxpd").writes(0, SinkBuffer),
	unix.SYS_SENDMSG:  fast("sendmsg", "fpx").writes(0, SinkMsghdr),
	unix.SYS_SENDMMSG: traced("sendmmsg", "fpdx", counted(1, 2, sizeMmsghdr)).waits(),
	unix.SYS_RECVFROM: fast("recvfrom", "fpuxpp", resultBytes(1, 2), sized(4, 5)).reads().receives(3),
	unix.SYS_RECVMSG:  traced("recvmsg", "fpx", Out{Kind: Msghdr, Arg: 1}).reads().receives(2),
	unix.SYS_RECVMMSG: traced("recvmmsg", "fpdxp", Out{Kind: Mmsghdr, Arg: 1, Len: 2}, fixed(4, sizeTime)).waits().receives(3),
}

// optionLength is listed apart from the value because a program may ask for
// the size alone, with a null value. It gets the answer along with ERANGE.
var optionLength = fixed(4, sizeInt).always()

// receives marks a read from a socket. Under MSG_WAITALL it can block though the
// socket is readable, and under MSG_TRUNC, TCP counts bytes that it drops.
func (c *Call) receives(flags int) *Call {
	special := cases{}
	for _, bits := range []uint32{unix.MSG_WAITALL, unix.MSG_TRUNC, unix.MSG_WAITALL | unix.MSG_TRUNC} {
		special[bits] = tracedCase(c.Out...).waits()
		special[bits].Discards = bits&unix.MSG_TRUNC != 0
	}
	return c.muxBits(flags, unix.MSG_WAITALL|unix.MSG_TRUNC, special)
}

// socketFilter finds the value of SO_GET_FILTER, whose length counts instructions.
// Other levels use the same option number, and count bytes.
func socketFilter(m Memory, args Args) []Range {
	n := peekUint(m, args[4], sizeInt)
	if int32(args[1]) == unix.SOL_SOCKET {
		n *= sizeSockFilter
	}
	return buffer(args[3], n)
}
