package mappings

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func (k *Tracker) newObject(s *proc.Space, e *trace.Event, op trace.Op) trace.ObjectID {
	k.lastObject++
	op.Kind, op.Object, k.spaces[s].sharing = trace.OpObject, k.lastObject, true
	e.Ops = append(e.Ops, op)
	return op.Object
}

// link has replay run two spaces together.
func (k *Tracker) link(s, other *proc.Space) {
	k.spaces[s].sharing = true
	if s != other && !slices.Contains(s.Shares, other.ID) {
		s.Shares = append(s.Shares, other.ID)
		k.out.PutSpace(s.Space)
	}
}

// makeObject gives a file an object, with its present contents, and moves its views there.
func (k *Tracker) makeObject(t *proc.Task, f *mappedFile, path string, views []view) error {
	file, err := tracee.Open(path)
	if err != nil {
		return fmt.Errorf("cannot copy a file that the program has mapped: %w", t.Tid.Check(err))
	}
	defer file.Close() //nolint:errcheck // read-only
	k.checkCopyUp(f, path, views)
	id, err := k.out.AddSnapshot(file)
	if err != nil {
		return err
	}
	if err := k.journal.Arrive(t); err != nil {
		return err
	}
	var e trace.Event
	f.object = k.newObject(t.Space, &e, trace.Op{File: id})
	k.journal.Change(t.Space, e.Ops...)
	for _, v := range views {
		if v.follows() {
			k.link(v.space, t.Space)
			if err := k.moveView(v, f.object); err != nil {
				return err
			}
		}
	}
	return nil
}

// moveView has replay map an object in the place of v.
func (k *Tracker) moveView(v view, object trace.ObjectID) error {
	if !v.Shared {
		ops, err := follow(v.space, object, v.Mapping)
		k.journal.Change(v.space, ops...)
		return err
	}
	op := proc.RangeOp(trace.OpMap, v.Range, v.Prot)
	op.Object, op.Offset, op.Name = object, v.Offset, v.Name
	k.journal.Change(v.space, op)
	return nil
}

// A private mapping of a file shows writes and shared stores, except in the pages that
// it has written. So while a file has an object, replay maps that object privately.

// canFollow rules out code, since replay's probes write to it.
func canFollow(prot uint32) bool { return prot&unix.PROT_EXEC == 0 }

func (k *Tracker) warnNotFollowed(name string) {
	k.warn("%s is mapped privately, and for shared writing too; replay will diverge if the first mapping is used after such a write", name)
}

// follow returns the effects that make m, a private mapping, one of object.
func follow(s *proc.Space, object trace.ObjectID, m tracee.Mapping) ([]trace.Op, error) {
	op := proc.RangeOp(trace.OpMap, m.Range, m.Prot)
	op.Object, op.Offset, op.Name, op.To = object, m.Offset, m.Name, trace.MapPrivate
	return captureCopied([]trace.Op{op}, s, m.Range)
}

// captureCopied adds to ops the pages in r, part of a private mapping, that are no longer the file's.
func captureCopied(ops []trace.Op, s *proc.Space, r linux.Range) ([]trace.Op, error) {
	copied, err := s.Mem.Copied(r)
	for _, part := range copied {
		ops = s.Capture(ops, part.Start, part.Len())
	}
	return ops, proc.IgnoreDeath(err)
}

// Populating a private, writable mapping copies its pages, as a store would, and they then follow the file no longer.

func (k *Tracker) preparePopulate(t *proc.Task, c *proc.Call) error {
	at := linux.Range{Start: linux.Addr(c.Args[0]).PageDown(), End: linux.Addr(c.Args[0] + c.Args[1]).PageUp()}
	if c.Nr == unix.SYS_MLOCKALL {
		at = anywhere
	}
	c.Then(func(e *trace.Event) error { return k.notePopulated(t, e, at, c.Nr != unix.SYS_MADVISE) }) // it may have failed halfway
	return nil
}

// notePopulated adds to e the pages in r that a call may have copied. If it has locked them, later calls can do so too.
func (k *Tracker) notePopulated(t *proc.Task, e *trace.Event, r linux.Range, locked bool) error {
	l := k.spaces[t.Space]
	if locked && !l.locks {
		l.locks = true
		if err := t.Space.Agent.Decline(func(nr uint32) bool { return nr == unix.SYS_MPROTECT || nr == unix.SYS_MREMAP }); err != nil {
			return err
		}
	}
	for f, bounds := range l.bounds {
		if f.object == 0 || !bounds.Overlaps(r) {
			continue
		}
		live, err := t.Tid.MappingsOver(bounds.Intersect(r))
		for _, m := range within(live, r) {
			if err == nil && !m.Shared && m.Prot&unix.PROT_WRITE != 0 && k.isViewOf(f, m) {
				e.Ops, err = captureCopied(e.Ops, t.Space, m.Range)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// showsSharing reports whether another space could change what one of these mappings holds.
func (k *Tracker) showsSharing(maps []tracee.Mapping) bool {
	changing := map[uint64]bool{}
	for inode, f := range k.files {
		if f.object != 0 && inode.Dev != sysvDevice {
			changing[inode.Ino] = true
		}
	}
	return slices.ContainsFunc(maps, func(m tracee.Mapping) bool { return m.Shared || changing[k.identities.number(m)] })
}

// checkCopyUp warns if f, which is about to change, has been copied up since it got its shared views. They stay on the old file.
func (k *Tracker) checkCopyUp(f *mappedFile, path string, views []view) {
	if i := slices.IndexFunc(views, func(v view) bool { return v.Shared }); i >= 0 && !f.born.IsZero() && !f.born.Equal(birthTime(path)) {
		k.warn("overlayfs copied %s up while it was mapped; replay will diverge if the old mapping is read after a write", views[i].Name)
	}
}

// CaptureShared adds to ops what a killed process may have written to the shared memory of s, as its thread tid
// sees it. If tid belongs to that process, its page tables show which pages it has touched.
func (k *Tracker) CaptureShared(ops []trace.Op, s *proc.Space, tid tracee.Tid, killed bool) []trace.Op {
	if !k.spaces[s].sharing {
		return ops
	}
	return captureShared(ops, s, tid, killed)
}
