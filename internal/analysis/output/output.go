// Package output gives the lines that a recording wrote to stdout and stderr.
// A trace keeps only their hashes, so the bytes come from a replay, and are then cached.
package output

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// Write says who wrote a piece of output, and when.
type Write struct {
	Seq      trace.Seq
	Time     int64
	Pid, Tid trace.Tid
	threaded bool
}

// Position is just after the write, in its thread.
func (w Write) Position() timeline.Position {
	if w.threaded {
		return timeline.Position{Event: w.Seq, Pid: w.Pid, Tid: w.Tid}
	}
	return timeline.Position{Event: w.Seq}
}

// ErrEnough, returned by a visitor, ends Lines early with no error.
var ErrEnough = errors.New("enough lines")

// Lines visits each line that has a selected write, as soon as it is complete. The line is
// valid only during the visit. If replay fails, the lines up to that point are visited first.
// If ctx ends, the replay stops at the next write.
func Lines(ctx context.Context, t *trace.Trace, sel steps.Selection, o Observer, visit func(*Line) error) error {
	r := &reader{Observer: o, trace: t, sel: sel, transcript: loadTranscript(t)}
	r.visit = func(l *Line) error {
		if !slices.ContainsFunc(l.pieces, func(p piece) bool { return sel.Covers(p.Seq) }) {
			return nil
		}
		return visit(l)
	}
	var err error
	if r.transcript.each(func(w plannedWrite, fd int, data []byte) bool {
		if sel.Includes(w.process) && r.wants(w) {
			r.add(w, fd, data)
		}
		return r.wants(w) && ctx.Err() == nil
	}) && !r.transcript.isComplete() {
		err = r.replayRest(ctx)
	}
	r.flush(func(*Line) bool { return true })
	if errors.Is(r.err, ErrEnough) {
		return nil
	}
	return cmp.Or(r.err, err, ctx.Err())
}

// Observer is told how a replay goes. Either function may be nil.
type Observer struct {
	Warn     func(message string)
	Progress func(at, of trace.Seq)
}

// reader is one call of Lines.
type reader struct {
	Observer
	joiner
	trace      *trace.Trace
	sel        steps.Selection
	transcript *transcript
	writes     []plannedWrite // those that are still to be replayed
	warned     atomic.Bool
}

// wants reports whether a write can still be part of a line to visit.
func (r *reader) wants(w plannedWrite) bool {
	return r.err == nil && (w.Seq <= r.sel.To || r.beganBy(r.sel.To))
}

// replayRest goes on where the transcript ends.
func (r *reader) replayRest(ctx context.Context) error {
	writes, all, damage := findWrites(r.trace, r.sel)
	r.writes = slices.DeleteFunc(writes, func(w plannedWrite) bool { return w.Seq <= r.transcript.last })
	r.transcript.full = r.transcript.full || !all || damage != nil
	// The first part fails as a replay from the start would. A later one may fail only because its snapshot is damaged.
	snapshots := r.trace.Snapshots()
	err := r.replay(ctx, snapshots)
	if err != nil && len(snapshots) > 0 && ctx.Err() == nil {
		err = r.replay(ctx, nil)
	}
	next := trace.Seq(0)
	if len(r.writes) > 0 {
		next = r.writes[0].Seq
	}
	if !r.warned.Load() { // A warning would be missing from the next answer.
		r.transcript.save(next)
	}
	return cmp.Or(err, damage)
}

func (r *reader) replay(ctx context.Context, snapshots []trace.Seq) error {
	if len(r.writes) == 0 || !r.wants(r.writes[0]) {
		return nil
	}
	echo := func(seq trace.Seq, _ trace.Tid, fd int, data []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		for len(r.writes) > 0 && r.writes[0].Seq < seq { // These came before the snapshot that replay starts from.
			r.writes = r.writes[1:]
		}
		if len(r.writes) == 0 || r.writes[0].Seq != seq {
			return nil
		}
		r.add(r.writes[0], fd, data)
		r.transcript.add(r.writes[0], fd, data)
		r.writes = r.writes[1:]
		if len(r.writes) == 0 || !r.wants(r.writes[0]) {
			return errReplayed
		}
		return nil
	}
	warn := func(message string) {
		if r.warned.Store(true); r.Warn != nil {
			r.Warn(message)
		}
	}
	if err := replay.Parts(r.trace, divide(r.trace, r.writes, snapshots), echo, warn, r.Progress); !errors.Is(err, errReplayed) {
		return err
	}
	return nil
}

var errReplayed = errors.New("no more output is wanted")

type plannedWrite struct {
	Write
	process *trace.Process
	space   trace.SpaceID
}

// findWrites lists the selected processes' pieces of output in order, as far as the trace can be read, and reports
// whether those are all. Those outside the range may be parts of lines in it.
func findWrites(t *trace.Trace, sel steps.Selection) (writes []plannedWrite, all bool, err error) {
	inRange, threaded := map[*trace.Process]bool{}, map[*trace.Process]bool{}
	for s, readErr := range steps.Events(t, 0) {
		err = readErr
		if err != nil {
			break
		}
		e := s.Event
		if e.Tid != s.Pid {
			threaded[s.Process] = true
		}
		for _, op := range e.Ops {
			if op.Kind == trace.OpOutput {
				w := Write{Seq: e.Seq, Time: e.Time, Pid: s.Pid, Tid: e.Tid}
				writes = append(writes, plannedWrite{w, s.Process, e.Space})
				inRange[s.Process] = inRange[s.Process] || sel.Covers(e.Seq) && sel.Includes(s.Process)
			}
		}
	}
	kept := writes[:0]
	for _, w := range writes {
		w.threaded = threaded[w.process]
		if inRange[w.process] {
			kept = append(kept, w)
		}
	}
	return kept, len(kept) == len(writes), err
}
