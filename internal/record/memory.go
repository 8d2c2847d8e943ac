package record

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	anyAccess = unix.PROT_READ | unix.PROT_WRITE | unix.PROT_EXEC
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	mapType   = 0xf // MAP_TYPE
	// mostStack stands in for an unlimited stack.
	mostStack = 4 << 30
	// stackGap is what the kernel keeps free below a stack.
	stackGap = 1 << 20
)

func pagesAt(addr, length uint64) linux.Range {
	return linux.Range{Start: linux.Addr(addr), End: linux.Addr(addr + length).PageUp()}
}

func rangeOp(kind trace.OpKind, r linux.Range, prot uint32) trace.Op {
	return trace.Op{Kind: kind, Addr: r.Start, Len: r.Len(), Prot: prot}
}

// spare refuses a call that would change the agent's memory.
func (r *recorder) spare(target linux.Range) error {
	if !target.Overlaps(agent.Region) {
		return nil
	}
	r.warnOnce("the program tried to change the memory at %v, which reprise uses; it got ENOMEM", agent.Base)
	return refusal(unix.ENOMEM)
}

func (r *recorder) prepareMmap(t *task, c *call) error {
	prot, flags := uint32(c.Args[2])&anyAccess, c.Args[3]
	if flags&unix.MAP_FIXED != 0 {
		if err := r.spare(pagesAt(c.Args[0], c.Args[1])); err != nil {
			return err
		}
	}
	if flags&mapType == unix.MAP_DROPPABLE { // the kernel would drop its pages at will
		return refusal(unix.EINVAL)
	}
	shared := flags&mapType != unix.MAP_PRIVATE
	var file *opened
	if flags&unix.MAP_ANONYMOUS == 0 {
		var err error
		if file, err = r.prepareFileMapping(t, int32(c.Args[4]), prot, shared); err != nil {
			return err
		}
	}
	c.onSuccess(func(e *trace.Event) error {
		at := pagesAt(uint64(c.Result), c.Args[1])
		t.space.forget(at)
		op := rangeOp(trace.OpMap, at, prot)
		if file != nil {
			op.Offset = c.Args[5]
			return r.mapFile(t, e, op, file, shared)
		}
		if shared {
			op.Object = r.newObject(t.space, e, trace.Op{Len: op.Len})
		}
		e.Ops = append(e.Ops, op)
		return r.noteGeneratedCode(t, prot)
	})
	return nil
}

func (r *recorder) prepareMunmap(t *task, c *call) error {
	at := pagesAt(c.Args[0], c.Args[1])
	c.onSuccess(func(e *trace.Event) error {
		t.space.forget(at)
		e.Ops = append(e.Ops, rangeOp(trace.OpUnmap, at, 0))
		return nil
	})
	return r.spare(at)
}

func (r *recorder) prepareMprotect(t *task, c *call) error {
	at, prot := pagesAt(c.Args[0], c.Args[1]), uint32(c.Args[2])
	c.then(func(e *trace.Event) error {
		if prot&unix.PROT_GROWSDOWN != 0 && t.space.stack.Contains(at.Start) {
			at.Start = t.space.stack.Start
		}
		if c.Result == 0 {
			e.Ops = append(e.Ops, rangeOp(trace.OpProtect, at, prot&anyAccess))
			return r.noteGeneratedCode(t, prot)
		}
		// It may have failed halfway.
		maps, err := t.Tid.Mappings()
		for _, m := range within(maps, at) {
			if m.Start < 1<<47 {
				e.Ops = append(e.Ops, rangeOp(trace.OpProtect, m.Range, m.Prot))
			}
		}
		return err
	})
	return r.spare(at)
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

func (r *recorder) prepareMremap(t *task, c *call) error {
	old := pagesAt(c.Args[0], c.Args[1])
	c.onSuccess(func(e *trace.Event) error {
		op := rangeOp(trace.OpRemap, old, uint32(c.Args[3]))
		op.To, op.Offset = linux.Addr(c.Result), uint64(linux.Addr(c.Args[2]).PageUp())
		e.Ops = append(e.Ops, op)
		return nil
	})
	if c.Args[3]&unix.MREMAP_FIXED != 0 {
		if err := r.spare(pagesAt(c.Args[4], c.Args[2])); err != nil {
			return err
		}
	}
	return r.spare(old)
}

func (r *recorder) prepareMadvise(_ *task, c *call) error {
	at := pagesAt(c.Args[0], c.Args[1])
	c.then(func(e *trace.Event) error {
		if c.Result == 0 || c.Result == -int64(unix.ENOMEM) { // a hole does not spare the rest
			e.Ops = append(e.Ops, rangeOp(trace.OpAdvise, at, uint32(c.Args[2])))
		}
		return nil
	})
	return r.spare(at)
}

func (r *recorder) prepareWipeOnFork(t *task, _ *call) error {
	t.space.wipesOnFork = true
	return nil
}

func (r *recorder) prepareBrk(t *task, c *call) error {
	c.then(func(e *trace.Event) error {
		old, now := t.space.brk.PageUp(), linux.Addr(c.Result).PageUp()
		t.space.brk = linux.Addr(c.Result)
		if now > old {
			op := rangeOp(trace.OpMap, linux.Range{Start: old, End: now}, readWrite)
			op.Name = "[heap]"
			e.Ops = append(e.Ops, op)
		} else if now < old {
			e.Ops = append(e.Ops, rangeOp(trace.OpUnmap, linux.Range{Start: now, End: old}, 0))
		}
		return nil
	})
	return nil
}

func (r *recorder) prepareStackLimit(t *task, c *call) error {
	if c.Nr == unix.SYS_PRLIMIT64 && c.Args[2] == 0 {
		return nil
	}
	c.onSuccess(func(e *trace.Event) error {
		maps, err := t.Tid.Mappings()
		e.Ops = t.space.growStack(e.Ops, t.Tid, maps)
		return err
	})
	return nil
}

// growStack maps, for replay, all that the main stack could grow to. It grows with no event.
func (s *space) growStack(ops []trace.Op, tid tracee.Tid, maps []tracee.Mapping) []trace.Op {
	limit := unix.Rlimit{Cur: 8 << 20}
	_ = unix.Prlimit(int(tid), unix.RLIMIT_STACK, nil, &limit)
	low, prot := s.stack.End-linux.Addr(min(limit.Cur, mostStack)).PageDown(), uint32(readWrite)
	for _, m := range maps {
		if m.End == s.stack.End {
			low, prot = min(low, m.Start), m.Prot
		} else if m.End <= s.stack.Start && m.Name != "[stack]" {
			low = max(low, m.End+stackGap)
		}
	}
	if low >= s.stack.Start {
		return ops
	}
	op := rangeOp(trace.OpMap, linux.Range{Start: low, End: s.stack.Start}, prot)
	op.Name, s.stack.Start = "[stack]", low
	return append(ops, op)
}
