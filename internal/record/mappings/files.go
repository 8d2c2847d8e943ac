package mappings

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// opened is the file behind a descriptor that is being mapped.
type opened struct {
	path   string // in /proc
	stat   unix.Stat_t
	shares bool   // the mapping must be of an object
	views  []view // if it shares
}

// exclude keeps the spaces that have these views still until t's call has ended.
func exclude(t *proc.Task, views []view) error {
	spaces := make([]*proc.Space, len(views))
	for i, v := range views {
		spaces[i] = v.space
	}
	return t.Exclude(spaces...)
}

func (k *Tracker) prepareFileMapping(t *proc.Task, fd int32, prot uint32, shared bool) (*opened, error) {
	f := &opened{path: t.Tid.FdPath(fd)}
	const zeroDevice = 0x105
	if err := tracee.Stat(f.path, &f.stat); errors.Is(err, tracee.ErrLockedOut) {
		return f, nil // its contents stand in for it
	} else if err != nil || f.stat.Mode&unix.S_IFMT == unix.S_IFCHR && f.stat.Rdev == zeroDevice {
		return nil, nil //nolint:nilerr // the kernel refuses a bad descriptor
	}
	if !shared && !canFollow(prot) || f.stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return f, nil
	}
	if shared && isServiceMemory(f.path) {
		return nil, proc.Refuse(unix.ENODEV)
	}
	var link unix.Stat_t // its mode is the descriptor's
	known := k.files[proc.InodeOf(&f.stat)]
	writable := shared && tracee.Reach(f.path, func() error { return unix.Lstat(f.path, &link) }) == nil && link.Mode&unix.S_IWUSR != 0
	if writable {
		k.StopDeferring(&f.stat)
	}
	if known != nil && known.object != 0 && k.latestIsSharedBy(known, t) {
		f.shares = true // t has met the other views already, and there may be thousands
	} else if writable || known != nil && known.object != 0 {
		f.views = k.viewsOf(proc.InodeOf(&f.stat))
		f.shares = writable || known.object != 0
	}
	if !f.shares {
		return f, nil
	}
	t.Call.Atomic = true // or two that map it at once would not see each other
	return f, exclude(t, f.views)
}

// mapFile completes op, a mapping of a file, and adds it to e.
func (k *Tracker) mapFile(t *proc.Task, e *trace.Event, op trace.Op, file *opened, shared bool) error {
	op.Name, _ = tracee.Readlink(file.path)
	if file.stat.Mode&unix.S_IFMT != unix.S_IFREG {
		if op.Name != "" {
			k.warn("the program mapped %s; changes that a device makes there cannot be replayed", op.Name)
		}
		op.Offset = 0
		e.Ops = t.Space.Capture(append(e.Ops, op), op.Addr, op.Len)
		return nil
	}
	if k.copies.byStamp[agent.StampOf(&file.stat)].id == "" {
		k.identities.learn(t, file, op.Addr)
	}
	k.limitFiles()
	if shared && k.files[proc.InodeOf(&file.stat)] == nil {
		k.checkSharers(file, op.Name)
	}
	f := k.noteMapping(t.Space, proc.InodeOf(&file.stat), linux.Span(op.Addr, op.Len))
	if !shared && !file.shares && f.object != 0 && slices.ContainsFunc(k.viewsOf(f.inode), func(v view) bool { return v.Shared }) ||
		shared && slices.ContainsFunc(file.views, func(v view) bool { return !v.follows() }) {
		k.warnNotFollowed(op.Name)
	}
	if shared && !file.shares && k.identities.overlays[file.stat.Dev] && f.born.IsZero() {
		f.born = birthTime(file.path)
	}
	if !file.shares {
		return k.mapCopy(t, e, op, file, !shared)
	}
	if f.object == 0 {
		if err := k.makeObject(t, f, file.path, file.views); err != nil {
			return err
		}
	}
	for _, v := range file.views {
		k.link(t.Space, v.space)
	}
	op.Object, k.spaces[t.Space].sharing = f.object, true
	if !shared {
		op.To = trace.MapPrivate
	} else {
		f.latest = op.Addr
	}
	if time.Since(time.Unix(file.stat.Ctim.Unix())) >= settled { // or no copy is known by its stamp
		k.stale[agent.StampOf(&file.stat)] = true
	}
	e.Ops = append(e.Ops, op)
	return k.processor.NoteGeneratedCode(t, op.Prot)
}

// mapCopy completes op with the trace's copy of a file, and adds it to e.
func (k *Tracker) mapCopy(t *proc.Task, e *trace.Event, op trace.Op, from *opened, private bool) error {
	stamp, f := agent.StampOf(&from.stat), k.files[proc.InodeOf(&from.stat)]
	changing := f != nil && f.object != 0 || k.stale[stamp]
	op.File = k.copies.byStamp[stamp].id
	if op.File == "" || changing {
		file, err := tracee.Open(from.path)
		if err != nil {
			// The program may hold a file that its user can no longer open.
			op.Offset = 0
			e.Ops = t.Space.Capture(append(e.Ops, op), op.Addr, op.Len)
			return nil //nolint:nilerr // the contents stand in for the file
		}
		defer file.Close() //nolint:errcheck // read-only
		if changing {
			op.File, err = k.out.AddSnapshot(file)
		} else {
			op.File, err = k.out.AddFile(file)
		}
		if err == nil && !changing {
			err = k.copies.remember(t.Space, &from.stat, op.File, op.Name)
		}
		if err != nil {
			return err
		}
	}
	e.Ops = append(e.Ops, op)
	if op.Prot&unix.PROT_EXEC == 0 || !private {
		return nil
	}
	return k.patchCode(t, e, op, stamp)
}
