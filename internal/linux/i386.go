package linux

import (
	"cmp"
	"maps"
	"strings"

	"golang.org/x/sys/unix"
)

// The table of i386 is derived from that of x86-64. A call has the row of its namesake, less a suffix such
// as 32 or _time64, and this file lists only what differs. Every call of i386 stops for the recorder.

// FirstOf386, plus its own number, stands for a call of i386 that x86-64 lacks, or that reprise does not know.
const FirstOf386 = 0xf000

// SysLlseek is what Regs.Call gives for _llseek.
const SysLlseek = FirstOf386 + 140

// difference says how a call of i386 departs from its counterpart.
type difference struct {
	of string // the counterpart, if it has another name
	// places lists the registers of each of the counterpart's arguments, if they are not in order. A digit counts
	// from ebx, two digits are the halves of a 64-bit value, "-" is a zero, and a "p" marks a count of pages.
	places string
	sizes  []int // of the row's outputs, and those of its cases
	change func(*Call)
}

func writing(sizes ...int) difference { return difference{sizes: sizes} }
func taking(places string) difference { return difference{places: places} }
func like(name string) difference     { return difference{of: name} }

func changed(changes ...func(*Call)) difference {
	return difference{change: func(c *Call) {
		for _, change := range changes {
			change(c)
		}
	}}
}

func (d difference) like(name string) difference { d.of = name; return d }

// Sizes of the structures that differ. TestSecondTableMatchesHeaders checks those that the headers have.
const (
	sizeLong32      = 4
	sizeFlock32     = 16
	sizeFlock64     = 24
	sizeGeometry32  = 8
	sizeIfconf32    = 8
	sizeIfreq32     = 32
	sizeItimer32    = 16
	sizeLoopInfo32  = 140
	sizeMmsghdr32   = 32
	sizeMqAttr32    = 32
	sizeMsqid32     = 88
	sizeRlimit32    = 8
	sizeRusage32    = 72
	sizeSemid32     = 64
	sizeSerial32    = 60
	sizeShmid32     = 84
	sizeShmLimits32 = 36
	sizeShmUsage32  = 24
	sizeStack32     = 12
	sizeStat32      = 64
	sizeStat64      = 96
	sizeStatfs32    = 64
	sizeStatfs64    = 84
	sizeSysinfo32   = 64
	sizeTime32      = 8
	sizeTimex32     = 128
	sizeTms32       = 16
	sizeUserDesc    = 16

	sizeOldDirent     = 10 + unix.NAME_MAX + 1
	sizeOldSigaction  = 16
	sizeOldStat       = 32
	sizeOldUtsname    = 325
	sizeOldestUtsname = 45
	sizeSigaction32   = 20
	sizeUstat32       = 20
)

func differences() map[string]difference {
	return map[string]difference{
		"pread64":         taking("0 1 2 34"),
		"pwrite64":        taking("0 1 2 34"),
		"preadv":          taking("0 1 2 34"),
		"pwritev":         taking("0 1 2 34"),
		"preadv2":         taking("0 1 2 34 - 5"),
		"pwritev2":        taking("0 1 2 34 - 5"),
		"truncate64":      taking("0 12"),
		"ftruncate64":     taking("0 12"),
		"fallocate":       taking("0 1 23 45"),
		"readahead":       taking("0 12 3"),
		"fadvise64":       taking("0 12 3 4"),
		"fadvise64_64":    taking("0 12 34 5").like("fadvise64"),
		"sync_file_range": taking("0 12 34 5"),
		"fanotify_mark":   taking("0 1 23 4 5"),
		"umount":          taking("0 -").like("umount2"),
		"sendfile":        writing(sizeLong32),
		"fcntl":           changed(fcntl386),
		"fcntl64":         changed(fcntl386),
		"ioctl":           changed(ioctl386),

		"oldstat":   writing(sizeOldStat).like("stat"),
		"oldlstat":  writing(sizeOldStat).like("lstat"),
		"oldfstat":  writing(sizeOldStat).like("fstat"),
		"stat":      writing(sizeStat32),
		"lstat":     writing(sizeStat32),
		"fstat":     writing(sizeStat32),
		"stat64":    writing(sizeStat64),
		"lstat64":   writing(sizeStat64),
		"fstat64":   writing(sizeStat64),
		"fstatat64": writing(sizeStat64).like("newfstatat"),
		"statfs":    writing(sizeStatfs32),
		"fstatfs":   writing(sizeStatfs32),
		"statfs64":  {places: "0 2", sizes: []int{sizeStatfs64}},
		"fstatfs64": {places: "0 2", sizes: []int{sizeStatfs64}},
		"ustat":     writing(sizeUstat32),

		"mmap2":       taking("0 1 2 3 4 5p").like("mmap"),
		"clone":       taking("0 1 2 4 3"),
		"waitpid":     {of: "wait4", places: "0 1 2 -"},
		"wait4":       writing(sizeInt, sizeRusage32),
		"waitid":      writing(sizeSiginfo, sizeRusage32),
		"getrusage":   writing(sizeRusage32),
		"getrlimit":   writing(sizeRlimit32),
		"ugetrlimit":  writing(sizeRlimit32).like("getrlimit"),
		"getgroups":   writing(sizeShort),
		"getresuid":   writing(sizeShort, sizeShort, sizeShort),
		"getresgid":   writing(sizeShort, sizeShort, sizeShort),
		"sysinfo":     writing(sizeSysinfo32),
		"olduname":    writing(sizeOldUtsname).like("uname"),
		"oldolduname": writing(sizeOldestUtsname).like("uname"),

		"sigreturn":       like("rt_sigreturn"),
		"rt_sigaction":    writing(sizeSigaction32),
		"sigaltstack":     writing(sizeStack32),
		"set_robust_list": changed(func(c *Call) { c.Role = RoleRobustList }),
		"get_robust_list": writing(sizeLong32, sizeLong32),

		"time":                  writing(sizeLong32),
		"times":                 writing(sizeTms32),
		"gettimeofday":          writing(sizeTime32, sizeTimezone),
		"clock_gettime":         writing(sizeTime32),
		"clock_getres":          writing(sizeTime32),
		"adjtimex":              writing(sizeTimex32),
		"clock_adjtime":         writing(sizeTimex32),
		"nanosleep":             writing(sizeTime32),
		"clock_nanosleep":       writing(sizeTime32),
		"sched_rr_get_interval": writing(sizeTime32),
		"getitimer":             writing(sizeItimer32),
		"setitimer":             writing(sizeItimer32),
		"timer_gettime":         writing(sizeItimer32),
		"timer_settime":         writing(sizeItimer32),
		"timerfd_gettime":       writing(sizeItimer32),
		"timerfd_settime":       writing(sizeItimer32),
		"_newselect":            writing(0, 0, 0, sizeTime32).like("select"),
		"pselect6":              writing(0, 0, 0, sizeTime32),
		"ppoll":                 writing(sizePollfd, sizeTime32),

		"sendmmsg":   writing(sizeMmsghdr32),
		"recvmmsg":   writing(0, sizeTime32),
		"setsockopt": changed(searchedCases(ipTablesReplace, arpTablesReplace, bridgeTablesReplace)),
		"getsockopt": changed(searchedCases(bridgeEntries, bridgeFirstEntries)),

		"mq_getsetattr": writing(sizeMqAttr32),
		"msgrcv":        changed(func(c *Call) { c.Out[0].Header = sizeLong32 }),
		"msgctl":        changed(resizedCases(map[int]int{sizeMsqid: sizeMsqid32}), versionedCommands),
		"semctl":        changed(resizedCases(map[int]int{sizeSemid: sizeSemid32}), versionedCommands),
		"shmctl":        changed(resizedCases(map[int]int{sizeShmid: sizeShmid32, sizeShmLimits: sizeShmLimits32, sizeShmUsage: sizeShmUsage32})),
	}
}

// ownRows are for the calls that have no counterpart, or that reprise treats otherwise.
func ownRows() map[string]*Call {
	const packed = "It is made as the call that takes the same arguments in registers."
	own := map[string]*Call{
		"_llseek":         traced("", "fxxpd", fixed(3, sizeLong)),
		"readdir":         traced("", "fpd", fixed(1, sizeOldDirent)),
		"nice":            traced("", "d"),
		"stime":           traced("", "p"),
		"signal":          traced("", "dp").mux(0, trapActions()),
		"sigaction":       traced("", "dpp", fixed(2, sizeOldSigaction)).mux(0, trapActions(fixed(2, sizeOldSigaction))),
		"sigprocmask":     traced("", "dpp", fixed(2, sizeInt)),
		"sigpending":      traced("", "p", fixed(0, sizeInt)),
		"sigsuspend":      traced("", "ddx").waits().masks(WaitMask{Always: true}),
		"sgetmask":        traced("", ""),
		"ssetmask":        traced("", "x"),
		"set_thread_area": traced("", "p", fixed(0, sizeInt)).role(RoleThreadArea),
		"get_thread_area": traced("", "p", fixed(0, sizeUserDesc)),
		"socketcall":      traced("", "dp").note(packed),
		"select":          traced("", "p").note(packed),
		"mmap":            traced("", "p").note(packed),
		"ipc":             traced("", "xdddpx"),
	}
	for name := range strings.FieldsSeq("break stty gtty ftime prof lock mpx ulimit profil idle vm86old vm86 bdflush") {
		own[name] = absent("", "", obsolete)
	}
	const wideOnly = "Only that of x86-64 is recorded."
	for name := range strings.FieldsSeq("io_uring_setup io_uring_enter io_uring_register io_setup io_destroy io_submit io_cancel " +
		"io_getevents io_pgetevents io_pgetevents_time64") {
		own[name] = absent("", "", wideOnly)
	}
	return own
}

func trapActions(out ...Out) cases {
	all := cases{}
	for sig := range table[unix.SYS_RT_SIGACTION].Mux.Cases {
		all[sig] = tracedCase(out...).role(RoleSigaction)
	}
	return all
}

// The operations of ipc that need more than a row, from <linux/ipc.h>.
const ipcMsgrcv, ipcShmat = 12, 21

// ipcOperations describes ipc, whose first argument chooses the call.
func ipcOperations() map[uint16]difference {
	return map[uint16]difference{
		1:         {of: "semop", places: "1 4 2"},
		2:         {of: "semget", places: "1 2 3"},
		3:         {of: "semctl", places: "1 2 3 4", change: semctlByIPC},
		4:         {of: "semtimedop", places: "1 4 2 5"},
		11:        {of: "msgsnd", places: "1 4 2 3"},
		ipcMsgrcv: {of: "msgrcv", places: "1 4 2 5 3"},
		13:        {of: "msgget", places: "1 2"},
		14:        {of: "msgctl", places: "1 2 4"},
		ipcShmat:  {of: "shmat", places: "1 4 2 3", change: func(c *Call) { c.Args, c.Out = "dpxp", []Out{fixed(3, sizeLong32)} }},
		22:        {of: "shmdt", places: "4"},
		23:        {of: "shmget", places: "1 2 3"},
		24:        {of: "shmctl", places: "1 2 4", change: versionedCommands},
	}
}

// versionedCommands lets a command carry IPC_64. The structures that it has without are smaller.
func versionedCommands(c *Call) {
	const ipc64 = 0x100
	c.Mux.Mask &^= ipc64
}

// semctlByIPC describes a semctl whose last argument lies in memory.
func semctlByIPC(c *Call) {
	for _, exact := range c.Mux.Cases {
		for i, out := range exact.Out {
			exact.Out[i] = custom(out.Arg, func(m Memory, args Args) []Range {
				return buffer(peekUint(m, args[out.Arg], sizeLong32), uint64(out.Size))
			})
		}
	}
}

func resizedCases(sizes map[int]int) func(*Call) {
	return func(c *Call) {
		for _, exact := range c.Mux.Cases {
			for i, out := range exact.Out {
				exact.Out[i].Size = cmp.Or(sizes[out.Size], out.Size)
			}
		}
	}
}

// searchedCases is for rare requests whose structures hold pointers.
func searchedCases(keys ...uint32) func(*Call) {
	return func(c *Call) {
		for _, key := range keys {
			c.Mux.Cases[key] = tracedCase().opaque(unlistedCommands)
		}
	}
}

func fcntl386(c *Call) {
	const getLock64, setLock64, awaitLock64 = 12, 13, 14 // from <asm-generic/fcntl.h>
	maps.Copy(c.Mux.Cases, cases{
		unix.F_GETLK:     tracedCase(fixed(2, sizeFlock32)),
		unix.F_OFD_GETLK: tracedCase(fixed(2, sizeFlock64)),
		getLock64:        tracedCase(fixed(2, sizeFlock64)),
		setLock64:        tracedCase(),
		awaitLock64:      tracedCase().waits(),
	})
}

func ioctl386(c *Call) {
	known := c.Mux.Cases
	for request, exact := range known {
		if socketIoctls[request] != nil && len(exact.Out) == 1 && exact.Out[0].Size == sizeIfreq {
			exact.Out[0].Size = sizeIfreq32
		}
	}
	// These numbers hold the size of a long.
	for _, request := range []uint32{unix.FS_IOC_GETFLAGS, unix.FS_IOC_SETFLAGS, fsGetVersion, unix.BLKGETSIZE64, unix.BLKBSZGET, unix.BLKBSZSET} {
		known[request-sizeLong32<<ioctlSizeShift] = known[request]
	}
	maps.Copy(known, cases{
		unix.BLKGETSIZE:       returns(sizeLong32),
		unix.BLKRAGET:         returns(sizeLong32),
		unix.BLKFRAGET:        returns(sizeLong32),
		unix.HDIO_GETGEO:      returns(sizeGeometry32),
		unix.LOOP_GET_STATUS:  returns(sizeLoopInfo32),
		unix.TIOCGSERIAL:      returns(sizeSerial32),
		unix.SIOCGSTAMP_OLD:   returns(sizeTime32),
		unix.SIOCGSTAMPNS_OLD: returns(sizeTime32),
		unix.SIOCGIFCONF:      tracedCase(custom(2, interfaceList386)),
	})
	searchedCases(unix.SIOCETHTOOL)(c)
}

func interfaceList386(m Memory, args Args) []Range {
	length := max(int32(peekUint(m, args[2], sizeInt)), 0)
	return append(buffer(args[2], sizeIfconf32), buffer(peekUint(m, args[2]+sizeInt, sizeLong32), uint64(length))...)
}
