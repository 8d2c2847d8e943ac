package linux

import "golang.org/x/sys/unix"

// From <asm-generic/sockios.h> and <linux/wireless.h>.
const (
	fioSetOwn    = 0x8901
	fioGetOwn    = 0x8903
	wirelessName = 0x8b01
)

// socketIoctls are for sockets, network interfaces and tunnels.
var socketIoctls = cases{
	unix.SIOCATMARK:       fastCase(fixed(2, sizeInt)),
	unix.SIOCOUTQNSD:      fastCase(fixed(2, sizeInt)),
	unix.SIOCGPGRP:        returns(sizeInt),
	fioGetOwn:             returns(sizeInt),
	unix.SIOCSPGRP:        tracedCase(),
	fioSetOwn:             tracedCase(),
	unix.SIOCGSKNS:        tracedCase(),
	unix.SIOCGSTAMP_OLD:   returns(sizeTime),
	unix.SIOCGSTAMP_NEW:   returns(sizeTime),
	unix.SIOCGSTAMPNS_OLD: returns(sizeTime),
	unix.SIOCGSTAMPNS_NEW: returns(sizeTime),

	unix.SIOCGIFCONF: tracedCase(custom(2, interfaceList)),
	unix.SIOCETHTOOL: tracedCase(custom(2, ethtoolReply).always()).
		note("SIOCETHTOOL replies longer than a page are recorded only as far as the request states their length."),
	unix.SIOCGARP:       returns(sizeArpreq),
	unix.SIOCGIFNAME:    returns(sizeIfreq),
	unix.SIOCGIFINDEX:   returns(sizeIfreq),
	unix.SIOCGIFFLAGS:   returns(sizeIfreq),
	unix.SIOCGIFPFLAGS:  returns(sizeIfreq),
	unix.SIOCGIFADDR:    returns(sizeIfreq),
	unix.SIOCGIFDSTADDR: returns(sizeIfreq),
	unix.SIOCGIFBRDADDR: returns(sizeIfreq),
	unix.SIOCGIFNETMASK: returns(sizeIfreq),
	unix.SIOCGIFMETRIC:  returns(sizeIfreq),
	unix.SIOCGIFMTU:     returns(sizeIfreq),
	unix.SIOCGIFHWADDR:  returns(sizeIfreq),
	unix.SIOCGIFMAP:     returns(sizeIfreq),
	unix.SIOCGIFTXQLEN:  returns(sizeIfreq),
	unix.SIOCGIFSLAVE:   returns(sizeIfreq),
	unix.SIOCGMIIPHY:    returns(sizeIfreq),
	unix.SIOCGMIIREG:    returns(sizeIfreq),
	wirelessName:        returns(sizeIfreq),

	unix.SIOCSIFNAME:    tracedCase(),
	unix.SIOCSIFFLAGS:   tracedCase(),
	unix.SIOCSIFADDR:    tracedCase(),
	unix.SIOCSIFDSTADDR: tracedCase(),
	unix.SIOCSIFBRDADDR: tracedCase(),
	unix.SIOCSIFNETMASK: tracedCase(),
	unix.SIOCSIFMETRIC:  tracedCase(),
	unix.SIOCSIFMTU:     tracedCase(),
	unix.SIOCSIFHWADDR:  tracedCase(),
	unix.SIOCSIFTXQLEN:  tracedCase(),
	unix.SIOCDIFADDR:    tracedCase(),
	unix.SIOCADDMULTI:   tracedCase(),
	unix.SIOCDELMULTI:   tracedCase(),
	unix.SIOCADDRT:      tracedCase(),
	unix.SIOCDELRT:      tracedCase(),
	unix.SIOCSARP:       tracedCase(),
	unix.SIOCDARP:       tracedCase(),
	unix.SIOCBRADDBR:    tracedCase(),
	unix.SIOCBRDELBR:    tracedCase(),
	unix.SIOCBRADDIF:    tracedCase(),
	unix.SIOCBRDELIF:    tracedCase(),

	unix.TUNSETIFF:       returns(sizeIfreq),
	unix.TUNGETIFF:       returns(sizeIfreq),
	unix.TUNGETFEATURES:  returns(sizeInt),
	unix.TUNGETSNDBUF:    returns(sizeInt),
	unix.TUNGETVNETHDRSZ: returns(sizeInt),
	unix.TUNSETPERSIST:   tracedCase(),
	unix.TUNSETOWNER:     tracedCase(),
	unix.TUNSETGROUP:     tracedCase(),
	unix.TUNSETOFFLOAD:   tracedCase(),
	unix.TUNSETSNDBUF:    tracedCase(),
	unix.TUNSETVNETHDRSZ: tracedCase(),
	unix.TUNSETQUEUE:     tracedCase(),
}

// interfaceList finds a struct ifconf and its buffer: an int length, then a pointer.
func interfaceList(m Memory, args Args) []Range {
	length := max(int32(peekUint(m, args[2], sizeInt)), 0)
	list := buffer(peekUint(m, args[2]+sizeLong, sizeLong), uint64(length))
	return append(buffer(args[2], sizeIfconf), list...)
}

// ethtoolArrays describes the commands of <linux/ethtool.h> whose reply can pass a page:
// the offset of a 32-bit count, which the array follows, and the size of an element.
var ethtoolArrays = map[uint64]struct{ count, size uint64 }{
	unix.ETHTOOL_GREGS:         {8, 1},
	unix.ETHTOOL_GEEPROM:       {12, 1},
	unix.ETHTOOL_GMODULEEEPROM: {12, 1},
	unix.ETHTOOL_GET_DUMP_DATA: {12, 1},
	unix.ETHTOOL_GSTRINGS:      {8, 32},
	unix.ETHTOOL_GSTATS:        {4, 8},
	unix.ETHTOOL_GPHYSTATS:     {4, 8},
	unix.ETHTOOL_GRXFHINDIR:    {4, 4},
}

// ethtoolReply finds the structure that ifr_data points to, which starts with its command.
func ethtoolReply(m Memory, args Args) []Range {
	data := peekUint(m, args[2]+unix.IFNAMSIZ, sizeLong)
	n := uint64(PageSize)
	if array, ok := ethtoolArrays[peekUint(m, data, sizeInt)]; ok {
		n = max(n, array.count+sizeInt+array.size*peekUint(m, data+array.count, sizeInt))
	}
	return append(buffer(args[2], sizeIfreq), buffer(data, n)...)
}
