package trace

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// Limits says how much of the past a window keeps. Zero means no limit.
type Limits struct {
	Last time.Duration
	Size int64
}

// ErrOverLimit means that a window cannot hold a snapshot, its mapped files and some events.
var ErrOverLimit = errors.New("the size limit is too small")

// A window is a flight recorder's trace. Its events lie in segments, of which the oldest are dropped.
// Every segment except the first of the recording begins with a snapshot of all processes.
type window struct {
	Limits
	rename   func(temp string, requested bool) (string, error)
	refs     *refCounts
	segments []*segment   // oldest first; the last is being written
	fullAt   atomic.Int64 // the size at which the last segment should end

	// frozen is set by Preserve. Ages are then measured from this time, so no segment grows old.
	frozen atomic.Pointer[time.Time]

	// uncopied holds files open until there is room to copy them. It belongs to the Writer's goroutine.
	uncopied map[FileID]*os.File
	stop     chan struct{}
}

type segment struct {
	*holder
	snapshot *holder // nil if it failed
	began    time.Time
	start    bool // replay can start here
	afterGap bool // events before it were lost
}

func (w *window) last() *segment { return w.segments[len(w.segments)-1] }

// start returns the earliest segment from which replay reaches the present, or -1.
func (w *window) start() int {
	first := -1
	for i, s := range slices.Backward(w.segments) {
		if s.start {
			first = i
		}
		if s.afterGap {
			break
		}
	}
	return first
}

func (w *window) dropBefore(n int) {
	for _, s := range w.segments[:n] {
		w.refs.release(s.snapshot)
		w.refs.release(s.holder)
	}
	w.segments = slices.Delete(w.segments, 0, n)
}

// nextStart returns the first segment but the oldest from which replay can start, or 0.
func (w *window) nextStart() int {
	return 1 + slices.IndexFunc(w.segments[1:], func(s *segment) bool { return s.start })
}

// started notes that the last segment can be replayed from. Its events may take
// a quarter of the room that its snapshot and mapped files leave.
func (w *window) started() {
	s := w.last()
	s.start = true
	w.dropBefore(w.start())
	if w.Size > 0 {
		needed := w.refs.size(s.holder) - w.refs.files[s.own].size + w.refs.size(s.snapshot)
		w.fullAt.Store((w.Size - needed) / 4)
	}
}

// makeRoom drops the past until n more bytes fit, even if nothing can be replayed until a snapshot is finished.
func (w *window) makeRoom(n int64) error {
	for w.Size > 0 && w.refs.used+n > w.Size {
		if len(w.segments) == 1 {
			return ErrOverLimit
		}
		if next := w.nextStart(); next > 0 {
			w.dropBefore(next)
		} else {
			w.dropBefore(len(w.segments) - 1)
		}
	}
	return nil
}

// expire drops segments that are older than Last, or that take room on a nearly full disk.
func (w *window) expire(stop <-chan struct{}) {
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-stop:
			return
		case <-ticker.C:
		}
		now := time.Now()
		now = *cmp.Or(w.frozen.Load(), &now)
		w.refs.Lock()
		for next := w.nextStart(); next > 0; next = w.nextStart() {
			if old := w.Last > 0 && now.Sub(w.segments[next].began) >= w.Last; !old && hasRoom(w.refs.dir, 0) {
				break
			}
			w.dropBefore(next)
		}
		w.refs.Unlock()
	}
}

// hasRoom reports whether the file system has 64 MB free, or an eighth of its size, once some bytes are freed.
func hasRoom(dir string, freed int64) bool {
	free, size := diskSpace(dir)
	return free+freed >= min(64<<20, size/8)
}

func diskSpace(dir string) (free, size int64) {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil || fs.Blocks == 0 {
		return 1 << 60, 1 << 60
	}
	return int64(fs.Bavail) * fs.Bsize, int64(fs.Blocks) * fs.Bsize
}

// Preserve stops a window from dropping segments for their age, until the latest call's result is called.
func (w *Writer) Preserve() (release func()) {
	now := time.Now()
	w.window.frozen.Store(&now)
	return func() { w.window.frozen.CompareAndSwap(&now, nil) }
}

// KeepOnly makes the trace a window. Call it before any event, and only if the header says Window.
// Save calls rename to give each saved window its final folder.
func (w *Writer) KeepOnly(limits Limits, rename func(temp string, requested bool) (string, error)) {
	w.sink.stop()
	w.window = &window{Limits: limits, rename: rename, refs: &w.refs, uncopied: map[FileID]*os.File{}, stop: make(chan struct{})}
	w.window.fullAt.Store(limits.Size / 8)
	w.Cache = "" // the cache's links would keep dropped files on disk
	w.refs.add(w.refs.newHolder(""), EventsName, w.sink.offset)
	w.openSegment(w.Err() != nil)
	w.window.last().start = !w.late
	go w.window.expire(w.window.stop)
}

// rotate ends the present segment and begins another, which clears any failure to write.
func (w *Writer) rotate() {
	afterGap := w.chunkWriter.finish(chunkCommit) != nil
	w.refs.Lock()
	if n := len(w.window.segments); n > 1 && w.window.start() < 0 { // no snapshot leads to the last segment, so it cannot be replayed
		w.refs.release(w.window.last().holder)
		w.window.segments, afterGap = w.window.segments[:n-1], true
	}
	w.refs.Unlock()
	w.openSegment(afterGap)
}

func (w *Writer) openSegment(afterGap bool) {
	name, last := numberedName(segmentPrefix, w.last), w.last
	w.refs.Lock()
	s := &segment{holder: w.refs.newHolder(name), began: time.Now(), afterGap: afterGap}
	w.window.segments = append(w.window.segments, s)
	w.refs.Unlock()
	f, err := os.OpenFile(filepath.Join(w.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	w.chunkWriter = newChunkWriter(f, func(n int64) error { return w.reserve(s.holder, name, n) })
	w.last = last
	w.sink.check(err)
}

// reserve accounts for n more bytes of a file that h needs, or fails if the trace may not grow by that much.
func (w *Writer) reserve(h *holder, name string, n int64) error {
	w.refs.Lock()
	defer w.refs.Unlock()
	if w.window != nil {
		if err := w.window.makeRoom(n + blob.BlockSize); err != nil {
			return err
		}
	} else if free, _ := diskSpace(w.dir); w.refs.used+n > free { // the events come first
		return unix.ENOSPC
	}
	w.refs.add(h, name, 0)
	w.refs.grow(name, n)
	return nil
}

// SegmentFull reports whether a window needs a new snapshot to stay within its size.
func (w *Writer) SegmentFull() bool {
	return w.window != nil && w.window.Size > 0 && w.sink.expected.Load() > w.window.fullAt.Load() && w.Err() == nil
}

// HasRoom reports whether it is worth trying again after a failure to write, at the cost of the old window.
func (w *Writer) HasRoom() bool {
	w.refs.Lock()
	defer w.refs.Unlock()
	var old int64
	for name, e := range w.refs.files {
		if !FileID(name).Valid() { // mapped files will be needed again
			old += e.size
		}
	}
	return hasRoom(w.dir, old)
}

// Replayable reports whether a window can be replayed from some snapshot up to the present.
func (w *Writer) Replayable() bool {
	w.refs.Lock()
	defer w.refs.Unlock()
	return w.Err() == nil && w.window.start() >= 0
}
