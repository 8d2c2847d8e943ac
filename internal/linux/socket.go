package linux

import "golang.org/x/sys/unix"

var socketCalls = rows{
	unix.SYS_SOCKET:      fast("socket", "dxd"),
	unix.SYS_SOCKETPAIR:  fast("socketpair", "dxdp", fixed(3, 2*sizeInt).always()), // the numbers are stored before the sockets are made
	unix.SYS_BIND:        fast("bind", "fpd"),
	unix.SYS_LISTEN:      fast("listen", "fd"),
	unix.SYS_CONNECT:     fast("connect", "fpd").waits().gives(FlowNone),
	unix.SYS_ACCEPT:      fast("accept", "fpp", sized(1, 2)).reads().takes(FlowNone),
	unix.SYS_ACCEPT4:     fast("accept4", "fppx", sized(1, 2)).reads().takes(FlowNone),
	unix.SYS_SHUTDOWN:    fast("shutdown", "fd"),
	unix.SYS_GETSOCKNAME: fast("getsockname", "fpp", sized(1, 2)),
	unix.SYS_GETPEERNAME: fast("getpeername", "fpp", sized(1, 2)),
	unix.SYS_SETSOCKOPT:  fast("setsockopt", "fddpd").mux(2, setOptionCases),
	unix.SYS_GETSOCKOPT: fast("getsockopt", "fddpp", sized(3, 4).always(), optionLength).mux(2, getOptionCases).
		note("TCP_ZEROCOPY_RECEIVE and MPTCP_FULL_INFO are not supported."),

	unix.SYS_SENDTO:   fast("sendto", "fpuxpd").writes(0, SinkBuffer).gives(FlowBuffer).flags(3),
	unix.SYS_SENDMSG:  fast("sendmsg", "fpx").writes(0, SinkMsghdr).gives(FlowMsghdr).flags(2),
	unix.SYS_SENDMMSG: traced("sendmmsg", "fpdx", counted(1, 2, sizeMmsghdr)).waits().gives(FlowMmsghdr).flags(3),
	unix.SYS_RECVFROM: fast("recvfrom", "fpuxpp", resultBytes(1, 2), sized(4, 5)).reads().receives(FlowBuffer, 3),
	unix.SYS_RECVMSG:  traced("recvmsg", "fpx", Out{Kind: Msghdr, Arg: 1}).reads().receives(FlowMsghdr, 2),
	unix.SYS_RECVMMSG: traced("recvmmsg", "fpdxp", Out{Kind: Mmsghdr, Arg: 1, Len: 2}, fixed(4, sizeTime)).waits().receives(FlowMmsghdr, 3),
}

// receives marks a read from a socket. Under MSG_WAITALL it can block though the
// socket is readable, and under MSG_TRUNC, TCP counts bytes that it drops.
func (c *Call) receives(k FlowKind, flags int) *Call {
	c.takes(k).flags(flags)
	special := cases{}
	for _, bits := range []uint32{unix.MSG_WAITALL, unix.MSG_TRUNC, unix.MSG_WAITALL | unix.MSG_TRUNC} {
		special[bits] = tracedCase(c.Out...).waits()
		special[bits].Flow, special[bits].Discards = c.Flow, bits&unix.MSG_TRUNC != 0
	}
	if c.Fast { // the agent knows of that flag
		delete(special, unix.MSG_WAITALL)
	}
	return c.muxBits(flags, unix.MSG_WAITALL|unix.MSG_TRUNC, special)
}
