package timeline

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Continue runs until one of the stops, or an end of history. Going forwards
// from a breakpoint, it stops there at once, as a processor would.
func (tl *Timeline) Continue(dir Direction, stops *Stops) (Stop, error) {
	if dir == Backward {
		return tl.finishMove(tl.backward(0, stops))
	}
	return tl.finishMove(tl.forward(0, stops, nil))
}

// Step runs one instruction of a thread, and whatever other threads run before it.
func (tl *Timeline) Step(dir Direction, tid trace.Tid, stops *Stops) (Stop, error) {
	if dir == Backward {
		return tl.finishMove(tl.backward(tid, stops))
	}
	return tl.finishMove(tl.forward(tid, stops, nil))
}

// forward moves the present: by one step of stepper if that is not 0, or else up to g if that is set.
func (tl *Timeline) forward(stepper trace.Tid, stops *Stops, g *goal) (Stop, error) {
	origin, reported := placeOf(tl.now), tl.last.Reason
	// A seek for a moment may have to start over, and must then find this state again.
	if e := tl.now.Next; e != nil && e.Point == trace.AtMoment && !tl.now.Arrived && (stepper != e.Tid) {
		if err := tl.chain.push(tl.now, tl.clock); err != nil {
			return Stop{}, err
		}
	}
	for {
		w := tl.newWalk(tl.now, tl.clock, stops)
		w.goal, w.m.Output = g, tl.echo(w.m)
		stop, err := w.toStop(stepper, origin, reported)
		tl.now.Output, tl.clock, tl.stepsPast = nil, w.clock, -1
		if err == nil && stop.Reason == Execed {
			err = tl.enter(tl.program+1, 0)
		}
		if errors.Is(err, errInterrupted) {
			return Stop{Reason: Interrupted}, nil
		}
		if err == nil {
			return stop, nil
		}
		if _, recoverErr := tl.rewindBefore(placeOf(tl.now).seq); recoverErr != nil {
			return Stop{}, errors.Join(err, recoverErr)
		}
		if !errors.Is(err, replay.ErrRewind) {
			return Stop{Reason: Diverged, Err: err}, nil
		}
	}
}

func (tl *Timeline) echo(m *replay.Machine) func(*trace.Event, int, []byte) {
	if tl.Output == nil {
		return nil
	}
	return func(e *trace.Event, fd int, data []byte) {
		_, t := m.Current()
		_ = tl.Output(e.Seq, t.Pid, fd, data) // a closed terminal must not end the session
	}
}

// rewindBefore makes the present the last good state before an event, and returns that as a goal.
// A program that takes unrecorded input may diverge sooner on the way there than it did before.
func (tl *Timeline) rewindBefore(seq trace.Seq) (*goal, error) {
	for {
		g := &goal{place: place{seq, 0}}
		w, err := tl.walkFromCheckpoint(g, nil)
		if err != nil {
			return nil, err
		}
		if err = w.toGoal(nil); err == nil {
			tl.setPresent(w.m, w.clock)
			return g, nil
		}
		w.m.Close()
		if d, ok := errors.AsType[*replay.Divergence](err); ok {
			seq = d.Event
		} else if !errors.Is(err, replay.ErrRewind) {
			return &goal{place: placeOf(tl.chain.top().machine)}, tl.restoreCheckpoint()
		}
	}
}

// toStop walks until there is something to report. It does not repeat the stop that was reported at origin.
func (w *walk) toStop(stepper trace.Tid, origin place, reported Reason) (Stop, error) {
	for stepped := false; ; {
		here := placeOf(w.m) == origin
		stop, signalled := w.signal()
		if entry, ok := w.entering(); ok && stepper == 0 && (!here || reported != AtCall) {
			return entry, nil
		}
		switch thread := w.spaceIn(w.m).Threads[stepper]; {
		case signalled && (!here || reported != AtSignal):
			return stop, nil
		case w.ending():
			return w.end(here && (reported == AtEnd || reported == Exited)), nil
		// The step is over once the thread has something else to do, or a call of its has returned.
		case stepped && thread != nil && thread.Call == nil && (!w.m.Arrived || w.m.Next.Tid != stepper || w.m.Next.Kind == trace.KindSignal):
			return Stop{Reason: Stepped, Tid: stepper}, nil
		}
		if w.goal != nil {
			if at, err := w.goal.reached(w.m); at || err != nil {
				return Stop{Reason: Stepped}, err
			}
		}
		if err := w.checkpoint(w.chain.period()); err != nil {
			return Stop{}, err
		}
		ours := w.m.Next.Tid == stepper && w.runner(w.m) != nil
		step := ours && !w.m.Arrived
		stepped = stepped || step || ours && (w.m.Next.Kind == trace.KindSignal || w.m.Next.Kind == trace.KindSyscall)
		caught, err := w.catchNext(stepper)
		if err != nil {
			return Stop{}, err
		}
		var mv move
		before := placeOf(w.m)
		if stepper == 0 {
			mv, err = w.stride()
		} else {
			mv, err = w.next(step)
		}
		switch {
		case err != nil:
			return Stop{}, err
		case mv.watched != nil:
			return Stop{Reason: AtWatchpoint, Tid: mv.tid, Watchpoint: *mv.watched}, nil
		case mv.hit != nil:
			return Stop{Reason: AtBreakpoint, Tid: mv.tid, Breakpoint: mv.hit.At}, nil
		case caught.Reason != 0 && before.before(placeOf(w.m)):
			return caught, nil
		}
	}
}

func (w *walk) end(again bool) Stop {
	stop := Stop{Reason: AtEnd, Status: w.process.Status}
	if e := w.m.Next; e != nil && e.Status == trace.StatusExec && w.program+1 < len(w.process.Spaces) {
		return Stop{Reason: Execed}
	}
	if again {
		stop.Reason = Exited
	}
	for _, t := range w.threadsIn(w.m) {
		if t.Tid == w.last.Tid && w.last.Reason == AtSignal || t.Call != nil && t.Call.Nr == unix.SYS_EXIT_GROUP {
			stop.Tid = t.Tid
		}
	}
	return stop
}
