package tracee

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// SharesAt reports whether a shared mapping of the file with this inode number holds a.
// It takes constant time, unlike Mappings, but is always false before Linux 6.11.
func (tid Tid) SharesAt(a linux.Addr, ino uint64) bool {
	const procmapQuery, shared = 0xc0686611, 8 // from <linux/fs.h>
	fd, err := unix.Open(tid.Path("maps"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd) //nolint:errcheck // read-only
	query := [13]uint64{0: 13 * 8, 1: shared, 2: uint64(a)}
	_, _, e := unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), procmapQuery, uintptr(unsafe.Pointer(&query)))
	return e == 0 && query[8] == ino
}
