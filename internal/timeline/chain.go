package timeline

import (
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	maxCheckpoints = 48
	// minPeriod is the time between checkpoints when forks are cheap. It bounds the replay for a first reverse step.
	minPeriod = 20 * time.Millisecond
	// periodFactor keeps forking, and the page faults that follow, to a small share of a run.
	periodFactor = 40
)

// checkpoint is a machine that never runs; its forks do.
type checkpoint struct {
	machine *replay.Machine
	clock   time.Duration
}

// chain holds checkpoints in the order of the run. The first is the start of history, or a snapshot.
type chain struct {
	list      []*checkpoint
	pinned    *checkpoint // is not evicted
	memoryCap uint64
	forkCost  time.Duration
}

func (c *chain) top() *checkpoint { return c.list[len(c.list)-1] }

func (c *chain) period() time.Duration { return max(minPeriod, c.forkCost*periodFactor) }

// push adds a copy of m, which is no earlier than any other checkpoint.
func (c *chain) push(m *replay.Machine, clock time.Duration) error {
	began := tracee.Now()
	frozen, err := m.Fork()
	if err != nil {
		return err
	}
	c.forkCost = (3*c.forkCost + tracee.Now() - began) / 4
	frozen.Output = nil
	c.list = append(c.list, &checkpoint{frozen, clock})
	for len(c.list) > maxCheckpoints || c.overCap() {
		if !c.evict() {
			break
		}
	}
	return nil
}

// overCap reports whether the checkpoints hold too much. Measuring shared pages is slow, so a bound comes first.
func (c *chain) overCap() bool {
	if c.top().machine.Resident()*uint64(len(c.list)) <= c.memoryCap {
		return false
	}
	return c.memory() > c.memoryCap
}

func (c *chain) memory() (total uint64) {
	for _, cp := range c.list {
		total += cp.machine.Share()
	}
	return total
}

// evict drops the checkpoint that saves the least, so that gaps grow with distance from the present.
func (c *chain) evict() bool {
	victim, least := 0, 0.0
	for i := 1; i < len(c.list)-1; i++ {
		gap, age := c.list[i+1].clock-c.list[i-1].clock, c.top().clock-c.list[i].clock
		if cost := float64(gap) / float64(age+1); c.list[i] != c.pinned && (victim == 0 || cost < least) {
			victim, least = i, cost
		}
	}
	if victim > 0 {
		c.list[victim].machine.Close()
		c.list = slices.Delete(c.list, victim, victim+1)
	}
	return victim > 0
}

// truncate keeps the first n checkpoints.
func (c *chain) truncate(n int) {
	for _, cp := range c.list[n:] {
		cp.machine.Close()
	}
	c.list = c.list[:n]
}

// lastBefore returns the index of the last checkpoint that comes before p, or else 0.
func (c *chain) lastBefore(p place) int {
	i := len(c.list) - 1
	for i > 0 && !placeOf(c.list[i].machine).before(p) {
		i--
	}
	return i
}

// cutAfter drops the checkpoints that follow cp.
func (c *chain) cutAfter(cp *checkpoint) { c.truncate(slices.Index(c.list, cp) + 1) }

// pop takes the last checkpoint out, for the caller to close.
func (c *chain) pop() *checkpoint {
	top := c.top()
	c.list = c.list[:len(c.list)-1]
	return top
}
