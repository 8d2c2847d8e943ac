package parallel

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// This file decides who gets a page. Any choice is exact, so all of it is a matter of speed.

const (
	// A page that changes hands mostFights times, each within fightGap of the last, stays shared.
	mostFights, fightGap = 3, 50 * time.Millisecond
	// Pages that nobody has are given out firstGrant at a time.
	firstGrant = 64 << 10
	// Pages this near to the stack pointer count as the stack.
	stackReach = 32 << 10
)

// An access is one that a protection key has denied.
type access struct {
	addr  linux.Addr
	key   owner
	write bool   // as far as its instruction shows
	code  []byte // at the instruction
}

// fight is the recent history of a page that has been taken from its owner.
type fight struct {
	count   int
	written bool
	last    time.Duration
}

// grant lets t, which has the turn and a lane, make an access while it is ahead, and reports whether that was possible and wise.
func (p *phase) grant(t *proc.Task, a access) (bool, error) {
	th, page := p.threads[t], a.addr.PageDown()
	held := p.owners.at(page)
	switch {
	case th.lane.owns(held.owner) || held.owner == frozen && a.key != frozen: // that has changed while it waited
		return true, nil
	case held.owner == contended && th.habit.restless():
		delete(p.fights, page)
	case held.owner == contended || held.owner == reserved || held.owner == barred:
		return th.refuse(), nil
	}
	maps, err := t.Tid.MappingsOver(linux.Span(page, 1))
	if len(maps) == 0 {
		return false, err
	}
	m, to := maps[0], th.lane.bulk
	room := m.Range
	switch sp := linux.Addr(t.Regs.Rsp).PageDown(); {
	case m.Prot&unix.PROT_READ == 0 || !isData(m) && held.owner == frozen:
		return th.refuse(), nil
	case !isData(m):
		p.move(room.Intersect(held.Range), frozen)
		return true, nil
	case page+stackReach > sp && page < sp+stackReach:
		room, to = room.Intersect(linux.Range{Start: sp - stackReach, End: sp + stackReach}), th.lane.near
	}
	// If a mapping is split before any of it is written, each part gets an anon_vma of its own. The kernel then never joins them, which mremap needs.
	if held.owner.key() == 0 && (m.Inode.Ino == 0 || a.write) {
		p.space.Mem.Store(page, p.space.Mem.Peek(page, 1))
	}
	to, err = p.take(t, a, room, to)
	return to != contended, err
}

// refuse notes that th needs the turn. If it keeps doing so, it may as well keep that.
func (th *thread) refuse() bool {
	th.computes = !th.habit.restless()
	return false
}

func isData(m tracee.Mapping) bool { return m.Prot&(unix.PROT_WRITE|unix.PROT_EXEC) == unix.PROT_WRITE }

// take moves the page of an access, and perhaps more of room, from its owner. It returns the new one, which is to unless there is a fight.
func (p *phase) take(t *proc.Task, a access, room linux.Range, to owner) (owner, error) {
	page := a.addr.PageDown()
	from, least := p.owners.at(page).owner, linux.Addr(firstGrant)
	if from.key() != 0 {
		if err := p.release(from); err != nil {
			return from, err
		}
		to, least = p.referee(a, from, to), p.thefts.size(t, page)
	}
	r := linux.Span(page, linux.PageSize)
	if to != contended {
		r = p.owners.around(page, p.thread(t).streams.next(page, least, from.key() != 0 || !p.needsPoints()).Intersect(room), from, to, shared)
	}
	if diag.Lanes {
		diag.Printf("thread %d at %v touches %v: %v goes from %d to %d", t.Tid, t.Regs.PC(), a.addr, r, from, to)
	}
	if from.key() != 0 {
		p.thefts.note(t, r)
	}
	p.move(r, to)
	return to, nil
}

// release ends the runs ahead that may have touched an owner's pages.
func (p *phase) release(o owner) error {
	if o == frozen {
		return p.drain()
	}
	if l := p.laneOf(o); l != nil && l.isAhead() {
		return p.commit(l.task, p.patience())
	}
	return nil
}

// referee chooses the next owner of a page that is being taken from one for another.
func (p *phase) referee(a access, from, to owner) owner {
	page, now := a.addr.PageDown(), tracee.Now()
	f := p.fights[page]
	if f == nil || now > f.last+fightGap {
		if len(p.fights) > mostMappings {
			clear(p.fights)
		}
		f = &fight{}
		p.fights[page] = f
	}
	f.count, f.written, f.last = f.count+1, f.written || a.write, now
	p.Stats.noteFight(p.space, a.addr)
	switch {
	case !f.written && from != frozen && (to != shared || f.count > 1):
		return frozen
	case f.count >= mostFights:
		return contended
	}
	return to
}
