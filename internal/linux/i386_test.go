package linux

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestSecondTableMatchesHeaders(t *testing.T) {
	source := newHeaderCheck(t)
	if err := exec.Command("gcc", "-m32", "-E", "-include", "stdio.h", "-xc", os.DevNull).Run(); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs gcc-multilib")
	}
	source.WriteString("#include <asm/unistd.h>\n#include <asm/ldt.h>\n")
	for name, number := range i386().numbers {
		fmt.Fprintf(source, "#ifdef __NR_%s\n", name)
		source.check("__NR_"+name, int(number))
		source.WriteString("#endif\n")
	}
	for name, size := range map[string]int{
		"flock": sizeFlock32, "flock64": sizeFlock64, "hd_geometry": sizeGeometry32, "ifconf": sizeIfconf32, "ifreq": sizeIfreq32,
		"itimerval": sizeItimer32, "loop_info": sizeLoopInfo32, "mmsghdr": sizeMmsghdr32, "mq_attr": sizeMqAttr32, "msqid_ds": sizeMsqid32,
		"rlimit": sizeRlimit32, "rusage": sizeRusage32, "semid_ds": sizeSemid32, "serial_struct": sizeSerial32, "shmid_ds": sizeShmid32,
		"shminfo": sizeShmLimits32, "shm_info": sizeShmUsage32, "stat64": sizeStat64, "statfs": sizeStatfs32, "statfs64": sizeStatfs64,
		"sysinfo": sizeSysinfo32, "timespec": sizeTime32, "timex": sizeTimex32, "tms": sizeTms32, "user_desc": sizeUserDesc,
		// These must not differ.
		"epoll_event": sizeEpollEvent, "statx": sizeStatx, "termios2": sizeTermios2, "loop_info64": sizeLoopInfo64, "fiemap": sizeFiemap,
		"fiemap_extent": sizeFiemapExtent, "file_dedupe_range_info": sizeDedupeInfo, "arpreq": sizeArpreq, "utsname": sizeUtsname,
	} {
		source.check("sizeof(struct "+name+")", size)
	}
	source.check("sizeof(stack_t)", sizeStack32)
	source.check("__NR__llseek", SysLlseek-FirstOf386)
	source.compile(t, "-m32")
}

func TestCallsOf386ReadAsTheirCounterparts(t *testing.T) {
	regs := Regs{OrigRax: I386.Mark(i386().numbers["pread64"]), Rbx: 3 | 1<<40, Rcx: 0x1000, Rdx: 8, Rsi: 5, Rdi: 1}
	if want := (Args{3, 0x1000, 8, 1<<32 | 5}); regs.Call() != unix.SYS_PREAD64 || regs.Args() != want {
		t.Errorf("got %s", regs.FormatCall())
	}
	before := regs
	regs.SetArg(3, 2<<32|6)
	if before.Rsi, before.Rdi = 6, 2; regs != before {
		t.Errorf("got %+v, want %+v", regs, before)
	}
}

// A role that was written for x86-64 would misread the structures of i386.
func TestAsynchronousCallsOf386AreAbsent(t *testing.T) {
	for name, number := range i386().numbers {
		if row := i386().forms[number].row; strings.HasPrefix(name, "io_") && row.Refuse != unix.ENOSYS {
			t.Errorf("%s is not refused", name)
		}
	}
}
