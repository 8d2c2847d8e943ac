package linux

import "golang.org/x/sys/unix"

// pathCalls work on file names.
var pathCalls = rows{
	unix.SYS_OPEN:   fast("open", "sxo").rarelyWaits().muxBits(1, unix.O_TRUNC, truncating(0)),
	unix.SYS_OPENAT: fast("openat", "fsxo").rarelyWaits().muxBits(2, unix.O_TRUNC, truncating(1)),
	unix.SYS_OPENAT2: traced("openat2", "fspu").rarelyWaits().role(RoleOpenHow).
		note("Truncating a mapped file by an absolute path under RESOLVE_IN_ROOT is not replayed."),
	unix.SYS_CREAT:             fast("creat", "so").sink(0, SinkPath).rarelyWaits(),
	unix.SYS_OPEN_BY_HANDLE_AT: traced("open_by_handle_at", "fpx").rarelyWaits(),
	// The mount id is a long under AT_HANDLE_MNT_ID_UNIQUE. EOVERFLOW reports the size needed.
	unix.SYS_NAME_TO_HANDLE_AT: traced("name_to_handle_at", "fsppx", custom(2, fileHandle).always(), fixed(3, sizeLong).always()),
	unix.SYS_TRUNCATE:          traced("truncate", "sl").sink(0, SinkPath).rarelyWaits(),

	unix.SYS_STAT:       fast("stat", "sp", fixed(1, sizeStat)),
	unix.SYS_LSTAT:      fast("lstat", "sp", fixed(1, sizeStat)),
	unix.SYS_NEWFSTATAT: fast("newfstatat", "fspx", fixed(2, sizeStat)),
	unix.SYS_STATX:      fast("statx", "fsxxp", fixed(4, sizeStatx)),
	unix.SYS_STATFS:     fast("statfs", "sp", fixed(1, sizeStatfs)),
	unix.SYS_ACCESS:     fast("access", "so"),
	unix.SYS_FACCESSAT:  fast("faccessat", "fso"),
	unix.SYS_FACCESSAT2: fast("faccessat2", "fsox"),
	unix.SYS_READLINK:   fast("readlink", "spd", resultBytes(1, 2)),
	unix.SYS_READLINKAT: fast("readlinkat", "fspd", resultBytes(2, 3)),
	unix.SYS_GETCWD:     fast("getcwd", "pu", resultBytes(0, 1)),
	unix.SYS_CHDIR:      fast("chdir", "s"),
	unix.SYS_UMASK:      fast("umask", "o"),

	unix.SYS_MKDIR:     fast("mkdir", "so"),
	unix.SYS_MKDIRAT:   fast("mkdirat", "fso"),
	unix.SYS_MKNOD:     fast("mknod", "sox"),
	unix.SYS_MKNODAT:   fast("mknodat", "fsox"),
	unix.SYS_RMDIR:     fast("rmdir", "s"),
	unix.SYS_UNLINK:    fast("unlink", "s"),
	unix.SYS_UNLINKAT:  fast("unlinkat", "fsx"),
	unix.SYS_LINK:      fast("link", "ss"),
	unix.SYS_LINKAT:    fast("linkat", "fsfsx"),
	unix.SYS_SYMLINK:   fast("symlink", "ss"),
	unix.SYS_SYMLINKAT: fast("symlinkat", "sfs"),
	unix.SYS_RENAME:    fast("rename", "ss"),
	unix.SYS_RENAMEAT:  fast("renameat", "fsfs"),
	unix.SYS_RENAMEAT2: fast("renameat2", "fsfsx"),

	unix.SYS_CHMOD:        fast("chmod", "so"),
	unix.SYS_FCHMODAT:     fast("fchmodat", "fso"),
	unix.SYS_FCHMODAT2:    fast("fchmodat2", "fsox"),
	unix.SYS_CHOWN:        fast("chown", "sdd"),
	unix.SYS_LCHOWN:       fast("lchown", "sdd"),
	unix.SYS_FCHOWNAT:     fast("fchownat", "fsddx"),
	unix.SYS_UTIME:        fast("utime", "sp"),
	unix.SYS_UTIMES:       fast("utimes", "sp"),
	unix.SYS_FUTIMESAT:    fast("futimesat", "fsp"),
	unix.SYS_UTIMENSAT:    fast("utimensat", "fspx"),
	unix.SYS_FILE_GETATTR: fast("file_getattr", "fspux", counted(2, 3, 1)),
	unix.SYS_FILE_SETATTR: fast("file_setattr", "fspux"),

	unix.SYS_GETXATTR:      fast("getxattr", "sspu", resultBytes(2, 3)),
	unix.SYS_LGETXATTR:     fast("lgetxattr", "sspu", resultBytes(2, 3)),
	unix.SYS_GETXATTRAT:    traced("getxattrat", "fsxspu", custom(4, xattrValue)),
	unix.SYS_LISTXATTR:     fast("listxattr", "spu", resultBytes(1, 2)),
	unix.SYS_LLISTXATTR:    fast("llistxattr", "spu", resultBytes(1, 2)),
	unix.SYS_LISTXATTRAT:   fast("listxattrat", "fsxpu", resultBytes(3, 4)),
	unix.SYS_SETXATTR:      fast("setxattr", "sspux"),
	unix.SYS_LSETXATTR:     fast("lsetxattr", "sspux"),
	unix.SYS_SETXATTRAT:    fast("setxattrat", "fsxspu"),
	unix.SYS_REMOVEXATTR:   fast("removexattr", "ss"),
	unix.SYS_LREMOVEXATTR:  fast("lremovexattr", "ss"),
	unix.SYS_REMOVEXATTRAT: fast("removexattrat", "fsxs"),
}

// fileHandle finds a struct file_handle, which starts with the size of its tail.
func fileHandle(m Memory, args Args) []Range {
	return buffer(args[2], sizeFileHandle+peekUint(m, args[2], sizeInt))
}

// xattrValue follows a struct xattr_args: a pointer, then a 32-bit size.
func xattrValue(m Memory, args Args) []Range {
	return buffer(peekUint(m, args[4], sizeLong), peekUint(m, args[4]+sizeLong, sizeInt))
}

// truncating is the case of an open that empties the file named by an argument.
func truncating(path int) cases {
	return cases{unix.O_TRUNC: fastCase().sink(path, SinkPath).rarelyWaits()}
}
