package mappings

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// sysvDevice, with a segment's id, makes its key among the files.
const sysvDevice = ^uint64(0)

// prepareShmget denies an X client the kind of segment that it would share with its server.
func prepareShmget(t *proc.Task, _ *proc.Call) error {
	maps, err := t.Tid.Mappings()
	if slices.ContainsFunc(maps, func(m tracee.Mapping) bool { return strings.Contains(m.Name, "/libxcb.so") }) {
		return proc.Refuse(unix.ENOSYS)
	}
	return err
}

func (k *Tracker) prepareShmat(t *proc.Task, c *proc.Call) error {
	inode := tracee.Inode{Dev: sysvDevice, Ino: uint64(uint32(c.Args[0]))}
	views := k.viewsOf(inode)
	c.Atomic = true
	c.OnSuccess(func(e *trace.Event) error {
		at := uint64(c.Result)
		if len(c.Row.Out) > 0 { // the ipc of i386 stores the address
			at, _ = c.Row.Arch.Load(t.Space.Mem, linux.Addr(c.Args[c.Row.Out[0].Arg]))
		}
		maps, err := t.Tid.MappingsOver(linux.Span(linux.Addr(at), 1))
		for _, m := range maps {
			if m.Start != linux.Addr(at) {
				continue
			}
			f := k.noteMapping(t.Space, inode, m.Range)
			if f.object == 0 {
				k.checkSegment(int(inode.Ino))
				f.object = k.newObject(t.Space, e, trace.Op{Len: m.Len()})
				e.Ops = captureObject(t.Space, e.Ops, f.object, m)
			}
			for _, v := range views {
				k.link(t.Space, v.space)
			}
			op := proc.RangeOp(trace.OpMap, m.Range, m.Prot)
			op.Object, op.Name = f.object, m.Name
			e.Ops = append(e.Ops, op)
		}
		return err
	})
	return exclude(t, views)
}

// captureObject copies into an object, which is all zero, what its mapping m holds.
func captureObject(s *proc.Space, ops []trace.Op, object trace.ObjectID, m tracee.Mapping) []trace.Op {
	const piece = 1 << 20
	for done := uint64(0); done < m.Len(); done += piece {
		data := s.Mem.Peek(m.Start+linux.Addr(done), int(min(piece, m.Len()-done)))
		if slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
			ops = append(ops, trace.Op{Kind: trace.OpObjectWrite, Object: object, Offset: m.Offset + done, Data: data})
		}
	}
	return ops
}

func (k *Tracker) prepareShmdt(t *proc.Task, c *proc.Call) error {
	maps, err := t.Tid.Mappings()
	c.OnSuccess(func(e *trace.Event) error {
		for _, m := range maps {
			if strings.HasPrefix(m.Name, "/SYSV") && uint64(m.Start)-m.Offset == c.Args[0] {
				k.unmapped(t.Space, e, m.Range)
			}
		}
		return nil
	})
	return err
}
