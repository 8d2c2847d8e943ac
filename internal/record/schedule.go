package record

import (
	"errors"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// slice is how long a thread runs while others wait. A switch costs about 50 µs.
	slice = 3 * time.Millisecond
	// A thread that was asked to stop gets a grace period in which to make a
	// system call, which is a point for free. It lasts a multiple of what naming
	// a moment costs there, within bounds, since signals and spin-waits cannot wait.
	switchFactor, signalFactor = 30, 10
	leastGrace                 = 500 * time.Microsecond
	mostSwitchGrace            = 200 * time.Millisecond
	mostSignalGrace            = 25 * time.Millisecond
	// firstNamingCost stands in until a cost has been measured.
	firstNamingCost = 200 * time.Microsecond
)

// domain is a set of spaces whose tasks can change each other's memory.
type domain struct {
	spaces []*space
	// runners have the turn. There are several only until a merge has stopped them.
	runners    []*task
	queue      []*task
	since      time.Duration // when the turn was last given
	namingCost time.Duration
	spinning   bool // the last thread to be preempted was waiting, so waiting for it is wasted
	scheduling bool

	held          bool          // for a round: nobody gets the turn
	effort        time.Duration // that its events add to replay, since the last snapshot
	imaged, tried time.Duration // when that was taken, and when one was last attempted
}

func (d *domain) sliceEnd() time.Duration {
	if d.spinning {
		return d.since + leastGrace/2
	}
	return d.since + slice
}

// crowded reports whether the domain has more than one task.
func (d *domain) crowded() bool {
	return len(d.spaces) > 1 || len(d.spaces) == 1 && len(d.spaces[0].tasks) > 1
}

func (d *domain) updateCompany() (err error) {
	for _, s := range d.spaces {
		if company := d.crowded(); s.company != company {
			s.company = company
			err = errors.Join(err, s.agent.SetMultithreaded(company))
		}
	}
	return err
}

// absorb moves all of other into d.
func (d *domain) absorb(other *domain) error {
	for _, s := range other.spaces {
		s.domain = d
	}
	d.spaces = append(d.spaces, other.spaces...)
	d.runners = append(d.runners, other.runners...)
	d.queue = append(d.queue, other.queue...)
	d.held, d.effort = d.held || other.held, d.effort+other.effort
	*other = domain{}
	return d.updateCompany()
}

// enqueue has a task wait for the turn.
func (r *recorder) enqueue(t *task) error {
	d := t.space.domain
	if t.frozen() && t.parked.Kind != tracee.Exiting {
		t.watch.runnable = true
	} else if !slices.Contains(d.queue, t) {
		d.queue = append(d.queue, t)
	}
	return r.schedule(d)
}

// yield takes the turn from t, if it has it.
func (r *recorder) yield(t *task) {
	t.space.domain.runners = remove(t.space.domain.runners, t)
	t.mode, t.asked = away, false
	delete(r.hurried, t)
}

// schedule gives a free turn away, or sees to it that it becomes free.
func (r *recorder) schedule(d *domain) error {
	if d.scheduling { // a caller further up goes on with this
		return nil
	}
	d.scheduling = true
	defer func() { d.scheduling = false }()
	for len(d.runners) == 0 && len(d.queue) > 0 && !d.held {
		i := r.pick(d)
		if i < 0 {
			break
		}
		t := d.queue[i]
		d.queue = slices.Delete(d.queue, i, i+1)
		d.runners, d.since = append(d.runners, t), tracee.Now()
		if err := r.takeTurn(t); !tolerable(err) {
			return err
		}
	}
	for _, t := range d.runners {
		r.setDeadline(t)
	}
	return nil
}

func (r *recorder) takeTurn(t *task) error {
	t.mode = stopped
	if s := t.space; s.lastPid != t.process.pid { // a vfork child has descriptors of its own
		s.lastPid = t.process.pid
		if err := s.agent.ForgetAll(); err != nil {
			return err
		}
	}
	stop := t.parked
	if t.parked = (tracee.Stop{}); stop.Kind != 0 {
		return r.handle(t, stop)
	}
	t.resumed = tracee.Now()
	return r.setOff(t)
}

// resume lets a task that has the turn run.
func (r *recorder) resume(t *task) error {
	if steered, err := r.steer(t); steered {
		return err
	}
	t.mode = inProgram
	r.setDeadline(t)
	return t.Continue(0)
}

// proceed goes on from a point that the trace has, by switching threads if that is due.
func (r *recorder) proceed(t *task) error {
	d := t.space.domain
	if err := r.settle(t); err != nil {
		return err
	}
	if len(t.process.deadTwins) > 0 {
		if err := t.reapTwins(); err != nil {
			return err
		}
	}
	stalled := r.chaos != nil && t.temper.wakes > tracee.Now()
	if !stalled && !d.held && !t.frozen() && (len(d.queue) == 0 || len(d.runners) == 1 && tracee.Now() < d.sliceEnd()) {
		return r.setOff(t)
	}
	r.yield(t)
	return r.enqueue(t)
}

// settle ends any request for t to stop, now that it has.
func (r *recorder) settle(t *task) error {
	delete(r.hurried, t)
	if t.asked {
		t.asked = false
		if err := t.space.agent.SetStop(false); err != nil {
			return err
		}
	}
	return t.releaseSignals()
}

func (r *recorder) hurryAt(t *task, when time.Duration) {
	t.deadline, r.hurried[t], r.deadline = when, true, min(r.deadline, when)
}

// setDeadline ends t's slice in time, if another task or a round waits.
func (r *recorder) setDeadline(t *task) {
	switch d := t.space.domain; {
	case r.hurried[t]:
	case len(d.queue) > 0:
		r.hurryAt(t, d.sliceEnd())
	case d.held && !t.asleep:
		r.hurryAt(t, tracee.Now())
	}
}

// ask has t stop at its next call, and sets the time for interrupting it.
func (r *recorder) ask(t *task) error {
	cost := max(t.space.domain.namingCost, firstNamingCost)
	grace := min(cost*switchFactor, mostSwitchGrace)
	if len(t.held) > 0 {
		grace = min(cost*signalFactor, mostSignalGrace)
	}
	if t.space.domain.spinning {
		grace = 0
	}
	switch {
	case r.round == nil: // even a held domain is about to be let go
	case t.onlyRoundWaits():
		grace = r.round.grace
	case t.space.domain.held:
		grace = min(grace, r.round.grace)
	}
	if when := tracee.Now() + max(grace, leastGrace); !t.asked || when < t.deadline || !r.hurried[t] {
		r.hurryAt(t, when)
	}
	t.asked = true
	return t.space.agent.SetStop(true)
}

// hurry acts on the deadlines that have passed.
func (r *recorder) hurry(now time.Duration) error {
	r.deadline = tracee.Never
	if err := r.wakeStalled(); err != nil {
		return err
	}
	for t := range r.hurried {
		var err error
		switch {
		case t.deadline > now:
			r.deadline = min(r.deadline, t.deadline)
		case t.mode != inProgram:
			delete(r.hurried, t) // its call's end is a point
		case !t.asked:
			err = r.ask(t)
		case t.onlyRoundWaits() && t.sleepsInAgent():
			err = r.lull(t)
		default:
			t.nudged = true
			r.hurryAt(t, now+mostSignalGrace)
			err = t.Interrupt()
		}
		if !tolerable(err) {
			return err
		}
	}
	return nil
}

// merge joins the domains of others to t's. If that has to wait for a thread
// to stop, t's call is put off, and merge reports so.
func (r *recorder) merge(t *task, others []*space) (putOff bool, err error) {
	d := t.space.domain
	for _, s := range others {
		if s.domain != d {
			if err := d.absorb(s.domain); !tolerable(err) {
				return false, err
			}
		}
	}
	if len(d.runners) == 1 {
		return false, nil
	}
	if err := r.putOff(t); err != nil {
		return true, err
	}
	d.queue, d.since = slices.Insert(d.queue, 0, t), 0
	return true, r.schedule(d)
}

// putOff takes the turn from a task at the entry to a call, which starts again when it is next scheduled.
func (r *recorder) putOff(t *task) error {
	if err := r.arrive(t); err != nil {
		return err
	}
	if err := r.settle(t); err != nil {
		return err
	}
	r.yield(t)
	t.parked = tracee.Stop{Tid: t.Tid, Kind: tracee.CallEntered}
	return nil
}

// pause records that t has come to a point, and goes on from there.
func (r *recorder) pause(t *task, e *trace.Event) error {
	if err := r.emit(t, e); err != nil {
		return err
	}
	if err := t.Park(&t.regs); err != nil {
		return err
	}
	return r.proceed(t)
}
