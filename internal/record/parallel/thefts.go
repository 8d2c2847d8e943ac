package parallel

import (
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// thefts holds the last ranges that threads have taken from an owner, the latest first.
type thefts [32]struct {
	linux.Range
	thief *proc.Task
	at    time.Duration
}

// size says how much to take with a page. A table that passes from one thread to another is touched at random, so a thread
// that keeps taking gets ever larger blocks. One that takes a block back gets half of it, which soon finds the border between two.
func (all *thefts) size(t *proc.Task, page linux.Addr) linux.Addr {
	const memory, singly = 500 * time.Millisecond, 4
	size, count, now := linux.Addr(linux.PageSize), 0, tracee.Now()
	for _, theft := range all {
		switch {
		case theft.thief == nil || now > theft.at+memory:
		case theft.thief != t && theft.Contains(page):
			for size = linux.PageSize; 4*size <= linux.Addr(theft.Len()); {
				size *= 2
			}
			return size
		case theft.thief == t && max(page, theft.Start)-min(page, theft.Start) < 8*mostGrant:
			if count++; count > singly {
				size = min(2*size, mostGrant)
			}
		}
	}
	return size
}

func (all *thefts) note(t *proc.Task, r linux.Range) {
	copy(all[1:], all[:])
	all[0].Range, all[0].thief, all[0].at = r, t, tracee.Now()
}
