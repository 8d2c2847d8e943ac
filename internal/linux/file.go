package linux

import "golang.org/x/sys/unix"

// fileCalls work on descriptors.
var fileCalls = rows{
	unix.SYS_READ:       fast("read", "fpu", resultBytes(1, 2)).reads().takes(FlowBuffer),
	unix.SYS_PREAD64:    fast("pread64", "fpul", resultBytes(1, 2)).reads().takes(FlowBuffer),
	unix.SYS_READV:      traced("readv", "fpd", iovecs(1, 2)).reads().takes(FlowIovec),
	unix.SYS_PREADV:     traced("preadv", "fpdl", iovecs(1, 2)).reads().takes(FlowIovec),
	unix.SYS_PREADV2:    traced("preadv2", "fpdllx", iovecs(1, 2)).reads().takes(FlowIovec).unlessNoWait(),
	unix.SYS_GETDENTS:   fast("getdents", "fpd", resultBytes(1, 2)),
	unix.SYS_GETDENTS64: fast("getdents64", "fpd", resultBytes(1, 2)),

	unix.SYS_WRITE:     fast("write", "fpu").writes(0, SinkBuffer).gives(FlowBuffer),
	unix.SYS_PWRITE64:  fast("pwrite64", "fpul").writes(0, SinkBuffer).at(3),
	unix.SYS_WRITEV:    fast("writev", "fpd").writes(0, SinkIovec).gives(FlowIovec),
	unix.SYS_PWRITEV:   fast("pwritev", "fpdl").writes(0, SinkIovec).at(3),
	unix.SYS_PWRITEV2:  traced("pwritev2", "fpdllx").writes(0, SinkIovec).at(3).gives(FlowIovec).unlessNoWait(),
	unix.SYS_FTRUNCATE: fast("ftruncate", "fl").sink(0, SinkResize),
	unix.SYS_FALLOCATE: fast("fallocate", "fxll").sink(0, SinkResize),

	unix.SYS_COPY_FILE_RANGE: fast("copy_file_range", "fpfpux", fixed(1, sizeLong), fixed(3, sizeLong)).writes(2, SinkKernel).gives(FlowKernel).count(4),
	unix.SYS_SENDFILE:        traced("sendfile", "ffpu", fixed(2, sizeLong).always()).sink(0, SinkKernel).waits().gives(FlowKernel).count(3),
	unix.SYS_SPLICE:          traced("splice", "fpfpux", fixed(1, sizeLong), fixed(3, sizeLong)).sink(2, SinkKernel).waits().gives(FlowKernel).count(4),
	unix.SYS_TEE:             traced("tee", "ffux").sink(1, SinkKernel).waits(),

	unix.SYS_CLOSE:             fast("close", "f").role(RoleClose).rarelyWaits(),
	unix.SYS_CLOSE_RANGE:       traced("close_range", "ddx").role(RoleDescriptors).rarelyWaits(),
	unix.SYS_DUP:               fast("dup", "f"),
	unix.SYS_DUP2:              fast("dup2", "ff").role(RoleDup),
	unix.SYS_DUP3:              fast("dup3", "ffx").role(RoleDup),
	unix.SYS_PIPE:              fast("pipe", "p", fixed(0, 2*sizeInt)),
	unix.SYS_PIPE2:             fast("pipe2", "px", fixed(0, 2*sizeInt)),
	unix.SYS_MEMFD_CREATE:      fast("memfd_create", "sx"),
	unix.SYS_EVENTFD:           fast("eventfd", "d"),
	unix.SYS_EVENTFD2:          fast("eventfd2", "dx"),
	unix.SYS_INOTIFY_INIT:      fast("inotify_init", ""),
	unix.SYS_INOTIFY_INIT1:     fast("inotify_init1", "x"),
	unix.SYS_INOTIFY_ADD_WATCH: fast("inotify_add_watch", "fsx"),
	unix.SYS_INOTIFY_RM_WATCH:  fast("inotify_rm_watch", "fd"),
	unix.SYS_FANOTIFY_INIT:     traced("fanotify_init", "xx"),
	unix.SYS_FANOTIFY_MARK:     traced("fanotify_mark", "fxxfs"),

	unix.SYS_FCNTL: traced("fcntl", "fdx").only(1, fcntlCases),
	unix.SYS_IOCTL: traced("ioctl", "fxp").mux(1, ioctlCases()).rarelyWaits().
		opaque("Unknown requests are recorded by looking for changed memory."),
	unix.SYS_FLOCK:           fast("flock", "fx").waits().muxBits(1, unix.LOCK_NB, cases{unix.LOCK_NB: fastCase()}),
	unix.SYS_LSEEK:           fast("lseek", "fld"),
	unix.SYS_FADVISE64:       fast("fadvise64", "flld"),
	unix.SYS_READAHEAD:       fast("readahead", "flu"),
	unix.SYS_CACHESTAT:       fast("cachestat", "fppx", fixed(2, sizeCachestat)),
	unix.SYS_FSYNC:           fast("fsync", "f").rarelyWaits(),
	unix.SYS_FDATASYNC:       fast("fdatasync", "f").rarelyWaits(),
	unix.SYS_SYNC_FILE_RANGE: fast("sync_file_range", "fllx").rarelyWaits(),
	unix.SYS_SYNCFS:          traced("syncfs", "f").rarelyWaits(),
	unix.SYS_SYNC:            traced("sync", "").rarelyWaits(),

	unix.SYS_FSTAT:        fast("fstat", "fp", fixed(1, sizeStat)),
	unix.SYS_FSTATFS:      fast("fstatfs", "fp", fixed(1, sizeStatfs)),
	unix.SYS_FCHDIR:       fast("fchdir", "f"),
	unix.SYS_FCHMOD:       fast("fchmod", "fo"),
	unix.SYS_FCHOWN:       fast("fchown", "fdd"),
	unix.SYS_FGETXATTR:    fast("fgetxattr", "fspu", resultBytes(2, 3)),
	unix.SYS_FLISTXATTR:   fast("flistxattr", "fpu", resultBytes(1, 2)),
	unix.SYS_FSETXATTR:    fast("fsetxattr", "fspux"),
	unix.SYS_FREMOVEXATTR: fast("fremovexattr", "fs"),
}
