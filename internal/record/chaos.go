package record

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Most concurrency bugs need one thread to stall, at just the wrong place, while
// others advance. Where and for how long is unknown, so each run draws its own habits.
const (
	shortestStall, longestStall = 50 * time.Microsecond, time.Second
	// Stalls and splits may each take a share of the run beyond a first allowance,
	// so that a correct program's timeouts seldom fire.
	meddlingShare  = 0.2
	splitAllowance = 30 * time.Millisecond
	// freeSplits come whatever they cost, so that a slow or busy machine finds as much in a short program.
	freeSplits = 32
	// After a split, the others go first for demotionPoints of theirs, but within these times.
	demotionPoints                    = 40
	shortestDemotion, longestDemotion = 100 * time.Millisecond, time.Second
	// eagerPoints is how many of the first calls all stop, since the agent's calls offer no switch.
	eagerPoints = 1000
)

// chaos schedules to provoke bugs. It only delays threads, as Linux may too.
type chaos struct {
	*rand.Rand
	began     time.Duration
	longest   time.Duration // stall
	splitOdds float64
	accesses  float64 // that a split lets by, on average
	// A focused run leaves the other tasks alone while its victim is demoted, so that they do get ahead.
	focused bool
	victim  *task

	stalled, splitting time.Duration // in all
	points, splits     int
	// asleep holds the domains whose every waiting task is stalled.
	asleep map[*domain]bool
}

// temper is how chaos treats one task.
type temper struct {
	stallOdds float64
	wakes     time.Duration
	// From this time and point, it runs for a while only if no other task of its domain waits.
	demotedAt    time.Duration
	demotedPoint int
}

func (c *chaos) demoted(t *task, now time.Duration) bool {
	since := now - t.temper.demotedAt
	return t.temper.demotedAt != 0 && since < longestDemotion && (since < shortestDemotion || c.points < t.temper.demotedPoint+demotionPoints)
}

func newChaos(seed uint64) *chaos {
	c := &chaos{Rand: rand.New(rand.NewPCG(seed, 0)), began: tracee.Now(), asleep: map[*domain]bool{}}
	c.longest = c.between(time.Millisecond, longestStall)
	c.splitOdds = []float64{0.2, 0.6, 0.9}[c.IntN(3)]
	c.accesses = []float64{2, 4, 12}[c.IntN(3)]
	c.focused = c.IntN(2) == 0
	return c
}

// between draws on a logarithmic scale.
func (c *chaos) between(low, high time.Duration) time.Duration {
	return time.Duration(float64(low) * math.Pow(float64(high)/float64(low), c.Float64()))
}

func (c *chaos) cores() int { return []int{0, 0, 1, 2, 4, 8}[c.IntN(6)] }

func (c *chaos) allows(spent, allowance time.Duration) bool {
	return spent < allowance+time.Duration(meddlingShare*float64(tracee.Now()-c.began))
}

// stall may keep t from running for a while, even on an idle machine, and reports whether it does.
func (c *chaos) stall(t *task, odds float64) bool {
	if t.temper.stallOdds == 0 || c.IntN(50) == 0 {
		t.temper.stallOdds = []float64{0.005, 0.005, 0.05, 0.4}[c.IntN(4)]
	}
	if c.Float64() >= max(odds, t.temper.stallOdds) || !c.allows(c.stalled, 3*c.longest) {
		return false
	}
	length := c.between(max(shortestStall, c.longest/100), c.longest)
	c.stalled, t.temper.wakes = c.stalled+length, tracee.Now()+length
	return true
}

// pick returns the index in d's queue of the task to run, or -1 if all are stalled.
func (r *recorder) pick(d *domain) int {
	if r.chaos == nil {
		return 0
	}
	now, chosen, awake := tracee.Now(), -1, 0
	last := func(t *task) bool { return r.chaos.demoted(t, now) }
	others := slices.ContainsFunc(d.queue, func(t *task) bool { return !last(t) })
	for i, t := range d.queue {
		if others && last(t) {
			continue
		}
		if t.temper.wakes > now {
			r.deadline, r.chaos.asleep[d] = min(r.deadline, t.temper.wakes), true
		} else if awake++; r.chaos.IntN(awake) == 0 {
			chosen = i
		}
	}
	return chosen
}

// wakeStalled looks again at the domains that had stalled tasks.
func (r *recorder) wakeStalled() error {
	if r.chaos == nil {
		return nil
	}
	asleep := r.chaos.asleep
	r.chaos.asleep = map[*domain]bool{}
	for d := range asleep {
		if err := r.schedule(d); !tolerable(err) {
			return err
		}
	}
	return nil
}

// signalDue reports whether t must take a signal before its next instruction, as after raise. A split would put that off.
func (t *task) signalDue() bool {
	status, _ := t.Tid.Read("status")
	set := func(name string) uint64 {
		bits, _ := strconv.ParseUint(tracee.Field(status, name), 16, 64)
		return bits
	}
	return (set("SigPnd")|set("ShdPnd"))&^set("SigBlk") != 0
}

// setOff resumes t from a point that the trace has, unless chaos stalls it or stops it again at once.
func (r *recorder) setOff(t *task) error {
	c, d := r.chaos, t.space.domain
	// Before a second task exists, there is nothing to lose a race to.
	if c == nil || len(r.tasks) == 1 {
		return r.resume(t)
	}
	if c.victim == t {
		c.victim = nil
	}
	spared := c.focused && c.victim != nil && c.demoted(c.victim, tracee.Now())
	if !spared && c.stall(t, 0) {
		r.yield(t)
		return r.enqueue(t)
	}
	// A signal may be waiting on a temporary mask, which a split would disturb.
	result := int64(t.regs.Rax)
	split := !spared && d.crowded() && !linux.IsRestart(result) && result != -int64(unix.EINTR) &&
		c.Float64() < c.splitOdds && (c.splits < freeSplits || c.allows(c.splitting, splitAllowance)) && !t.signalDue()
	if c.points++; split || c.points < eagerPoints || c.IntN(20) == 0 {
		if t.asked = true; c.IntN(2) == 0 {
			d.since = 0 // its next point ends its turn
		}
		if err := t.space.agent.SetStop(true); err != nil {
			return err
		}
	}
	if !split {
		if t.asked && len(d.queue) > 0 {
			r.hurryAt(t, tracee.Now()+c.between(leastGrace, 4*slice))
		}
		return r.resume(t)
	}
	return r.stopAt(t, func() (*trace.Moment, error) { return c.split(t) })
}

// split takes t a few shared accesses further, names that point, and has other tasks go first from there.
func (c *chaos) split(t *task) (*trace.Moment, error) {
	began, past := tracee.Now(), moment.Accesses{Count: int(c.ExpFloat64() * c.accesses), Within: t.space.text}
	if c.IntN(4) == 0 { // most bugs are the program's own, but not all
		past.Within = linux.Range{End: ^linux.Addr(0)}
	}
	if c.IntN(2) == 0 { // writes are fewer, and many a window closes with one
		past.WritesOnly, past.Count = true, past.Count/2
	}
	m, err := t.space.namer.Split(t.Thread, t.process.pid, &t.regs, past)
	c.splits++
	// In processor time, splits would never reach their share on a busy machine.
	if c.splitting += tracee.Now() - began; err != nil {
		return m, err
	}
	c.stall(t, 0.3)
	if c.IntN(4) > 0 {
		// The others may be starting, or in a call, and so not waiting yet.
		now := tracee.Now()
		c.victim = t
		t.temper.demotedAt, t.temper.demotedPoint, t.temper.wakes = now, c.points, max(t.temper.wakes, now+time.Millisecond)
	}
	t.space.domain.since = 0
	return m, nil
}
