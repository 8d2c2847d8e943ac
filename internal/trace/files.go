package trace

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// Path is where the trace keeps its copy of a file.
func (w *Writer) Path(id FileID) string {
	if w.window != nil && w.window.uncopied[id] != nil {
		return blob.SelfPath(w.window.uncopied[id])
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
	key, err := blob.KeyOf(f)
	if err != nil {
		return "", copyError(f, err)
	}
	// Judge this before reading, so that a change during the read changes the key.
	settled := key.Settled()
	if w.window != nil {
		return w.addToWindow(f, key, settled)
	}
	if id, ok := w.known[key]; ok {
		return id, nil
	}
	if settled {
		if id := w.Cache.Lookup(key); id != "" && w.Cache.LinkTo(w.Path(id), id) {
			w.known[key] = id
			return id, nil
		}
	}
	id, err := w.share(f, key.Size)
	if err != nil {
		return "", copyError(f, err)
	}
	if after, _ := blob.KeyOf(f); settled && after == key {
		w.known[key] = id
		w.Cache.Remember(key, id)
	}
	return id, nil
}

// share hashes f before copying it, since that is far cheaper and a copy may exist.
func (w *Writer) share(f *os.File, size int64) (FileID, error) {
	id, err := blob.Hash(f, size)
	if err != nil || w.Cache.LinkTo(w.Path(id), id) {
		return id, err
	}
	if id, err = blob.Copy(w.dir, f, size); err == nil {
		w.Cache.Publish(w.Path(id), id)
	}
	return id, err
}

// AddSnapshot is AddFile for a file whose timestamps say nothing, such as shared memory.
func (w *Writer) AddSnapshot(f *os.File) (FileID, error) {
	key, err := blob.KeyOf(f)
	if err != nil {
		return "", copyError(f, err)
	}
	if w.window != nil {
		return w.addToWindow(f, key, false)
	}
	id, err := blob.Copy(w.dir, f, key.Size)
	if err != nil {
		return "", copyError(f, err)
	}
	return id, nil
}

func copyError(f *os.File, err error) error {
	return fmt.Errorf("cannot copy %s into the trace: %w", f.Name(), err)
}

// Derived returns compute's result, cached across recordings under the file's
// ID and name. Change name whenever compute's output would change.
func (w *Writer) Derived(id FileID, name string, compute func() []byte) []byte {
	return w.Cache.Derived(id, name, compute)
}

// Path returns the path of the trace's copy of a file.
func (t *Trace) Path(id FileID) (string, error) {
	if !id.Valid() {
		return "", Damaged(t.Dir, "it names a file %.40q", string(id))
	}
	path := filepath.Join(t.Dir, string(id))
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return "", Damaged(t.Dir, "its file %s is missing or not a regular file", id)
	}
	return path, nil
}

// Verify checks a file's contents. It reads them only if they may have changed.
func (t *Trace) Verify(id FileID) error {
	path, err := t.Path(id)
	if err != nil {
		return err
	}
	if err := blob.Check(path, id, t.Cache); err != nil {
		return Damaged(t.Dir, "%v", err)
	}
	return nil
}
