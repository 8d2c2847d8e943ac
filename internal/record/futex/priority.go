// Package futex covers the futex words that the kernel writes outside a call's outputs: those
// of priority-inheriting locks, and at a thread's exit its robust locks and its clear-tid word.
// It also keeps a futex's waiters from starving.
package futex

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

var le = binary.LittleEndian

// Words holds what is known of such words.
type Words struct {
	journal  *journal.Journal
	waiters  map[*proc.Task]linux.Addr // for priority-inheriting locks
	heirs    map[*proc.Task]bool       // have been handed one, and have yet to learn of it
	clearTid map[*proc.Task]linux.Addr
	lists386 map[*proc.Task]uint64 // the heads of robust lists
}

// New returns the state of a recording that has no task yet.
func New(j *journal.Journal) *Words {
	return &Words{j, map[*proc.Task]linux.Addr{}, map[*proc.Task]bool{}, map[*proc.Task]linux.Addr{}, map[*proc.Task]uint64{}}
}

// Roles handles the calls that concern such words.
func (w *Words) Roles() proc.Roles {
	return proc.Roles{
		linux.RolePriorityLock:   func(t *proc.Task, c *proc.Call) error { return w.lock(t, c, c.Args[0]) },
		linux.RolePriorityUnlock: w.preparePriorityUnlock,
		linux.RoleRequeueWait:    w.prepareRequeueWait,
		linux.RoleRequeue:        prepareRequeue,
		linux.RoleTidAddress:     w.prepareTidAddress,
		linux.RoleRobustList:     w.prepareRobustList,
	}
}

// The kernel would rewrite a priority-inheriting lock's word while its caller is
// blocked. So we keep the word, and callers sleep on it as on a plain futex.

// From <linux/futex.h>.
const (
	futexCmpRequeue, futexLock, futexTryLock, futexWaitBitset = 4, 6, 8, 9
	futexWaitRequeue, futexPrivate, futexRealtime             = 11, 128, 256

	lockWaiters, lockOwnerDied, lockOwner = 1 << 31, 1 << 30, 1<<30 - 1
)

func lockWord(t *proc.Task, at uint64) (uint32, error) {
	b := t.Space.Mem.Peek(linux.Addr(at), 4)
	switch {
	case at%4 != 0:
		return 0, proc.Refuse(unix.EINVAL)
	case len(b) < 4:
		return 0, proc.Refuse(unix.EFAULT)
	}
	return le.Uint32(b), nil
}

// lock takes the lock at an address, or waits and then has t make its call again.
func (w *Words) lock(t *proc.Task, c *proc.Call, at uint64) error {
	word, err := lockWord(t, at)
	if err != nil {
		return err
	}
	self, op, handed := uint32(t.Identity().Tid), uint32(c.Args[1]), w.heirs[t]
	delete(w.heirs, t)
	switch {
	case word&lockOwner == 0:
		return t.AnswerWith(c, 0, at, le.AppendUint32(nil, word|self))
	case word&lockOwner == self && handed:
		return proc.Answer(0)
	case word&lockOwner == self:
		return proc.Refuse(unix.EDEADLK)
	case op&^futexPrivate == futexTryLock:
		return proc.Refuse(unix.EAGAIN)
	case op&^futexPrivate == futexLock:
		op |= futexRealtime
	}
	if err := w.journal.Arrive(t); err != nil {
		return err
	}
	word |= lockWaiters
	write := trace.Op{Kind: trace.OpWrite, Addr: linux.Addr(at), Data: le.AppendUint32(nil, word)}
	if t.Space.Mem.Store(write.Addr, write.Data) == 0 {
		return proc.Refuse(unix.EFAULT)
	}
	w.journal.Change(t.Space, write)
	waitPlainly(t, at, op, word)
	w.waiters[t] = linux.Addr(at)
	c.Then(func(*trace.Event) error {
		delete(w.waiters, t)
		if w.heirs[t] || c.Result == 0 || c.Result == -int64(unix.EAGAIN) || linux.IsRestart(c.Result) {
			t.RepeatCall(c)
		}
		return nil
	})
	return nil
}

// waitPlainly turns t's call into a wait on a plain futex, with the same timeout.
func waitPlainly(t *proc.Task, at uint64, op, value uint32) {
	args := t.Regs.Args()
	args[0], args[1] = at, uint64(futexWaitBitset|op&(futexPrivate|futexRealtime))
	args[2], args[5] = uint64(value), math.MaxUint32
	t.Regs.SetArgs(args)
}

// requeued becomes the row of a FUTEX_WAIT_REQUEUE_PI that has been woken, and goes on to take its lock.
var requeued = *linux.Lookup(unix.SYS_FUTEX, linux.Args{1: futexWaitRequeue})

// prepareRequeueWait waits, and then locks. A signal handler in between starts
// it afresh, and it fails with EAGAIN, as natively, since the waker has changed the word.
func (w *Words) prepareRequeueWait(t *proc.Task, c *proc.Call) error {
	if c.Args[0] == c.Args[4] {
		return proc.Refuse(unix.EINVAL)
	}
	if w.heirs[t] || t.Previous != nil && t.Previous.Row == &requeued {
		err := w.lock(t, c, c.Args[4])
		c.Then(func(*trace.Event) error {
			if t.Regs.Rip != c.Entry.Rip {
				c.Row = &requeued
			}
			return nil
		})
		return err
	}
	waitPlainly(t, c.Args[0], uint32(c.Args[1]), uint32(c.Args[2]))
	c.Then(func(*trace.Event) error {
		if c.Result == 0 {
			c.Row = &requeued
		}
		if c.Result == 0 || linux.IsRestart(c.Result) {
			t.RepeatCall(c)
		}
		return nil
	})
	return nil
}

// prepareRequeue wakes all the waiters that the kernel would move to the lock.
func prepareRequeue(t *proc.Task, c *proc.Call) error {
	if int32(c.Args[2]) != 1 || int32(c.Args[3]) < 0 || c.Args[0] == c.Args[4] {
		return proc.Refuse(unix.EINVAL)
	}
	args := t.Regs.Args()
	args[1] = futexCmpRequeue | c.Args[1]&(futexPrivate|futexRealtime)
	args[2], args[3] = min(uint64(uint32(c.Args[3]))+1, math.MaxInt32), 0
	t.Regs.SetArgs(args)
	return nil
}

func (w *Words) preparePriorityUnlock(t *proc.Task, c *proc.Call) error {
	word, err := lockWord(t, c.Args[0])
	if err != nil {
		return err
	}
	if word&lockOwner != uint32(t.Identity().Tid) {
		return proc.Refuse(unix.EPERM)
	}
	return t.AnswerWith(c, 0, c.Args[0], w.handOver(t, linux.Addr(c.Args[0])))
}

// handOver gives the lock that t releases to its longest waiter, as Linux does, and returns the new word.
func (w *Words) handOver(t *proc.Task, at linux.Addr) []byte {
	for _, heir := range likelyWaiters(w.waiters, t, at) {
		word := le.AppendUint32(nil, uint32(heir.Identity().Tid)|lockWaiters)
		// Another process waits for this lock only if it sees the store.
		if t.Space.Mem.Store(at, word) > 0 && bytes.Equal(heir.Space.Mem.Peek(w.waiters[heir], len(word)), word) {
			delete(w.waiters, heir)
			w.heirs[heir] = true
			heir.Nudge()
			return word
		}
	}
	return make([]byte, 4)
}

// likelyWaiters lists the tasks that may be waiting on the futex that waker has at an address, in the order in which they came.
func likelyWaiters(waits map[*proc.Task]linux.Addr, waker *proc.Task, at linux.Addr) (list []*proc.Task) {
	// Processes may map a word at different addresses, but not at different offsets in a page.
	for t, word := range waits {
		if t.Space.Domain == waker.Space.Domain && t.Call != nil && (word-at)%linux.PageSize == 0 {
			list = append(list, t)
		}
	}
	slices.SortFunc(list, func(a, b *proc.Task) int { return cmp.Compare(a.Call.Began, b.Call.Began) })
	return list
}

// wakeWaiters has the tasks that may be waiting for a lock of t's look again.
func (w *Words) wakeWaiters(t *proc.Task) {
	delete(w.waiters, t)
	for other := range w.waiters {
		if other.Space.Domain == t.Space.Domain {
			other.Nudge()
		}
	}
}
