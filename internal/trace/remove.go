package trace

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Recording reports whether a Writer has the trace in dir open.
func Recording(dir string) bool {
	f, _, err := openRegular(filepath.Join(dir, eventsName))
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	return unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) == unix.EWOULDBLOCK
}

// ours reports whether reprise made dir, however damaged it is now.
func ours(dir string) bool {
	f, _, err := openRegular(filepath.Join(dir, eventsName))
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	var b [len(magic)]byte
	n, _ := f.ReadAt(b[:], 0)
	if string(b[:]) == magic {
		return true
	}
	// Without the magic, go by the company that the file keeps.
	entries, err := os.ReadDir(dir)
	copies := 0
	for _, e := range entries {
		switch name := e.Name(); {
		case !e.Type().IsRegular():
			return false
		case FileID(name).valid():
			copies++
		case name != eventsName && !strings.HasPrefix(name, tempPrefix):
			return false
		}
	}
	return err == nil && (copies > 0 || strings.HasPrefix(magic, string(b[:n])))
}

// Remove deletes the trace or pack at a path from Find, and repairs the latest-trace
// link beside it. A damaged trace needs force; nothing else is ever removed.
// Call Prune afterwards.
func Remove(dir string, force bool) error {
	if p := openPack(dir); p != nil {
		return removePack(p)
	}
	if Recording(dir) {
		return fmt.Errorf("cannot remove %s: it is still being recorded; end the recording first", dir)
	}
	t, err := Open(dir)
	switch {
	case err == nil:
		t.Close()
	case !ours(dir):
		return err
	case !force:
		return fmt.Errorf("%w (rm -f removes it anyway)", err)
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	root, name := filepath.Split(dir)
	if latest(root) != name {
		return nil
	}
	return setLatest(root, newest(root))
}

// newest names the readable trace in root that began last, or is "".
func newest(root string) (name string) {
	var started time.Time
	dirs, _ := List(root)
	for _, dir := range dirs {
		t, err := Open(dir)
		if err != nil {
			continue
		}
		if at := time.Unix(0, t.Header.Started); !at.Before(started) {
			name, started = filepath.Base(dir), at
		}
		t.Close()
	}
	return name
}
