package tracee

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// wait4(-1) looks at every traced thread, before it sleeps and after. With
// thousands of threads, it is cheaper to poll the few that ran last for a while.
const (
	manyThreads   = 512
	costPerThread = 20 * time.Nanosecond // measured
	// The other threads go unseen for at most sweepPause times the cost of one wait4(-1).
	sweepPause = 20
)

// recentThreads are the threads most likely to stop next.
type recentThreads struct {
	tids    [4]Tid // the latest first; 0 is none
	sweepAt time.Duration
}

func (r *recentThreads) add(tid Tid) {
	i := slices.Index(r.tids[:len(r.tids)-1], tid)
	if i < 0 {
		i = len(r.tids) - 1
	}
	copy(r.tids[1:], r.tids[:i])
	r.tids[0] = tid
}

// poll returns a thread that has stopped, or 0 if it finds none soon.
func (r *recentThreads) poll(threads int, now, deadline time.Duration) (Tid, unix.WaitStatus) {
	if threads < manyThreads {
		return 0, 0
	}
	cost := time.Duration(threads) * costPerThread
	if now >= r.sweepAt {
		if tid, status, _ := wait4(anyThread, unix.WNOHANG); tid > 0 {
			return tid, status
		}
		r.sweepAt = now + sweepPause*cost
	}
	for end := min(now+cost, deadline); Now() < end; {
		for _, recent := range r.tids {
			if recent == 0 {
				break
			}
			if tid, status, _ := wait4(recent, unix.WNOHANG); tid > 0 {
				return tid, status
			}
		}
	}
	return 0, 0
}
