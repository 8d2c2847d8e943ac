package processor

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// MostCores is the most cores that a program can be told of: the kernel's mask may have no more bits.
const MostCores = 64

// coreCount is what the program is told in place of the machine's cores.
type coreCount struct {
	set  *unix.CPUSet
	list *os.File // in the form of /sys/devices/system/cpu/online
}

func newCoreCount(n int) (c coreCount, err error) {
	if n == 0 {
		return c, nil
	}
	c.set = new(unix.CPUSet)
	for core := range n {
		c.set.Set(core)
	}
	fd, err := unix.MemfdCreate("cores", unix.MFD_CLOEXEC)
	if err != nil {
		return c, err
	}
	c.list = os.NewFile(uintptr(fd), "cores")
	if n == 1 {
		_, err = fmt.Fprintln(c.list, "0")
	} else {
		_, err = fmt.Fprintf(c.list, "0-%d\n", n-1)
	}
	return c, err
}

// RedirectCoreList has t open our list of cores in place of the kernel's.
func (m *Model) RedirectCoreList(t *proc.Task, c *proc.Call) error {
	if m.told.list == nil || c.Nr != unix.SYS_OPEN && c.Nr != unix.SYS_OPENAT {
		return nil
	}
	switch c.Strings[0] {
	case "/sys/devices/system/cpu/online":
	case "/sys/devices/system/cpu/possible", "/sys/devices/system/cpu/present":
		if m.told.set.Count() <= runtime.NumCPU() { // arrays of this size are indexed by the real core
			return nil
		}
	default:
		return nil
	}
	// The end of the area, since injected calls may use its start before this one reads its path.
	at := agent.Strings + agent.StringsSize - 64
	if c.Nr == unix.SYS_OPEN {
		t.Regs.SetArg(0, uint64(at))
	} else {
		t.Regs.SetArg(1, uint64(at))
	}
	return t.Space.Mem.Write(at, append([]byte(tracee.Tid(os.Getpid()).FdPath(int32(m.told.list.Fd()))), 0))
}
