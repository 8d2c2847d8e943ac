package query

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// waiting bounds the results of a part that wait for the earlier parts.
const waiting = 1 << 15

// part is a stretch between snapshots. Its other fields are set before passes is closed.
type part struct {
	session.Range
	passes chan *Pass
	notes  []string
	err    error
}

// LogInParts is LogAll on all cores: the stretches between snapshots are replayed at once, by sessions of their own.
func LogInParts(ctx context.Context, s *session.Session, o Options, statements []Statement, report func(*Pass) error) error {
	// A call may return in another part than it began in, and a line of Python is looked for in the whole range.
	var parts []*part
	if runtime.NumCPU() > 1 && !slices.ContainsFunc(statements, func(st Statement) bool { return st.Return || strings.HasSuffix(st.File, ".py") }) {
		parts = divide(s, o.Range)
	}
	if len(parts) < 2 {
		return LogAll(ctx, s, o, statements, report)
	}
	reported := 0
	err := logParts(ctx, s, o, statements, parts, func(p *Pass) error {
		reported++
		return report(p)
	})
	if _, damaged := errors.AsType[*trace.Error](err); !damaged {
		return err
	}
	// The damage may be only a snapshot's, which a replay from the start does not read.
	return LogAll(ctx, s, o, statements, func(p *Pass) error {
		if reported--; reported >= 0 {
			return nil
		}
		return report(p)
	})
}

// divide cuts a range at the snapshots of the last program in it.
func divide(s *session.Session, r session.Range) (parts []*part) {
	var last *trace.Space
	for _, id := range s.Process().Spaces {
		if space := s.Trace.Space(id); space != nil && space.First <= r.To {
			last = space
		}
	}
	for to := r.To; ; {
		p := &part{Range: session.Range{From: r.From, To: to}}
		parts = slices.Insert(parts, 0, p)
		if last == nil {
			return parts
		}
		start, err := replay.StartFor(s.Trace, last.ID, max(to, 1)-1)
		if err != nil || start.After() <= max(r.From, last.First, s.First) {
			return parts
		}
		p.From, to = start.After()+1, start.After()
	}
}

func logParts(ctx context.Context, s *session.Session, o Options, statements []Statement, parts []*part, report func(*Pass) error) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Each worker takes the earliest part that is left, so the one that is being reported always has a worker.
	queue, begun := make(chan *part, len(parts)), make(chan *part, 4*runtime.NumCPU())
	for _, p := range parts {
		queue <- p
	}
	close(queue)
	var taking sync.Mutex
	take := func() *part {
		taking.Lock()
		defer taking.Unlock()
		p := <-queue
		if p == nil {
			return nil
		}
		p.passes = make(chan *Pass, waiting)
		select {
		case begun <- p:
			return p
		case <-ctx.Done():
			return nil
		}
	}
	for i := range min(len(parts), runtime.NumCPU()) {
		workers.Go(func() {
			own := s
			if i > 0 {
				var err error
				if own, err = s.Twin(); err != nil {
					return // The first worker will do its share.
				}
				defer own.Close()
			}
			for p := take(); p != nil; p = take() {
				p.log(ctx, own, o, statements, p == parts[0])
			}
		})
	}
	for range parts {
		var p *part
		select {
		case p = <-begun:
		case <-ctx.Done():
			return ctx.Err()
		}
		for pass := range p.passes {
			if err := report(pass); errors.Is(err, timeline.Done) {
				return nil
			} else if err != nil {
				return err
			}
		}
		for _, note := range p.notes {
			o.Notify(note)
		}
		if p.err != nil {
			return p.err
		}
	}
	return nil
}

func (p *part) log(ctx context.Context, s *session.Session, o Options, statements []Statement, first bool) {
	defer close(p.passes)
	notify := o.Notify
	o.Range, o.Notify = p.Range, func(message string) {
		// Remarks on the locations come before the replay, and are the same for every part.
		switch end := min(p.To, s.Trace.Last); {
		case s.Event() >= max(p.From, s.First+1):
			p.notes = append(p.notes, fmt.Sprintf("from event %d to %d, %s", max(p.From, s.First), end, message))
		case first:
			notify(message)
		}
	}
	p.err = LogAll(ctx, s, o, statements, func(pass *Pass) error {
		select {
		case p.passes <- pass:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}
