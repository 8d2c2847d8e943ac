// Package uring records io_uring.
//
// The ring is the kernel's, and the program makes its own calls on it. But where the program maps the ring it gets
// plain shared memory, its views, which change only by recorded effects. Before each call, what the program has written
// there goes to the kernel's ring; after each, what the kernel has written comes back. Both keep the same
// indexes, so waits, overflow, polling and eventfds behave as they do natively, and the views merely lag.
//
// In the process that has set a ring up, its owner, the agent does the same for the common requests (agent/c/ring.c),
// from state that the two share. A fork shares the views, and with them the owner's domain. All its requests stop.
package uring

import (
	"encoding/binary"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var le = binary.LittleEndian

// Proxy stands between the program and its rings.
type Proxy struct {
	common *async.Common
	rings  map[*proc.Space][]*ring
	// indexes holds the rings that each thread has registered.
	indexes map[*proc.Task]map[uint32]*ring
}

// New returns the state of a recording that has no ring yet.
func New(common *async.Common) *Proxy {
	p := &Proxy{common: common, rings: map[*proc.Space][]*ring{}, indexes: map[*proc.Task]map[uint32]*ring{}}
	common.FallsShort[linux.RoleRingEnter] = p.fallsShort
	return p
}

// Roles handles the calls of io_uring. It also takes over the calls that may change a view, and passes them on to usual.
func (p *Proxy) Roles(usual proc.Roles) proc.Roles {
	roles := proc.Roles{
		linux.RoleRingSetup:    p.prepareSetup,
		linux.RoleRingEnter:    p.prepareEnter,
		linux.RoleRingRegister: p.prepareRegister,
	}
	for _, role := range []linux.Role{linux.RoleMmap, linux.RoleMunmap, linux.RoleMremap, linux.RoleMprotect} {
		roles[role] = func(t *proc.Task, c *proc.Call) error { return p.prepareMapping(t, c, usual[role]) }
	}
	return roles
}

// Fork is told of s, a new fork of parent, whose thread is child.
func (p *Proxy) Fork(s, parent *proc.Space, child tracee.Tid) {
	if len(p.rings[parent]) == 0 {
		return
	}
	_ = s.Agent.SetRings(0) // it lacks our memory; a death shows up as a stop
	maps, _ := child.Mappings()
	isWithheld := func(view linux.Range) bool { // by MADV_DONTFORK
		return !slices.ContainsFunc(maps, func(m tracee.Mapping) bool { return m.Overlaps(view) })
	}
	for _, from := range p.rings[parent] {
		if from.isMapped() && !slices.ContainsFunc(from.views[:], isWithheld) {
			r := &ring{core: from.core, space: s, fd: from.fd}
			r.setViews(from.views)
			p.add(r)
		}
	}
}

func (p *Proxy) add(r *ring) {
	r.holders++
	p.rings[r.space] = append(p.rings[r.space], r)
	p.common.Follow(r.space, r)
}

// Forget drops a space that has ended.
func (p *Proxy) Forget(s *proc.Space) {
	for _, r := range p.rings[s] {
		r.drop()
	}
	delete(p.rings, s)
}

// Leave drops a task that is leaving its space.
func (p *Proxy) Leave(t *proc.Task) {
	for index := range p.indexes[t] {
		p.unregister(t, index)
	}
	delete(p.indexes, t)
}
