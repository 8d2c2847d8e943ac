package linux

import (
	"maps"

	"golang.org/x/sys/unix"
)

// ioctlCases lists requests one by one, because the direction and size bits in
// a request's number are often wrong.
func ioctlCases() cases {
	all := cases{}
	for _, family := range []cases{terminalIoctls, socketIoctls, fileIoctls, deviceIoctls, taskIoctls()} {
		maps.Copy(all, family)
	}
	return all
}

// returns is a request that fills size bytes at its argument.
func returns(size int) *Call { return tracedCase(fixed(2, size)) }

// From <asm-generic/ioctls.h> and <linux/fs.h>.
const (
	fioNread       = 0x541b
	fioNbio        = 0x5421
	fioNclex       = 0x5450
	fioClex        = 0x5451
	fioAsync       = 0x5452
	fioQsize       = 0x5460
	fiBmap         = 1
	fiGetBsz       = 2
	fiTrim         = 0xc0185879
	fsFiemap       = 0xc020660b
	fsGetVersion   = 0x80087601
	fsGetXattr     = 0x801c581f
	fsSetXattr     = 0x401c5820
	fsGetLabel     = 0x81009431
	fsGetUUID      = 0x80111500
	fsGetSysfsPath = 0x80811501
)

var fileIoctls = cases{
	fioNread: fastCase(fixed(2, sizeInt)),
	fioNbio:  fastCase(),
	fioNclex: fastCase(),
	fioClex:  fastCase(),
	fioAsync: tracedCase(),
	fioQsize: returns(sizeLong),

	unix.FICLONE:       fastCase().sink(0, SinkResize),
	unix.FICLONERANGE:  fastCase().sink(0, SinkResize),
	unix.FIDEDUPERANGE: tracedCase(custom(2, dedupeResults)),
	fsFiemap:           tracedCase(custom(2, extentMap).always()),
	fiBmap:             tracedCase(fixed(2, sizeInt).always()),
	fiGetBsz:           returns(sizeInt),
	fiTrim:             returns(sizeFstrimRange),

	unix.FS_IOC_GETFLAGS: fastCase(fixed(2, sizeInt)), // the number says long
	unix.FS_IOC_SETFLAGS: tracedCase(),
	fsGetVersion:         returns(sizeLong),
	fsGetXattr:           returns(sizeFsxattr),
	fsSetXattr:           tracedCase(),
	fsGetLabel:           returns(encodedSize(fsGetLabel)),
	fsGetUUID:            returns(encodedSize(fsGetUUID)),
	fsGetSysfsPath:       returns(encodedSize(fsGetSysfsPath)),
	unix.EPIOCGPARAMS:    returns(encodedSize(unix.EPIOCGPARAMS)),
	unix.EPIOCSPARAMS:    tracedCase(),
}

// The size field of a request, from <asm-generic/ioctl.h>.
const (
	ioctlSizeShift = 16
	ioctlSizeMask  = 0x3fff
)

// encodedSize is the size that a request's number states.
func encodedSize(request uint32) int { return int(request >> ioctlSizeShift & ioctlSizeMask) }

func extentMap(m Memory, args Args) []Range {
	const extentCount = 24 // offset in struct fiemap
	return buffer(args[2], sizeFiemap+sizeFiemapExtent*peekUint(m, args[2]+extentCount, sizeInt))
}

func dedupeResults(m Memory, args Args) []Range {
	const destCount = 16 // offset in struct file_dedupe_range
	return buffer(args[2], sizeDedupeRange+sizeDedupeInfo*peekUint(m, args[2]+destCount, sizeShort))
}

// deviceIoctls are for block, loop and random devices.
var deviceIoctls = cases{
	unix.BLKGETSIZE:       returns(sizeLong),
	unix.BLKGETSIZE64:     returns(sizeLong),
	unix.BLKGETDISKSEQ:    returns(sizeLong),
	unix.BLKRAGET:         returns(sizeLong),
	unix.BLKFRAGET:        returns(sizeLong),
	unix.BLKROGET:         returns(sizeInt),
	unix.BLKSSZGET:        returns(sizeInt),
	unix.BLKBSZGET:        returns(sizeInt),
	unix.BLKPBSZGET:       returns(sizeInt),
	unix.BLKIOMIN:         returns(sizeInt),
	unix.BLKIOOPT:         returns(sizeInt),
	unix.BLKALIGNOFF:      returns(sizeInt),
	unix.BLKDISCARDZEROES: returns(sizeInt),
	unix.BLKSECTGET:       returns(sizeShort),
	unix.BLKROTATIONAL:    returns(sizeShort),
	unix.HDIO_GETGEO:      returns(sizeHdGeometry),
	unix.BLKROSET:         tracedCase(),
	unix.BLKRASET:         tracedCase(),
	unix.BLKFRASET:        tracedCase(),
	unix.BLKBSZSET:        tracedCase(),
	unix.BLKRRPART:        tracedCase(),
	unix.BLKPG:            tracedCase(),
	unix.BLKFLSBUF:        tracedCase(),
	unix.BLKDISCARD:       tracedCase().sink(0, SinkResize),
	unix.BLKSECDISCARD:    tracedCase().sink(0, SinkResize),
	unix.BLKZEROOUT:       tracedCase().sink(0, SinkResize),

	unix.LOOP_GET_STATUS:     returns(sizeLoopInfo),
	unix.LOOP_GET_STATUS64:   returns(sizeLoopInfo64),
	unix.LOOP_CONFIGURE:      tracedCase(),
	unix.LOOP_SET_FD:         tracedCase(),
	unix.LOOP_CLR_FD:         tracedCase(),
	unix.LOOP_SET_STATUS:     tracedCase(),
	unix.LOOP_SET_STATUS64:   tracedCase(),
	unix.LOOP_SET_CAPACITY:   tracedCase(),
	unix.LOOP_SET_DIRECT_IO:  tracedCase(),
	unix.LOOP_SET_BLOCK_SIZE: tracedCase(),
	unix.LOOP_CTL_ADD:        tracedCase(),
	unix.LOOP_CTL_REMOVE:     tracedCase(),
	unix.LOOP_CTL_GET_FREE:   tracedCase(),

	unix.RNDGETENTCNT:   returns(sizeInt),
	unix.RNDADDTOENTCNT: tracedCase(),
	unix.RNDADDENTROPY:  tracedCase(),
	unix.RNDZAPENTCNT:   tracedCase(),
	unix.RNDCLEARPOOL:   tracedCase(),
	unix.RNDRESEEDCRNG:  tracedCase(),
}

// taskIoctls are for namespace descriptors and pidfds.
func taskIoctls() cases {
	all := cases{
		unix.NS_GET_OWNER_UID:       returns(sizeInt),
		unix.NS_GET_ID:              returns(sizeLong),
		unix.NS_GET_MNTNS_ID:        returns(sizeLong),
		unix.NS_GET_USERNS:          tracedCase(),
		unix.NS_GET_PARENT:          tracedCase(),
		unix.NS_GET_NSTYPE:          tracedCase(),
		unix.NS_GET_PID_FROM_PIDNS:  tracedCase(),
		unix.NS_GET_PID_IN_PIDNS:    tracedCase(),
		unix.NS_GET_TGID_FROM_PIDNS: tracedCase(),
		unix.NS_GET_TGID_IN_PIDNS:   tracedCase(),
	}
	for request := uint32(unix.PIDFD_GET_CGROUP_NAMESPACE); request <= unix.PIDFD_GET_UTS_NAMESPACE; request++ {
		all[request] = tracedCase()
	}
	// struct pidfd_info grows with the kernel, and each size makes a new request number.
	const getInfo = unix.PIDFD_GET_INFO &^ (ioctlSizeMask << ioctlSizeShift)
	for size := unix.PIDFD_INFO_SIZE_VER0; size <= encodedSize(unix.PIDFD_GET_INFO); size += sizeLong {
		all[getInfo|uint32(size)<<ioctlSizeShift] = returns(size)
	}
	return all
}
