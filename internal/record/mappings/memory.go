package mappings

import (
	"strings"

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
	// mostStack stands in for an unlimited stack.
	mostStack = 4 << 30
	// stackGap is what the kernel keeps free below a stack.
	stackGap = 1 << 20
)

func pagesAt(addr, length uint64) linux.Range {
	return linux.Range{Start: linux.Addr(addr), End: linux.Addr(addr + length).PageUp()}
}

// protectAgent refuses a call that would change the agent's memory.
func (k *Tracker) protectAgent(target linux.Range) error {
	if !target.Overlaps(agent.Region) {
		return nil
	}
	k.warn("the program tried to change the memory at %v, which reprise uses; it got ENOMEM", agent.Base)
	return proc.Refuse(unix.ENOMEM)
}

func (k *Tracker) prepareMmap(t *proc.Task, c *proc.Call) error {
	prot, flags := uint32(c.Args[2])&anyAccess, c.Args[3]
	if flags&unix.MAP_FIXED != 0 {
		if err := k.protectAgent(pagesAt(c.Args[0], c.Args[1])); err != nil {
			return err
		}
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
			return k.mapFile(t, e, op, file, shared)
		}
		if shared {
			op.Object = k.newObject(t.Space, e, trace.Op{Len: op.Len})
		}
		e.Ops = append(e.Ops, op)
		return k.processor.NoteGeneratedCode(t, prot)
	})
	return nil
}

func (k *Tracker) prepareMunmap(t *proc.Task, c *proc.Call) error {
	at := pagesAt(c.Args[0], c.Args[1])
	c.OnSuccess(func(e *trace.Event) error {
		k.sites.Unmapped(t.Space, at)
		e.Ops = append(e.Ops, proc.RangeOp(trace.OpUnmap, at, 0))
		return nil
	})
	return k.protectAgent(at)
}

func (k *Tracker) prepareMprotect(t *proc.Task, c *proc.Call) error {
	at, prot := pagesAt(c.Args[0], c.Args[1]), uint32(c.Args[2])
	c.Then(func(e *trace.Event) error {
		if prot&unix.PROT_GROWSDOWN != 0 && k.spaces[t.Space].stack.Contains(at.Start) {
			at.Start = k.spaces[t.Space].stack.Start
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
	return k.protectAgent(at)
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
		e.Ops = append(e.Ops, op)
		return nil
	})
	if c.Args[3]&unix.MREMAP_FIXED != 0 {
		if err := k.protectAgent(pagesAt(c.Args[4], c.Args[2])); err != nil {
			return err
		}
	}
	return k.protectAgent(old)
}

func (k *Tracker) prepareMadvise(_ *proc.Task, c *proc.Call) error {
	at := pagesAt(c.Args[0], c.Args[1])
	c.Then(func(e *trace.Event) error {
		if c.Result == 0 || c.Result == -int64(unix.ENOMEM) { // a hole does not spare the rest
			e.Ops = append(e.Ops, proc.RangeOp(trace.OpAdvise, at, uint32(c.Args[2])))
		}
		return nil
	})
	return k.protectAgent(at)
}

func (k *Tracker) prepareWipeOnFork(t *proc.Task, _ *proc.Call) error {
	k.spaces[t.Space].wipesOnFork = true
	return nil
}

// Wiped returns the effects that zero what MADV_WIPEONFORK has zeroed in tid, a process that has just been forked and has the layout of s.
func (k *Tracker) Wiped(s *proc.Space, tid tracee.Tid) (ops []trace.Op) {
	if !k.spaces[s].wipesOnFork {
		return nil
	}
	text, _ := tid.Read("smaps")
	var m tracee.Mapping
	for line := range strings.Lines(string(text)) {
		name, rest, _ := strings.Cut(line, " ")
		if !strings.HasSuffix(name, ":") {
			m = tracee.ParseMapping(line)
		} else if name == "VmFlags:" && strings.Contains(rest, " wf") {
			ops = append(ops, proc.RangeOp(trace.OpMap, m.Range, m.Prot))
		}
	}
	return ops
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
			e.Ops = append(e.Ops, proc.RangeOp(trace.OpUnmap, linux.Range{Start: now, End: old}, 0))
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
		maps, err := t.Tid.Mappings()
		e.Ops = k.spaces[t.Space].growStack(e.Ops, t.Tid, maps)
		return err
	})
	return nil
}

// growStack maps, for replay, all that the main stack could grow to. It grows with no event.
func (l *layout) growStack(ops []trace.Op, tid tracee.Tid, maps []tracee.Mapping) []trace.Op {
	limit := unix.Rlimit{Cur: 8 << 20}
	_ = unix.Prlimit(int(tid), unix.RLIMIT_STACK, nil, &limit)
	low, prot := l.stack.End-linux.Addr(min(limit.Cur, mostStack)).PageDown(), uint32(readWrite)
	for _, m := range maps {
		if m.End == l.stack.End {
			low, prot = min(low, m.Start), m.Prot
		} else if m.End <= l.stack.Start && m.Name != "[stack]" {
			low = max(low, m.End+stackGap)
		}
	}
	if low >= l.stack.Start {
		return ops
	}
	op := proc.RangeOp(trace.OpMap, linux.Range{Start: low, End: l.stack.Start}, prot)
	op.Name, l.stack.Start = "[stack]", low
	return append(ops, op)
}
