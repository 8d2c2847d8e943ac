package store

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/reprise-dev/reprise/internal/trace"
)

// Remove deletes the trace or pack at a path from Find, and repairs the latest-trace
// link beside it. A damaged trace needs force; nothing else is ever removed.
// Call Prune afterwards.
func Remove(dir string, force bool) error {
	if p := openPack(dir); p != nil {
		return removePack(p)
	}
	if trace.Recording(dir) {
		return fmt.Errorf("cannot remove %s: it is still being recorded; end the recording first", dir)
	}
	t, err := trace.Open(dir)
	switch {
	case err == nil:
		t.Close()
	case !trace.IsTrace(dir):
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
	var started int64
	dirs, _ := List(root)
	for _, dir := range dirs {
		t, err := trace.Open(dir)
		if err != nil {
			continue
		}
		if t.Header.Started >= started {
			name, started = filepath.Base(dir), t.Header.Started
		}
		t.Close()
	}
	return name
}
