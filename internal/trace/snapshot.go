package trace

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// Snapshots and a window's segments are named by the last event before them.
const snapshotPrefix, segmentPrefix = "snapshot-", "events-"

// Snapshot is the state of some address spaces between two events. Replay can start from it.
type Snapshot struct {
	Seq     Seq // the last event before it
	Time    int64
	Images  []Image
	Objects []Object
	// Others lists the address spaces that existed then, but have no image.
	Others []SpaceID
}

// Image is an address space in a snapshot.
type Image struct {
	Space SpaceID
	// Ops make its mappings and patches. Pages holds what then differs from their files, or from zero.
	Ops     []Op
	Pages   []PagesID
	Threads []Thread
	Auxv    []byte
}

// Thread is a thread in an image.
type Thread struct {
	Tid, Pid Tid
	Regs     *linux.Regs
	// Xstate is empty for a thread that was asleep in the kernel. An event gives it before the thread runs.
	Xstate []byte
	Call   *Syscall // the system call that it is in, if any
	Name   string   // if it has been given one
	Areas  []byte   // the Data of its last OpThreadAreas
}

// Object is a piece of shared memory in a snapshot. Its pages have offsets for addresses.
type Object struct {
	ID    ObjectID
	Len   uint64
	Pages []PagesID
}

// End is the last of the events that mark the snapshot, one for each image.
func (s *Snapshot) End() Seq { return s.Seq + Seq(len(s.Images)) }

// Image returns the image of a space, or nil.
func (s *Snapshot) Image(id SpaceID) *Image {
	if i := slices.IndexFunc(s.Images, func(image Image) bool { return image.Space == id }); i >= 0 {
		return &s.Images[i]
	}
	return nil
}

// Snapshots lists, in order, the events after which a snapshot may be stored.
func (t *Trace) Snapshots() []Seq {
	return slices.DeleteFunc(numbered(t.Dir, snapshotPrefix), func(seq Seq) bool { return seq+1 < t.First || seq >= t.Last })
}

// Snapshot reads the snapshot after an event. It is nil if it was never finished.
func (t *Trace) Snapshot(seq Seq) (*Snapshot, error) {
	s, err := t.readSnapshot(seq)
	if s == nil || s.End() > t.Last {
		return nil, err
	}
	return s, nil
}

func (t *Trace) readSnapshot(seq Seq) (*Snapshot, error) {
	name := numberedName(snapshotPrefix, seq)
	l, err := t.openChunkFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer l.file.Close() //nolint:errcheck // read-only
	if !l.complete {
		return nil, nil
	}
	own := map[SpaceID][]chunkRef{}
	index(own, l.chunks)
	if len(own[metaStream]) == 0 {
		return nil, Damaged(t.Dir, "its file %s is empty", name)
	}
	var s Snapshot
	r := streamReader{t: t, chunks: own[metaStream]}
	(coder{in: &r}).snapshot(&s)
	if r.err != nil {
		return nil, r.err
	}
	incomplete := func(image Image) bool {
		return len(image.Threads) == 0 || slices.ContainsFunc(image.Threads, func(t Thread) bool { return t.Regs == nil })
	}
	if s.Seq != seq || len(s.Images) == 0 || slices.ContainsFunc(s.Images, incomplete) {
		return nil, Damaged(t.Dir, "its file %s is not the snapshot that it should be", name)
	}
	return &s, nil
}

// FirstOps returns the effects that build an address space after exec, or at the start of a window.
func (t *Trace) FirstOps(id SpaceID) []Op {
	if t.Origin != nil && t.Origin.Image(id) != nil {
		return t.Origin.Image(id).Ops
	}
	cursor := t.Events(id)
	if e, err := cursor.Next(); err == nil { // replay reports damage
		return e.Ops
	}
	return nil
}
