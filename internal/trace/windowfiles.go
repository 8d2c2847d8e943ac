package trace

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// mostOwed bounds the descriptors held while there is no room. A snapshot stores the memory of a file that is missing.
const mostOwed = 256

// addToWindow is AddFile for a window. A want of room fails the segment, not the caller.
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
		if w.sink.check(err); err == nil {
			return copied, nil
		}
	}
	return id, w.owe(id, f)
}

func (w *Writer) holdInWindow(id FileID) bool {
	w.ledger.Lock()
	defer w.ledger.Unlock()
	return w.ledger.hold(w.window.last().holder, string(id))
}

func (w *Writer) copyToWindow(f *os.File) (FileID, error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil {
		return "", err
	}
	// The name is known only afterwards, so the room is claimed under another.
	const copying = blob.TempPrefix
	l, h, size := &w.ledger, w.window.last().holder, blob.DataSize(f, st.Size)
	if err := w.claim(h, copying, size); err != nil {
		return "", err
	}
	id, err := blob.Copy(w.dir, f, st.Size)
	l.Lock()
	defer l.Unlock()
	if l.forget(h, copying); err == nil {
		l.add(h, string(id), size)
	}
	return id, err
}

// owe holds on to a file until there is room for a copy.
func (w *Writer) owe(id FileID, f *os.File) error {
	owed := w.window.owed
	for other, file := range owed {
		if other == id || len(owed) >= mostOwed {
			_ = file.Close()
			delete(owed, other)
		}
	}
	own, err := os.Open(blob.SelfPath(f))
	if err != nil {
		return copyError(f, err)
	}
	owed[id] = own
	return nil
}

// keepInWindow has the last segment need a file, and reports whether there is a copy now.
func (w *Writer) keepInWindow(id FileID) bool {
	if f := w.window.owed[id]; f != nil && w.Err() == nil && !w.holdInWindow(id) {
		_, err := w.copyToWindow(f)
		w.sink.check(err)
	}
	return w.holdInWindow(id)
}

// Kept follows the last Keep. A window can then let go of files that nothing maps, and of a past that fills the disk.
func (sw *SnapshotWriter) Kept() {
	w := sw.w
	if w.window == nil {
		return
	}
	for id, f := range w.window.owed {
		if w.Err() == nil {
			_ = f.Close()
			delete(w.window.owed, id)
		}
	}
	w.ledger.Lock()
	defer w.ledger.Unlock()
	if w.window.last().afterGap && !hasRoom(w.dir, 0) {
		w.window.dropBefore(len(w.window.segments) - 1)
	}
}
