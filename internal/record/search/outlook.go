package search

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
)

// Outlook says what is to be expected of the threads that are not held.
func (s *Search) Outlook(held *proc.Task) sched.Outlook {
	const stateField = 3
	outlook := sched.Stuck
	for _, t := range s.table.Tasks {
		if t.Held() || t.Space == nil {
			continue
		}
		if t.Space.Domain == held.Space.Domain && t.State() == sched.Blocked {
			if stat, _ := t.Tid.Stat(); stat != nil && stat[stateField] != "S" && stat[stateField] != "D" {
				return sched.Waking
			}
		}
		if t.State() != sched.Blocked || !waitsForOthers(t.Call) {
			outlook = sched.Asleep
		}
	}
	return outlook
}

// waitsForOthers reports whether a call waits with no timeout, for another thread or process.
func waitsForOthers(c *proc.Call) bool {
	return c != nil && (c.Nr == unix.SYS_FUTEX && c.Args[3] == 0 || c.Nr == unix.SYS_WAIT4 || c.Nr == unix.SYS_WAITID)
}

// Work is the processor time of the processes in a task's domain.
func (s *Search) Work(member *proc.Task) (sum time.Duration) {
	for _, space := range member.Space.Domain.Spaces {
		if len(space.Tasks) > 0 {
			sum += space.Tasks[0].Process.Tgid.CPUTime()
		}
	}
	return sum
}
