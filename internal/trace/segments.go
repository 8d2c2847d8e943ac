package trace

import (
	"errors"
	"io/fs"
	"slices"
)

// joinSegments indexes the latest run of a window's segments that has no gap, and begins at a snapshot or at event 1.
func (t *Trace) joinSegments() error {
	var run []*chunkFile
	for _, seq := range numbered(t.Dir, segmentPrefix) {
		l, err := t.openChunkFile(numberedName(segmentPrefix, seq))
		if errors.Is(err, fs.ErrNotExist) { // its recorder has just dropped it
			continue
		} else if err != nil {
			return err
		}
		t.files = append(t.files, l.file)
		if l.last <= seq {
			continue
		}
		if len(run) > 0 && run[len(run)-1].last == seq {
			run = append(run, l)
			continue
		}
		origin, err := t.readSnapshot(seq)
		if err != nil {
			return err
		}
		if seq == 0 && !t.Header.Attached || origin != nil && origin.End() <= l.last {
			run, t.Origin, t.First = []*chunkFile{l}, origin, seq+1
		}
	}
	if len(run) == 0 {
		return &Error{t.Dir, "its flight recorder ended with no whole snapshot to start from", "give it more room, with --max-size or on the disk"}
	}
	for _, l := range run {
		t.join(l)
	}
	return nil
}

// linkOrigin adds to Shares the address spaces that map the same shared memory in the window's first
// snapshot. The process that linked them may have left the window.
func (t *Trace) linkOrigin() error {
	first := map[ObjectID]SpaceID{}
	for _, image := range t.Origin.Images {
		s := t.Space(image.Space)
		if s == nil {
			return Damaged(t.Dir, "its first snapshot holds an unknown address space")
		}
		for _, op := range image.Ops {
			if other := first[op.Object]; other == 0 {
				first[op.Object] = s.ID
			} else if op.Object != 0 && other != s.ID && !slices.Contains(s.Shares, other) {
				s.Shares = append(s.Shares, other)
			}
		}
	}
	return nil
}
