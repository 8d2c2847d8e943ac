package linux

import "golang.org/x/sys/unix"

var memoryCalls = rows{
	unix.SYS_MMAP:       traced("mmap", "puxxfx").role(RoleMmap),
	unix.SYS_MUNMAP:     traced("munmap", "pu").role(RoleMunmap),
	unix.SYS_MPROTECT:   traced("mprotect", "pux").role(RoleMprotect),
	unix.SYS_MREMAP:     traced("mremap", "puuxp").role(RoleMremap),
	unix.SYS_BRK:        traced("brk", "p").role(RoleBrk),
	unix.SYS_MADVISE:    traced("madvise", "pud").only(2, madviseCases).note("Unknown advice is refused."),
	unix.SYS_MINCORE:    traced("mincore", "pup", custom(2, residencyVector).always()),
	unix.SYS_MSYNC:      fast("msync", "pux").rarelyWaits(),
	unix.SYS_MEMBARRIER: fast("membarrier", "dxd"),

	unix.SYS_MLOCK:                   traced("mlock", "pu").role(RolePopulate),
	unix.SYS_MLOCK2:                  traced("mlock2", "pux").role(RolePopulate),
	unix.SYS_MUNLOCK:                 traced("munlock", "pu"),
	unix.SYS_MLOCKALL:                traced("mlockall", "x").role(RolePopulate),
	unix.SYS_MUNLOCKALL:              traced("munlockall", ""),
	unix.SYS_MBIND:                   traced("mbind", "pudpux"),
	unix.SYS_SET_MEMPOLICY:           traced("set_mempolicy", "dpu"),
	unix.SYS_SET_MEMPOLICY_HOME_NODE: traced("set_mempolicy_home_node", "puux"),
	unix.SYS_GET_MEMPOLICY:           traced("get_mempolicy", "ppupx", fixed(0, sizeInt), bitmap(1, 2)),
	unix.SYS_MIGRATE_PAGES:           traced("migrate_pages", "dupp"),
	unix.SYS_MOVE_PAGES:              traced("move_pages", "dupppx", counted(4, 1, sizeInt).always()),

	// Functions 1 and 0x11 write a descriptor, and the others read the table.
	unix.SYS_MODIFY_LDT: traced("modify_ldt", "dpu", resultBytes(1, 2)).
		mux(0, cases{1: tracedCase().role(RoleSegment), 0x11: tracedCase().role(RoleSegment)}),

	unix.SYS_PROCESS_VM_READV:  traced("process_vm_readv", "dpupux", iovecs(1, 2)),
	unix.SYS_PROCESS_VM_WRITEV: traced("process_vm_writev", "dpupux").role(RolePoke),
	unix.SYS_PROCESS_MRELEASE:  traced("process_mrelease", "fx"),
}

const guardPages = "Replay does not reproduce MADV_GUARD_INSTALL pages."

var madviseCases = cases{
	unix.MADV_NORMAL:         fastCase(),
	unix.MADV_RANDOM:         fastCase(),
	unix.MADV_SEQUENTIAL:     fastCase(),
	unix.MADV_WILLNEED:       fastCase(),
	unix.MADV_MERGEABLE:      fastCase(),
	unix.MADV_UNMERGEABLE:    fastCase(),
	unix.MADV_HUGEPAGE:       fastCase(),
	unix.MADV_NOHUGEPAGE:     fastCase(),
	unix.MADV_COLLAPSE:       fastCase(),
	unix.MADV_DONTDUMP:       fastCase(),
	unix.MADV_DODUMP:         fastCase(),
	unix.MADV_COLD:           fastCase(),
	unix.MADV_PAGEOUT:        fastCase(),
	unix.MADV_POPULATE_READ:  fastCase(),
	unix.MADV_POPULATE_WRITE: tracedCase().role(RolePopulate),

	unix.MADV_DONTNEED:        tracedCase().role(RoleMadvise),
	unix.MADV_DONTNEED_LOCKED: tracedCase().role(RoleMadvise),
	unix.MADV_REMOVE:          tracedCase().role(RoleMadvise),
	unix.MADV_WIPEONFORK:      tracedCase().role(RoleForkAdvice),
	unix.MADV_KEEPONFORK:      tracedCase(),
	unix.MADV_DONTFORK:        tracedCase().role(RoleForkAdvice),
	unix.MADV_DOFORK:          tracedCase(),

	unix.MADV_FREE:          invalidCase("MADV_FREE drops pages whenever the kernel likes."),
	unix.MADV_GUARD_INSTALL: invalidCase(guardPages),
	unix.MADV_GUARD_REMOVE:  invalidCase(guardPages),
}

// residencyVector finds the output of mincore: a byte for each page.
func residencyVector(_ Memory, args Args) []Range {
	return buffer(args[2], uint64(Addr(args[1]).PageUp())/PageSize)
}
