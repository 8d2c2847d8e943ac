package proc

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// HideWakeUp has a call start again if it failed only because we are tracing:
// natively, no ignored signal and no interrupt would have woken it.
func (t *Task) HideWakeUp() (changed bool) {
	if int64(t.Regs.OrigRax) < 0 || t.Regs.Call() == unix.SYS_CLOSE || int64(t.Regs.Rax) != -int64(unix.EINTR) {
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

// KeepResult keeps HideWakeUp, and the like, from the call that job control has woken, as it does natively.
func (t *Task) KeepResult() error {
	if int64(t.Regs.OrigRax) < 0 || linux.IsRestart(int64(t.Regs.Rax)) {
		return nil
	}
	return t.Park(&t.Regs)
}

// NoteDroppedSignal is told that a thread has taken a signal that p ignores. It may have woken another.
func (p *Process) NoteDroppedSignal() { p.dropped = tracee.Now() }

// WokenByUs reports whether tracing may have woken t's call, other than by a signal that is still pending.
func (t *Task) WokenByUs(c *Call) bool { return t.Nudged || t.Process.dropped >= c.Attempted }

// WokenInVain reports whether t's wait has failed with EINTR, though no signal is due that would do anything.
// An ignored one has then woken it, and no stop may follow: another thread's sigaction or timer_delete can discard that.
func (t *Task) WokenInVain() bool {
	if int64(t.Regs.Rax) != -int64(unix.EINTR) || t.Process.JobStop != 0 || t.HasPendingSignal() {
		return false
	}
	// A file system or a device may have its own reasons for that error.
	var st unix.Stat_t
	if !t.Call.Row.HasTimeout() && (tracee.Stat(t.Tid.Path(fmt.Sprint("fd/", int32(t.Call.Args[0]))), &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFSOCK) {
		return false
	}
	due, dropped := t.DueSignals()
	return due&^dropped == 0
}

// Backdate notes that c has waited so long already, within the agent.
func (c *Call) Backdate(waited time.Duration) { c.Began = min(c.Began, tracee.Now()-waited) }

// Retry notes that c begins again, after an attempt with this result.
func (c *Call) Retry(result int64) { c.retried, c.Woken = true, result == -int64(unix.EINTR) }

// ShortenRetry takes the time already waited off the timeout of a call that HideWakeUp or
// Retry has started again. Otherwise a periodic signal would keep it waiting for ever.
func (t *Task) ShortenRetry(c *Call) {
	if t.retrying && t.Previous != nil && t.Previous.Nr == c.Nr {
		c.Began, c.retried, c.Woken = t.Previous.Began, true, true
	}
	t.retrying = false
	if !c.retried {
		return
	}
	timeout, ok := c.Row.TimeoutIn(t.Space.Mem, t.Regs.Args())
	if !ok {
		return
	}
	if timespec, millis := c.Row.TimeoutOf(timeout - (tracee.Now() - c.Began)); timespec == nil {
		t.Regs.SetArg(c.Row.Timeout, millis)
	} else if at, err := c.Outputs.Lend(timespec); err == nil {
		t.Regs.SetArg(c.Row.Timeout, uint64(at))
	}
}

// AssumeWaited has t's next call count as a second attempt at one that has waited so long before we came.
func (t *Task) AssumeWaited(nr uint32, waited time.Duration) {
	t.Previous, t.retrying = &Call{Row: UnknownCall, Outputs: &outputs.Set{}, Began: tracee.Now() - waited}, true
	t.Previous.Nr = nr
}
