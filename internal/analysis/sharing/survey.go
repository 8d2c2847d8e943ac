// Package sharing finds out which instructions of a recorded program touch data that its threads share.
//
// It replays the trace with a breakpoint on each access to memory and each call, and samples by instruction: a path
// that runs once counts as much as a hot loop. The breakpoints exist only in that replay, so they cannot change a recording.
package sharing

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/insn"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Site is an instruction that touches memory outside its frame, or a call in the program's own code.
type Site struct {
	trace.Site
	Use insn.Use
	// Own is set outside the language's library.
	Own bool
	// Synchronises is set for a call that may lock, wait or wake.
	Call, Synchronises bool
	// Conflicts is set if another actor touched the same bytes, and one of the two wrote.
	Conflicts bool
	// Follows is set if an actor came here straight from a read that conflicts, whose value may be stale by then.
	Follows bool
	// Rivals lists some of the sites that it conflicts with. Related has those, and some like it that an actor came to just before or after it.
	Rivals, Related []*Site
	// Visits counts those that were seen, and Early those before there was a second actor. Hot says that some were not seen.
	Visits, Early int
	Hot           bool

	inst    insn.Inst
	program *source.Program
	spawns  bool // it starts a goroutine
	byActor map[Actor]int
	spent   int
}

// Actors counts those that were seen at the site.
func (s *Site) Actors() int { return len(s.byActor) }

// Actor is a thread, or in a Go program a goroutine.
type Actor struct {
	Space trace.SpaceID
	ID    uint64
}

// Visit is an actor's arrival at a site.
type Visit struct {
	Site *Site
	// From is its last site in the program's own code, which may be this one, or nil.
	From   *Site
	Actor  Actor
	Tid    trace.Tid
	Pid    trace.Tid
	After  trace.Seq // the last event before it
	Memory linux.Range
	// Last is set if the survey did not see the actor's next visits of the site.
	Last bool
}

// Name is that of the static variable that the visit touches, or else its address.
func (v *Visit) Name() string {
	symbol, ok := v.Site.program.SymbolAt(v.Memory.Start)
	if offset := uint64(v.Memory.Start) - symbol.Addr; ok && offset > 0 {
		return fmt.Sprintf("%s+%d", source.Demangle(symbol.Name), offset)
	} else if ok {
		return source.Demangle(symbol.Name)
	}
	return v.Memory.Start.String()
}

// Limits bound the visits that a survey stops for, at some tens of microseconds each. A site's first is always seen.
type Limits struct{ PerActor, PerSite, InAll int }

// Survey is what one trace shows.
type Survey struct {
	// Sites lists those that ran while there were several threads, in the order of their first visits.
	Sites  []*Site
	Visits []Visit
	Go     bool // some of the code is Go's

	library *source.Library
}

// Close ends the use of Site.Place.
func (s *Survey) Close() { s.library.Close() }

type surveyor struct {
	*Survey
	Limits
	trace   *trace.Trace
	machine *replay.Machine
	files   map[trace.FileID]*file
	spaces  map[trace.SpaceID]*traps
	latest  Actor
	from    map[Actor]*Site
	births  map[Actor]birth
}

// birth says which thread started another, and how many visits had been seen by then.
type birth struct {
	parent Actor
	visits int
}

// Take surveys a trace. If ctx ends or the replay fails, it returns the error along with what it has seen.
func Take(ctx context.Context, t *trace.Trace, limits Limits) (*Survey, error) {
	s := &surveyor{Survey: &Survey{library: source.NewLibrary(t)}, Limits: limits, trace: t,
		files: map[trace.FileID]*file{}, from: map[Actor]*Site{}, births: map[Actor]birth{}}
	done := make(chan error)
	go func() { done <- s.replayAll(ctx) }() // a replay keeps its goroutine's thread for good
	err := <-done
	s.findConflicts()
	return s.Survey, err
}

// threaded lists the spaces that have more than one thread, or share memory.
func threaded(t *trace.Trace) map[trace.SpaceID]bool {
	spaces := map[trace.SpaceID]bool{}
	for e, err := range t.All() {
		if err != nil { // replay reports it
			break
		}
		if s := t.Space(e.Space); s != nil && (len(s.Shares) > 0 || slices.ContainsFunc(e.Ops, func(op trace.Op) bool { return startsThread(&op) })) {
			spaces[s.ID] = true
			for _, other := range s.Shares {
				spaces[other] = true
			}
		}
	}
	return spaces
}

func startsThread(op *trace.Op) bool { return op.Kind == trace.OpSpawn && op.Tid != op.Pid }

func (s *surveyor) replayAll(ctx context.Context) error {
	wanted := threaded(s.trace)
	if len(wanted) == 0 {
		return nil
	}
	host, err := replay.NewHost(s.trace)
	if err != nil {
		return err
	}
	defer host.Close()
	for _, plan := range replay.Plans(s.trace) {
		for id := range plan {
			if !wanted[id] {
				continue
			}
			if err := s.replay(ctx, host, plan); err != nil {
				return err
			}
			break
		}
	}
	return nil
}

func (s *surveyor) replay(ctx context.Context, host *replay.Host, plan replay.Plan) error {
	m, err := host.Begin(replay.Start{Plan: plan, Snapshot: s.trace.Origin}, false)
	if err != nil {
		return err
	}
	defer m.Close()
	s.machine, s.spaces = m, map[trace.SpaceID]*traps{}
	for m.Next != nil && err == nil {
		ts := s.trapsOfNext()
		if err = s.runToPoint(ctx, ts); err == nil {
			err = s.apply(ts)
		}
	}
	return err
}

// trapsOfNext returns the traps of the next event's space. It has none until some thread can race with its own.
func (s *surveyor) trapsOfNext() *traps {
	space, t := s.machine.Current()
	if t == nil {
		return nil
	}
	shares := func(other *replay.Space) bool {
		return slices.Contains(other.Shares, space.ID) || slices.Contains(space.Shares, other.ID)
	}
	wanted := len(space.Threads) > 1
	for _, other := range s.machine.Spaces {
		wanted = wanted || shares(other)
	}
	if s.spaces[space.ID] == nil && wanted {
		ts := &traps{space: space, all: map[linux.Addr]*trap{}}
		ts.cover(s, s.machine.Mappings(space))
		for _, t := range space.Threads {
			ts.enterCallers(&t.Regs)
		}
		s.spaces[space.ID] = ts
	}
	return s.spaces[space.ID]
}

func (s *surveyor) runToPoint(ctx context.Context, ts *traps) error {
	const patience = 50 * time.Millisecond
	m, control := s.machine, &replay.Control{}
	for !m.Arrived && ctx.Err() == nil {
		if e := m.Next; ts != nil && e.Point != trace.Here {
			s.noteActor(ts, Actor{e.Space, uint64(e.Tid)}, !s.Go)
			if control.Planted == nil {
				control.Planted = ts.planted
				ts.restore()
			}
			if e.Moment != nil && e.Regs != nil { // its probe copies the code there
				ts.lift(linux.Span(e.Regs.PC(), patch.MaxLen+patch.JmpLen))
			}
		}
		control.Deadline = tracee.Now() + patience
		out, err := m.Run(control)
		if err != nil {
			return err
		}
		if out.Reason == probe.Hit && !m.Arrived {
			s.onTrap(ts)
		}
	}
	return ctx.Err()
}

// noteActor wakes the resting traps if another actor has begun to run.
func (s *surveyor) noteActor(ts *traps, a Actor, sure bool) {
	if sure && a != s.latest {
		s.latest = a
		ts.wake()
	}
}

// apply makes the next event happen, with no trap in the code that it changes or copies.
func (s *surveyor) apply(ts *traps) error {
	e, mapsCode := s.machine.Next, false
	for i := range e.Ops {
		switch op := &e.Ops[i]; {
		case startsThread(op):
			s.births[Actor{e.Space, uint64(op.Tid)}] = birth{Actor{e.Space, uint64(e.Tid)}, len(s.Visits)}
		case ts == nil:
		case op.Kind == trace.OpSpawn:
			ts.lift(linux.Range{End: linux.UserEnd})
		case op.Kind == trace.OpPatch, op.Kind == trace.OpWrite:
			ts.remove(linux.Span(op.Addr, uint64(max(len(op.Data), len(op.Old)))))
		case op.Kind == trace.OpMap, op.Kind == trace.OpUnmap, op.Kind == trace.OpProtect, op.Kind == trace.OpRemap:
			ts.remove(linux.Span(op.Addr, op.Len))
			mapsCode = mapsCode || op.Kind == trace.OpMap && op.Prot&unix.PROT_EXEC != 0
		}
	}
	if err := s.machine.Apply(); err != nil {
		return err
	}
	if mapsCode && s.machine.Spaces[e.Space] != nil {
		ts.cover(s, s.machine.Mappings(ts.space))
	}
	return nil
}

// onTrap handles a trap, before which the thread stands. That one is set again at the next, which spares a step over it.
func (s *surveyor) onTrap(ts *traps) {
	_, thread := s.machine.Current()
	t := ts.all[thread.Regs.PC()]
	if t.entry != nil {
		ts.enter(t.code, t.entry)
		t.entry = nil
	}
	actor := Actor{ts.space.ID, uint64(thread.Tid)}
	if t.site != nil && t.site.program.ModuleAt(t.site.inst.PC).IsGo() {
		actor.ID = source.Goroutine(ts.space, &thread.Regs)
	}
	s.noteActor(ts, actor, t.site != nil)
	ts.restore()
	ts.write(false, t)
	site := t.site
	if site == nil {
		delete(ts.all, t.at)
		return
	}
	if site.byActor == nil {
		site.byActor, s.Sites = map[Actor]int{}, append(s.Sites, site)
	}
	site.byActor[actor]++
	site.Visits++
	site.spent++
	s.noteVisit(site, actor, thread)
	switch {
	case site.spent >= s.PerSite || len(s.Visits) >= s.InAll:
		site.Hot = site.Hot || site.Visits > 1
		delete(ts.all, t.at)
	case site.byActor[actor] >= s.PerActor:
		site.Hot, ts.resting = true, append(ts.resting, t)
		site.spent += s.PerActor // so that a few busy actors do not stop here at each switch
	default:
		ts.lifted = append(ts.lifted, t)
		return
	}
	s.Visits[len(s.Visits)-1].Last = true
}

func (s *surveyor) noteVisit(site *Site, actor Actor, t *replay.Thread) {
	if site.Own {
		s.from[actor] = site
	}
	v := Visit{Site: site, From: s.from[actor], Actor: actor, Tid: t.Tid, Pid: t.Pid, After: s.machine.Completed()}
	if !site.Call {
		state := insn.State{Inst: site.inst, Regs: t.Regs}
		state.PC = t.Regs.PC()
		v.Memory = state.Operand(site.Use.Index).Span()
	}
	s.Visits = append(s.Visits, v)
}
