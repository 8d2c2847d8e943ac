package async

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// A call that has submitted or collected something does not fail when it is woken, but returns that count. If only
// tracing has woken it, its thread is put back before the call. The second attempt does the rest, and returns the sum.

// repeat is such a call, known by its registers, since a signal handler may make others first.
type repeat struct {
	pc, sp uint64
	args   linux.Args
	began  time.Duration
	done   uint64
	cut    uint64 // see Cut
}

func (a *Common) repeatOf(t *proc.Task, c *proc.Call) *repeat {
	if r := a.repeats[t]; r != nil && r.pc == c.Entry.Rip && r.sp == c.Entry.Rsp && r.args == c.Args {
		return r
	}
	return nil
}

func (a *Common) follow(t *proc.Task, c *proc.Call, done, cut uint64) {
	a.repeats[t] = &repeat{c.Entry.Rip, c.Entry.Rsp, c.Args, c.Began, done, cut}
}

// Resume returns how much the earlier attempts at a call have done, and has its timeout count from the first.
func (a *Common) Resume(t *proc.Task, c *proc.Call) (done uint64) {
	r := a.repeatOf(t, c)
	if r == nil {
		return 0
	}
	c.Began = r.began
	c.Retry(-int64(unix.EINTR))
	return r.done
}

// Cut notes that this attempt is given only n things to do, and that another must follow if it does them all.
func (a *Common) Cut(t *proc.Task, c *proc.Call, n uint64) { a.follow(t, c, a.Resume(t, c), n) }

// Returned is told of each call that is about to be recorded as ended.
func (a *Common) Returned(t *proc.Task, c *proc.Call) {
	if c.Row.Role != linux.RoleRingEnter && c.Row.Role != linux.RoleAIOEvents {
		return
	}
	woken := t.WokenByUs(c)
	c.Then(func(*trace.Event) error {
		var before repeat
		if r := a.repeatOf(t, c); r != nil {
			before = *r
			delete(a.repeats, t)
		}
		result := c.Result
		if result < 0 && before.done == 0 {
			return nil
		}
		t.CancelRetry()
		done := before.done + uint64(max(result, 0))
		c.Result, t.Regs.Rax = int64(done), done
		again := before.cut != 0 && result == int64(before.cut)
		if before.cut == 0 && (result >= 0 || proc.WasInterrupted(result)) && a.FallsShort[c.Row.Role](t, c, done) {
			due, dropped := t.DueSignals()
			again = (woken || due&dropped != 0) && due&^dropped == 0 && !t.HasPendingSignal()
		}
		if again {
			a.follow(t, c, done, 0)
			t.RepeatCall(c)
		}
		return nil
	})
}

// BeforeHandler is told that t is about to enter a signal handler. A call that it has yet to repeat ends instead, as it would have natively.
func (a *Common) BeforeHandler(t *proc.Task) error {
	r := a.repeats[t]
	if r == nil || r.cut != 0 || t.Regs.Rip != r.pc-proc.SyscallLen || t.Regs.Rsp != r.sp {
		return nil
	}
	delete(a.repeats, t)
	t.Regs.Rip, t.Regs.Rax = r.pc, r.done
	return t.StoreRegs()
}

// MayHaveBeenCut reports whether t's registers are those after a call that Returned has to see.
func MayHaveBeenCut(t *proc.Task) bool {
	return t.Regs.OrigRax == unix.SYS_IO_URING_ENTER && int64(t.Regs.Rax) >= 0
}
