package agent

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Present reports whether the agent is in our own memory, which means that we are being recorded.
// Unlike a variable, it cannot be lost or inherited by mistake.
func Present() bool {
	_, _, errno := unix.Syscall(unix.SYS_MSYNC, uintptr(Base), linux.PageSize, unix.MS_ASYNC)
	return errno == 0
}
