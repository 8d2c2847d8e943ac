package timeline

import (
	"cmp"
	"errors"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// hotWatch is how many changes of watched memory a scan sits through, at 30 µs
// each, before it skips ahead by counting visits of the instruction instead.
const hotWatch = 200

// foundStop says how to reach a stop that a scan saw, from the checkpoint before it.
type foundStop struct {
	Stop // Stepped means that the thread to be stepped ran
	base *checkpoint
	seq  trace.Seq
	// count says which hit it is since the event began, or since base if that is later.
	count uint64
	probe int
	// record is the agent's record of the call, for AtCall. Its size is 0 if the call was traced.
	record record
}

// hotInstruction ends a scan that a watchpoint is slowing down. The changes are made just before pc.
type hotInstruction struct {
	pc  linux.Addr
	seq trace.Seq
}

func (hotInstruction) Error() string { return "a watchpoint is hot" }

// backward moves the present back to the last stop, or by one step of stepper if that is not 0.
func (tl *Timeline) backward(stepper trace.Tid, stops *Stops) (stop Stop, err error) {
	before := tl.newWalk(tl.now, 0, stops)
	if t := tl.runner(tl.now); tl.stepsPast > 0 && t != nil && t.Tid == stepper {
		stop, err = Stop{Reason: Stepped, Tid: stepper}, tl.stepFromCheckpoint(tl.stepsPast-1)
	} else {
		stop, err = tl.search(stepper, stops)
	}
	if errors.Is(err, errInterrupted) {
		return Stop{Reason: Interrupted}, nil
	}
	if err == nil && stop.Reason == Stepped {
		before.m = tl.now
		if watched := before.checkWatches(0); watched != nil {
			stop.Reason, stop.Watchpoint = AtWatchpoint, *watched
		}
	}
	return stop, err
}

// search scans ever earlier intervals until one holds a stop. The present
// moves back to the start of each interval that has none.
func (tl *Timeline) search(stepper trace.Tid, stops *Stops) (Stop, error) {
	defer func() { tl.chain.pinned = nil }()
	var byPlace *goal // stands for the present when its state cannot be compared, only its place
	for skip := uint64(2); ; {
		start, g := tl.chain.top(), cmp.Or(byPlace, goalAt(tl.now))
		found, err := tl.scan(g, stepper, stops)
		if hot, ok := errors.AsType[hotInstruction](err); ok {
			err = tl.skipAhead(g, hot, skip)
			skip *= 2
		} else if err == nil && found != nil {
			return tl.goBackTo(found, g, stops)
		} else if err == nil {
			var atBegin bool
			tl.chain.cutAfter(start)
			byPlace, atBegin, err = tl.leaveInterval()
			if atBegin {
				return Stop{Reason: AtBegin}, err
			}
		} else if d, ok := errors.AsType[*replay.Divergence](err); ok {
			byPlace, err = tl.skipDiverged(d)
		}
		if err != nil && !errors.Is(err, replay.ErrRewind) {
			return Stop{}, err
		}
		if err != nil { // what the scan saw before its last checkpoint would be lost
			tl.chain.cutAfter(start)
		}
	}
}

// leaveInterval makes the last checkpoint the present, with another before it unless history begins there.
// If that has to come from an earlier snapshot, the present is to be recognised by the goal that it returns.
func (tl *Timeline) leaveInterval() (g *goal, atBegin bool, err error) {
	if len(tl.chain.list) > 1 {
		start := tl.chain.pop()
		tl.setPresent(start.machine, start.clock)
		return nil, false, nil
	}
	if err := tl.restoreCheckpoint(); err != nil {
		return nil, false, err
	}
	if earlier, err := tl.hasEarlier(); !earlier || err != nil {
		return nil, err == nil, err
	}
	m, err := tl.rebase(tl.base - 1)
	if err != nil {
		return nil, false, err
	}
	m.Close()
	return &goal{place: placeOf(tl.now)}, false, nil
}

// skipDiverged moves the present back over history that replayed once, by luck, and has now diverged.
func (tl *Timeline) skipDiverged(d *replay.Divergence) (*goal, error) {
	if tl.Warn != nil {
		tl.Warn(d.Error() + "; going backwards from there")
	}
	tl.chain.truncate(tl.chain.lastBefore(place{d.Event, 0}) + 1)
	return tl.rewindBefore(d.Event)
}

// scan runs from the last checkpoint to g, and returns the last thing on the way that would stop us.
func (tl *Timeline) scan(g *goal, stepper trace.Tid, stops *Stops) (found *foundStop, err error) {
	w, err := tl.walkFromCheckpoint(g, stops)
	if err != nil {
		return nil, err
	}
	defer w.m.Close()
	w.period, tl.chain.pinned = tl.chain.period(), tl.chain.top()
	var (
		base             *checkpoint
		seq, hitIn       trace.Seq
		changes, inEvent uint64 // since base, and whatever checkpoints come between
	)
	note := func(stop Stop, count uint64, probe int) {
		found, tl.chain.pinned = &foundStop{Stop: stop, base: base, seq: seq, count: count, probe: probe}, base
	}
	err = w.toGoal(func(w *walk) error {
		if seq != w.m.Next.Seq {
			inEvent = 0
		}
		if base != tl.chain.top() || seq != w.m.Next.Seq {
			base, seq, changes = tl.chain.top(), w.m.Next.Seq, 0
			for _, p := range w.probes {
				p.Passes = 0
			}
		}
		if stop, ok := w.signal(); ok {
			note(stop, 0, 0)
		}
		if stop, ok := w.entering(); ok && stepper == 0 && w.m.Arrived {
			note(stop, 0, 0)
		}
		if t := w.runner(w.m); t != nil && t.Tid == stepper && !w.m.Arrived {
			note(Stop{Reason: Stepped, Tid: stepper}, 0, 0)
			return w.unwatched()
		}
		// Hits are counted from the start of their event, so only events that have one are run by themselves.
		if stepper == 0 && w.stops.Calls == nil && !w.m.Arrived && seq != hitIn && seq < g.seq {
			mv, err := w.strideToHit()
			if err == nil && (mv.hit != nil || mv.watched != nil || mv.fired != 0) {
				hitIn, seq, inEvent = w.m.Next.Seq, w.m.Next.Seq, 0
			}
			if err == nil && mv.watched != nil {
				changes = 1
				note(Stop{Reason: AtWatchpoint, Tid: mv.tid, Watchpoint: *mv.watched}, changes, 0)
			}
			return err
		}
		for _, p := range w.probes {
			p.Skip, p.Latest = probe.Forever, 0
		}
		call := w.catchLast(stepper)
		mv, err := w.next(false)
		if i := latest(w.probes); i >= 0 {
			note(Stop{Reason: AtBreakpoint, Tid: mv.tid, Breakpoint: w.probes[i].At}, w.probes[i].Passes, i)
		}
		if call.size > 0 && w.m.Consumed >= call.end() {
			note(Stop{Reason: AtCall, Tid: mv.tid, Call: call.nr}, 0, 0)
			found.record = call
		}
		if err != nil || mv.watched == nil && mv.fired == 0 || mv.tid == stepper && w.runner(w.m) != nil && found != nil && found.seq == seq {
			return err
		}
		if mv.watched != nil { // A write that changes nothing watched costs as much, and can make a watchpoint hot too.
			changes++
			note(Stop{Reason: AtWatchpoint, Tid: mv.tid, Watchpoint: *mv.watched}, changes, 0)
		}
		if _, t := w.m.Current(); t != nil && !w.m.Arrived && w.m.Next.Seq == seq {
			inEvent++
			if inEvent > hotWatch && tl.skipped != base {
				return hotInstruction{t.Regs.PC(), seq}
			}
		}
		return nil
	})
	return found, err
}

// strideToHit makes one stride. If that ends at a breakpoint, its visit is still to come and to be counted.
func (w *walk) strideToHit() (move, error) {
	for _, p := range w.probes {
		p.Skip = 0
	}
	mv, err := w.stride()
	for _, p := range w.probes {
		p.Passes = 0
	}
	return mv, err
}

// unwatched makes one move with no breakpoint or watchpoint.
func (w *walk) unwatched() error {
	stops, probes := w.stops, w.probes
	w.stops, w.probes = &Stops{}, nil
	_, err := w.next(false)
	w.stops, w.probes = stops, probes
	w.checkWatches(0)
	return err
}

// latest returns the index of the probe that passed last, or -1.
func latest(probes []*probe.Probe) int {
	last := -1
	for i, p := range probes {
		if p.Latest > 0 && (last < 0 || p.Latest > probes[last].Latest) {
			last = i
		}
	}
	return last
}

// skipAhead leaves a checkpoint a few visits before a hot instruction's last in its event.
func (tl *Timeline) skipAhead(g *goal, hot hotInstruction, visits uint64) error {
	if g.seq != hot.seq {
		g = &goal{place: place{hot.seq, arrived}}
	}
	if err := tl.toEvent(hot.seq); err != nil {
		return err
	}
	moved, err := tl.toLastVisit(g, []linux.Addr{hot.pc}, visits)
	if !moved {
		tl.skipped = tl.chain.top()
	}
	return err
}

// goBackTo makes what a scan towards g found the present.
func (tl *Timeline) goBackTo(found *foundStop, g *goal, stops *Stops) (Stop, error) {
	tl.chain.cutAfter(found.base)
	for {
		err := tl.revisit(found, g, stops)
		if !errors.Is(err, replay.ErrRewind) {
			return found.Stop, err
		}
		if found.Reason != Stepped {
			tl.chain.cutAfter(found.base)
		}
	}
}

func (tl *Timeline) revisit(found *foundStop, g *goal, stops *Stops) error {
	if found.Reason == Stepped {
		if g.seq != found.seq {
			g = &goal{place: place{found.seq, arrived}}
		}
		return tl.stepBefore(g)
	}
	if err := tl.toEvent(found.seq); err != nil {
		return err
	}
	if found.Reason == AtWatchpoint && tl.runner(tl.chain.top().machine) == nil {
		return tl.restoreCheckpoint() // another process's change shows only after its turn, so all of that is undone
	}
	only := &Stops{}
	switch found.Reason {
	case AtBreakpoint:
		only.Breakpoints = stops.Breakpoints[found.probe:][:1]
	case AtWatchpoint:
		only.Watchpoints = stops.Watchpoints
	}
	w, err := tl.walkFromCheckpoint(nil, only)
	if err != nil {
		return err
	}
	byEvent, err := w.toHit(found)
	if err != nil {
		w.m.Close()
		return err
	}
	tl.setPresent(w.m, w.clock)
	if found.Reason != AtWatchpoint {
		return nil
	}
	if byEvent { // the instruction to undo is the system call, which may lie events back
		_, err = tl.search(found.Tid, nil)
		return err
	}
	return tl.stepBefore(goalAt(tl.now))
}

// toHit walks to what was found, and reports whether applying the event was the last move.
func (w *walk) toHit(found *foundStop) (byEvent bool, err error) {
	if found.record.size > 0 {
		return false, w.toCall(found.seq, found.record)
	}
	for _, p := range w.probes {
		p.Skip = found.count - 1
	}
	for changes := uint64(0); found.Reason != AtSignal && found.Reason != AtCall || !w.m.Arrived; {
		if w.m.Next == nil || w.m.Next.Seq != found.seq {
			return false, errMissed
		}
		byEvent = w.m.Arrived
		mv, err := w.next(false)
		if mv.watched != nil {
			changes++
		}
		if err != nil || mv.hit != nil || mv.watched != nil && changes == found.count {
			return byEvent, err
		}
	}
	return false, nil
}

// toEvent makes the last checkpoint one within the given event.
func (tl *Timeline) toEvent(seq trace.Seq) error {
	if placeOf(tl.chain.top().machine).seq >= seq {
		return nil
	}
	w, err := tl.walkFromCheckpoint(&goal{place: place{seq, 0}}, nil)
	if err != nil {
		return err
	}
	defer w.m.Close()
	if err := w.toGoal(nil); err != nil {
		return err
	}
	return tl.chain.push(w.m, w.clock)
}
