package record

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// The kernel would rewrite a priority-inheriting lock's word while its caller is
// blocked. So we keep the word, and callers sleep on it as on a plain futex.

// From <linux/futex.h>.
const (
	futexCmpRequeue, futexLock, futexTryLock, futexWaitBitset = 4, 6, 8, 9
	futexWaitRequeue, futexPrivate, futexRealtime             = 11, 128, 256

	lockWaiters, lockOwnerDied, lockOwner = 1 << 31, 1 << 30, 1<<30 - 1
)

func (t *task) lockWord(at uint64) (uint32, error) {
	b := t.space.mem.Peek(linux.Addr(at), 4)
	switch {
	case at%4 != 0:
		return 0, refusal(unix.EINVAL)
	case len(b) < 4:
		return 0, refusal(unix.EFAULT)
	}
	return le.Uint32(b), nil
}

func (r *recorder) preparePriorityLock(t *task, c *call) error { return r.lock(t, c, c.Args[0]) }

// lock takes the lock at an address, or waits and then has t make its call again.
func (r *recorder) lock(t *task, c *call, at uint64) error {
	word, err := t.lockWord(at)
	if err != nil {
		return err
	}
	self, op := uint32(t.identity().tid), uint32(c.Args[1])
	switch {
	case word&lockOwner == 0:
		return t.answerWith(c, 0, at, le.AppendUint32(nil, word|self))
	case word&lockOwner == self:
		return refusal(unix.EDEADLK)
	case op&^futexPrivate == futexTryLock:
		return refusal(unix.EAGAIN)
	case op&^futexPrivate == futexLock:
		op |= futexRealtime
	}
	if err := r.arrive(t); err != nil {
		return err
	}
	word |= lockWaiters
	write := trace.Op{Kind: trace.OpWrite, Addr: linux.Addr(at), Data: le.AppendUint32(nil, word)}
	if t.space.mem.Store(write.Addr, write.Data) == 0 {
		return refusal(unix.EFAULT)
	}
	r.change(t.space, write)
	t.waitPlainly(at, op, word)
	r.lockers[t] = true
	c.then(func(*trace.Event) error {
		if delete(r.lockers, t); c.Result == 0 || c.Result == -int64(unix.EAGAIN) || linux.IsRestart(c.Result) {
			t.repeatCall(c)
		}
		return nil
	})
	return nil
}

// waitPlainly turns t's call into a wait on a plain futex, with the same timeout.
func (t *task) waitPlainly(at uint64, op, value uint32) {
	t.regs.Rdi, t.regs.Rsi = at, uint64(futexWaitBitset|op&(futexPrivate|futexRealtime))
	t.regs.Rdx, t.regs.R9 = uint64(value), math.MaxUint32
}

// requeued becomes the row of a FUTEX_WAIT_REQUEUE_PI that has been woken, and goes on to take its lock.
var requeued = *linux.Lookup(unix.SYS_FUTEX, linux.Args{1: futexWaitRequeue})

// prepareRequeueWait waits, and then locks. A signal handler in between starts
// it afresh, and it fails with EAGAIN, as natively, since the waker has changed the word.
func (r *recorder) prepareRequeueWait(t *task, c *call) error {
	if c.Args[0] == c.Args[4] {
		return refusal(unix.EINVAL)
	}
	if t.previous != nil && t.previous.row == &requeued {
		err := r.lock(t, c, c.Args[4])
		c.then(func(*trace.Event) error {
			if t.regs.Rip != c.entry.Rip {
				c.row = &requeued
			}
			return nil
		})
		return err
	}
	t.waitPlainly(c.Args[0], uint32(c.Args[1]), uint32(c.Args[2]))
	c.then(func(*trace.Event) error {
		if c.Result == 0 {
			c.row = &requeued
		}
		if c.Result == 0 || linux.IsRestart(c.Result) {
			t.repeatCall(c)
		}
		return nil
	})
	return nil
}

// prepareRequeue wakes all the waiters that the kernel would move to the lock.
func (r *recorder) prepareRequeue(t *task, c *call) error {
	if int32(c.Args[2]) != 1 || int32(c.Args[3]) < 0 || c.Args[0] == c.Args[4] {
		return refusal(unix.EINVAL)
	}
	t.regs.Rsi = futexCmpRequeue | c.Args[1]&(futexPrivate|futexRealtime)
	t.regs.Rdx, t.regs.R10 = min(uint64(uint32(c.Args[3]))+1, math.MaxInt32), 0
	return nil
}

func (r *recorder) preparePriorityUnlock(t *task, c *call) error {
	word, err := t.lockWord(c.Args[0])
	if err != nil {
		return err
	}
	if word&lockOwner != uint32(t.identity().tid) {
		return refusal(unix.EPERM)
	}
	r.wakeLockers(t)
	return t.answerWith(c, 0, c.Args[0], make([]byte, 4))
}

// wakeLockers has the tasks that may be waiting for a lock of t's look again.
func (r *recorder) wakeLockers(t *task) {
	delete(r.lockers, t)
	for other := range r.lockers {
		if other.space.domain == t.space.domain {
			other.nudge()
		}
	}
}
