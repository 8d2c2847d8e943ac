// Package output gives the lines that a recording wrote to stdout and stderr.
// A trace keeps only their hashes, so the bytes come from a replay.
package output

import (
	"cmp"
	"context"
	"errors"
	"slices"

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
// If ctx ends, the replay stops at the next write. warn receives the replay's remarks.
func Lines(ctx context.Context, t *trace.Trace, sel steps.Selection, warn func(message string), visit func(*Line) error) error {
	writes, spaces, damage := findWrites(t, sel)
	if len(writes) == 0 {
		return damage
	}
	// Most processes of a build print nothing, and need no replay.
	plans := slices.DeleteFunc(replay.Plans(t), func(p replay.Plan) bool {
		for id := range p {
			if spaces[id] {
				return false
			}
		}
		return true
	})
	j := joiner{visit: func(l *Line) error {
		if !slices.ContainsFunc(l.pieces, func(p piece) bool { return sel.Covers(p.Seq) }) {
			return nil
		}
		return visit(l)
	}}
	err := replay.All(t, plans, func(seq trace.Seq, _ trace.Tid, fd int, data []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		for len(writes) > 0 && writes[0].Seq < seq { // These came before the snapshot that replay starts from.
			writes = writes[1:]
		}
		if len(writes) == 0 || writes[0].Seq != seq {
			return nil
		}
		w := writes[0]
		writes = writes[1:]
		j.add(w, fd, data)
		if j.err != nil {
			return j.err
		}
		if len(writes) == 0 || writes[0].Seq > sel.To && !j.beganBy(sel.To) {
			return errReplayed
		}
		return nil
	}, warn)
	if errors.Is(err, errReplayed) {
		err = damage
	}
	j.flush(func(*Line) bool { return true })
	if errors.Is(j.err, ErrEnough) {
		return nil
	}
	return cmp.Or(j.err, err)
}

var errReplayed = errors.New("no more output is wanted")

type plannedWrite struct {
	Write
	process *trace.Process
	space   trace.SpaceID
}

// findWrites lists the selected processes' pieces of output in order, and the spaces that
// hold them, as far as the trace can be read. Those outside the range may be parts of lines in it.
func findWrites(t *trace.Trace, sel steps.Selection) (writes []plannedWrite, spaces map[trace.SpaceID]bool, err error) {
	spaces = map[trace.SpaceID]bool{}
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
			if op.Kind == trace.OpOutput && sel.Includes(s.Process) {
				w := Write{Seq: e.Seq, Time: e.Time, Pid: s.Pid, Tid: e.Tid}
				writes = append(writes, plannedWrite{w, s.Process, e.Space})
				inRange[s.Process] = inRange[s.Process] || sel.Covers(e.Seq)
			}
		}
	}
	kept := writes[:0]
	for _, w := range writes {
		w.threaded = threaded[w.process]
		if inRange[w.process] {
			kept, spaces[w.space] = append(kept, w), true
		}
	}
	return kept, spaces, err
}
