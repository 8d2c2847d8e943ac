package mappings

import (
	"slices"
	"strings"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// mappedFile is a file, or a System V segment, that spaces may have mapped.
type mappedFile struct {
	inode  tracee.Inode
	spaces []*proc.Space // that map it, or did: unmapping is noticed only when it matters
	// object is set once the file can change under its mappings.
	object trace.ObjectID
	born   time.Time  // on overlayfs, its birth time when it was mapped shared for reading
	latest linux.Addr // where it was last mapped shared
}

// view is one mapping of a file.
type view struct {
	space *proc.Space
	tracee.Mapping
}

// follows reports whether replay maps the file's object there, once it has one.
func (v view) follows() bool { return v.Shared || canFollow(v.Prot) }

var anywhere = linux.Range{End: ^linux.Addr(0)}

func (k *Tracker) isViewOf(f *mappedFile, m tracee.Mapping) bool {
	return k.identities.number(m) == f.inode.Ino && strings.HasPrefix(m.Name, "/SYSV") == (f.inode.Dev == sysvDevice) && m.Name != ""
}

// latestIsSharedBy reports whether t has a shared mapping of the file where the last one was made.
func (k *Tracker) latestIsSharedBy(f *mappedFile, t *proc.Task) bool {
	maps, _ := t.Tid.MappingsOver(linux.Span(f.latest, 1))
	return len(maps) == 1 && maps[0].Shared && k.isViewOf(f, maps[0])
}

// IsMapped reports whether any space maps a file.
func (k *Tracker) IsMapped(inode tracee.Inode) bool { return len(k.viewsOf(inode)) > 0 }

// viewsOf finds the mappings of a file, and forgets the spaces that have none.
func (k *Tracker) viewsOf(inode tracee.Inode) (views []view) {
	if k.copies.unseen[inode] {
		for s := range k.spaces {
			k.noteBounds(s, inode, anywhere)
		}
	}
	f := k.files[inode]
	if f == nil {
		return nil
	}
	f.spaces = slices.DeleteFunc(f.spaces, func(s *proc.Space) bool {
		before, l := len(views), k.spaces[s]
		bounds := l.bounds[f]
		if l.remapping {
			bounds = anywhere
		}
		maps, _ := s.Mem.Via.MappingsOver(bounds)
		for _, m := range maps {
			if k.isViewOf(f, m) {
				views = append(views, view{s, m})
			}
		}
		if len(views) == before {
			delete(l.bounds, f)
		}
		return len(views) == before
	})
	if !slices.ContainsFunc(views, view.follows) {
		f.object = 0
	}
	return views
}

// noteMapping makes writes to a file that s maps, somewhere in r, come to the tracer.
func (k *Tracker) noteMapping(s *proc.Space, inode tracee.Inode, r linux.Range) *mappedFile {
	k.addWatch(inode.Ino)
	return k.noteBounds(s, inode, r)
}

func (k *Tracker) noteBounds(s *proc.Space, inode tracee.Inode, r linux.Range) *mappedFile {
	f, l := k.files[inode], k.spaces[s]
	if f == nil {
		f = &mappedFile{inode: inode}
		k.files[inode] = f
	}
	if _, known := l.bounds[f]; !known {
		f.spaces = append(f.spaces, s)
	}
	l.widen(f, r)
	return f
}

func (l *layout) widen(f *mappedFile, r linux.Range) {
	if old, known := l.bounds[f]; known {
		r = linux.Range{Start: min(r.Start, old.Start), End: max(r.End, old.End)}
	}
	l.bounds[f] = r
}

// noteRemap widens the bounds of the files that mremap may have moved or grown.
func (l *layout) noteRemap(from, to linux.Range) {
	for f, bounds := range l.bounds {
		if bounds.Overlaps(from) || bounds.Contains(from.Start) {
			l.widen(f, to)
		}
	}
}
