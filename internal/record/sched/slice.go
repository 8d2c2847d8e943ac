package sched

import "time"

const (
	// timeSlice is how long a thread runs while others wait. A switch costs about 50 µs.
	timeSlice = 3 * time.Millisecond
	// spinSlice takes its place after a thread was found spinning, since that time is wasted.
	spinSlice = 250 * time.Microsecond

	// A thread that is asked to stop gets a grace period in which to make a system call, where stopping
	// costs nothing. The period is a multiple of what it costs to name a moment instead, within bounds.
	switchFactor, signalFactor = 30, 10
	leastFactor                = 2
	leastGrace                 = 500 * time.Microsecond
	// MostGrace is the longest grace period, unless leastFactor asks for more. A signal's is shorter, since programs notice a late one.
	MostGrace       = 200 * time.Millisecond
	mostSignalGrace = 25 * time.Millisecond
	// firstNamingCost stands in until a cost has been measured.
	firstNamingCost = 200 * time.Microsecond

	// InterruptAgain is the time after which a thread that has not stopped is interrupted once more.
	InterruptAgain = 25 * time.Millisecond
)

func (d *Domain[T]) sliceEnd() time.Duration {
	if d.spinning || d.hurried {
		return d.sliceBegan + spinSlice
	}
	return d.sliceBegan + timeSlice
}

// EndSlice has the runner give up the turn at its next point, if another task waits.
func (d *Domain[T]) EndSlice() { d.sliceBegan = -timeSlice }

// limitSlice gives a runner a deadline, if another task or a pause waits for it.
func (d *Domain[T]) limitSlice(t T) {
	switch {
	case d.scheduler.timed[t]:
	case len(d.queue) > 0:
		d.SetDeadline(t, d.sliceEnd()-d.scheduler.now())
	case d.paused && t.entity().state != Sleeping:
		d.SetDeadline(t, 0)
	}
}

// RequestStop notes that t has been asked to stop at its next call, and starts its grace period.
func (d *Domain[T]) RequestStop(t T, forSignal bool) {
	cost := max(d.namingCost, firstNamingCost)
	grace := min(cost*switchFactor, MostGrace)
	switch {
	case d.spinning || d.hurried:
		grace = 0
	case forSignal:
		grace = min(cost*signalFactor, mostSignalGrace)
	}
	if !d.spinning { // however much a moment costs, the program gets most of the time
		grace = max(grace, cost*leastFactor)
	}
	if d.paused && (len(d.queue) == 0 && !forSignal || d.pauseGrace < grace) {
		grace = d.pauseGrace
	}
	e, grace := t.entity(), max(grace, leastGrace)
	if !e.StopRequested || !d.scheduler.timed[t] || d.scheduler.now()+grace < e.deadline {
		d.SetDeadline(t, grace)
	}
	e.StopRequested = true
}

// NoteMoment learns from a preemption: what naming it cost, and whether the thread was in a spin-wait.
func (d *Domain[T]) NoteMoment(cost time.Duration, spinning bool) {
	d.namingCost, d.spinning = (d.namingCost+cost)/2, spinning
}

// Hurry says whether slices are to be short, because a thread that is preempted can go on without the turn.
func (d *Domain[T]) Hurry(on bool) { d.hurried = on }

// NoteSpinning learns whether threads wait by spinning where only a preemption ends that.
func (d *Domain[T]) NoteSpinning(spinning bool) { d.spinning = spinning }
