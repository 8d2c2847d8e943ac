package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/mappings"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/processor"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// A round waits this long, beyond its grace period, for a thread that is busy in the kernel or starved. The longer
	// wait is for a window that cannot afford to miss it: one that has missed the last, or is running out of room.
	leastPatience, mostPatience = 100 * time.Millisecond, 3 * time.Second
	// After a snapshot, the next waits restFactor times as long as it took, which counts its writing too.
	restFactor = 4
	// Whatever interval was asked for, it waits as long as that one took beyond briefSnapshot, or the program would hardly run.
	briefSnapshot = 50 * time.Millisecond
)

// Round asks for one snapshot. The Taker pauses the domains of Spaces, and once they stand
// still starts the slow work on another goroutine. It lets each domain go as soon as it can.
type Round struct {
	Spaces []*proc.Space // nil means all, including those that begin meanwhile
	Grace  time.Duration // see sched.Domain.Pause
	// Instead, if set, is called in place of taking a snapshot, even if some thread has not stopped. It returns the slow work.
	Instead func() (work func(), err error)

	giveUp time.Duration
	paused []*proc.Space
	began  time.Duration // the work
	job    *Job
	cancel context.CancelFunc
	done   chan error // nil until the work begins
}

// Policy decides when to take snapshots.
type Policy interface {
	// Plan is called after each stop, unless a round is in progress. It may start one. due is when
	// Plan last asked to be called, or when the Taker will have rested, and next replaces it.
	Plan(now, due time.Duration) (round *Round, next time.Duration)
	// Began is called when the domains stand still, and a snapshot begins.
	Began() error
	// Ended is told whether that snapshot could be stored.
	Ended(err error)
}

// Parts is what a Taker needs of the rest of the recorder.
type Parts struct {
	Out       *trace.Writer
	Journal   *journal.Journal
	Tracer    *tracee.Tracer
	Processor *processor.Model
	Mappings  *mappings.Tracker
	// Traced reports whether a tracer within the recording would notice a call that we inject.
	Traced func(*proc.Task) bool
	// Recall makes sure that a task which is blocked within the agent stops before it runs the program again.
	Recall func(*proc.Task) error
	// NoteForks is told which forks a process has yet to reap, whenever there is another or it has reaped some.
	NoteForks func(p *proc.Process, ids []uint64)
}

// Taker takes the snapshots of one recording.
type Taker struct {
	// Policy is nil if there are to be no snapshots.
	Policy Policy
	// Every, unless 0, is the time between snapshots.
	Every time.Duration
	// A process need not wait while more than ForkAbove bytes are read: it is forked, and the fork is read.
	ForkAbove uint64
	// Count is the number of snapshots stored.
	Count uint64

	parts   Parts
	round   *Round
	due     time.Duration
	missed  bool // the last round gave up
	workers sync.WaitGroup
	spaces  map[*proc.Space]*spaceState
	tasks   map[*proc.Task]*taskState
	objects Objects
	forks   forks
}

// NewTaker returns a Taker whose exported fields the caller then sets.
func NewTaker(parts Parts) *Taker {
	return &Taker{parts: parts, spaces: map[*proc.Space]*spaceState{}, tasks: map[*proc.Task]*taskState{}, objects: Objects{},
		forks: forks{map[tracee.Tid]fork{}, map[*proc.Process][]uint64{}, map[*proc.Process]bool{}}}
}

// Deadline is when Tend must next be called.
func (k *Taker) Deadline() time.Duration {
	switch {
	case k.round == nil && k.Policy != nil:
		return k.due
	case k.round != nil && k.round.done == nil:
		return k.round.giveUp
	}
	return tracee.Never
}

// Tend moves the round on, after any stop. Unless the recording is ending, it starts one if that is due.
func (k *Taker) Tend(now time.Duration, ending bool) error {
	switch {
	case k.round != nil || k.Policy == nil:
	case ending:
		k.due = tracee.Never
	default:
		k.round, k.due = k.Policy.Plan(now, k.due)
		if k.round != nil {
			k.pause(k.round, now)
		}
	}
	switch {
	case k.round == nil:
		return nil
	case k.round.done == nil:
		return k.awaitStill(k.round, now)
	}
	return k.awaitWork(k.round)
}

func (k *Taker) pause(round *Round, now time.Duration) {
	patience, spaces := leastPatience, round.Spaces
	if spaces == nil {
		spaces = slices.Collect(maps.Keys(k.spaces))
		if k.missed || k.parts.Out.SegmentFull() {
			patience = mostPatience
		}
	}
	round.giveUp = now + round.Grace + patience
	for _, s := range spaces {
		s.Domain.Pause(round.Grace)
	}
}

// awaitStill starts the work once the paused domains stand still, or gives up.
func (k *Taker) awaitStill(round *Round, now time.Duration) error {
	round.paused = round.paused[:0]
	still := true
	for s := range k.spaces {
		if s.Domain.Paused() {
			round.paused, still = append(round.paused, s), still && s.Domain.Still()
		}
	}
	if !still && now < round.giveUp {
		return nil
	}
	// After the long wait has failed too, the short one comes again, so that the others are seldom held up.
	k.missed = !still && !k.missed
	switch {
	case round.Instead != nil:
		work, err := round.Instead()
		if err != nil {
			return err
		}
		k.work(round, func(context.Context) error { work(); return nil })
	case still && len(round.paused) > 0:
		if err := k.begin(round); err != nil {
			return err
		}
	default:
		k.round, k.due = nil, now+cmp.Or(k.Every, time.Second)
	}
	return k.unpause(round)
}

// work runs the round's slow part.
func (k *Taker) work(round *Round, f func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	round.began, round.cancel, round.done = tracee.Now(), cancel, make(chan error, 1)
	k.workers.Go(func() {
		round.done <- f(ctx)
		k.parts.Tracer.Wake()
	})
}

func (k *Taker) awaitWork(round *Round) error {
	// With a size limit, events must not outrun the snapshot that lets older ones go.
	if len(round.done) == 0 && !k.parts.Out.SegmentFull() {
		return k.unpause(round)
	}
	err := <-round.done
	round.cancel()
	k.round = nil
	k.forks.kill()
	if round.Instead == nil {
		if err == nil {
			k.Count++
		}
		now := tracee.Now()
		took := now - round.began
		k.due = now + max(cmp.Or(k.Every, restFactor*took), took-briefSnapshot)
		k.Policy.Ended(err)
	}
	return k.unpause(round)
}

// unpause lets each domain go whose memory is no longer needed.
func (k *Taker) unpause(round *Round) error {
	if round.job != nil && !round.job.SharedDone() {
		return nil
	}
	needed := func(s *proc.Space) bool {
		state := k.spaces[s]
		return state != nil && state.source != nil && !state.source.Done()
	}
	for _, s := range round.paused {
		if needed(s) && k.spaces[s].wait > k.ForkAbove && len(s.Domain.Queue()) > 0 {
			if err := k.readFromFork(s); !proc.Tolerable(err) {
				return err
			}
		}
	}
	for _, s := range round.paused {
		if d := s.Domain; d.Paused() && !slices.ContainsFunc(d.Spaces, needed) {
			if err := d.Unpause((*proc.Task).HasPendingSignal); err != nil {
				return err
			}
		}
	}
	round.paused = slices.DeleteFunc(round.paused, func(s *proc.Space) bool { return !s.Domain.Paused() })
	return nil
}

// WindDown reports whether no round and no fork is left. It cuts a snapshot short, unless finish is set.
func (k *Taker) WindDown(finish bool) (over bool) {
	if k.round != nil && k.round.done != nil && !finish {
		k.round.cancel()
	}
	return k.round == nil && len(k.forks.live) == 0
}

// Close ends the round when the recording ends. It waits for the snapshot only if finish is set.
func (k *Taker) Close(finish bool) {
	if k.round != nil && k.round.done != nil && !finish {
		k.round.cancel()
	}
	k.workers.Wait()
}
