package uring

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// viewOffsets are those at which a ring is mapped: IORING_OFF_SQ_RING, IORING_OFF_CQ_RING and IORING_OFF_SQES.
var viewOffsets = [agent.NumViews]uint64{0, 0x8000000, 0x10000000}

// views are where a space has those.
type views = [agent.NumViews]linux.Range

func (r *ring) isMapped() bool { return !slices.Contains(r.views[:], linux.Range{}) }

// setViews changes the views of a space. Our mapping of the kernel's ring keeps that alive, so it ends with the last of them.
func (r *ring) setViews(now views) {
	if r.views != (views{}) {
		r.viewers--
	}
	if now != (views{}) {
		r.viewers++
	}
	r.views = now
	if r.space == r.owner {
		r.Views, r.Mapped, r.KnowsWritable = now, r.isMapped(), false
	}
	if r.viewers == 0 {
		r.kernel.close()
		r.requests.close()
	}
}

// viewSize is how much of a view is used.
func (r *core) viewSize(view int) uint64 {
	switch view {
	case agent.SQView:
		if r.SQArray == 0 {
			return uint64(r.Completions)
		}
		return uint64(r.SQArray + 4*r.SQEntries)
	case agent.CQView:
		return uint64(r.Completions + r.CQEntries*r.CompletionSize)
	}
	return uint64(r.SQEntries * r.RequestSize)
}

// prepareMapping sees to a call that changes mappings, and may make or end a view.
func (p *Proxy) prepareMapping(t *proc.Task, c *proc.Call, usual proc.Role) error {
	var r *ring
	if c.Nr == unix.SYS_MMAP && c.Args[3]&unix.MAP_ANONYMOUS == 0 {
		r = p.find(t, c.Args[4], false)
		if r == nil && c.Args[3]&unix.MAP_SHARED != 0 && isRing(t, c.Args[4]) {
			return p.refuseForeign(t)
		}
		p.noteMappedFile(t, int32(c.Args[4]))
	}
	given := c.Args
	if r != nil {
		c.Args[3], c.Args[4], c.Args[5] = unix.MAP_SHARED|unix.MAP_ANONYMOUS, ^uint64(0), 0
	}
	live, err := c.Args, usual(t, c)
	c.Args = given
	if err == nil && c.Nr == unix.SYS_MMAP && c.Args[3]&unix.MAP_ANONYMOUS == 0 {
		err = p.common.PrepareMapping(t, c, int32(c.Args[4]))
	}
	if err != nil || len(p.rings[t.Space]) == 0 {
		return err
	}
	c.Then(func(e *trace.Event) error {
		for _, r := range p.rings[t.Space] {
			r.noteChanges(e.Ops)
		}
		return nil
	})
	if r != nil {
		if err := r.prepareView(t, c); err != nil {
			return err
		}
		t.Regs.SetArgs(live)
	}
	c.Then(func(*trace.Event) (err error) {
		for _, r := range p.rings[t.Space] {
			if r.space == r.owner && r.views == (views{}) {
				err = cmp.Or(err, r.unmapKernel(t, t.Inject))
			}
		}
		return err
	})
	return nil
}

// prepareView sees to an mmap of the ring, which is about to make ordinary memory instead.
func (r *ring) prepareView(t *proc.Task, c *proc.Call) error {
	view, size := slices.Index(viewOffsets[:], c.Args[5]), uint64(linux.Addr(c.Args[1]).PageUp())
	if view < 0 || c.Args[3]&(unix.MAP_FIXED|unix.MAP_FIXED_NOREPLACE) != 0 || size < r.viewSize(view) {
		return proc.Refuse(unix.EINVAL)
	}
	if r.views[view].Len() > 0 && view != r.borrowed || r.holders > 1 || r.space != r.owner {
		r.common.Warn("the program mapped an io_uring twice, which cannot be recorded; it got EINVAL")
		return proc.Refuse(unix.EINVAL)
	}
	if err := r.mapKernel(t, c.Args[4]); tracee.Gone(err) {
		return err
	} else if err != nil {
		return proc.Refuse(unix.ENOMEM)
	}
	c.OnSuccess(func(e *trace.Event) error {
		at, now := linux.Span(linux.Addr(c.Result), size), r.views
		now[view], r.Careful = at, r.Careful || c.Args[2]&unix.PROT_WRITE == 0
		if view != agent.RequestsView {
			// Each of the two shows the whole ring, and most programs map only one.
			r.borrowed = agent.NumViews
			if other := agent.SQView + agent.CQView - view; now[other].Len() == 0 && size >= r.viewSize(other) {
				now[other], r.borrowed = at, other
			}
			header := slices.Clone(r.kernel.ours[:r.Completions])
			for _, w := range r.Words {
				le.PutUint32(header[w.Offset:], w.Shown)
			}
			e.Ops = append(e.Ops, trace.Op{Kind: trace.OpWrite, Addr: at.Start, Data: header})
			if err := r.space.Mem.Write(at.Start, header); err != nil {
				return err
			}
		}
		r.setViews(now)
		return nil
	})
	return nil
}

// mapKernel maps the kernel's ring, for us and for the agent.
func (r *ring) mapKernel(t *proc.Task, fd uint64) error {
	if r.kernel.ours != nil {
		return nil
	}
	// The kernel chooses the address. The agent may have unmapped something there, which must be in the trace by then.
	if err := r.common.Journal.Arrive(t); err != nil {
		return err
	}
	ours, err := copyDescriptor(t, fd)
	if err != nil {
		return err
	}
	defer unix.Close(ours) //nolint:errcheck // the mappings stay
	r.kernel, err = share(t, fd, ours, 0, 0, max(r.viewSize(agent.SQView), r.viewSize(agent.CQView)))
	if err == nil {
		r.requests, err = share(t, fd, ours, 0, viewOffsets[agent.RequestsView], r.viewSize(agent.RequestsView))
	}
	if err != nil {
		return cmp.Or(r.unmapKernel(t, t.InjectAtEntry), err)
	}
	r.Real, r.RealRequests = r.kernel.theirs.Start, r.requests.theirs.Start
	return nil
}

// unmapKernel undoes mapKernel, once the owner has no view.
func (r *ring) unmapKernel(t *proc.Task, inject func(...agent.Call) (uint64, error)) error {
	r.setViews(views{})
	return cmp.Or(r.kernel.unmap(t, inject), r.requests.unmap(t, inject))
}

// noteChanges is given the effects of a call that has changed mappings. The agent leaves to us those that touch a view.
func (r *ring) noteChanges(ops []trace.Op) {
	for _, op := range ops {
		switch at := linux.Span(op.Addr, op.Len); op.Kind {
		case trace.OpRemap:
			r.lose(at)
			r.lose(linux.Span(op.To, op.Offset))
		case trace.OpMap, trace.OpUnmap:
			r.lose(at)
		case trace.OpProtect:
			r.Careful = r.Careful || op.Prot&unix.PROT_WRITE == 0 && slices.ContainsFunc(r.views[:], at.Overlaps)
		}
	}
}

// lose forgets what lay in memory that is gone.
func (r *ring) lose(gone linux.Range) {
	for i, view := range r.views {
		if view.Len() > 0 && view.Overlaps(gone) {
			left := r.views
			left[i] = linux.Range{}
			r.setViews(left)
		}
	}
	for _, g := range r.groups {
		if g.space == r.space && g.User != 0 && g.span().Overlaps(gone) {
			g.User = 0
		}
	}
}
