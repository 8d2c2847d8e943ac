package parallel

import (
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// numLanes is how many threads can be ahead at once: each takes two of the 16 keys.
	numLanes = 6
	// Any more share lanes. Each then has its lane for leastLaneSlice, or for so many times the cost of stopping it.
	leastLaneSlice, laneSliceFactor = 10 * time.Millisecond, 10
)

// A lane is a set of pages, on which one thread at a time runs ahead. Its near pages are
// stacks, and others that are used together with shared ones. The rest is its bulk.
type lane struct {
	bulk, near owner
	task       *proc.Task // that last ran there
	sliceEnd   time.Duration
	waiting    []*proc.Task
}

func (l *lane) owns(o owner) bool { return o == l.bulk || o == l.near }

func (l *lane) isAhead() bool { return l.task != nil && l.task.State() == sched.Ahead }

// isIdle reports whether its thread has left it, for now.
func (l *lane) isIdle() bool {
	return l.task == nil || l.task.State() == sched.Blocked || l.task.State() == sched.Postponed
}

func (l *lane) load() int {
	if l.isIdle() {
		return len(l.waiting)
	}
	return len(l.waiting) + 1
}

// aheadRights are those of a thread that runs ahead in l.
func (l *lane) aheadRights() tracee.Rights {
	return tracee.NoRights.Allow(l.bulk.key()).Allow(l.near.key()).Allow(frozen.key()).DenyWrites(frozen.key())
}

func (p *phase) laneOf(o owner) *lane {
	if o < firstLane || o > lastKey {
		return nil
	}
	return &p.lanes[(o-firstLane)/2]
}

// ahead yields the tasks that are ahead.
func (p *phase) ahead(yield func(*proc.Task) bool) {
	for i := range p.lanes {
		if l := &p.lanes[i]; l.isAhead() && !yield(l.task) {
			return
		}
	}
}

// enterLane gives t a lane, and reports whether t may run there now. It keeps to the one that has its pages, unless another is far less busy.
func (p *phase) enterLane(t *proc.Task) bool {
	th, now := p.thread(t), tracee.Now()
	if isNew := th.lane == nil; isNew || th.lane.task != t {
		for i := range p.lanes {
			l := &p.lanes[i]
			if th.lane == nil || isNew && l.task == nil && th.lane.task != nil || l.load() < th.lane.load() && (l.load() == 0 || l.load()+1 < th.lane.load()) {
				th.lane = l
			}
		}
	}
	switch l := th.lane; {
	case l.task == t:
		if th.waited { // its slice counts from when it gets to run
			p.beginSlice(l, t)
		}
		return len(l.waiting) == 0 || now < l.sliceEnd
	case l.isAhead():
		return false
	default:
		p.beginSlice(l, t)
		return true
	}
}

func (p *phase) beginSlice(l *lane, t *proc.Task) {
	l.task, l.sliceEnd = t, tracee.Now()+max(leastLaneSlice, laneSliceFactor*p.namingCost)
}

// dueAt is when l next needs tending.
func (p *phase) dueAt(l *lane) time.Duration {
	due := tracee.Never
	switch {
	case l.isAhead() && p.space.Domain.Paused(), len(l.waiting) > 0 && l.isIdle():
		return 0
	case l.isAhead():
		due = p.threads[l.task].began + longestRun
	}
	if len(l.waiting) > 0 {
		return min(due, l.sliceEnd)
	}
	return due
}

// tend ends a run that has lasted too long or that a snapshot waits for, or else lets the next thread have the lane.
func (p *phase) tend(l *lane) error {
	if l.isAhead() {
		return p.commit(l.task, 0)
	}
	next := l.waiting[0]
	l.waiting = slices.Delete(l.waiting, 0, 1)
	p.beginSlice(l, next)
	return p.Enqueue(next)
}
