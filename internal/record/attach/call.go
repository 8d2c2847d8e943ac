package attach

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Call is one that a thread was waiting in, and makes again.
type Call struct {
	Nr uint64
	// Waited is never more than the truth, so a timeout can be late but not early.
	Waited time.Duration
}

var errUnclear = errors.New("the call cannot be told")

func (s *stopper) callOf(t *Thread, mem *tracee.Memory) (*Call, error) {
	regs := &t.Found
	if int64(regs.OrigRax) < 0 || !linux.IsRestart(int64(regs.Rax)) {
		return nil, nil
	}
	if string(mem.Peek(regs.PC()-2, 2)) != "\x0f\x05" {
		return nil, errors.New("it waits in a call of i386" + restart)
	}
	c, args := &Call{regs.OrigRax, s.sleepers[t.Tid].lasted(t.Tid)}, regs.Args()
	if c.Nr == unix.SYS_RESTART_SYSCALL {
		var err error
		c.Nr, err = resumedCall(args, mem, s.sleepers[t.Tid].channel)
		if err != nil {
			return nil, err
		}
	}
	row := linux.Lookup(c.Nr, args)
	if (row == nil || row.Refuse != 0) && c.Nr == regs.OrigRax && int64(regs.Rax) != linux.RestartNoIntr {
		return nil, fmt.Errorf("it waits in %s, which reprise cannot record"+restart, linux.CallName(c.Nr))
	}
	if int64(regs.Rax) != linux.RestartBlock || c.Nr == unix.SYS_POLL && uint32(args[1]) != 0 {
		return c, nil
	}
	// The kernel has the deadline, and can go on if it has nothing to write. Otherwise it has just written what is left.
	if c.Nr != unix.SYS_NANOSLEEP && c.Nr != unix.SYS_CLOCK_NANOSLEEP || len(row.Out) == 0 || args[row.Out[0].Arg] == 0 {
		return &Call{Nr: unix.SYS_RESTART_SYSCALL}, nil
	}
	whole, _ := row.TimeoutIn(mem, args)
	args[row.Timeout] = args[row.Out[0].Arg]
	left, _ := row.TimeoutIn(mem, args)
	c.Waited = max(whole-left, 0)
	return c, nil
}

// resumedCall tells which call restart_syscall is going on with, by its arguments. channel is where the thread last slept.
func resumedCall(args linux.Args, mem *tracee.Memory, channel string) (uint64, error) {
	const (
		leastPointer        = 4096
		futexFlags, waitSet = 128 | 256, 9 // FUTEX_PRIVATE_FLAG and FUTEX_CLOCK_REALTIME; FUTEX_WAIT_BITSET
	)
	isPointer := func(arg uint64) bool { return len(mem.Peek(linux.Addr(arg), 1)) > 0 && arg >= leastPointer }
	op := uint32(args[1]) &^ futexFlags
	switch mayBeFutex := (op == 0 || op == waitSet) && isPointer(args[3]); {
	case !isPointer(args[0]) && isPointer(args[2]) && !strings.Contains(channel, "poll"):
		return unix.SYS_CLOCK_NANOSLEEP, nil
	case !isPointer(args[0]): // it only sleeps
		return unix.SYS_POLL, nil
	case isPointer(args[1]):
		return unix.SYS_NANOSLEEP, nil
	case uint32(args[1]) == 0, mayBeFutex && strings.Contains(channel, "futex"): // none of those that it could be writes anything
		return unix.SYS_FUTEX, nil
	case !mayBeFutex || strings.Contains(channel, "poll"):
		return unix.SYS_POLL, nil
	}
	if word, _ := mem.Word(linux.Addr(args[0])); uint32(word) == uint32(args[2]) {
		return unix.SYS_FUTEX, nil
	}
	return 0, errUnclear
}
