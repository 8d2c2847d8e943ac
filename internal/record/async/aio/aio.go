// Package aio records Linux AIO. The kernel gets a copy of each request, whose outputs are in the mirror,
// and the program gets those when it collects the request's event.
//
// A context's id is the address of a ring that the kernel writes. The program is given a stand-in, which changes only
// at points. That says that its format is unknown, so most libraries collect events by calls; QEMU reads it regardless.
package aio

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
)

var le = binary.LittleEndian

// Contexts holds the AIO contexts of each space, by the ids that the program knows. A fork inherits none.
type Contexts struct {
	common *async.Common
	spaces map[*proc.Space]map[linux.Addr]*context
	ticket uint64 // of the last request
}

// New returns the state of a recording that has no context yet.
func New(common *async.Common) *Contexts {
	common.FallsShort[linux.RoleAIOEvents] = func(_ *proc.Task, c *proc.Call, done uint64) bool { return done > 0 && done < c.Args[1] }
	return &Contexts{common: common, spaces: map[*proc.Space]map[linux.Addr]*context{}}
}

// Roles handles the calls of AIO.
func (all *Contexts) Roles() proc.Roles {
	return proc.Roles{
		linux.RoleAIOSetup:   all.prepareSetup,
		linux.RoleAIODestroy: all.inContext(all.prepareDestroy),
		linux.RoleAIOSubmit:  all.inContext(all.prepareSubmit),
		linux.RoleAIOCancel:  all.inContext((*context).prepareCancel),
		linux.RoleAIOEvents:  all.inContext((*context).prepareEvents),
	}
}

// Forget drops a space that has ended.
func (all *Contexts) Forget(s *proc.Space) { delete(all.spaces, s) }

// Leave drops a task that is leaving its space.
func (all *Contexts) Leave(t *proc.Task) {
	for _, ctx := range all.spaces[t.Space] {
		delete(ctx.collectors, t)
	}
}

// inContext makes the role of a call whose first argument is a context.
func (all *Contexts) inContext(prepare func(*context, *proc.Task, *proc.Call) error) proc.Role {
	return func(t *proc.Task, c *proc.Call) error {
		ctx := all.spaces[t.Space][linux.Addr(c.Args[0])]
		switch {
		case all.common.Absent:
			return proc.Refuse(unix.ENOSYS)
		case ctx == nil:
			return proc.Refuse(unix.EINVAL)
		}
		err := prepare(ctx, t, c)
		if agent.Refused(err) { // there is no room for the mirror
			return proc.Refuse(unix.EAGAIN)
		} else if err == nil {
			t.Regs.Rdi = uint64(ctx.ring.Start)
		}
		return err
	}
}

func (all *Contexts) prepareSetup(t *proc.Task, c *proc.Call) error {
	s := t.Space
	switch old, ok := s.Mem.Word(linux.Addr(c.Args[1])); {
	case all.common.Absent:
		return proc.Refuse(unix.ENOSYS)
	case !ok || s.Mem.Store(linux.Addr(c.Args[1]), le.AppendUint64(nil, old)) < 8:
		return proc.Refuse(unix.EFAULT)
	case old != 0:
		return proc.Refuse(unix.EINVAL)
	}
	// The kernel may put its ring where the agent has unmapped something, which must be in the trace by then.
	if err := all.common.Journal.Arrive(t); err != nil {
		return err
	}
	ctx, header, err := all.newContext(t, c.Args[0])
	if err != nil {
		return answer(err)
	}
	id, err := all.remap(t, c, unix.SYS_MMAP, linux.Args{0, ctx.ring.Len(), unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS, ^uint64(0)})
	if err != nil {
		s.Scratch.Drop(ctx.ring)
		_, _ = t.InjectAtEntry(agent.Call{Nr: unix.SYS_IO_DESTROY, Args: linux.Args{uint64(ctx.ring.Start)}}) // err says more
		return answer(err)
	}
	if all.spaces[s] == nil {
		all.spaces[s] = map[linux.Addr]*context{}
	}
	ctx.view = linux.Addr(id)
	all.spaces[s][ctx.view] = ctx
	all.common.Follow(s, ctx)
	le.PutUint32(header[ringMagic:], 0)
	le.PutUint32(header[ringIncompatible:], 1)
	_ = t.AnswerWith(c, 0, id, header)
	return t.AnswerWith(c, 0, c.Args[1], le.AppendUint64(nil, id))
}

// newContext has t make a context, and returns the header of its ring too.
func (all *Contexts) newContext(t *proc.Task, events uint64) (*context, []byte, error) {
	mem, header := t.Space.Mem, make([]byte, ringEvents)
	if err := mem.Write(agent.Strings, make([]byte, 8)); err != nil {
		return nil, nil, err
	}
	if _, err := t.InjectAtEntry(agent.Call{Nr: unix.SYS_IO_SETUP, Args: linux.Args{events, uint64(agent.Strings)}}); err != nil {
		return nil, nil, err
	}
	id, _ := mem.Word(agent.Strings)
	if err := mem.Read(linux.Addr(id), header); err != nil {
		return nil, nil, err
	}
	ctx := &context{common: all.common, space: t.Space, entries: le.Uint32(header[ringEntries:]),
		requests: map[uint64]*request{}, collectors: map[*proc.Task]bool{}}
	ctx.ring = linux.Range{Start: linux.Addr(id), End: linux.Addr(id + ringEvents + uint64(ctx.entries)*linux.AIOEventSize).PageUp()}
	return ctx, header, t.Space.Scratch.Keep(t, ctx.ring)
}

// answer gives the program the error of a call that we made in its place.
func answer(err error) error {
	if refusal, ok := errors.AsType[*agent.CallError](err); ok {
		return proc.Refuse(refusal.Errno)
	}
	return err
}

// remap changes t's mappings by a call of ours, whose effects become those of c.
func (all *Contexts) remap(t *proc.Task, c *proc.Call, nr uint64, args linux.Args) (uint64, error) {
	ours := &proc.Call{Row: linux.Lookup(nr, args)}
	ours.Nr, ours.Args = uint32(nr), args
	if err := all.common.Mappings.Roles()[ours.Row.Role](t, ours); err != nil {
		return 0, err
	}
	result, err := t.InjectAtEntry(agent.Call{Nr: nr, Args: args})
	if err == nil {
		ours.Result = int64(result)
		c.Then(ours.RunEffects)
	}
	return result, err
}

// prepareDestroy relies on the call keeping the turn, since the kernel unmaps its ring at some time during it.
func (all *Contexts) prepareDestroy(ctx *context, t *proc.Task, c *proc.Call) error {
	if _, err := all.remap(t, c, unix.SYS_MUNMAP, linux.Args{c.Args[0], ctx.ring.Len()}); err != nil {
		return err
	}
	delete(all.spaces[t.Space], ctx.view)
	all.common.Unfollow(t.Space, ctx)
	ctx.view = 0
	t.Space.Scratch.Drop(ctx.ring)
	return nil
}

// prepareCancel gives the kernel its copy of the request, which it knows by that address.
func (ctx *context) prepareCancel(t *proc.Task, c *proc.Call) error {
	for _, q := range ctx.requests {
		if q.user == linux.Addr(c.Args[1]) {
			t.Regs.Rsi = uint64(q.live)
		}
	}
	return nil
}
