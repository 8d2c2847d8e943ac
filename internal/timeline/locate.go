package timeline

import (
	"errors"
	"fmt"

	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Position names the present, and the thread of the last stop. It does not move,
// but may have to replay from a checkpoint before the last event.
func (tl *Timeline) Position() (Position, error) {
	p := tl.after(tl.now, tl.Event(), tl.last.Tid)
	switch e := tl.now.Next; {
	case e == nil:
		return p, nil
	case tl.now.Arrived:
		p.End = e.Point != trace.Here || e.Kind == trace.KindSignal
		return p, nil
	}
	for {
		if err := tl.countVisits(&p); !errors.Is(err, replay.ErrRewind) {
			return p, err
		}
	}
}

// after is the position just after seq. It names tid unless that is the thread which m runs next.
func (tl *Timeline) after(m *replay.Machine, seq trace.Seq, tid trace.Tid) Position {
	if runner := tl.runner(m); runner != nil && runner.Tid == tid {
		tid = 0
	}
	return After(tl.host.Trace, seq, tl.process.Pid, tid)
}

// countVisits says in p which visit of its instruction the present is, since the last event.
func (tl *Timeline) countVisits(p *Position) error {
	here := placeOf(tl.now)
	m, err := tl.chain.list[tl.chain.lastBefore(here)].machine.Fork()
	if err != nil {
		return err
	}
	defer m.Close()
	w := tl.newWalk(m, 0, nil)
	w.goal = &goal{place: here}
	if err := w.toGoal(nil); err != nil {
		return err
	}
	w.goal = goalAt(tl.now)
	if at, err := w.goal.reached(m); at || err != nil {
		return err
	}
	_, t := tl.now.Current()
	counter := w.count(t.Regs.PC(), probe.Forever)
	if err := w.toGoal(nil); err != nil {
		return err
	}
	p.Visit, p.Count = counter.At, counter.Passes+1
	return nil
}

// SeekPosition goes to a position in the timeline's process.
func (tl *Timeline) SeekPosition(p Position) (Stop, error) {
	for {
		stop, err := tl.Seek(p.Event)
		if err != nil || stop.Reason == Diverged || stop.Reason == Interrupted {
			return stop, err
		}
		for _, leg := range p.legs() {
			stop = Stop{Reason: Stepped}
			if err = tl.follow(p, leg); err != nil {
				break
			}
		}
		if err == nil && p.End && tl.now.Next != nil {
			stop, err = tl.forward(0, nil, &goal{place: place{tl.now.Next.Seq, arrived}})
			if signal, ok := tl.newWalk(tl.now, 0, &Stops{}).signal(); ok && err == nil {
				stop = signal
			}
		}
		if errors.Is(err, errInterrupted) {
			return tl.finishMove(Stop{Reason: Interrupted}, nil)
		}
		if !errors.Is(err, replay.ErrRewind) {
			if p.Tid != 0 {
				stop.Tid = p.Tid
			}
			return tl.finishMove(stop, err)
		}
		if err := tl.restoreCheckpoint(); err != nil {
			return Stop{}, err
		}
	}
}

// follow moves the present on by one of p's legs.
func (tl *Timeline) follow(p Position, leg Leg) error {
	w := tl.newWalk(tl.now, tl.clock, nil)
	if leg.Write.Len() > 0 {
		w.stores = watchStores(leg.Write)
	} else if s, _ := w.m.Current(); s != nil {
		w.count(leg.Visit, leg.Count-1)
	}
	w.m.Output = tl.echo(w.m)
	defer func() { tl.now.Output, tl.clock, tl.stepsPast = nil, w.clock, -1 }()
	for writes := uint64(0); w.m.Next != nil && !w.m.Arrived && tl.Event() >= p.Event; {
		if err := w.checkpoint(tl.chain.period()); err != nil {
			return err
		}
		mv, err := w.next(false)
		if mv.fired != 0 {
			writes++
		}
		if err != nil || mv.hit != nil || writes == leg.Count {
			return err
		}
	}
	return fmt.Errorf("process %d never reaches position %v; is that from another trace?", tl.process.Pid, p)
}
