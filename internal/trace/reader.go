package trace

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// Trace is an open trace. It is safe for concurrent use.
type Trace struct {
	Dir         string // absolute
	Format      uint32 // the version of its files
	Header      Header
	Spaces      []Space   // sorted by ID; use Space to find one
	Processes   []Process // sorted by First
	First, Last Seq       // its first and last events
	Complete    bool      // false if the recording was cut short, or is still going on
	// Saved says that it is a copy of a window, made while the recording went on.
	Saved bool
	// Origin is where replay starts, in a window that has lost the start of the run.
	Origin *Snapshot
	// Cache, if it is set, saves Verify from hashing a file twice.
	Cache blob.Cache

	files   []*os.File
	streams map[SpaceID][]chunkRef
}

// Open reads a trace's index and metadata, up to its last commit. Events are
// checked as they are read. Every error about a trace is an *Error.
func Open(dir string) (*Trace, error) {
	t, err := openHead(dir)
	if err != nil || !t.Header.Window {
		return t, err
	}
	_, err = os.Lstat(filepath.Join(t.Dir, savedName))
	t.Saved = err == nil
	if err = t.joinSegments(); err == nil {
		err = t.readMetadata()
	}
	if err == nil && t.Origin != nil {
		err = t.linkOrigin()
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// openHead reads the events file, which in a window holds only the header.
func openHead(dir string) (*Trace, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	t := &Trace{Dir: dir, First: 1, streams: map[SpaceID][]chunkRef{}}
	l, err := t.openChunkFile(EventsName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, OpenError(dir, err)
	} else if err != nil {
		return nil, err
	}
	t.files = []*os.File{l.file}
	t.join(l)
	if err := t.readMetadata(); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close releases the trace. Events already read stay valid.
func (t *Trace) Close() {
	for _, f := range t.files {
		_ = f.Close()
	}
}

// Space returns the address space with this ID, or nil.
func (t *Trace) Space(id SpaceID) *Space {
	i, ok := slices.BinarySearchFunc(t.Spaces, id, func(s Space, id SpaceID) int { return cmp.Compare(s.ID, id) })
	if !ok {
		return nil
	}
	return &t.Spaces[i]
}

func (t *Trace) join(l *chunkFile) {
	index(t.streams, l.chunks)
	t.Last, t.Complete = l.last, l.complete
}

func (t *Trace) readMetadata() error {
	type processKey struct {
		pid   Tid
		first Seq
	}
	spaces, processes := map[SpaceID]Space{}, map[processKey]Process{}
	r := streamReader{t: t, chunks: t.streams[metaStream]}
	if r.atEnd() {
		return &Error{t.Dir, "it was cut short before anything was recorded", "check the free disk space and record again"}
	}
	for !r.atEnd() {
		var m metadata
		(coder{in: &r}).metadata(&m)
		if r.err != nil {
			return r.err
		}
		if m.header != nil {
			t.Header = *m.header
		}
		if s := m.space; s != nil {
			spaces[s.ID] = *s
		}
		if p := m.process; p != nil {
			processes[processKey{p.Pid, p.First}] = *p
		}
	}
	t.Spaces = slices.SortedFunc(maps.Values(spaces), func(a, b Space) int { return cmp.Compare(a.ID, b.ID) })
	t.Processes = slices.SortedFunc(maps.Values(processes), func(a, b Process) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.Pid, b.Pid))
	})
	if !t.Complete || t.Origin != nil {
		t.hideAbsent()
	}
	return nil
}

// hideAbsent drops what the metadata says about events that did not reach the file, or have left the window.
func (t *Trace) hideAbsent() {
	t.Spaces = slices.DeleteFunc(t.Spaces, func(s Space) bool { return s.First > t.Last })
	t.Processes = slices.DeleteFunc(t.Processes, func(p Process) bool { return p.First > t.Last })
	hidden := func(id SpaceID) bool { return t.Space(id) == nil }
	for i := range t.Spaces {
		t.Spaces[i].Shares = slices.DeleteFunc(t.Spaces[i].Shares, hidden)
	}
	for i := range t.Processes {
		p := &t.Processes[i]
		p.Spaces = slices.DeleteFunc(p.Spaces, hidden)
		if p.Last > t.Last {
			p.Last, p.Status, p.Survivor = 0, 0, false
		}
	}
	t.Processes = slices.DeleteFunc(t.Processes, func(p Process) bool { return p.First < t.First && len(p.Spaces) == 0 })
}
