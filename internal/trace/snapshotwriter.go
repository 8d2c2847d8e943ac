package trace

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
)

// A whole trace keeps this many snapshots, in this much space beside the latest's.
const mostSnapshots, snapshotBudget = 256, 1 << 30

// SnapshotWriter stores one snapshot. Only one may be unfinished at a time.
// Keep belongs to the Writer's goroutine; the other methods may run on any one goroutine.
type SnapshotWriter struct {
	Seq Seq // the last event before it

	w          *Writer
	holder     *holder
	encoder    *zstd.Encoder
	compressed []byte
}

// stored is a finished snapshot of a whole trace.
type stored struct {
	*holder
	space SpaceID // its first image's
	taken time.Time
	saves time.Duration // of replay, over starting from the one before
}

// BeginSnapshot starts a snapshot after the last event so far. In a window it
// also starts a new segment, to which the caller must Put every live space and process.
func (w *Writer) BeginSnapshot() *SnapshotWriter {
	if w.Commit(); w.window != nil {
		w.rotate()
	}
	w.ledger.Lock()
	defer w.ledger.Unlock()
	sw := &SnapshotWriter{Seq: w.last, w: w, holder: w.ledger.newHolder(numberedName(snapshotPrefix, w.last))}
	if w.window != nil {
		w.window.last().snapshot = sw.holder
	}
	return sw
}

// Keep says that the snapshot maps a file, and reports whether the trace has a copy of it.
func (sw *SnapshotWriter) Keep(id FileID) bool { return sw.w.window == nil || sw.w.keepInWindow(id) }

// AddPages stores at most MostPages pages, unless an earlier snapshot has just these.
func (sw *SnapshotWriter) AddPages(p *Pages) (id PagesID, err error) {
	raw, l := p.encode(), &sw.w.ledger
	id = pagesIDOf(raw)
	l.Lock()
	known := l.hold(sw.holder, id.fileName())
	l.Unlock()
	if known {
		return id, nil
	}
	if sw.encoder == nil {
		if sw.encoder, err = newEncoder(); err != nil {
			return "", err
		}
	}
	sw.compressed = sw.encoder.EncodeAll(raw, sw.compressed[:0])
	if err := sw.w.claim(sw.holder, id.fileName(), int64(len(sw.compressed))); err != nil {
		return "", err
	}
	return id, os.WriteFile(filepath.Join(sw.w.dir, id.fileName()), sw.compressed, 0o600)
}

// Finish stores s, which spares this much replay over the previous snapshot of its spaces.
// After an error, call Abandon.
func (sw *SnapshotWriter) Finish(s *Snapshot, saves time.Duration) error {
	w, own := sw.w, sw.holder.own
	f, err := os.OpenFile(filepath.Join(w.dir, own), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	log := newLogWriter(f, func(n int64) error { return w.claim(sw.holder, own, n) })
	coder{out: log.stream(metaStream)}.snapshot(s)
	if err := log.finish(chunkEnd); err != nil {
		return err
	}
	w.ledger.Lock()
	defer w.ledger.Unlock()
	if w.window != nil {
		w.window.started()
	} else {
		w.snapshots = append(w.snapshots, &stored{sw.holder, s.Images[0].Space, time.Now(), saves})
		w.thin()
	}
	return nil
}

// Abandon deletes what has been stored. A window that has no other start stops, for the given cause.
func (sw *SnapshotWriter) Abandon(cause error) {
	w := sw.w
	w.ledger.Lock()
	defer w.ledger.Unlock()
	if w.ledger.release(sw.holder); w.window != nil {
		if w.window.last().snapshot = nil; w.window.start() < 0 {
			w.sink.fail(cause)
		}
	}
}

// yieldRoom has a whole trace's snapshots take no more room than they leave for its events.
func (w *Writer) yieldRoom() {
	w.ledger.Lock()
	defer w.ledger.Unlock()
	for ; len(w.snapshots) > 0; w.snapshots = w.snapshots[1:] {
		if free, _ := diskSpace(w.dir); w.ledger.used <= free && hasRoom(w.dir, 0) {
			return
		}
		w.ledger.release(w.snapshots[0].holder)
	}
}

// thin drops the snapshots that are least missed, so that gaps grow with distance from the end.
func (w *Writer) thin() {
	latest := w.snapshots[len(w.snapshots)-1]
	for budget := snapshotBudget + w.ledger.size(latest.holder); len(w.snapshots) > mostSnapshots || w.ledger.used > budget; {
		victim, least := 0, 0.0
		for i, s := range w.snapshots[:len(w.snapshots)-1] {
			if worth := float64(s.saves) / float64(time.Since(s.taken)); i == 0 || worth < least {
				victim, least = i, worth
			}
		}
		gone := w.snapshots[victim]
		w.snapshots = slices.Delete(w.snapshots, victim, victim+1)
		if i := slices.IndexFunc(w.snapshots[victim:], func(s *stored) bool { return s.space == gone.space }); i >= 0 {
			w.snapshots[victim+i].saves += gone.saves
		}
		w.ledger.release(gone.holder)
	}
}
