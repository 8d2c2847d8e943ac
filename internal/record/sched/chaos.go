package sched

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// Most concurrency bugs need one thread to stall, at just the wrong place, while others advance. Where and for
// how long is unknown, so each run draws its own parameters. Blind chaos has two means. A stall keeps a ready thread
// waiting. A split preempts a thread a few memory accesses after a point, and lets the others go first.
// A run that knows where to aim uses holds instead.
const (
	shortestStall, longestStall = 50 * time.Microsecond, time.Second
	// Stalls and splits may each take a share of the run beyond a first allowance,
	// so that a correct program's timeouts seldom fire.
	chaosShare     = 0.2
	splitAllowance = 30 * time.Millisecond
	// freeSplits come whatever they cost, so that a slow or busy machine finds as much in a short program.
	freeSplits = 32
	// A split thread is demoted until the others have passed demotionPoints points, but within these times.
	demotionPoints                    = 40
	shortestDemotion, longestDemotion = 100 * time.Millisecond, time.Second
	// eagerPoints is how many of the first calls all stop, since the agent's calls offer no switch.
	eagerPoints, eagerPointsWhenAimed = 1000, 150
)

// Chaos schedules so as to provoke bugs. It only delays threads, as Linux may too.
type Chaos struct {
	rand      *rand.Rand
	order     Order
	began     time.Duration
	longest   time.Duration // stall
	splitOdds float64
	accesses  float64 // that a split lets by, on average
	// A focused run leaves the other tasks alone while its victim is demoted, so that they do get ahead.
	focused bool
	victim  *taskChaos

	stalled, splitting time.Duration // in all
	points, splits     int
	lowest, highest    float64 // of the ranks so far
}

// taskChaos is how chaos treats one task.
type taskChaos struct {
	stallOdds    float64
	stalledUntil time.Duration
	// From this time and point, it runs for a while only if no other task of its domain waits.
	demotedAt    time.Duration
	demotedPoint int

	hold       taskHold
	rank       float64
	lastTurn   time.Duration // when it was last chosen
	passedOver int           // how often others have been since
	// An urgent task goes first, and one that has yielded goes last.
	urgent, yielded bool
	ran             bool // since it was chosen
}

// NewChaos draws the parameters of a run that begins now.
func NewChaos(seed uint64, order Order, now time.Duration) *Chaos {
	c := &Chaos{rand: rand.New(rand.NewPCG(seed, 0)), order: order, began: now, highest: 1}
	c.longest = c.between(time.Millisecond, longestStall)
	c.splitOdds = []float64{0.2, 0.6, 0.9}[c.rand.IntN(3)]
	c.accesses = []float64{2, 4, 12}[c.rand.IntN(3)]
	c.focused = c.oneIn(2)
	return c
}

// Cores draws a number of cores to tell the program of. 0 means the truth.
func (c *Chaos) Cores() int { return []int{0, 0, 1, 2, 4, 8}[c.rand.IntN(6)] }

func (c *Chaos) oneIn(n int) bool { return c.rand.IntN(n) == 0 }

// between draws on a logarithmic scale.
func (c *Chaos) between(low, high time.Duration) time.Duration {
	return time.Duration(float64(low) * math.Pow(float64(high)/float64(low), c.rand.Float64()))
}

func (c *Chaos) allows(spent, allowance, now time.Duration) bool {
	return spent < allowance+time.Duration(chaosShare*float64(now-c.began))
}

func (c *Chaos) demoted(t *taskChaos, now time.Duration) bool {
	since := now - t.demotedAt
	return t.demotedAt != 0 && since < longestDemotion && (since < shortestDemotion || c.points < t.demotedPoint+demotionPoints)
}

// stall may keep t from running for a while, even on an idle machine, and reports whether it does.
func (c *Chaos) stall(t *taskChaos, odds float64, now time.Duration) bool {
	if t.stallOdds == 0 || c.oneIn(50) {
		t.stallOdds = []float64{0.005, 0.005, 0.05, 0.4}[c.rand.IntN(4)]
	}
	if c.rand.Float64() >= max(odds, t.stallOdds) || !c.allows(c.stalled, 3*c.longest, now) {
		return false
	}
	length := c.between(max(shortestStall, c.longest/100), c.longest)
	c.stalled, t.stalledUntil = c.stalled+length, now+length
	return true
}

// eligible lists the ready tasks that may run now. It also returns the time at which a stall of another ends.
func (d *Domain[T]) eligible(now time.Duration) (tasks []T, states []*taskChaos, wake time.Duration) {
	demoted := func(t T) bool { return d.scheduler.chaos.demoted(&t.entity().chaos, now) }
	others := slices.ContainsFunc(d.queue, func(t T) bool { return !demoted(t) && !isHeld(t) })
	wake = never
	for _, t := range d.queue {
		switch c := &t.entity().chaos; {
		case isHeld(t), others && demoted(t):
		case c.stalledUntil > now:
			wake = min(wake, c.stalledUntil)
		default:
			tasks, states = append(tasks, t), append(states, c)
		}
	}
	return tasks, states, wake
}

// pick chooses the ready task to run, unless all are stalled or held. Without chaos, that is the first in line.
func (d *Domain[T]) pick() (chosen T, ok bool) {
	s := d.scheduler
	if s.chaos == nil {
		return d.queue[0], true
	}
	now := s.now()
	review := d.reviewHolds(now)
	tasks, states, wake := d.eligible(now)
	if wake = min(wake, review); wake != never {
		if s.stalled == nil {
			s.stalled = map[*Domain[T]]bool{}
		}
		s.earliest, s.stalled[d] = min(s.earliest, wake), true
	}
	if len(tasks) == 0 {
		return chosen, false
	}
	i := s.chaos.choose(states)
	for _, c := range states {
		c.passedOver, c.yielded = c.passedOver+1, false
	}
	c := states[i]
	if c.lastTurn == 0 && slices.ContainsFunc(d.queue, isHeld) { // a thread that starts others has not had its chance until they have
		d.renewChance(tasks[i])
	}
	c.lastTurn, c.passedOver, c.urgent, c.ran = now, 0, false, false
	return tasks[i], true
}

// Split says where to preempt a thread: after this many accesses to memory that others may see.
type Split struct {
	Accesses   int
	Libraries  bool // their accesses count too
	WritesOnly bool
}

// Verdict is what chaos does to a task that is about to run on from a point.
type Verdict uint8

// The verdicts.
const (
	GoOn Verdict = iota
	Stall
	Yield
)

// Disturb decides what chaos does to t, which is about to run on from a point. Unless it is to go on, the caller must
// queue it again. Otherwise it passes on StopRequested, makes the split if there is one, and then calls AfterSplit.
func (d *Domain[T]) Disturb(t T, canSplit func() bool) (_ Verdict, split *Split) {
	c, e, now := d.scheduler.chaos, t.entity(), d.scheduler.now()
	if c.order == InTurn {
		return GoOn, nil
	}
	if c.victim == &e.chaos {
		c.victim = nil
	}
	spared := c.order != Blind || c.focused && c.victim != nil && c.demoted(c.victim, now)
	if !spared && c.stall(&e.chaos, 0, now) {
		return Stall, nil
	}
	if _, others, _ := d.eligible(now); e.chaos.ran && c.yields(&e.chaos, others) {
		e.chaos.yielded = true
		return Yield, nil
	}
	e.chaos.ran = true
	if !spared && c.rand.Float64() < c.splitOdds && (c.splits < freeSplits || c.allows(c.splitting, splitAllowance, now)) && canSplit() {
		// Most bugs are the program's own, but not all. Writes are fewer, and many a window closes with one.
		split = &Split{Accesses: int(c.rand.ExpFloat64() * c.accesses), Libraries: c.oneIn(4), WritesOnly: c.oneIn(2)}
		if split.WritesOnly {
			split.Accesses /= 2
		}
	}
	c.points++
	if split != nil || c.points < eagerPointsWhenAimed || c.order == Blind && c.points < eagerPoints || c.oneIn(20) {
		e.StopRequested = true
	}
	if split == nil && e.StopRequested && len(d.queue) > 0 {
		d.SetDeadline(t, c.between(leastGrace, 4*timeSlice))
	}
	return GoOn, split
}

// AfterSplit counts a split that began at some time, and if it was made has other tasks go first.
func (d *Domain[T]) AfterSplit(t T, began time.Duration, made bool) {
	c, task, now := d.scheduler.chaos, &t.entity().chaos, d.scheduler.now()
	// In processor time, splits would never reach their share on a busy machine.
	c.splits, c.splitting = c.splits+1, c.splitting+now-began
	if !made {
		return
	}
	c.stall(task, 0.3, now)
	if !c.oneIn(4) {
		// The others may be starting, or in a call, and so not waiting yet.
		c.victim = task
		task.demotedAt, task.demotedPoint, task.stalledUntil = now, c.points, max(task.stalledUntil, now+time.Millisecond)
	}
	d.EndSlice()
}
