package futex

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// A woken thread gets the turn only when its waker gives that up, and the waker may hold the lock again by then, every time.
// The agent prevents that where it passes the turn itself. This file does so for the waits that are traced.

// starvingAfter is how long a thread may be woken in vain before it runs straight after a wake. That costs a few stops.
const starvingAfter = 10 * time.Millisecond

// Fairness finds the tasks that are woken only to wait on the same futex again.
type Fairness struct {
	waits    map[*proc.Task]wait
	starving map[*proc.Task]linux.Addr // and blocked now
}

// wait is a series of waits on one futex.
type wait struct {
	word  linux.Addr
	since time.Duration
}

// NewFairness returns the state of a recording that has no task yet.
func NewFairness() *Fairness { return &Fairness{map[*proc.Task]wait{}, map[*proc.Task]linux.Addr{}} }

// Prepare is told of each traced call before it is made.
func (f *Fairness) Prepare(t *proc.Task, c *proc.Call) error {
	if c.Nr != unix.SYS_FUTEX || c.Row.Block == linux.BlockNever || !t.Space.Domain.Multithreaded() {
		return nil
	}
	word, now, last := linux.Addr(c.Args[0]), tracee.Now(), t.Previous
	if f.waits[t].word != word || last == nil || last.Nr != unix.SYS_FUTEX || last.Result == -int64(unix.ETIMEDOUT) {
		f.waits[t] = wait{word, now}
	}
	if now-f.waits[t].since < starvingAfter {
		return nil
	}
	f.starving[t] = word
	c.Then(func(*trace.Event) error { return f.endWait(t) })
	return f.tellAgents(t.Space.Domain)
}

// Leave forgets a task that is leaving its space.
func (f *Fairness) Leave(t *proc.Task) {
	_ = f.endWait(t) // the memory may be gone
	delete(f.waits, t)
}

func (f *Fairness) endWait(t *proc.Task) error {
	if _, starves := f.starving[t]; !starves {
		return nil
	}
	delete(f.starving, t)
	return f.tellAgents(t.Space.Domain)
}

// tellAgents has the wakes that may reach a starving task traced.
func (f *Fairness) tellAgents(d *proc.Domain) (err error) {
	var words []linux.Addr
	for t, word := range f.starving {
		if t.Space.Domain == d {
			words = append(words, word)
		}
	}
	for _, s := range d.Spaces {
		err = errors.Join(err, proc.IgnoreDeath(s.Agent.TraceWakes(words)))
	}
	return err
}

// Woken returns the starving task that waker's call, which has ended, has most likely woken, or nil.
func (f *Fairness) Woken(waker *proc.Task, c *proc.Call) *proc.Task {
	if c.Nr != unix.SYS_FUTEX || c.Row.Block != linux.BlockNever || c.Result <= 0 {
		return nil
	}
	waiters := likelyWaiters(f.starving, waker, linux.Addr(c.Args[0]))
	if len(waiters) == 0 {
		return nil
	}
	first := waiters[0]
	f.waits[first] = wait{f.waits[first].word, tracee.Now()}
	return first
}
