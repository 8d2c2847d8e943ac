package parallel

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// noteDenial undoes the kernel's side effects of a fault that a key has caused, and describes the access.
// A thread on its way into the agent is sent to its own instruction instead, and then there is none.
func (p *phase) noteDenial(t *proc.Task, info *tracee.Siginfo, key uint) (*access, error) {
	p.Stats.Faults++
	p.ledger.charge(stopCost)
	if err := p.restoreMask(t); err != nil {
		return nil, err
	}
	code := t.Space.Mem.Peek(t.Regs.PC(), 2*patch.MaxLen)
	if site, ok := agent.SiteOfStub(code); ok {
		t.Regs.Rip, t.Regs.OrigRax = uint64(site), tracee.Ran
		return nil, t.StoreRegs()
	}
	a := &access{info.Addr(), owner(key), owner(key) == frozen || patch.In(linux.AMD64).TouchesShared(code, true), code}
	p.ending = p.ending || a.key == barred
	return a, nil
}

// restoreMask blocks SIGSEGV again, if a fault of ours has unblocked it.
func (p *phase) restoreMask(t *proc.Task) error {
	if !p.thread(t).mask.Has(unix.SIGSEGV) {
		return nil
	}
	return t.Reblock(unix.SIGSEGV)
}

// OnFault handles a fault of the thread that has the turn, if a key has caused it. The
// thread then goes on, after the event if there is one. Any other fault needs all of memory.
func (c *Coordinator) OnFault(t *proc.Task, info *tracee.Siginfo) (e *trace.Event, ours bool, err error) {
	p := c.phases[t.Space]
	key, denied := info.Key()
	if p == nil || !denied {
		return nil, false, c.Quiet(t)
	}
	a, err := p.noteDenial(t, info, key)
	switch th := p.thread(t); {
	case a == nil:
	case a.key == barred:
		if err = p.end(t, t.Inject); err == nil {
			t.Regs.OrigRax = tracee.Ran
			err = t.StoreRegs()
		}
	case !th.brief || a.key != th.lane.bulk:
		err = p.share(t, *a)
	case t.Regs.PC() == th.briefFrom || p.space.Namer.IsOurs(t.Regs.PC()): // the instruction may need both
		th.brief = false
	default:
		th.launch, th.habit.left = true, a.addr.PageDown()
		e, err = p.accessEvent(t, *a)
	}
	return e, true, err
}

// share lets the thread that has the turn make an access.
func (p *phase) share(t *proc.Task, a access) error {
	maps, err := t.Tid.MappingsOver(linux.Span(a.addr, 1))
	if len(maps) == 0 || !isData(maps[0]) {
		if err != nil {
			return err
		}
		return p.release(a.key)
	}
	_, err = p.take(t, a, maps[0].Range, shared)
	return err
}

// accessEvent describes the point at which t has been denied an access. It has had no such right since its
// last point, so no earlier visit of the instruction can have had the same registers: that would have faulted too.
func (p *phase) accessEvent(t *proc.Task, a access) (e *trace.Event, err error) {
	t.Regs.Eflags &^= linux.FlagResume
	if m, err := p.space.Namer.NameAccess(t.Thread, t.Regs.PC(), a.code); m != nil || err != nil {
		e = p.Journal.Begin(trace.KindPause, trace.AtMoment)
		e.Regs, e.Moment = &t.Regs, m
		return e, err
	}
	// No probe can find the middle of an instruction, or lie in our own code. So replay protects the page, and faults too.
	page := linux.Span(a.addr.PageDown(), linux.PageSize)
	maps, err := t.Tid.MappingsOver(page)
	if err != nil {
		return nil, err
	}
	var undo []trace.Op
	for _, m := range maps { // there is none if it faults as it is
		var allowed uint32
		if a.key == frozen {
			allowed = m.Prot &^ unix.PROT_WRITE
		}
		p.Journal.Change(p.space, proc.RangeOp(trace.OpProtect, page, allowed))
		undo = append(undo, proc.RangeOp(trace.OpProtect, page, m.Prot))
	}
	e = p.Journal.Begin(trace.KindPause, trace.AtAccess)
	e.Regs, e.After, e.Ops = &t.Regs, &t.Regs, undo
	return e, p.captureProgress(t, a, e)
}

// captureProgress adds to e what t's instruction has done so far. In replay it may have come a little further, or less far.
func (p *phase) captureProgress(t *proc.Task, a access, e *trace.Event) (err error) {
	if inst, _ := patch.Decode(a.code); inst.Kind != patch.Rep {
		e.Xstate, err = t.ReplayableXstate()
		return err
	}
	to := linux.Addr(t.Regs.Rdi)
	around := linux.Range{Start: max(to, linux.PageSize) - linux.PageSize, End: to + linux.PageSize} // strings are moved in blocks
	maps, err := t.Tid.MappingsOver(around)
	for _, m := range maps {
		if m.Prot == unix.PROT_READ|unix.PROT_WRITE && !m.Overlaps(agent.Region) {
			for _, r := range p.visibleTo(t)([]linux.Range{m.Intersect(around)}) {
				e.Ops = p.space.Capture(e.Ops, r.Start, r.Len())
			}
		}
	}
	return err
}

// onDenial handles such a fault of a thread that is ahead. Unless it must stop, it may get the page and go on.
func (p *phase) onDenial(t *proc.Task, a access, mustStop bool) error {
	th, d := p.threads[t], p.space.Domain
	if owner := p.owners.at(a.addr).owner; owner == contended || owner == reserved {
		p.noteRun(t)
	} else if !mustStop && !p.ending && !t.HasPendingSignal() && d.Idle() && (p.mode == On || p.ledger.pays()) {
		t.Move(sched.Stopped)
		granted, err := p.grant(t, a)
		if err == nil && granted {
			err = p.flush(t, t.Inject)
		}
		if err != nil {
			return err
		}
		t.Move(sched.Ahead)
		if granted && !p.ending {
			return p.goOn(t)
		}
	}
	e, err := p.accessEvent(t, a)
	if err != nil {
		return err
	}
	th.launch, th.wanted = true, &a
	return p.RecordPoint(t, e)
}

// goOn resumes a thread that has made calls of ours in the midst of a run ahead.
func (p *phase) goOn(t *proc.Task) error {
	t.Regs.OrigRax, p.threads[t].flushes = tracee.Ran, p.flushes
	if err := t.StoreRegs(); err != nil {
		return err
	}
	if err := t.SetRights(p.threads[t].lane.aheadRights()); err != nil {
		return err
	}
	if err := t.Continue(0); err != nil {
		return err
	}
	return p.space.Domain.Schedule()
}
