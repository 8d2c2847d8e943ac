package parallel

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// mostMappings bounds the program's mappings and ours together, well below the kernel's usual limit of 65,530.
const mostMappings = 24000

// A phase is a time during which a space's pages have keys.
type phase struct {
	*Coordinator
	space *proc.Space
	lanes [numLanes]lane
	// owners is ahead of the kernel by the moves in pending. They concern no lane that is
	// ahead, and are made before any thread next runs ahead. Until then the thread with the turn has the rights for both.
	owners  owners
	pending []extent
	flushes int
	thefts  thefts
	fights  map[linux.Addr]*fight // by page

	mappings    int  // that the program has, at most
	catchesSegv bool // the program has a handler for SIGSEGV
	ending      bool
	ledger      ledger

	// Of the moments at which threads were stopped while ahead: their cost, how many have followed each other closely, and when the last was.
	namingCost time.Duration
	named      int
	lastNamed  time.Duration
}

type injector = func(...agent.Call) (uint64, error)

// begin starts a phase, if the space allows one. t has the turn, and stands at a point.
func (c *Coordinator) begin(t *proc.Task) error {
	s := t.Space
	c.retries[s].putOff(tracee.Now(), false)
	if c.Unfit(s) {
		return nil
	}
	maps, err := t.Tid.Mappings()
	caught, ignored, statusErr := t.Handlers()
	if err := cmp.Or(err, statusErr); err != nil {
		return err
	}
	p := &phase{Coordinator: c, space: s, fights: map[linux.Addr]*fight{}, mappings: len(maps), catchesSegv: caught.Has(unix.SIGSEGV)}
	if ignored.Has(unix.SIGSEGV) || len(maps) > mostMappings/2 || !p.survey(maps) {
		return nil
	}
	if ok, err := allocateKeys(t); !ok {
		c.retries[s].at = tracee.Never
		return err
	}
	for i := range p.lanes {
		p.lanes[i] = lane{bulk: firstLane + owner(2*i), near: firstLane + owner(2*i+1)}
	}
	if diag.Lanes {
		diag.Printf("space %d: a phase begins", s.ID)
	}
	c.phases[s], p.ledger = p, newLedger(t.Process.Tgid)
	c.Stats.Phases++
	s.Domain.Hurry(true)
	s.Namer.Within = p.outsideLanesAhead
	for _, other := range s.Tasks { // a group stop must find nobody ahead
		other.PutsOffStop = true
	}
	if err := cmp.Or(s.Agent.SetKeyed(true), c.Prepare(t)); err != nil {
		return err
	}
	return p.flush(t, t.Inject)
}

// allocateKeys reports whether t's process has been given all the keys that a phase needs.
func allocateKeys(t *proc.Task) (bool, error) {
	if heeded, err := t.HeedsRights(); !heeded || err != nil {
		return false, err
	}
	last, err := t.Inject(slices.Repeat([]agent.Call{{Nr: unix.SYS_PKEY_ALLOC}}, int(lastKey))...)
	if agent.Refused(err) {
		return false, nil
	}
	return err == nil && last == uint64(lastKey), err // memory that can only be executed takes a key too
}

// survey gives their owners to the mappings that need special care, and reports whether a phase is possible.
func (p *phase) survey(maps []tracee.Mapping) bool {
	aliased := map[tracee.Inode]bool{} // a store to one page of these can show in another
	for _, m := range maps {
		if m.Shared && m.Prot&unix.PROT_WRITE != 0 {
			aliased[m.Inode] = true
		}
	}
	for i, m := range maps {
		switch isCode := m.Prot&unix.PROT_EXEC != 0; { // Keys do not govern the fetching of instructions.
		case aliased[m.Inode] && isCode:
			return false
		case aliased[m.Inode] || strings.HasPrefix(m.Name, "[v"):
			p.owners.set(m.Range, reserved)
		case isCode && m.Prot&unix.PROT_READ != 0 && !agent.Region.Contains(m.Start):
			p.move(m.Range, frozen)
		}
		// Once the stack is split, the kernel would apply its limit to the lowest part alone. So growing ends the phase.
		if m.Name == "[stack]" && i > 0 {
			p.move(linux.Range{Start: maps[i-1].End, End: m.Start + linux.PageSize}, barred)
		}
	}
	p.owners.set(agent.Region, reserved)
	return true
}

// move gives pages to another owner. No thread that is ahead may have the right to touch them.
func (p *phase) move(r linux.Range, to owner) {
	p.owners.set(r, to)
	p.pending = append(p.pending, extent{r, to})
	p.ending = p.ending || p.mappings+2*len(p.owners) > mostMappings
}

// flush has t make the pending moves, and then the other calls.
func (p *phase) flush(t *proc.Task, inject injector, others ...agent.Call) error {
	var calls []agent.Call
	for _, e := range p.pending {
		maps, err := t.Tid.MappingsOver(e.Range)
		if err != nil {
			return err
		}
		for _, m := range maps {
			r := m.Intersect(e.Range)
			calls = append(calls, agent.Call{Nr: unix.SYS_PKEY_MPROTECT, Args: linux.Args{uint64(r.Start), r.Len(), uint64(m.Prot), uint64(e.owner.key())}})
		}
	}
	if calls = append(calls, others...); len(calls) == 0 {
		p.pending = nil
		return nil
	}
	if err := t.SetRights(tracee.AllRights); err != nil {
		return err
	}
	p.flushes++
	p.ledger.charge(stopCost)
	_, err := inject(calls...)
	if agent.Refused(err) && len(others) == 0 { // as at a limit on mappings; end undoes those that were made
		p.ending = true
		return p.drain()
	}
	p.pending = nil
	return err
}

// end takes the keys away again. t has the turn.
func (p *phase) end(t *proc.Task, inject injector) error {
	if err := p.drain(); err != nil {
		return err
	}
	var keyed owners // all as one, so that neighbours are joined
	for _, e := range slices.Concat(slices.DeleteFunc(p.owners, func(e extent) bool { return e.owner.key() == 0 }), p.pending) {
		keyed.set(e.Range, barred)
	}
	p.pending = nil
	for _, e := range keyed {
		p.pending = append(p.pending, extent{e.Range, shared})
	}
	var frees []agent.Call
	for key := frozen; key <= lastKey; key++ {
		frees = append(frees, agent.Call{Nr: unix.SYS_PKEY_FREE, Args: linux.Args{uint64(key)}})
	}
	if diag.Lanes {
		diag.Printf("space %d: the phase ends, having gained %v", p.space.ID, p.ledger.total)
	}
	delete(p.phases, p.space)
	p.retries[p.space].putOff(tracee.Now(), p.ledger.total > 0)
	p.space.Domain.Hurry(false)
	p.space.Namer.Within = nil
	for _, l := range p.lanes {
		for _, waiter := range l.waiting {
			if err := p.Enqueue(waiter); !proc.Tolerable(err) {
				return err
			}
		}
	}
	clear(p.lanes[:])
	for _, other := range p.space.Tasks {
		other.PutsOffStop = false
		delete(p.threads, other)
		if other.Rights() != tracee.AllRights && other.State() != sched.JobStopped { // it may have been ahead
			if err := other.SetRights(tracee.AllRights); !proc.Tolerable(err) {
				return err
			}
		}
	}
	return cmp.Or(p.space.Agent.SetKeyed(false), p.flush(t, inject, frees...))
}

// atPoint decides how t, which has the turn, runs on from a point.
func (p *phase) atPoint(t *proc.Task, mayInject bool) error {
	th := p.thread(t)
	var err error
	if !th.knowsMask {
		th.mask, err = t.Blocked()
		if err != nil {
			return err
		}
		th.knowsMask = true
	}
	// A fault with SIGSEGV blocked costs the process its handler, which other threads may need at that instant.
	p.ending = p.ending || th.mask.Has(unix.SIGSEGV) && p.catchesSegv || p.Unfit(p.space) || p.mode == Auto && !p.ledger.pays()
	wanted, launch := th.wanted, th.launch
	th.wanted, th.launch, th.brief = nil, false, false
	switch {
	case p.ending && mayInject:
		return p.end(t, t.Inject)
	case p.ending:
		return p.drain()
	case launch && mayInject && t.Regs.Eflags&linux.FlagTrap == 0:
		th.waited = !p.enterLane(t)
		if th.waited {
			th.wanted, th.launch = wanted, true
			return nil
		}
		if wanted != nil {
			if launch, err = p.grant(t, *wanted); err != nil {
				return err
			}
		}
		if launch {
			err = p.flush(t, t.Inject)
			th.launch = !p.ending
			return err
		}
	}
	th.brief, th.briefFrom = th.computes && th.lane != nil && th.lane.task == t && mayInject, t.Regs.PC()
	return nil
}

func (p *phase) resume(t *proc.Task) (sched.State, error) {
	th := p.thread(t)
	if th.launch && th.waited {
		th.lane.waiting = append(th.lane.waiting, t)
		return sched.Postponed, nil
	}
	if th.launch {
		th.launch, th.began, th.flushes = false, tracee.Now(), p.flushes
		return sched.Ahead, t.SetRights(th.lane.aheadRights())
	}
	return sched.Running, t.SetRights(p.turnRights(th))
}

// turnRights are those of a thread that has the turn. They can only grow until its next point, since nobody can set off meanwhile.
func (p *phase) turnRights(th *thread) tracee.Rights {
	rights := tracee.AllRights.Deny(barred.key())
	for t := range p.ahead {
		l := p.threads[t].lane
		rights = rights.Deny(l.bulk.key()).Deny(l.near.key()).DenyWrites(frozen.key())
	}
	if th.brief {
		rights = rights.Deny(th.lane.bulk.key())
	}
	return rights
}

// outsideLanesAhead cuts ranges down to the memory whose contents are those of replay, for the thread that has the turn.
func (p *phase) outsideLanesAhead(ranges []linux.Range) []linux.Range {
	return p.keep(ranges, func(o owner) bool {
		l := p.laneOf(o)
		return l == nil || !l.isAhead()
	})
}

// visibleTo returns the like for t, which may be ahead.
func (p *phase) visibleTo(t *proc.Task) func([]linux.Range) []linux.Range {
	if t.State() != sched.Ahead {
		return p.outsideLanesAhead
	}
	return func(ranges []linux.Range) []linux.Range { return p.keep(ranges, p.threads[t].lane.owns) }
}

func (p *phase) keep(ranges []linux.Range, wanted func(owner) bool) (kept []linux.Range) {
	for _, r := range ranges {
		for r.Start < r.End {
			e := p.owners.at(r.Start)
			if wanted(e.owner) {
				kept = append(kept, e.Intersect(r))
			}
			r.Start = e.End
		}
	}
	return kept
}
