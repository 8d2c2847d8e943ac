package mappings

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// begin starts to follow a space that has just got its agent.
func (k *Tracker) begin(s *proc.Space, brk linux.Addr) (*layout, error) {
	k.spaces[s] = &layout{brk: brk, bounds: map[*mappedFile]linux.Range{}}
	return k.spaces[s], cmp.Or(s.Agent.WatchAll(&k.watched.now), s.Agent.KnowAll(&k.copies.known))
}

// CaptureImage starts to follow t's new space, and adds to e the effects that build what exec made there.
func (k *Tracker) CaptureImage(t *proc.Task, e *trace.Event, maps []tracee.Mapping) error {
	s := t.Space
	brk, unread := t.Tid.HeapStart()
	l, err := k.begin(s, brk)
	if err := cmp.Or(unread, err); err != nil {
		return err
	}
	for _, m := range maps {
		op := proc.RangeOp(trace.OpMap, m.Range, m.Prot)
		op.Name = m.Name
		switch {
		case m.Name == "[stack]":
			l.growth.stack = linux.Range{Start: m.End, End: m.End}
			e.Ops = s.Capture(l.growth.growStack(e.Ops, stackLimit(t), maps), linux.Addr(t.Regs.Rsp), uint64(m.End)-t.Regs.Rsp)
			s.Argv = arguments(s.Arch, e.Ops[len(e.Ops)-1])
		case m.Name == "[vdso]":
			s.VDSO, err = m.Range, k.sites.ReplaceVDSO(t, e, op)
		case strings.HasPrefix(m.Name, "[v"): // vvar and vsyscall, which nothing reads now
		case m.Inode.Ino == 0:
			e.Ops = append(e.Ops, op)
		default:
			err = k.captureSegment(t, e, op, m)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *Tracker) captureSegment(t *proc.Task, e *trace.Event, op trace.Op, m tracee.Mapping) error {
	s, file, first := t.Space, &opened{path: t.Tid.Path("exe")}, len(e.Ops)
	if m.Name == s.Exe {
		_ = tracee.Stat(file.path, &file.stat) // fails only by a death
	} else if file = k.identities.findLoader(t, m); file.path == "" {
		k.warn("cannot open the loader %s as the program sees it; the trace has its memory, but not its symbols, and replay may diverge on another core", m.Name)
	}
	if file.stat.Ino != 0 {
		k.identities.note(m.Inode, &file.stat)
		k.noteMapping(s, proc.InodeOf(&file.stat), m.Range)
	}
	op.Offset = m.Offset
	if err := k.mapCopy(t, e, op, file, true); err != nil {
		return err
	}
	if m.Name == s.Exe {
		s.File = e.Ops[first].File
		if m.Prot&unix.PROT_EXEC != 0 {
			s.Text = m.Range
		}
	}
	if m.Prot&unix.PROT_WRITE != 0 { // exec zeroes the start of the bss in the last page
		e.Ops = s.Capture(e.Ops, m.End-linux.PageSize, linux.PageSize)
	}
	return nil
}

// arguments reads argv from a new program's stack.
func arguments(arch linux.Arch, stack trace.Op) (argv []string) {
	for i := range int(arch.Get(stack.Data, 0)) {
		offset := arch.Get(stack.Data, 1+i) - uint64(stack.Addr)
		end := offset
		for stack.Data[end] != 0 {
			end++
		}
		argv = append(argv, string(stack.Data[offset:end]))
	}
	return argv
}
