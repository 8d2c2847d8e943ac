package trace

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// maxUncopied bounds the descriptors held while there is no room. A snapshot stores the memory of a file that is missing.
const maxUncopied = 256

// addToWindow is AddFile for a window. If there is no room, the segment fails but the caller goes on.
func (w *Writer) addToWindow(f *os.File, key blob.Key, settled bool) (FileID, error) {
	id, known := w.known[key]
	if !known || !settled {
		var err error
		if id, err = blob.Hash(f, key.Size); err != nil {
			return "", copyError(f, err)
		}
	}
	if len(w.known) > 1<<12 { // a service may map new files for ever
		clear(w.known)
	}
	if settled {
		w.known[key] = id
	}
	if w.holdInWindow(id) {
		return id, nil
	}
	if w.Err() == nil {
		copied, err := w.copyToWindow(f)
		w.sink.check(err)
		if err == nil {
			return copied, nil
		}
	}
	return id, w.copyLater(id, f)
}

func (w *Writer) holdInWindow(id FileID) bool {
	w.refs.Lock()
	defer w.refs.Unlock()
	return w.refs.hold(w.window.last().holder, string(id))
}

func (w *Writer) copyToWindow(f *os.File) (FileID, error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return "", err
	}
	// The name is known only afterwards, so the room is reserved under another.
	const copying = blob.TempPrefix
	refs, h, size := &w.refs, w.window.last().holder, blob.DataSize(f, st.Size)
	if err := w.reserve(h, copying, size); err != nil {
		return "", err
	}
	id, err := blob.Copy(w.dir, f, st.Size)
	refs.Lock()
	defer refs.Unlock()
	refs.forget(h, copying)
	if err == nil {
		refs.add(h, string(id), size)
	}
	return id, err
}

// copyLater keeps a file open until there is room for a copy.
func (w *Writer) copyLater(id FileID, f *os.File) error {
	uncopied := w.window.uncopied
	for other, file := range uncopied {
		if other == id || len(uncopied) >= maxUncopied {
			_ = file.Close()
			delete(uncopied, other)
		}
	}
	own, err := os.Open(blob.SelfPath(f))
	if err != nil {
		return copyError(f, err)
	}
	uncopied[id] = own
	return nil
}

// keepInWindow makes the last segment refer to a file, and reports whether there is a copy now.
func (w *Writer) keepInWindow(id FileID) bool {
	if f := w.window.uncopied[id]; f != nil && w.Err() == nil && !w.holdInWindow(id) {
		_, err := w.copyToWindow(f)
		w.sink.check(err)
	}
	return w.holdInWindow(id)
}

// Kept must follow the last Keep. A window then closes the uncopied files that nothing maps any
// more, and drops its old segments if they have filled the disk.
func (sw *SnapshotWriter) Kept() {
	w := sw.w
	if w.window == nil {
		return
	}
	for id, f := range w.window.uncopied {
		if w.Err() == nil {
			_ = f.Close()
			delete(w.window.uncopied, id)
		}
	}
	w.refs.Lock()
	defer w.refs.Unlock()
	if w.window.last().afterGap && !hasRoom(w.dir, 0) {
		w.window.dropBefore(len(w.window.segments) - 1)
	}
}
