package mappings

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// We know files by what stat says, which /proc/pid/maps may not repeat. Btrfs shows another device there.
// Before Linux 6.8 overlayfs shows the file in the layer below, whose number changes when it is copied up.

// identities translates between the two.
type identities struct {
	numbers  map[tracee.Inode]uint64 // stat's number for a file in maps, where that differs
	overlays map[uint64]bool         // by device
	loaders  map[agent.Stamp]tracee.Inode
}

func newIdentities() identities {
	return identities{map[tracee.Inode]uint64{}, map[uint64]bool{}, map[agent.Stamp]tracee.Inode{}}
}

// number is the inode number that stat gives for the file that m maps.
func (ids identities) number(m tracee.Mapping) uint64 {
	if ino, ok := ids.numbers[m.Inode]; ok {
		return ino
	}
	return m.Inode.Ino
}

// note learns that maps has shown for the file that st describes.
func (ids identities) note(shown tracee.Inode, st *unix.Stat_t) {
	if shown.Ino == st.Ino {
		delete(ids.numbers, shown) // the number may have been another file's
	} else {
		ids.numbers[shown] = st.Ino
	}
}

// learn is note for a file that t has just mapped at an address.
func (ids identities) learn(t *proc.Task, file *opened, at linux.Addr) {
	overlay, known := ids.overlays[file.stat.Dev]
	if !known {
		var fs unix.Statfs_t
		if tracee.Reach(file.path, func() error { return unix.Statfs(file.path, &fs) }) != nil {
			return // it is dying
		}
		overlay = fs.Type == unix.OVERLAYFS_SUPER_MAGIC
		ids.overlays[file.stat.Dev] = overlay
	}
	if !overlay {
		ids.note(proc.InodeOf(&file.stat), &file.stat)
	} else if maps, _ := t.Tid.MappingsOver(linux.Span(at, 1)); len(maps) == 1 {
		ids.note(maps[0].Inode, &file.stat)
	}
}

// birthTime is when a file was made, or else 1970.
func birthTime(path string) time.Time {
	var st unix.Statx_t
	_ = tracee.Reach(path, func() error { return unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &st) })
	return time.Unix(st.Btime.Sec, int64(st.Btime.Nsec))
}

// findLoader finds the file behind m, a mapping that exec made of something other than the program. Only its name
// is known, and under that name t may see another file than we do. The result has no path if none is the right one.
func (ids identities) findLoader(t *proc.Task, m tracee.Mapping) *opened {
	ours := &opened{path: m.Name}
	if unix.Stat(ours.path, &ours.stat) == nil && proc.InodeOf(&ours.stat) == m.Inode {
		return ours
	}
	// The name includes the folder that t has as its root.
	root, _ := tracee.Readlink(t.Tid.Path("root"))
	theirs := &opened{path: t.Tid.Path("root") + strings.TrimPrefix(m.Name, strings.TrimSuffix(root, "/"))}
	for _, f := range []*opened{theirs, ours} {
		if tracee.Stat(f.path, &f.stat) == nil && f.stat.Mode&unix.S_IFMT == unix.S_IFREG && ids.shown(f) == m.Inode {
			return f
		}
	}
	return &opened{}
}

// shown is what maps says of a file.
func (ids identities) shown(f *opened) tracee.Inode {
	stamp := agent.StampOf(&f.stat)
	if _, known := ids.loaders[stamp]; !known {
		inode, err := tracee.MappedInode(f.path)
		if err != nil {
			return tracee.Inode{}
		}
		ids.loaders[stamp] = inode
	}
	return ids.loaders[stamp]
}
