package trace

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
)

// A trace that is not a window keeps this many snapshots, in this many bytes beyond those of the latest.
const maxSnapshots, snapshotBudget = 256, 1 << 30

// SnapshotWriter stores one snapshot. Only one may be unfinished at a time.
// Keep belongs to the Writer's goroutine; the other methods may run on any one goroutine.
type SnapshotWriter struct {
	Seq Seq // the last event before it

	w          *Writer
	holder     *holder
	encoder    *zstd.Encoder
	compressed []byte
}

// storedSnapshot is a finished snapshot of a trace that is not a window.
type storedSnapshot struct {
	*holder
	space SpaceID // the address space of its first image
	taken time.Time
	saves time.Duration // the replay time that it saves over starting from the previous snapshot
}

// BeginSnapshot starts a snapshot after the last event so far. In a window it
// also starts a new segment, to which the caller must Put every live space and process.
func (w *Writer) BeginSnapshot() *SnapshotWriter {
	w.Commit()
	if w.window != nil {
		w.rotate()
	}
	w.refs.Lock()
	defer w.refs.Unlock()
	sw := &SnapshotWriter{Seq: w.last, w: w, holder: w.refs.newHolder(numberedName(snapshotPrefix, w.last))}
	if w.window != nil {
		w.window.last().snapshot = sw.holder
	}
	return sw
}

// Keep says that the snapshot maps a file, and reports whether the trace has a copy of it.
func (sw *SnapshotWriter) Keep(id FileID) bool { return sw.w.window == nil || sw.w.keepInWindow(id) }

// AddPages stores at most MostPages pages, unless an earlier snapshot stored the same ones.
func (sw *SnapshotWriter) AddPages(p *Pages) (id PagesID, err error) {
	raw, refs := p.encode(), &sw.w.refs
	id = pagesIDOf(raw)
	refs.Lock()
	known := refs.hold(sw.holder, id.fileName())
	refs.Unlock()
	if known {
		return id, nil
	}
	if sw.encoder == nil {
		sw.encoder, err = newEncoder()
		if err != nil {
			return "", err
		}
	}
	sw.compressed = sw.encoder.EncodeAll(raw, sw.compressed[:0])
	if err := sw.w.reserve(sw.holder, id.fileName(), int64(len(sw.compressed))); err != nil {
		return "", err
	}
	return id, os.WriteFile(filepath.Join(sw.w.dir, id.fileName()), sw.compressed, 0o600)
}

// Finish stores s, which saves this much replay time over the previous snapshot of its spaces.
// After an error, call Abandon.
func (sw *SnapshotWriter) Finish(s *Snapshot, saves time.Duration) error {
	w, own := sw.w, sw.holder.own
	f, err := os.OpenFile(filepath.Join(w.dir, own), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	out := newChunkWriter(f, func(n int64) error { return w.reserve(sw.holder, own, n) })
	coder{out: out.stream(metaStream)}.snapshot(s)
	if err := out.finish(chunkEnd); err != nil {
		return err
	}
	w.refs.Lock()
	defer w.refs.Unlock()
	if w.window != nil {
		w.window.started()
	} else {
		w.snapshots = append(w.snapshots, &storedSnapshot{sw.holder, s.Images[0].Space, time.Now(), saves})
		w.thin()
	}
	return nil
}

// Abandon deletes what has been stored. A window that is left with no snapshot to start from stops, for the given cause.
func (sw *SnapshotWriter) Abandon(cause error) {
	w := sw.w
	w.refs.Lock()
	defer w.refs.Unlock()
	w.refs.release(sw.holder)
	if w.window != nil {
		w.window.last().snapshot = nil
		if w.window.start() < 0 {
			w.sink.fail(cause)
		}
	}
}

// makeRoomForEvents drops the oldest snapshots while they take more room than the disk has left for events.
func (w *Writer) makeRoomForEvents() {
	w.refs.Lock()
	defer w.refs.Unlock()
	for ; len(w.snapshots) > 0; w.snapshots = w.snapshots[1:] {
		if free, _ := diskSpace(w.dir); w.refs.used <= free && hasRoom(w.dir, 0) {
			return
		}
		w.refs.release(w.snapshots[0].holder)
	}
}

// thin drops the snapshots that save the least time for their age, so that gaps grow with distance from the end.
func (w *Writer) thin() {
	latest := w.snapshots[len(w.snapshots)-1]
	for budget := snapshotBudget + w.refs.size(latest.holder); len(w.snapshots) > maxSnapshots || w.refs.used > budget; {
		victim, least := 0, 0.0
		for i, s := range w.snapshots[:len(w.snapshots)-1] {
			if worth := float64(s.saves) / float64(time.Since(s.taken)); i == 0 || worth < least {
				victim, least = i, worth
			}
		}
		gone := w.snapshots[victim]
		w.snapshots = slices.Delete(w.snapshots, victim, victim+1)
		if i := slices.IndexFunc(w.snapshots[victim:], func(s *storedSnapshot) bool { return s.space == gone.space }); i >= 0 {
			w.snapshots[victim+i].saves += gone.saves
		}
		w.refs.release(gone.holder)
	}
}
