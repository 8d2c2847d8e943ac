package linux

// Sizes of the structures that the kernel writes, named as in its headers.
// TestSizesMatchHeaders checks them with the C compiler.
const (
	sizeShort = 2
	sizeInt   = 4
	sizeLong  = 8

	sizeArpreq         = 68
	sizeCapData        = 24 // two of struct __user_cap_data_struct
	sizeCapHeader      = 8
	sizeDedupeInfo     = 32
	sizeDedupeRange    = 24
	sizeDqblk          = 72
	sizeDqinfo         = 24
	sizeEpollEvent     = 12
	sizeFiemap         = 32
	sizeFiemapExtent   = 56
	sizeFileHandle     = 8
	sizeFlock          = 32
	sizeFstrimRange    = 24
	sizeFsxattr        = 28
	sizeHdGeometry     = 16
	sizeIfconf         = 16
	sizeIfreq          = 40
	sizeItimer         = 32 // itimerval and itimerspec
	sizeKeyctlQuery    = 56
	sizeLoopInfo       = 168
	sizeLoopInfo64     = 232
	sizeMmsghdr        = 64
	sizeMqAttr         = 64
	sizeMsginfo        = 32
	sizeMsqid          = 120
	sizePollfd         = 8
	sizeRlimit         = 16
	sizeRusage         = 144
	sizeSemid          = 104
	sizeSeminfo        = 40
	sizeSerial         = 72
	sizeSerialCounters = 80
	sizeSerialRS485    = 32
	sizeShmid          = 112
	sizeShmLimits      = 72 // shminfo64
	sizeShmUsage       = 48 // shm_info
	sizeSiginfo        = 128
	sizeSockFilter     = 8
	sizeStack          = 24
	sizeStat           = 144
	sizeStatfs         = 120
	sizeStatx          = 256
	sizeSysinfo        = 112
	sizeTermio         = 18
	sizeTermios        = 36 // the kernel's, which is shorter than glibc's
	sizeTermios2       = 44
	sizeTime           = 16 // timeval and timespec
	sizeTimex          = 208
	sizeTimezone       = 8
	sizeTms            = 32
	sizeUtsname        = 390
	sizeWinsize        = 8
)

// Sizes that the C library's headers hide, redefine or are too old to have.
const (
	sizeCachestat = 40
	sizeSigaction = 32
	sizeSigset    = 8
	sizeTaskName  = 16 // TASK_COMM_LEN
	sizeUstat     = 32
)
