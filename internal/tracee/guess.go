package tracee

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// To wait for any thread, the kernel looks at each, before it sleeps and after.
// With thousands, it is cheaper to ask for a while after the few that last ran.
const (
	manyThreads   = 512
	costPerThread = 20 * time.Nanosecond // measured
	// sweepPause, times the cost of looking at all, is how long the others may go unseen.
	sweepPause = 20
)

// guesses are the threads most likely to stop next.
type guesses struct {
	recent  [4]Tid // the latest first; 0 is none
	sweepAt time.Duration
}

func (g *guesses) add(tid Tid) {
	i := slices.Index(g.recent[:len(g.recent)-1], tid)
	if i < 0 {
		i = len(g.recent) - 1
	}
	copy(g.recent[1:], g.recent[:i])
	g.recent[0] = tid
}

// poll returns a thread that has stopped, or 0 if it finds none soon.
func (g *guesses) poll(threads int, now, deadline time.Duration) (Tid, unix.WaitStatus) {
	if threads < manyThreads {
		return 0, 0
	}
	cost := time.Duration(threads) * costPerThread
	if now >= g.sweepAt {
		if tid, status, _ := wait4(anyThread, unix.WNOHANG); tid > 0 {
			return tid, status
		}
		g.sweepAt = now + sweepPause*cost
	}
	for end := min(now+cost, deadline); Now() < end; {
		for _, guess := range g.recent {
			if guess == 0 {
				break
			}
			if tid, status, _ := wait4(guess, unix.WNOHANG); tid > 0 {
				return tid, status
			}
		}
	}
	return 0, 0
}
