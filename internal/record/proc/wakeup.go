package proc

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// HideWakeUp has a call start again if it failed only because we are tracing:
// natively, no ignored signal and no interrupt would have woken it.
func (t *Task) HideWakeUp() (changed bool) {
	if int64(t.Regs.OrigRax) < 0 || t.Regs.OrigRax == unix.SYS_CLOSE || int64(t.Regs.Rax) != -int64(unix.EINTR) {
		return false
	}
	restart := int64(linux.RestartNoHand)
	t.Regs.Rax, t.retrying = uint64(restart), true
	return true
}

// CancelRetry notes that a signal handler runs before the call that HideWakeUp started again, which therefore fails.
func (t *Task) CancelRetry() { t.retrying = false }

// Nudge has t make the call in which it is blocked again.
func (t *Task) Nudge() {
	t.Nudged = true
	_ = t.Interrupt() // a death shows up as a stop
}

// timespecArgument locates the relative timeout of the calls that the kernel never restarts itself.
var timespecArgument = map[uint32]int{
	unix.SYS_RT_SIGTIMEDWAIT: 2, unix.SYS_SEMTIMEDOP: 3, unix.SYS_EPOLL_PWAIT2: 3,
}

// ShortenRetry takes the time already waited off the timeout of a call that
// HideWakeUp started again. Otherwise a periodic signal would keep it waiting for ever.
func (t *Task) ShortenRetry(c *Call) {
	retrying := t.retrying && t.Previous != nil && t.Previous.Nr == c.Nr
	t.retrying = false
	if !retrying {
		return
	}
	c.began = t.Previous.began
	waited, live := tracee.Now()-c.began, t.Regs.Args()
	if c.Nr == unix.SYS_EPOLL_WAIT || c.Nr == unix.SYS_EPOLL_PWAIT {
		if millis := int64(int32(live[3])); millis > 0 {
			live[3] = uint64(max(millis-waited.Milliseconds(), 0))
		}
	} else if arg, ok := timespecArgument[c.Nr]; ok {
		const mostSeconds = 1 << 32 // beyond this, nanoseconds overflow and nobody waits
		if b := t.Space.Mem.Peek(linux.Addr(live[arg]), 16); len(b) == 16 && le.Uint64(b) < mostSeconds {
			left := max(time.Duration(le.Uint64(b))*time.Second+time.Duration(le.Uint64(b[8:]))-waited, 0)
			b = le.AppendUint64(le.AppendUint64(nil, uint64(left/time.Second)), uint64(left%time.Second))
			if at, ok := c.Outputs.Lend(b); ok {
				live[arg] = uint64(at)
			}
		}
	}
	t.Regs.SetArgs(live)
}
