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

// A window is a trace whose events lie in segments, of which the oldest are dropped.
// Each segment but a run's first begins with a snapshot of everything.
type window struct {
	Limits
	rename   func(temp string, requested bool) (string, error)
	ledger   *ledger
	segments []*segment   // oldest first; the last is being written
	fullAt   atomic.Int64 // the size at which the last segment should end

	// frozen, if it is set, stands for the present in deciding what is old.
	frozen atomic.Pointer[time.Time]

	// owed holds files that there was no room to copy. It belongs to the Writer's goroutine.
	owed map[FileID]*os.File
	stop chan struct{}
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
		w.ledger.release(s.snapshot)
		w.ledger.release(s.holder)
	}
	w.segments = slices.Delete(w.segments, 0, n)
}

// nextStart returns the first segment but the oldest from which replay can start, or 0.
func (w *window) nextStart() int {
	return 1 + slices.IndexFunc(w.segments[1:], func(s *segment) bool { return s.start })
}

// started notes that the last segment can be replayed from. It gets a quarter of the room that is left beside what it needs.
func (w *window) started() {
	s := w.last()
	s.start = true
	w.dropBefore(w.start())
	if w.Size > 0 {
		needed := w.ledger.size(s.holder) - w.ledger.files[s.own].size + w.ledger.size(s.snapshot)
		w.fullAt.Store((w.Size - needed) / 4)
	}
}

// makeRoom drops the past until n more bytes fit, even if nothing can be replayed until a snapshot is finished.
func (w *window) makeRoom(n int64) error {
	for w.Size > 0 && w.ledger.used+n > w.Size {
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

// tend drops what has grown old, and gives way on a disk that is nearly full.
func (w *window) tend(stop <-chan struct{}) {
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
		w.ledger.Lock()
		for next := w.nextStart(); next > 0; next = w.nextStart() {
			if old := w.Last > 0 && now.Sub(w.segments[next].began) >= w.Last; !old && hasRoom(w.ledger.dir, 0) {
				break
			}
			w.dropBefore(next)
		}
		w.ledger.Unlock()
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

// Preserve keeps what a window holds now from growing old, and returns the function that ends that, unless a later call has taken over.
func (w *Writer) Preserve() (release func()) {
	now := time.Now()
	w.window.frozen.Store(&now)
	return func() { w.window.frozen.CompareAndSwap(&now, nil) }
}

// KeepOnly makes the trace a window. Call it before any event, and only if the header says Window.
// Save calls rename to give each saved window its final folder.
func (w *Writer) KeepOnly(limits Limits, rename func(temp string, requested bool) (string, error)) {
	w.sink.stop()
	w.window = &window{Limits: limits, rename: rename, ledger: &w.ledger, owed: map[FileID]*os.File{}, stop: make(chan struct{})}
	w.window.fullAt.Store(limits.Size / 8)
	w.Cache = "" // its links would keep what the window drops
	w.ledger.add(w.ledger.newHolder(""), EventsName, w.sink.offset)
	w.openSegment(w.Err() != nil)
	w.window.last().start = true
	go w.window.tend(w.window.stop)
}

// rotate ends the present segment and begins another, which clears any failure to write.
func (w *Writer) rotate() {
	afterGap := w.logWriter.finish(chunkCommit) != nil
	w.ledger.Lock()
	if n := len(w.window.segments); n > 1 && w.window.start() < 0 { // nothing leads to the last, so it is of no use
		w.ledger.release(w.window.last().holder)
		w.window.segments, afterGap = w.window.segments[:n-1], true
	}
	w.ledger.Unlock()
	w.openSegment(afterGap)
}

func (w *Writer) openSegment(afterGap bool) {
	name, last := numberedName(segmentPrefix, w.last), w.last
	w.ledger.Lock()
	s := &segment{holder: w.ledger.newHolder(name), began: time.Now(), afterGap: afterGap}
	w.window.segments = append(w.window.segments, s)
	w.ledger.Unlock()
	f, err := os.OpenFile(filepath.Join(w.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	w.logWriter = newLogWriter(f, func(n int64) error { return w.claim(s.holder, name, n) })
	w.last = last
	w.sink.check(err)
}

// claim enters n more bytes of a file that h needs, if the trace may grow by that much.
func (w *Writer) claim(h *holder, name string, n int64) error {
	w.ledger.Lock()
	defer w.ledger.Unlock()
	if w.window != nil {
		if err := w.window.makeRoom(n + blob.BlockSize); err != nil {
			return err
		}
	} else if free, _ := diskSpace(w.dir); w.ledger.used+n > free { // the events come first
		return unix.ENOSPC
	}
	w.ledger.add(h, name, 0)
	w.ledger.grow(name, n)
	return nil
}

// SegmentFull reports whether a window needs a new snapshot to stay within its size.
func (w *Writer) SegmentFull() bool {
	return w.window != nil && w.window.Size > 0 && w.sink.expected.Load() > w.window.fullAt.Load() && w.Err() == nil
}

// HasRoom reports whether it is worth trying again after a failure to write, at the cost of the old window.
func (w *Writer) HasRoom() bool {
	w.ledger.Lock()
	defer w.ledger.Unlock()
	var old int64
	for name, e := range w.ledger.files {
		if !FileID(name).Valid() { // mapped files will be needed again
			old += e.size
		}
	}
	return hasRoom(w.dir, old)
}

// Replayable reports whether a window reaches from some start to the present.
func (w *Writer) Replayable() bool {
	w.ledger.Lock()
	defer w.ledger.Unlock()
	return w.Err() == nil && w.window.start() >= 0
}
