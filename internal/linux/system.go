package linux

import "golang.org/x/sys/unix"

// systemCalls query or administer the machine.
var systemCalls = rows{
	unix.SYS_UNAME:     fast("uname", "p", fixed(0, sizeUtsname)),
	unix.SYS_SYSINFO:   fast("sysinfo", "p", fixed(0, sizeSysinfo)),
	unix.SYS_GETRANDOM: fast("getrandom", "pux", resultBytes(0, 1)).takes(FlowRandom).count(1),
	unix.SYS_SYSLOG: traced("syslog", "dpd").mux(0, cases{
		unix.SYSLOG_ACTION_READ:       tracedCase(resultBytes(1, 2)).waits(),
		unix.SYSLOG_ACTION_READ_ALL:   tracedCase(resultBytes(1, 2)),
		unix.SYSLOG_ACTION_READ_CLEAR: tracedCase(resultBytes(1, 2)),
	}),
	unix.SYS_SETHOSTNAME:     traced("sethostname", "pd"),
	unix.SYS_SETDOMAINNAME:   traced("setdomainname", "pd"),
	unix.SYS_ACCT:            traced("acct", "s"),
	unix.SYS_VHANGUP:         traced("vhangup", ""),
	unix.SYS_REBOOT:          traced("reboot", "xxxp"),
	unix.SYS_SWAPON:          traced("swapon", "sx"),
	unix.SYS_SWAPOFF:         traced("swapoff", "s"),
	unix.SYS_INIT_MODULE:     traced("init_module", "pus"),
	unix.SYS_FINIT_MODULE:    traced("finit_module", "fsx"),
	unix.SYS_DELETE_MODULE:   traced("delete_module", "sx"),
	unix.SYS_KEXEC_LOAD:      traced("kexec_load", "xupx"),
	unix.SYS_KEXEC_FILE_LOAD: traced("kexec_file_load", "ffusx"),

	unix.SYS_CHROOT:         traced("chroot", "s"),
	unix.SYS_PIVOT_ROOT:     traced("pivot_root", "ss"),
	unix.SYS_MOUNT:          traced("mount", "sssxp").rarelyWaits(),
	unix.SYS_UMOUNT2:        traced("umount2", "sx").rarelyWaits(),
	unix.SYS_MOUNT_SETATTR:  traced("mount_setattr", "fsxpu"),
	unix.SYS_MOVE_MOUNT:     traced("move_mount", "fsfsx"),
	unix.SYS_OPEN_TREE:      traced("open_tree", "fsx"),
	unix.SYS_OPEN_TREE_ATTR: traced("open_tree_attr", "fsxpu"),
	unix.SYS_FSOPEN:         traced("fsopen", "sx"),
	unix.SYS_FSCONFIG:       traced("fsconfig", "fdspd").rarelyWaits(),
	unix.SYS_FSMOUNT:        traced("fsmount", "fxx"),
	unix.SYS_FSPICK:         traced("fspick", "fsx"),
	unix.SYS_STATMOUNT:      traced("statmount", "ppux", counted(1, 2, 1).always()),
	unix.SYS_LISTMOUNT:      traced("listmount", "ppux", resultItems(1, 2, sizeLong)),
	unix.SYS_LISTNS:         traced("listns", "ppux", resultItems(1, 2, sizeLong)),
	unix.SYS_USTAT:          traced("ustat", "xp", fixed(1, sizeUstat)),
	unix.SYS_SYSFS:          traced("sysfs", "dxp").mux(0, cases{sysfsName: tracedCase(fixed(2, unix.NAME_MAX+1))}),
	unix.SYS_QUOTACTL:       traced("quotactl", "xsdp").quota(0),
	unix.SYS_QUOTACTL_FD:    traced("quotactl_fd", "fxdp").quota(1),

	unix.SYS_ADD_KEY:                 traced("add_key", "sspud"),
	unix.SYS_REQUEST_KEY:             traced("request_key", "sssd").rarelyWaits(),
	unix.SYS_KEYCTL:                  traced("keyctl", "dxxxx").mux(0, keyctlCases).opaque(unlistedCommands),
	unix.SYS_LANDLOCK_CREATE_RULESET: traced("landlock_create_ruleset", "pux"),
	unix.SYS_LANDLOCK_ADD_RULE:       traced("landlock_add_rule", "fdpx"),
	unix.SYS_LANDLOCK_RESTRICT_SELF:  traced("landlock_restrict_self", "fx"),
	// E2BIG reports the size needed, even when the buffer is null.
	unix.SYS_LSM_GET_SELF_ATTR: traced("lsm_get_self_attr", "dppx", sized(1, 2), fixed(2, sizeInt).always()),
	unix.SYS_LSM_LIST_MODULES:  traced("lsm_list_modules", "ppx", sized(0, 1), fixed(1, sizeInt).always()),
	unix.SYS_LSM_SET_SELF_ATTR: traced("lsm_set_self_attr", "dpdx"),
}

const unlistedCommands = "Uncommon commands are recorded by looking for changed memory."

// sysfsName is the option of sysfs(2) that returns the name of a file system type.
const sysfsName = 2

// From <linux/quota.h>. The low byte of a command is the type of quota.
const (
	quotaGetFormat = 0x800004 << 8
	quotaGetInfo   = 0x800005 << 8
	quotaGet       = 0x800007 << 8
	quotaGetNext   = 0x800009 << 8
)

func (c *Call) quota(command int) *Call {
	return c.opaque(unlistedCommands).muxBits(command, ^uint32(0xff), cases{
		quotaGetFormat: tracedCase(fixed(3, sizeInt)),
		quotaGetInfo:   tracedCase(fixed(3, sizeDqinfo)),
		quotaGet:       tracedCase(fixed(3, sizeDqblk)),
		quotaGetNext:   tracedCase(fixed(3, sizeDqblk)),
	})
}

var keyctlCases = cases{
	unix.KEYCTL_GET_KEYRING_ID:       tracedCase(),
	unix.KEYCTL_JOIN_SESSION_KEYRING: tracedCase(),
	unix.KEYCTL_UPDATE:               tracedCase(),
	unix.KEYCTL_REVOKE:               tracedCase(),
	unix.KEYCTL_CHOWN:                tracedCase(),
	unix.KEYCTL_SETPERM:              tracedCase(),
	unix.KEYCTL_CLEAR:                tracedCase(),
	unix.KEYCTL_LINK:                 tracedCase(),
	unix.KEYCTL_UNLINK:               tracedCase(),
	unix.KEYCTL_SEARCH:               tracedCase(),
	unix.KEYCTL_SET_TIMEOUT:          tracedCase(),
	unix.KEYCTL_INVALIDATE:           tracedCase(),
	unix.KEYCTL_GET_PERSISTENT:       tracedCase(),
	unix.KEYCTL_DESCRIBE:             tracedCase(resultBytes(2, 3)),
	unix.KEYCTL_READ:                 tracedCase(resultBytes(2, 3)),
	unix.KEYCTL_GET_SECURITY:         tracedCase(resultBytes(2, 3)),
	unix.KEYCTL_PKEY_QUERY:           tracedCase(fixed(4, sizeKeyctlQuery)),
	unix.KEYCTL_CAPABILITIES:         tracedCase(counted(1, 2, 1)),
}
