package trace

import (
	"fmt"
	"os"
	"path/filepath"
)

// Path is where the trace keeps its copy of a file.
func (w *Writer) Path(id FileID) string {
	if w.window != nil && w.window.owed[id] != nil {
		return selfPath(w.window.owed[id])
	}
	return filepath.Join(w.dir, string(id))
}

// ObjectSize is the size that an OpObject gives its object.
func (w *Writer) ObjectSize(op *Op) uint64 {
	if info, err := os.Stat(w.Path(op.File)); op.File != "" && err == nil {
		return uint64(info.Size())
	}
	return op.Len
}

// AddFile puts a copy of the regular file f into the trace, shared with other
// traces where that is possible. It leaves f's offset alone.
func (w *Writer) AddFile(f *os.File) (FileID, error) {
	key, err := keyOf(f)
	if err != nil {
		return "", copyError(f, err)
	}
	// Judge this before reading, so that a change during the read changes the key.
	settled := key.settled()
	if w.window != nil {
		return w.addToWindow(f, key, settled)
	}
	if id, ok := w.known[key]; ok {
		return id, nil
	}
	if settled {
		if id := w.store.lookup(key); id != "" && w.store.linkTo(w.Path(id), id) {
			w.known[key] = id
			return id, nil
		}
	}
	id, err := w.share(f, key.size)
	if err != nil {
		return "", copyError(f, err)
	}
	if after, _ := keyOf(f); settled && after == key {
		w.known[key] = id
		w.store.remember(key, id)
	}
	return id, nil
}

// share hashes f before copying it, since that is far cheaper and a copy may exist.
func (w *Writer) share(f *os.File, size int64) (FileID, error) {
	id, err := scan(f, size, nil)
	if err != nil || w.store.linkTo(w.Path(id), id) {
		return id, err
	}
	if id, err = w.copyIn(f, size); err == nil {
		w.store.publish(w.Path(id), id)
	}
	return id, err
}

// AddSnapshot is AddFile for a file whose timestamps say nothing, such as shared memory.
func (w *Writer) AddSnapshot(f *os.File) (FileID, error) {
	key, err := keyOf(f)
	if err != nil {
		return "", copyError(f, err)
	}
	if w.window != nil {
		return w.addToWindow(f, key, false)
	}
	id, err := w.copyIn(f, key.size)
	if err != nil {
		return "", copyError(f, err)
	}
	return id, nil
}

func (w *Writer) copyIn(f *os.File, size int64) (FileID, error) {
	dst, err := os.OpenFile(tempName(w.dir), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o500)
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(dst.Name()) }()
	id, err := clone(dst, f, size)
	if err != nil {
		_ = dst.Close()
		return "", err
	}
	seal(dst, id)
	if err := dst.Close(); err != nil {
		return "", err
	}
	if _, err := os.Lstat(w.Path(id)); err == nil {
		return id, nil
	}
	return id, os.Rename(dst.Name(), w.Path(id))
}

func copyError(f *os.File, err error) error {
	return fmt.Errorf("cannot copy %s into the trace: %w", f.Name(), err)
}

// Derived returns compute's result, cached across recordings under the file's
// ID and name. Change name whenever compute's output would change.
func (w *Writer) Derived(id FileID, name string, compute func() []byte) []byte {
	return w.store.derived(id, name, compute)
}

// Path returns the path of the trace's copy of a file.
func (t *Trace) Path(id FileID) (string, error) {
	if !id.valid() {
		return "", damaged(t.Dir, "it names a file %.40q", string(id))
	}
	path := filepath.Join(t.Dir, string(id))
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return "", damaged(t.Dir, "its file %s is missing or not a regular file", id)
	}
	return path, nil
}

// Verify checks a file's contents. It reads them only if they may have changed.
func (t *Trace) Verify(id FileID) error {
	path, err := t.Path(id)
	if err != nil {
		return err
	}
	if err := checkCopy(path, id, t.cache()); err != nil {
		return damaged(t.Dir, "%v", err)
	}
	return nil
}
