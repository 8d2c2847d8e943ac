package transfer

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
)

// A read can be told to wait for several bytes. If tracing wakes it, its count looks like any other, so we can only warn.

func (k *Keeper) warnOfThreshold(name string) {
	k.Warn("the program set %s; a read that waits for that many bytes may return fewer while it is recorded", name)
}

func (k *Keeper) prepareLowWater(t *proc.Task, c *proc.Call) error {
	if value := t.Space.Mem.Peek(linux.Addr(c.Args[3]), 4); int32(c.Args[1]) == unix.SOL_SOCKET && len(value) == 4 && le.Uint32(value) > 1 {
		k.warnOfThreshold("SO_RCVLOWAT")
	}
	return nil
}

func (k *Keeper) prepareTerminalMode(t *proc.Task, c *proc.Call) error {
	const localFlags, minimum = 12, 17 + unix.VMIN // offsets in struct termios
	if mode := t.Space.Mem.Peek(linux.Addr(c.Args[2]), minimum+1); len(mode) > minimum && le.Uint32(mode[localFlags:])&unix.ICANON == 0 && mode[minimum] > 1 {
		k.warnOfThreshold("a terminal's VMIN")
	}
	return nil
}
