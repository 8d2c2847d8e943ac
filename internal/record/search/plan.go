package search

import (
	"time"

	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Plan is what one run under chaos is to try. The zero Plan has no aims, and stalls and splits threads at random.
type Plan struct {
	Order sched.Order
	// Aims take the debug registers in order, each until it is spent.
	Aims []Aim
	// Serial keeps the other aims waiting while one holds a thread.
	Serial bool
}

// Aim is an instruction before which threads are held. With no site, they are held when they have just been started or woken.
type Aim struct {
	Site trace.Site
	sched.Hold
	// After is the time into the run at which arrivals begin to count.
	After time.Duration
	// Each of the rounds lets Skip arrivals pass, and holds the next.
	Rounds, Skip int
	// Crowd also holds every thread that arrives meanwhile.
	Crowd bool
	// SwapAfter, unless it is 0, counts the accesses of other threads to the memory that the held one is about to touch.
	// The thread that makes the last is held just after it, and the first goes on.
	SwapAfter int
	// Lead, unless it is 0, lets that thread run on, and holds it before this many more accesses to any shared memory are done.
	Lead int
}
