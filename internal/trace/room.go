package trace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Events wait in memory before they are written, while the program goes on and prints. If the disk filled meanwhile,
// they would be lost. So on a disk that may soon fill, the events file is given blocks for them before they are taken in.

const (
	// plentyFree is more than anything writes to a disk between two commits.
	plentyFree = 4 << 30
	// roomStep is how much may be appended between two looks at the disk, and lastStep how much once it is nearly full.
	roomStep, lastStep = 1 << 20, 32 << 10
	// roomSpare holds the events that come between the lack of room and the end of the recording.
	roomSpare = 128 << 10
	// eventOverhead is a generous size for an event's registers, numbers and chunk header, and opOverhead for an effect's.
	eventOverhead, opOverhead = 768, 128
)

// ErrRemoved means that the trace's folder has gone.
var ErrRemoved = errors.New("the trace was removed while it was being recorded; record to a folder that the program leaves alone, with -o")

// room is what an ordinary trace knows of its space on disk.
type room struct {
	credit    int64 // bytes that may be appended before the next look
	allocated int64 // the events file has blocks up to here
	lacking   error
}

func sizeOnDisk(e *Event) int64 {
	size := eventOverhead + len(e.Calls) + len(e.Xstate)
	for i := range e.Ops {
		size += opOverhead + len(e.Ops[i].Data)
	}
	if e.Moment != nil {
		size += 24 * len(e.Moment.Pages)
	}
	for i := range e.Check {
		size += 24 + len(e.Check[i].Data)
	}
	return int64(size)
}

// makeRoom sees to it that all events so far, and e, will fit. If they may not, it commits all but e, and has the recording stop.
func (w *Writer) makeRoom(e *Event) {
	r, size := &w.room, sizeOnDisk(e)
	r.credit -= size
	if r.credit >= 0 || r.lacking != nil {
		return
	}
	free, _ := diskSpace(w.dir)
	r.credit = max(min(roomStep, free/16), lastStep) // copies of files need room too
	if free > plentyFree+size || w.allocate(size+r.credit) == nil {
		return
	}
	// What is waiting takes less room once it has been compressed, and a commit drops snapshots.
	w.Commit()
	<-w.sink.barrier()
	r.credit = lastStep
	if err := w.allocate(size + lastStep); err != nil {
		r.lacking = writeError(err)
	}
}

// allocate gives the events file blocks for all that waits to be written, and more bytes.
func (w *Writer) allocate(more int64) error {
	end := w.sink.expected.Load() + more + roomSpare
	for _, s := range w.streams {
		end += chunkHeaderSize + int64(len(s.buf))
	}
	if end <= w.room.allocated {
		return nil
	}
	err := unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, w.room.allocated, end-w.room.allocated)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return err
	}
	w.room.allocated = end // or the file system cannot reserve, and we have to do without
	return nil
}

// releaseRoom gives back the blocks that were not needed.
func (w *Writer) releaseRoom() {
	path := w.file.Name()
	if info, err := os.Stat(path); err == nil && w.room.allocated > 0 {
		_ = os.Truncate(path, info.Size()) // they are only wasted
	}
}

// MustStop returns the reason for which an ordinary recording cannot go on, if there is one. A window outlasts a full disk.
func (w *Writer) MustStop() error {
	if w.window != nil {
		return nil
	}
	if w.room.lacking != nil {
		return w.room.lacking
	}
	return w.Err()
}

// Removed reports whether the trace's folder has lost its events file.
func (w *Writer) Removed() bool { return !exists(filepath.Join(w.dir, EventsName)) }

// Outcome says how much of a recording that has been aborted replays.
func (w *Writer) Outcome() string {
	t, err := Open(w.dir)
	if err != nil {
		return "none of it was kept"
	}
	defer t.Close()
	if t.Last < w.last {
		return fmt.Sprintf("events %d to %d were lost, with the output in them, and what came before replays from %s", t.Last+1, w.last, w.dir)
	}
	return "what came before replays from " + w.dir
}
