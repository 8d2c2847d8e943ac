package parallel

import (
	"time"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// What a phase is charged for a stop, for a call that the agent could have made, and for a thread that was found spinning.
	stopCost, callCost, spinCost = 25 * time.Microsecond, 50 * time.Microsecond, 2 * time.Millisecond
	// A phase may lose firstCredit while threads collect their pages. What it gains is saved up to mostCredit.
	firstCredit, mostCredit = 40 * time.Millisecond, 200 * time.Millisecond
	reviewInterval          = 4 * time.Millisecond
	// After a phase that has not paid, the next waits leastPause, and then ever longer.
	leastPause, mostPause = 500 * time.Millisecond, time.Minute
	// Under Auto, a phase begins only after this many preemptions, each within preemptionGap of the last.
	leastPreemptions, preemptionGap = 2, 300 * time.Millisecond
)

// A ledger sets what a phase costs against what it gains: processor time beyond that of one core.
type ledger struct {
	pid           tracee.Tid
	reviewed, cpu time.Duration
	credit, total time.Duration
}

func newLedger(pid tracee.Tid) ledger {
	return ledger{pid: pid, reviewed: tracee.Now(), cpu: pid.CPUTime(), credit: firstCredit}
}

func (l *ledger) charge(cost time.Duration) { l.credit, l.total = l.credit-cost, l.total-cost }

// pays reports whether the phase should go on.
func (l *ledger) pays() bool {
	if now := tracee.Now(); now >= l.reviewed+reviewInterval {
		cpu := l.pid.CPUTime()
		l.charge(-max(cpu-l.cpu-(now-l.reviewed), 0))
		l.reviewed, l.cpu, l.credit = now, cpu, min(l.credit, mostCredit)
	}
	return l.credit > 0
}

// retry says when a space may next have a phase.
type retry struct {
	mode      Mode
	at, pause time.Duration
	// The recent preemptions, and when the last was.
	preemptions int
	preempted   time.Duration
}

// mayTry counts a preemption for which another thread was waiting, and reports whether to try a phase.
func (c *Coordinator) mayTry(s *proc.Space, spinning bool) bool {
	if c.retries[s] == nil {
		c.retries[s] = &retry{mode: c.mode}
	}
	r, now := c.retries[s], tracee.Now()
	if spinning || now > r.preempted+preemptionGap {
		r.preemptions = 0
	}
	r.preemptions, r.preempted = r.preemptions+1, now
	return now >= r.at && (c.mode == On || r.preemptions >= leastPreemptions)
}

// putOff sets the time for the next phase, after one has ended or could not begin.
func (r *retry) putOff(now time.Duration, paid bool) {
	if paid || r.mode == On {
		r.pause = 0
	} else {
		r.pause = min(max(2*r.pause, leastPause), mostPause)
	}
	r.at = now + r.pause
}
