package linux

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// headerCheck collects assertions about the system's headers.
type headerCheck struct{ strings.Builder }

func newHeaderCheck(t *testing.T) *headerCheck {
	if _, err := exec.LookPath("gcc"); err != nil {
		t.Skip("needs gcc")
	}
	source := &headerCheck{}
	for _, header := range strings.Fields(`fcntl mqueue poll signal time net/if net/if_arp sys/epoll sys/msg
		sys/resource sys/sem sys/shm sys/socket sys/stat sys/statfs sys/sysinfo sys/time sys/times sys/timex
		sys/utsname asm/termios linux/capability linux/fiemap linux/filter linux/fs linux/hdreg linux/keyctl
		linux/loop linux/quota linux/serial`) {
		fmt.Fprintf(source, "#include <%s.h>\n", header)
	}
	return source
}

func (h *headerCheck) check(expression string, want int) {
	fmt.Fprintf(h, "_Static_assert(%s == %d, %q);\n", expression, want, expression)
}

func (h *headerCheck) compile(t *testing.T, flags ...string) {
	gcc := exec.Command("gcc", append(flags, "-D_GNU_SOURCE", "-fsyntax-only", "-xc", "-")...)
	gcc.Stdin = strings.NewReader(h.String())
	if out, err := gcc.CombinedOutput(); err != nil {
		t.Errorf("gcc: %v\n%s", err, out)
	}
}

func TestSizesMatchHeaders(t *testing.T) {
	source := newHeaderCheck(t)
	check := source.check
	for name, size := range map[string]int{
		"arpreq": sizeArpreq, "__user_cap_data_struct[2]": sizeCapData, "__user_cap_header_struct": sizeCapHeader,
		"file_dedupe_range_info": sizeDedupeInfo, "file_dedupe_range": sizeDedupeRange, "if_dqblk": sizeDqblk,
		"if_nextdqblk": sizeDqblk, "if_dqinfo": sizeDqinfo, "epoll_event": sizeEpollEvent,
		"fiemap": sizeFiemap, "fiemap_extent": sizeFiemapExtent, "file_handle": sizeFileHandle,
		"flock": sizeFlock, "fstrim_range": sizeFstrimRange, "fsxattr": sizeFsxattr,
		"hd_geometry": sizeHdGeometry, "ifconf": sizeIfconf, "ifreq": sizeIfreq,
		"itimerval": sizeItimer, "itimerspec": sizeItimer, "keyctl_pkey_query": sizeKeyctlQuery,
		"loop_info": sizeLoopInfo, "loop_info64": sizeLoopInfo64, "mmsghdr": sizeMmsghdr,
		"mq_attr": sizeMqAttr, "msginfo": sizeMsginfo, "msqid_ds": sizeMsqid,
		"pollfd": sizePollfd, "rlimit": sizeRlimit, "rusage": sizeRusage,
		"semid_ds": sizeSemid, "seminfo": sizeSeminfo, "serial_struct": sizeSerial,
		"serial_icounter_struct": sizeSerialCounters, "serial_rs485": sizeSerialRS485, "shmid_ds": sizeShmid,
		"shminfo": sizeShmLimits, "shm_info": sizeShmUsage, "sock_filter": sizeSockFilter,
		"stat": sizeStat, "statfs": sizeStatfs, "statx": sizeStatx,
		"sysinfo": sizeSysinfo, "termio": sizeTermio, "termios": sizeTermios,
		"termios2": sizeTermios2, "timeval": sizeTime, "timespec": sizeTime,
		"timex": sizeTimex, "timezone": sizeTimezone, "tms": sizeTms,
		"utsname": sizeUtsname, "winsize": sizeWinsize,
	} {
		check("sizeof(struct "+name+")", size)
	}
	for expression, want := range map[string]int{
		"sizeof(siginfo_t)": sizeSiginfo, "sizeof(stack_t)": sizeStack,
		"FS_IOC_FIEMAP": fsFiemap, "FITRIM": fiTrim, "FS_IOC_GETVERSION": fsGetVersion,
		"FS_IOC_FSGETXATTR": fsGetXattr, "FS_IOC_FSSETXATTR": fsSetXattr, "FS_IOC_GETFSLABEL": fsGetLabel,
		"FIONREAD": fioNread, "FIONBIO": fioNbio, "FIONCLEX": fioNclex, "FIOCLEX": fioClex,
		"FIOASYNC": fioAsync, "FIOQSIZE": fioQsize, "FIBMAP": fiBmap, "FIGETBSZ": fiGetBsz,
	} {
		check(expression, want)
	}
	source.compile(t)
}
