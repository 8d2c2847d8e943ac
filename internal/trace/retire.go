package trace

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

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

// finished is a window that is no longer being recorded.
type finished struct {
	dir     string
	started int64
	last    Seq
	failed  bool
}

// Retire removes old windows that lie beside this one, and have its name and command. It keeps
// the latest failures that the retention allows, and the latest window whatever it is.
// Any goroutine may call it, before Close or after.
func (w *Writer) Retire(keep Retention) (removed []string) {
	var windows []finished
	root := filepath.Dir(w.dir)
	for _, n := range numbered(root, w.name+"-") {
		if f, ok := w.sibling(filepath.Join(root, traceName(w.name, int(n)))); ok {
			windows = append(windows, f)
		}
	}
	slices.SortFunc(windows, func(a, b finished) int { return cmp.Or(cmp.Compare(b.started, a.started), cmp.Compare(b.last, a.last)) })
	failures, size, counted := 0, int64(0), map[uint64]bool{}
	for i, f := range windows {
		if f.failed {
			failures++
		}
		if f.failed || i == 0 {
			size += unsharedSize(f.dir, counted)
		}
		if i > 0 && (!f.failed || failures > keep.Failures || keep.Size > 0 && size > keep.Size) && Remove(f.dir, true) == nil {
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
	f = finished{dir: dir, started: head.Header.Started}
	if t, err := Open(dir); err == nil {
		defer t.Close()
		f.last, f.failed = t.Last, !t.Complete || slices.ContainsFunc(t.Processes, func(p Process) bool {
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
