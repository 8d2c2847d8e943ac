package trace

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Retention says which of a service's finished windows stay.
type Retention struct {
	Failures int
	Size     int64 // of all of them; 0 means no limit
}

// Alarming reports whether a process with this wait status died of a signal that is no ordinary way to stop one.
func Alarming(status int32) bool {
	s := unix.WaitStatus(status)
	return s.Signaled() && !slices.Contains([]unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGPIPE}, s.Signal())
}

// The names of saved windows have one of these before their number.
const crashInfix, requestInfix = "-crash", "-saved"

// finished is a window that is no longer being recorded.
type finished struct {
	dir    string
	ended  time.Time
	failed bool
}

// Retire removes old windows that lie beside this one, have its command, and were named as reprise names
// them. It keeps the latest failures that the retention allows, and a later success if there is room.
// Any goroutine may call it, before Close or after.
func (w *Writer) Retire(keep Retention) (removed []string) {
	var windows []finished
	root, names := filepath.Dir(w.dir), []string{w.name + crashInfix}
	if w.name != filepath.Base(w.dir) {
		names = append(names, w.name)
	}
	for _, name := range names {
		for _, n := range numbered(root, name+"-") {
			if f, ok := w.sibling(filepath.Join(root, traceName(name, int(n)))); ok {
				windows = append(windows, f)
			}
		}
	}
	slices.SortFunc(windows, func(a, b finished) int { return b.ended.Compare(a.ended) })
	size, counted := int64(0), map[uint64]bool{}
	fits := func(f finished) bool {
		size += unsharedSize(f.dir, counted)
		return keep.Size == 0 || size <= keep.Size
	}
	kept := map[string]bool{w.dir: true}
	for i, f := range slices.DeleteFunc(slices.Clone(windows), func(f finished) bool { return !f.failed }) {
		if i < keep.Failures && (fits(f) || i == 0) {
			kept[f.dir] = true
		}
	}
	for i, f := range windows {
		if !kept[f.dir] && (f.failed || i > 0 || !fits(f)) && Remove(f.dir, true) == nil {
			removed = append(removed, f.dir)
		}
	}
	return removed
}

func (w *Writer) sibling(dir string) (f finished, ok bool) {
	head, err := openHead(dir)
	if err != nil {
		return f, false
	}
	head.Close()
	if !head.Header.Window || !slices.Equal(head.Header.Argv, w.header.Argv) || Recording(dir) {
		return f, false
	}
	f = finished{dir: dir}
	if segments := numbered(dir, segmentPrefix); len(segments) > 0 {
		if info, err := os.Stat(filepath.Join(dir, numberedName(segmentPrefix, slices.Max(segments)))); err == nil {
			f.ended = info.ModTime()
		}
	}
	if t, err := Open(dir); err == nil {
		defer t.Close()
		f.failed = !t.Complete || slices.ContainsFunc(t.Processes, func(p Process) bool {
			return p.Parent == 0 && (Alarming(p.Status) || unix.WaitStatus(p.Status).ExitStatus() > 0) || Alarming(p.Status) && !p.Survivor
		})
	}
	return f, true
}

// unsharedSize adds up the files of a folder whose inodes have not been counted.
func unsharedSize(dir string, counted map[uint64]bool) (size int64) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		var st unix.Stat_t
		if unix.Lstat(filepath.Join(dir, e.Name()), &st) == nil && !counted[st.Ino] {
			counted[st.Ino] = true
			size += st.Blocks * 512
		}
	}
	return size
}
