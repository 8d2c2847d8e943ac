package timeline

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

// sweepPeriod bounds what a sweep repeats when the seek of a moment has to start over.
const sweepPeriod = 2 * time.Second

// Done, returned by a sweep's callback, ends the sweep with no error.
var Done = errors.New("the sweep is done") //nolint:revive,staticcheck // a signal, like fs.SkipAll

// Sweep says what to report of one pass forwards. Its callbacks may inspect the
// timeline but not move it. They may replace Sites and Stores, which an exec empties, and change a site's condition.
type Sweep struct {
	Sites  []*Site
	Stores []*Store // at most MaxStores
	// Loaded is called at the start, and after each event that maps code or unmaps what Code reports.
	Loaded func() error
	Code   func(linux.Range) bool
}

// Site is an instruction whose visits a sweep reports.
type Site struct {
	Breakpoint
	Visited func(*replay.Thread, Position) error

	probe  *probe.Probe
	tested []byte   // is the condition that the probe has
	from   Position // where the probe's count was 0
	repeat uint64   // counts a visit that is made again, and has been reported already
}

func (site *Site) changed() bool { return !bytes.Equal(site.tested, site.Condition) }

// sweep is a Sweep in progress.
type sweep struct {
	*Sweep
	*walk
	sites   []*Site // those in place
	watched []*Store
	calls   uint32   // how many bytes of the event's calls have been looked at
	latest  Position // of the last report or event
}

// Sweep replays from just after event from, up to and including event to, or to the process's end.
func (tl *Timeline) Sweep(what *Sweep, from, to trace.Seq) error {
	s := &sweep{Sweep: what}
	for {
		err := s.start(tl, Position{Event: from})
		if err == nil {
			err = s.Loaded()
		}
		for err == nil {
			if err = s.run(to); !errors.Is(err, replay.ErrRewind) {
				break
			}
			if err = tl.restoreCheckpoint(); err == nil {
				err = s.start(tl, s.latest)
			}
		}
		if errors.Is(err, Done) {
			return nil
		}
		if err != nil || !s.ending() || s.end(false).Reason != Execed {
			return err
		}
		from = tl.host.Trace.Space(tl.process.Spaces[tl.program+1]).First
		if from > to {
			return nil
		}
		s.Sites, s.Stores = nil, nil
	}
}

// start goes to a position, from which everything then counts.
func (s *sweep) start(tl *Timeline, p Position) error {
	stop, err := tl.SeekPosition(p)
	if err != nil || stop.Reason == Diverged {
		return errors.Join(err, stop.Err)
	}
	s.walk, s.sites, s.watched = tl.newWalk(tl.now, tl.clock, nil), nil, nil
	s.latest, s.calls = p, tl.now.Consumed
	if p.Count == 0 {
		s.latest = tl.after(tl.now, tl.Event(), 0)
	}
	s.place()
	for _, site := range s.sites {
		if p.Count > 0 && site.Addr == p.Visit {
			site.repeat = 1
		}
	}
	return nil
}

// place brings the probes and the watches up to date. New ones count from the latest position.
func (s *sweep) place() {
	if !slices.Equal(s.sites, s.Sites) || slices.ContainsFunc(s.Sites, (*Site).changed) {
		s.probes = nil
		for _, site := range s.Sites {
			if known := slices.Contains(s.sites, site); !known || site.changed() {
				p := probesFor(s.Space(), site.Breakpoint)[0]
				p.Skip, p.Seen = probe.Forever, func() (bool, error) { return s.seen(site) }
				if known {
					p.Passes = site.probe.Passes
				} else {
					site.from, site.repeat = s.latest, 0
				}
				site.probe, site.tested = p, site.Condition
			}
			s.probes = append(s.probes, site.probe)
		}
		s.sites = slices.Clone(s.Sites)
	}
	if !slices.Equal(s.watched, s.Stores) {
		var ranges []linux.Range
		for _, st := range s.Stores {
			ranges = append(ranges, st.Range)
			if !slices.Contains(s.watched, st) {
				st.value, st.from, st.count = s.Space().Peek(st.Start, int(st.Len())), s.latest, 0
			}
		}
		s.watched, s.stores = slices.Clone(s.Stores), watchStores(ranges...)
	}
}

func (s *sweep) seen(site *Site) (stop bool, err error) {
	if site.repeat == site.probe.Passes || !slices.Contains(s.Sites, site) {
		return false, nil
	}
	_, t := s.m.Current()
	s.latest = site.from.then(Leg{Visit: site.Addr, Count: site.probe.Passes})
	if err := site.Visited(t, s.latest); err != nil {
		return false, err
	}
	// The run must end only to put a new site or store in place. The visit is then made again.
	stop = slices.ContainsFunc(s.Stores, func(st *Store) bool { return !slices.Contains(s.watched, st) }) ||
		slices.ContainsFunc(s.Sites, func(other *Site) bool { return !slices.Contains(s.sites, other) || other.changed() })
	if stop {
		site.repeat = site.probe.Passes
		site.probe.Passes--
	}
	return stop, nil
}

func (s *sweep) run(to trace.Seq) error {
	defer func() { s.Timeline.clock, s.stepsPast = s.clock, -1 }()
	for !s.ending() && s.Event() < to {
		s.place()
		if len(s.Stores) > MaxStores {
			return fmt.Errorf("cannot watch more than %d ranges at once", MaxStores)
		}
		e, applying := s.m.Next, s.m.Arrived
		s.goal = nil
		if e.Seq > to {
			s.goal = &goal{place: place{e.Seq, replay.CallsEnd(e, to)}}
			if !placeOf(s.m).before(s.goal.place) {
				return Done
			}
		}
		if err := s.checkpoint(max(sweepPeriod, s.chain.period())); err != nil {
			return err
		}
		mv, err := s.next(false)
		if err == nil && applying {
			err = s.applied(e)
		} else if err == nil {
			err = s.afterRun(e, mv.fired)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// applied starts the counts anew after an event, and reports what that did.
func (s *sweep) applied(e *trace.Event) error {
	s.latest, s.calls = s.after(s.m, e.Seq, 0), 0
	for _, site := range s.sites {
		site.from, site.probe.Passes, site.repeat = s.latest, 0, 0
	}
	for _, st := range s.watched {
		st.from, st.count = s.latest, 0
	}
	if s.Space() == nil {
		return Done
	}
	if err := s.afterEvent(e); err != nil || e.Space != s.process.Spaces[s.program] || !slices.ContainsFunc(e.Ops, s.changesCode) {
		return err
	}
	return s.Loaded()
}

func (s *sweep) changesCode(op trace.Op) bool {
	switch op.Kind {
	case trace.OpMap, trace.OpUnmap, trace.OpProtect:
		return op.Kind == trace.OpMap && op.File != "" && op.Prot&unix.PROT_EXEC != 0 || s.Code(linux.Span(op.Addr, op.Len))
	}
	return false
}
