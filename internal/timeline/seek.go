package timeline

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Restart goes back to where Open stood.
func (tl *Timeline) Restart() (Stop, error) {
	return tl.finishMove(Stop{Reason: Stepped}, tl.approach(tl.first, 0))
}

// approach makes the present the latest state that is at hand, in the given
// program and before the end of event seq: itself, a checkpoint or a snapshot.
func (tl *Timeline) approach(program int, seq trace.Seq) error {
	if program != tl.program {
		return tl.enter(program, seq)
	}
	start, err := tl.startFor(seq)
	if err != nil {
		return err
	}
	if start.After() < tl.base {
		return tl.enter(program, seq)
	}
	if tl.Event() >= seq {
		// A checkpoint's event can begin with calls that have lower numbers.
		for len(tl.chain.list) > 1 && tl.chain.top().machine.Completed() >= seq {
			tl.chain.pop().machine.Close()
		}
		if err := tl.restoreCheckpoint(); err != nil {
			return err
		}
	}
	if start.After() > tl.base && start.Snapshot.Seq > tl.Event() {
		return tl.enter(program, seq)
	}
	return nil
}

// Seek goes to just after an event, or as near as the process's history comes.
func (tl *Timeline) Seek(seq trace.Seq) (Stop, error) {
	program := 0
	for i, id := range tl.process.Spaces {
		if s := tl.host.Trace.Space(id); s != nil && s.First <= seq {
			program = i
		}
	}
	if err := tl.approach(max(program, tl.first), seq); err != nil {
		return Stop{}, err
	}
	tl.last = Stop{Tid: tl.last.Tid}
	// The first pass stops at the start of the event that holds seq, if seq is one of its calls.
	stop, err := tl.forward(0, nil, &goal{place: place{seq + 1, 0}})
	if e := tl.now.Next; err == nil && stop.Reason == Stepped && e != nil && tl.Event() < seq {
		stop, err = tl.forward(0, nil, &goal{place: place{e.Seq, replay.CallsEnd(e, seq)}})
	}
	return tl.finishMove(stop, err)
}

// SeekEnd goes to the signal that killed the process, or else to its end.
func (tl *Timeline) SeekEnd() (Stop, error) {
	last := len(tl.process.Spaces) - 1
	fatal, err := tl.fatalSignal(tl.process.Spaces[last])
	if err == nil {
		err = tl.approach(last, fatal.seq)
	}
	if err != nil {
		return Stop{}, err
	}
	tl.last = Stop{Tid: tl.last.Tid}
	stop, err := tl.forward(0, nil, &goal{place: fatal})
	if signal, ok := tl.newWalk(tl.now, 0, &Stops{}).signal(); ok && err == nil {
		stop = signal
	}
	return tl.finishMove(stop, err)
}

// fatalSignal finds the delivery that killed the process, or else returns a place beyond the end.
func (tl *Timeline) fatalSignal(id trace.SpaceID) (place, error) {
	fatal := place{math.MaxUint64, arrived}
	if !unix.WaitStatus(tl.process.Status).Signaled() {
		return fatal, nil
	}
	start, err := replay.StartFor(tl.host.Trace, id, fatal.seq)
	if err != nil {
		return fatal, err
	}
	vforkSharers := map[trace.Tid]bool{} // threads of other processes in this space
	if start.Snapshot != nil && start.Snapshot.Image(id) != nil {
		for _, t := range start.Snapshot.Image(id).Threads {
			vforkSharers[t.Tid] = t.Pid != tl.process.Pid
		}
	}
	for cursor := tl.host.Trace.EventsFrom(id, start.After()); ; {
		e, err := cursor.Next()
		if err != nil {
			return fatal, nil //nolint:nilerr // replay reports damage when it gets there
		}
		for _, op := range e.Ops {
			if op.Kind == trace.OpSpawn {
				vforkSharers[op.Tid] = op.Pid != tl.process.Pid
			}
		}
		if e.Kind == trace.KindSignal && e.Fatal && !vforkSharers[e.Tid] {
			fatal = place{e.Seq, arrived}
		}
	}
}
