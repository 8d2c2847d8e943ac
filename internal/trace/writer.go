package trace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// Writer makes a trace. It belongs to one goroutine, except where a method says otherwise.
type Writer struct {
	*chunkWriter
	// Cache, if it is set, lets the trace share its copies of files with other traces.
	Cache blob.Cache

	dir   string
	lock  *os.File
	late  bool // it begins with a snapshot
	known map[blob.Key]FileID

	room      room // unused in a window
	refs      refCounts
	snapshots []*storedSnapshot // empty in a window
	window    *window           // nil unless KeepOnly was called
}

// Create makes a trace in dir, which must not exist; if it does, the error is fs.ErrExist.
func Create(dir string, h Header) (*Writer, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir, 0o700); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("cannot record into %s: %w; remove it or choose another name", dir, fs.ErrExist)
	} else if err != nil {
		return nil, CreateError(err)
	}
	f, err := os.OpenFile(filepath.Join(dir, EventsName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		_ = os.Remove(dir)
		return nil, CreateError(err)
	}
	// The lock only informs ls and rm, so a file system without locks will do.
	_ = unix.Flock(int(f.Fd()), unix.LOCK_EX)
	w := &Writer{chunkWriter: newChunkWriter(f, nil), dir: dir, lock: f, late: h.Attached,
		refs: refCounts{dir: dir, files: map[string]*countedFile{}}, known: map[blob.Key]FileID{}}
	w.put(metadata{header: &h})
	w.Commit()
	return w, nil
}

// CreateError explains a failure to make a trace's folder.
func CreateError(err error) error {
	return fmt.Errorf("cannot create the trace: %w; choose another place with -o or REPRISE_TRACE_DIR", err)
}

// Dir is the trace's folder, as an absolute path.
func (w *Writer) Dir() string { return w.dir }

// Append adds e to the stream of e.Space. Its Seq must exceed that of every
// earlier event. The caller may reuse e and its slices at once.
func (w *Writer) Append(e *Event) {
	if e.Seq <= w.last || e.Space == metaStream {
		w.sink.fail(fmt.Errorf("internal error: event %d of address space %d follows event %d", e.Seq, e.Space, w.last))
		return
	}
	if w.window == nil {
		w.makeRoom(e)
	}
	w.last = e.Seq
	s := w.stream(e.Space)
	coder{out: s}.event(e, &s.prev)
}

func (w *Writer) put(m metadata) { coder{out: w.stream(metaStream)}.metadata(&m) }

// PutSpace records s, in place of any earlier record with its ID.
func (w *Writer) PutSpace(s Space) { w.put(metadata{space: &s}) }

// PutProcess records p, in place of any earlier record with its Pid and First.
func (w *Writer) PutProcess(p Process) { w.put(metadata{process: &p}) }

// EndSpace flushes a stream and frees its memory.
func (w *Writer) EndSpace(id SpaceID) {
	if s := w.streams[id]; s != nil {
		s.flush()
		delete(w.streams, id)
	}
}

// Commit makes everything so far readable even if the recorder is killed
// later. It does not wait for the writing.
func (w *Writer) Commit() {
	if w.dirty {
		w.mark(chunkCommit)
		if w.window == nil {
			w.makeRoomForEvents()
			w.room.credit = 0 // others may be filling the disk
		}
	}
}

// Close marks the trace complete and waits until it is written.
func (w *Writer) Close() error { return w.finish(chunkEnd) }

// Abort is Close for a recording that failed: it keeps every event, but leaves the trace incomplete.
func (w *Writer) Abort() error { return w.finish(chunkCommit) }

func (w *Writer) finish(kind chunkKind) error {
	err := w.chunkWriter.finish(kind)
	w.releaseRoom()
	if win := w.window; win != nil && win.stop != nil {
		win.stop <- struct{}{}
		win.stop = nil
		_ = w.lock.Close() // all of it was written long ago
	}
	return err
}

// Discard removes the trace. What cannot be removed is left for "reprise rm".
func (w *Writer) Discard() {
	_ = w.Abort()
	_ = os.RemoveAll(w.dir)
}
