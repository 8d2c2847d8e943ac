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
	futexLock, futexTryLock, futexWaitBitset = 6, 8, 9
	futexPrivate, futexRealtime              = 128, 256

	lockWaiters, lockOwnerDied, lockOwner = 1 << 31, 1 << 30, 1<<30 - 1
)

func (t *task) lockWord(c *call) (uint32, error) {
	b := t.space.mem.Peek(linux.Addr(c.Args[0]), 4)
	switch {
	case c.Args[0]%4 != 0:
		return 0, refusal(unix.EINVAL)
	case len(b) < 4:
		return 0, refusal(unix.EFAULT)
	}
	return le.Uint32(b), nil
}

func (r *recorder) preparePriorityLock(t *task, c *call) error {
	word, err := t.lockWord(c)
	if err != nil {
		return err
	}
	self, op := uint32(t.identity().tid), uint32(c.Args[1])
	switch {
	case word&lockOwner == 0:
		return t.answerWith(c, 0, c.Args[0], le.AppendUint32(nil, word|self))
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
	write := trace.Op{Kind: trace.OpWrite, Addr: linux.Addr(c.Args[0]), Data: le.AppendUint32(nil, word)}
	if t.space.mem.Store(write.Addr, write.Data) == 0 {
		return refusal(unix.EFAULT)
	}
	r.change(t.space, write)
	t.regs.Rsi, t.regs.Rdx, t.regs.R9 = uint64(futexWaitBitset|op&(futexPrivate|futexRealtime)), uint64(word), math.MaxUint32
	r.lockers[t] = true
	c.then(func(*trace.Event) error {
		if delete(r.lockers, t); c.Result == 0 || c.Result == -int64(unix.EAGAIN) || linux.IsRestart(c.Result) {
			t.repeatCall(c)
		}
		return nil
	})
	return nil
}

func (r *recorder) preparePriorityUnlock(t *task, c *call) error {
	word, err := t.lockWord(c)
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
