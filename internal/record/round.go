package record

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/record/snapshot"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// A round waits this long, beyond its grace period, for a thread that is busy in the kernel or starved. The longer
// wait is for a window that cannot afford to miss it: one that has missed the last, or is running out of room.
const leastPatience, mostPatience = 100 * time.Millisecond, 3 * time.Second

// round is a snapshot or a save in progress. It gathers domains by giving nobody their
// turns. Once all stand still it starts work on another goroutine, and lets each go as soon as it can.
type round struct {
	everything bool // it gathers every domain
	grace      time.Duration
	giveUp     time.Duration
	save       *save // instead of a snapshot

	began  time.Duration // the work
	job    *snapshot.Job
	cancel context.CancelFunc
	done   chan error // nil while it gathers
	held   []*space
}

// imaging is a space's part in snapshots.
type imaging struct {
	atlas snapshot.Atlas
	cpu   time.Duration // that its process had used at the last

	source *snapshot.Source // while it must stand still for one
	behind uint64           // bytes that are read before it has been
}

// gather starts a round with the domains of some spaces.
func (r *recorder) gather(o *round, spaces []*space) {
	patience := leastPatience
	if o.everything && (r.flight.missed || r.out.SegmentFull()) {
		patience = mostPatience
	}
	o.giveUp, o.held, r.round = tracee.Now()+o.grace+patience, slices.Clone(spaces), o
	for _, s := range spaces {
		s.domain.held = true
		for _, t := range s.domain.runners {
			r.hurryAt(t, tracee.Now())
		}
	}
}

// still reports whether no task of d can run the program's code.
func (d *domain) still() bool {
	return !slices.ContainsFunc(d.runners, func(t *task) bool { return !t.asleep })
}

func (t *task) onlyRoundWaits() bool {
	return t.space.domain.held && len(t.space.domain.queue) == 0 && len(t.held) == 0
}

// tendRound moves the round on, after any stop.
func (r *recorder) tendRound(now time.Duration) error {
	o := r.round
	if o.done != nil {
		return r.followRound(o)
	}
	o.held = o.held[:0]
	still := true
	for s := range r.spaces {
		if s.domain.held {
			o.held, still = append(o.held, s), still && s.domain.still()
		}
	}
	if !still && now < o.giveUp {
		return nil
	}
	// After the long wait has failed too, the short one comes again, so that the others are seldom held up.
	switch r.flight.missed = !still && !r.flight.missed; {
	case o.save != nil:
		if err := r.commit(); err != nil {
			return err
		}
		r.startSave(o)
	case still && len(o.held) > 0:
		if err := r.startSnapshot(o); err != nil {
			return err
		}
	default:
		r.round, r.nextRound = nil, now+cmp.Or(r.SnapshotEvery, time.Second)
	}
	return r.letGo(o)
}

// work runs the round's slow part.
func (r *recorder) work(o *round, f func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	o.began, o.cancel, o.done = tracee.Now(), cancel, make(chan error, 1)
	r.workers.Go(func() {
		o.done <- f(ctx)
		r.tracer.Wake()
	})
}

func (r *recorder) followRound(o *round) error {
	// With a size limit, events must not outrun the snapshot that lets older ones go.
	if len(o.done) == 0 && !r.out.SegmentFull() {
		return r.letGo(o)
	}
	err := <-o.done
	o.cancel()
	r.round = nil
	if r.endTwins(); o.save == nil {
		r.snapshotEnded(tracee.Now()-o.began, err)
	}
	return r.letGo(o)
}

// letGo releases each domain whose memory is no longer needed.
func (r *recorder) letGo(o *round) error {
	if o.job != nil && !o.job.SharedDone() {
		return nil
	}
	needed := func(s *space) bool { return s.source != nil && !s.source.Done() }
	for _, s := range o.held {
		if needed(s) && s.behind > r.TwinAbove && len(s.domain.queue) > 0 {
			if err := r.makeTwin(s); !tolerable(err) {
				return err
			}
		}
	}
	for _, s := range o.held {
		if d := s.domain; d.held && !slices.ContainsFunc(d.spaces, needed) {
			for _, t := range d.runners {
				if t.asleep = false; t.onlyRoundWaits() {
					delete(r.hurried, t)
				}
			}
			d.held, d.since = false, tracee.Now()
			if err := r.schedule(d); !tolerable(err) {
				return err
			}
		}
	}
	o.held = slices.DeleteFunc(o.held, func(s *space) bool { return !s.domain.held })
	return nil
}

// endRound finishes or drops the round, when the recording ends.
func (r *recorder) endRound() {
	if o := r.round; o != nil && o.done != nil && (r.Window == nil || r.out.Replayable()) {
		o.cancel()
	}
	r.workers.Wait()
}

// startSnapshot describes the held spaces, which stand still.
func (r *recorder) startSnapshot(o *round) error {
	var others []trace.SpaceID
	var atlases []*snapshot.Atlas
	for s := range r.spaces {
		if atlases = append(atlases, &s.atlas); !s.domain.held {
			others = append(others, s.ID)
		}
	}
	r.objects.Prune(atlases)
	now, saves, behind := tracee.Now(), time.Duration(0), uint64(0)
	for _, s := range o.held {
		s.behind, saves = s.privateSize(), saves+s.takeEffort(now)
	}
	o.job = snapshot.NewJob(r.out.BeginSnapshot(), now-r.began, others)
	if r.Window != nil {
		if err := r.beginSegment(); err != nil {
			return err
		}
	}
	// The large ones come last, as they can be read from twins.
	slices.SortFunc(o.held, func(a, b *space) int { return cmp.Or(cmp.Compare(a.behind, b.behind), cmp.Compare(a.ID, b.ID)) })
	for _, s := range o.held {
		behind += s.behind
		s.source, s.behind = o.job.Add(r.image(s), &s.atlas, s.mem), behind
		r.append(s, s.tasks[0], &trace.Event{Kind: trace.KindSnapshot})
	}
	o.job.AddObjects(r.objects)
	r.out.Commit()
	r.work(o, func(ctx context.Context) error { return o.job.Run(ctx, saves, r.tracer.Wake) })
	return nil
}

// image describes the threads of s as replay has them.
func (r *recorder) image(s *space) trace.Image {
	image := trace.Image{Space: s.ID}
	image.Auxv, _ = s.mem.Via.Read("auxv") // if it has been killed, reading its memory fails too
	for _, t := range s.tasks {
		regs := t.replayed
		thread := trace.Thread{Tid: t.id(), Pid: t.process.Pid, Regs: &regs}
		if c := t.call; c != nil && c.arrived {
			thread.Call = &trace.Syscall{Nr: c.Nr, Args: c.Args, Strings: slices.Clone(c.Strings)}
		}
		// Only a stopped thread's can be read, but they do not change before it next stops.
		if xstate, err := t.Xstate(); err == nil {
			thread.Xstate = r.narrowState(t, xstate)
		} else {
			t.owesXstate = true
		}
		image.Threads = append(image.Threads, thread)
	}
	return image
}

// payXstate records the vector registers that a snapshot could not read.
func (r *recorder) payXstate(t *task) error {
	xstate, err := t.Xstate()
	if t.owesXstate = false; err == nil {
		r.append(t.space, t, &trace.Event{Kind: trace.KindSnapshot, Xstate: xstate})
	}
	return err
}

// chart notes, for snapshots, what an event is about to do in replay.
func (r *recorder) chart(s *space, t *task, e *trace.Event) {
	if regs := cmp.Or(e.After, e.Regs); regs != nil {
		t.replayed = *regs
	}
	s.domain.effort += effortOf(e)
	t.asleep = t.asleep && e.Point == trace.Here
	if e.Kind == trace.KindStart && e.Tid == s.Pid && s.Forked && len(s.tasks) == 0 {
		s.atlas = r.tasks[t.creator].space.atlas.Fork()
	}
	for i := range len(e.Ops) {
		if op := &e.Ops[i]; op.Kind == trace.OpObject {
			r.objects.Resize(op.Object, r.out.ObjectSize(op))
		} else if mapped := s.atlas.Apply(op); mapped.Len() > 0 {
			e.Ops = r.objects.Refill(e.Ops, &s.atlas, mapped, s.mem)
		}
	}
}
