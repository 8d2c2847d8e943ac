package mappings

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	anyAccess = unix.PROT_READ | unix.PROT_WRITE | unix.PROT_EXEC
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	mapType   = 0xf // MAP_TYPE
)

func pagesAt(addr, length uint64) linux.Range {
	return linux.Range{Start: linux.Addr(addr), End: linux.Addr(addr + length).PageUp()}
}

// wellFormed reports whether the kernel would look at the pages of r, and not refuse the call outright.
func wellFormed(r linux.Range) bool { return r.Start == r.Start.PageDown() && r.Start < r.End }

// noteLoss sees to a call that replaces the mappings in r. If it fails, it may have unmapped them all the same.
func (k *Tracker) noteLoss(t *proc.Task, c *proc.Call, r linux.Range) {
	c.Then(func(e *trace.Event) error {
		if !linux.Failed(c.Result) || !wellFormed(r) || r.End > linux.UserEnd {
			return nil
		}
		live, err := t.Tid.MappingsOver(r)
		if err != nil {
			return err
		}
		for _, hole := range holes(t.Space, r, live) {
			k.unmapped(t.Space, e, hole)
		}
		return nil
	})
}

func (k *Tracker) unmapped(s *proc.Space, e *trace.Event, r linux.Range) {
	k.sites.Unmapped(s, r)
	e.Ops = k.spaces[s].growth.unmap(e.Ops, r)
}

// protectAgent refuses a call that would change the agent's memory.
func (k *Tracker) protectAgent(_ *proc.Task, target linux.Range) error {
	if !target.Overlaps(agent.Region) {
		return nil
	}
	k.warn("the program tried to change the memory at %v, which reprise uses; it got ENOMEM", agent.Base)
	return proc.Refuse(unix.ENOMEM)
}

func (k *Tracker) prepareMmap(t *proc.Task, c *proc.Call) error {
	prot, flags := uint32(c.Args[2])&anyAccess, c.Args[3]
	if flags&unix.MAP_FIXED != 0 {
		if err := k.protectAgent(t, pagesAt(c.Args[0], c.Args[1])); err != nil {
			return err
		}
		k.noteLoss(t, c, pagesAt(c.Args[0], c.Args[1]))
	}
	if flags&mapType == unix.MAP_DROPPABLE { // the kernel would drop its pages at will
		return proc.Refuse(unix.EINVAL)
	}
	shared := flags&mapType != unix.MAP_PRIVATE
	var file *opened
	if flags&unix.MAP_ANONYMOUS == 0 {
		var err error
		if file, err = k.prepareFileMapping(t, int32(c.Args[4]), prot, shared); err != nil {
			return err
		}
	}
	c.OnSuccess(func(e *trace.Event) error {
		at := pagesAt(uint64(c.Result), c.Args[1])
		k.sites.Unmapped(t.Space, at)
		op := proc.RangeOp(trace.OpMap, at, prot)
		if file != nil {
			op.Offset = c.Args[5]
			if err := k.mapFile(t, e, op, file, shared); err != nil || flags&(unix.MAP_POPULATE|unix.MAP_LOCKED) == 0 && !k.spaces[t.Space].locks {
				return err
			}
			return k.notePopulated(t, e, at, flags&unix.MAP_LOCKED != 0)
		}
		if shared {
			op.Object = k.newObject(t.Space, e, trace.Op{Len: op.Len})
		}
		e.Ops = append(e.Ops, op)
		if flags&unix.MAP_GROWSDOWN != 0 {
			if err := k.spaces[t.Space].growth.noteGrowing(t, e, at.End); err != nil {
				return err
			}
		}
		return k.processor.NoteGeneratedCode(t, prot)
	})
	return nil
}

func (k *Tracker) prepareMunmap(t *proc.Task, c *proc.Call) error {
	at := pagesAt(c.Args[0], c.Args[1])
	c.OnSuccess(func(e *trace.Event) error {
		k.unmapped(t.Space, e, at)
		return nil
	})
	return k.protectAgent(t, at)
}

func (k *Tracker) prepareMprotect(t *proc.Task, c *proc.Call) error {
	at, prot := pagesAt(c.Args[0], c.Args[1]), uint32(c.Args[2])
	if err := k.protectAgent(t, at); err != nil {
		return err
	}
	if k.spaces[t.Space].locks {
		c.Then(func(e *trace.Event) error { return k.notePopulated(t, e, at, false) })
	}
	c.Then(func(e *trace.Event) error {
		if c.Result == 0 && prot&unix.PROT_GROWSDOWN != 0 && at.Len() > 0 {
			if err := k.spaces[t.Space].growth.protectDown(t, e, at.Start, prot&anyAccess); err != nil {
				return err
			}
		}
		if c.Result == 0 {
			e.Ops = append(e.Ops, proc.RangeOp(trace.OpProtect, at, prot&anyAccess))
			return k.processor.NoteGeneratedCode(t, prot)
		}
		// It may have failed halfway.
		maps, err := t.Tid.MappingsOver(at)
		for _, m := range within(maps, at) {
			if m.Start < 1<<47 {
				e.Ops = append(e.Ops, proc.RangeOp(trace.OpProtect, m.Range, m.Prot))
			}
		}
		return err
	})
	return nil
}

// within cuts mappings down to r.
func within(maps []tracee.Mapping, r linux.Range) (parts []tracee.Mapping) {
	for _, m := range maps {
		if m.Overlaps(r) {
			start := max(m.Start, r.Start)
			m.Offset += uint64(start - m.Start)
			m.Start, m.End = start, min(m.End, r.End)
			parts = append(parts, m)
		}
	}
	return parts
}

func (k *Tracker) prepareMremap(t *proc.Task, c *proc.Call) error {
	old, l := pagesAt(c.Args[0], c.Args[1]), k.spaces[t.Space]
	l.remapping = true
	c.Then(func(*trace.Event) error {
		l.remapping = false
		return nil
	})
	c.OnSuccess(func(e *trace.Event) error {
		l.noteRemap(old, pagesAt(uint64(c.Result), c.Args[2]))
		op := proc.RangeOp(trace.OpRemap, old, uint32(c.Args[3]))
		op.To, op.Offset = linux.Addr(c.Result), uint64(linux.Addr(c.Args[2]).PageUp())
		e.Ops = l.growth.remap(e.Ops, op)
		if l.growth.tops[old.End] {
			return l.growth.noteGrowing(t, e, op.To+linux.Addr(op.Offset))
		}
		if l.locks {
			return k.notePopulated(t, e, linux.Span(op.To, op.Offset), false)
		}
		return nil
	})
	if c.Args[3]&unix.MREMAP_FIXED != 0 {
		if err := k.protectAgent(t, pagesAt(c.Args[4], c.Args[2])); err != nil {
			return err
		}
		k.noteLoss(t, c, pagesAt(c.Args[4], c.Args[2]))
	}
	return k.protectAgent(t, old)
}

func (k *Tracker) prepareBrk(t *proc.Task, c *proc.Call) error {
	c.Then(func(e *trace.Event) error {
		old, now := k.spaces[t.Space].brk.PageUp(), linux.Addr(c.Result).PageUp()
		k.spaces[t.Space].brk = linux.Addr(c.Result)
		if now > old {
			op := proc.RangeOp(trace.OpMap, linux.Range{Start: old, End: now}, readWrite)
			op.Name = "[heap]"
			e.Ops = append(e.Ops, op)
		} else if now < old {
			k.unmapped(t.Space, e, linux.Range{Start: now, End: old})
		}
		return nil
	})
	return nil
}

func (k *Tracker) prepareStackLimit(t *proc.Task, c *proc.Call) error {
	if c.Nr == unix.SYS_PRLIMIT64 && c.Args[2] == 0 {
		return nil
	}
	c.OnSuccess(func(e *trace.Event) error {
		target := t
		if c.Nr == unix.SYS_PRLIMIT64 {
			if target, _ = k.table.Find(t, c.Args[0]); target == nil || target.Space == nil {
				return nil
			}
		}
		live, err := target.Tid.Mappings()
		if err != nil {
			return proc.IgnoreDeath(err)
		}
		g, limit := &k.spaces[target.Space].growth, stackLimit(target)
		ops := g.growStack(nil, limit, live)
		for top := range g.tops {
			ops = g.growOther(ops, target.Space, top, limit, live)
		}
		if target.Space == t.Space {
			e.Ops = append(e.Ops, ops...)
		} else {
			k.journal.Change(target.Space, ops...)
		}
		return nil
	})
	return nil
}

// HasGrowing reports whether a space has had a mapping that grows down, other than its main stack.
func (k *Tracker) HasGrowing(s *proc.Space) bool { return len(k.spaces[s].growth.tops) > 0 }

// CheckStack is told of a task that is about to end, or to call exec.
func (k *Tracker) CheckStack(t *proc.Task) {
	if t.Tid == t.Process.Tgid && k.spaces[t.Space].growth.outgrown(t) {
		k.warn("the stack of %s grew past %d GB, or past a limit that was raised from outside; replay will diverge where it did", t.Space.Exe, mostStack>>30)
	}
}

// NoteFault makes sure that replay, too, has the fault that t has stopped for. It returns effects for that fault's event.
func (k *Tracker) NoteFault(t *proc.Task, info *tracee.Siginfo) (undo []trace.Op, err error) {
	g, page := &k.spaces[t.Space].growth, linux.Span(info.Addr().PageDown(), linux.PageSize)
	if info.Signal() != unix.SIGSEGV || info.Code() == tracee.CodeKernel || !g.overlaps(page) {
		return nil, nil
	}
	// No call that changed the mappings may come between our change and the fault.
	if _, _, err := k.journal.CatchUp(t); err != nil {
		return nil, err
	}
	live, err := t.Tid.MappingsOver(page)
	switch {
	case err != nil:
	case len(live) == 0:
		k.journal.Change(t.Space, proc.RangeOp(trace.OpUnmap, page, 0))
		undo = g.fill(nil, page)
	default:
		k.journal.Change(t.Space, proc.RangeOp(trace.OpProtect, page, live[0].Prot))
	}
	return undo, err
}

// prepareMadvise sees to the advice that drops pages.
func (k *Tracker) prepareMadvise(t *proc.Task, c *proc.Call) error {
	at, advice := pagesAt(c.Args[0], c.Args[1]), uint32(c.Args[2])
	if err := k.protectAgent(t, at); err != nil || !wellFormed(at) {
		return err
	}
	c.Then(func(e *trace.Event) (err error) {
		if c.Result != 0 && c.Result != -int64(unix.ENOMEM) { // a hole does not spare the rest
			at.End, err = advisedUpTo(t, at, advice)
		}
		if at.Len() > 0 {
			e.Ops = append(e.Ops, proc.RangeOp(trace.OpAdvise, at, advice))
		}
		return err
	})
	return nil
}

// Replay passes no advice about forks to the kernel, since its checkpoints are forks.
func (k *Tracker) prepareForkAdvice(t *proc.Task, c *proc.Call) error {
	if l := k.spaces[t.Space]; uint32(c.Args[2]) == unix.MADV_WIPEONFORK {
		l.wipesOnFork = true
	} else {
		l.dropsOnFork = true
	}
	return k.protectAgent(t, pagesAt(c.Args[0], c.Args[1]))
}

// Withheld returns the effects by which child, a process that parent has just forked into s, lacks what the advice has kept from it.
func (k *Tracker) Withheld(s *proc.Space, parent, child tracee.Tid) (ops []trace.Op) {
	if l := k.spaces[s]; l.dropsOnFork {
		had, _ := parent.Mappings() // a death shows up as a stop
		has, _ := child.Mappings()
		for _, m := range had {
			for _, hole := range holes(s, m.Range, has) {
				k.sites.Unmapped(s, hole)
				ops = l.growth.unmap(ops, hole)
			}
		}
	}
	return append(ops, k.Wiped(s, child)...)
}

// Wiped returns the effects that zero what MADV_WIPEONFORK has zeroed in tid, a process that has just been forked and has the layout of s.
func (k *Tracker) Wiped(s *proc.Space, tid tracee.Tid) []trace.Op {
	if !k.spaces[s].wipesOnFork {
		return nil
	}
	return wiped(tid)
}
