package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Trace is an open trace. It is safe for concurrent use.
type Trace struct {
	Dir       string // absolute
	Header    Header
	Spaces    []Space   // sorted by ID; use Space to find one
	Processes []Process // sorted by First
	Last      Seq       // the last event
	Complete  bool      // false if the recording was cut short, or is still going on

	file    *os.File
	streams map[SpaceID][]chunkRef
	cache   func() store
}

// A chunkRef is an entry of the index.
type chunkRef struct {
	chunkHeader
	offset int64  // of its header
	until  Seq    // the last event before the next marker
	before uint64 // bytes of its stream in earlier chunks
}

// Open reads a trace's index and metadata, up to its last commit. Events are
// checked as they are read. Every error about a trace is an *Error.
func Open(dir string) (*Trace, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f, key, err := openRegular(filepath.Join(dir, eventsName))
	if err != nil {
		return nil, openError(dir, err)
	}
	t := &Trace{Dir: dir, file: f, streams: map[SpaceID][]chunkRef{}}
	t.cache = sync.OnceValue(func() store { return cmp.Or(existingStores()...) })
	if err = t.readPreamble(); err == nil {
		err = t.readIndex(key.size)
	}
	if err == nil {
		err = t.readMetadata()
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// Close releases the trace. Events already read stay valid.
func (t *Trace) Close() { _ = t.file.Close() }

// Space returns the address space with this ID, or nil.
func (t *Trace) Space(id SpaceID) *Space {
	i, ok := slices.BinarySearchFunc(t.Spaces, id, func(s Space, id SpaceID) int { return cmp.Compare(s.ID, id) })
	if !ok {
		return nil
	}
	return &t.Spaces[i]
}

const listRemedy = `"reprise ls" lists your traces`

func openError(dir string, err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return &Error{dir, "permission denied", "run as the user who recorded it, or ask them for a copy"}
	}
	if !exists(dir) {
		return &Error{dir, "there is no such folder", listRemedy}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return foreign(dir)
	}
	return &Error{dir, err.Error(), listRemedy}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func foreign(dir string) error {
	if exists(filepath.Join(dir, "mmaps")) && exists(filepath.Join(dir, "tasks")) {
		return &Error{dir, "it was recorded by rr, whose format differs", "replay it with rr, or record again with reprise"}
	}
	return &Error{dir, "it is not a reprise trace", listRemedy}
}

func (t *Trace) neverBegan() error {
	return &Error{t.Dir, "it was cut short before anything was recorded", "check the free disk space and record again"}
}

func (t *Trace) readPreamble() error {
	var b [preambleSize]byte
	n, _ := t.file.ReadAt(b[:], 0)
	if !strings.HasPrefix(magic, string(b[:min(n, len(magic))])) {
		return foreign(t.Dir)
	}
	if n < len(b) {
		return t.neverBegan()
	}
	switch v := le.Uint32(b[len(magic):]); {
	case v > formatVersion:
		return &Error{t.Dir, fmt.Sprintf("its format %d is newer than this reprise's %d", v, formatVersion), "upgrade reprise"}
	case v == 0:
		return damaged(t.Dir, "its format version is 0")
	}
	return nil
}

// readIndex walks the chunk headers. A file that ends early was cut short;
// anything else that is wrong with it is damage.
func (t *Trace) readIndex(size int64) error {
	var b [chunkHeaderSize]byte
	var uncommitted []chunkRef
	offset := int64(preambleSize)
	for !t.Complete && offset+chunkHeaderSize <= size {
		if _, err := t.file.ReadAt(b[:], offset); err != nil {
			return damaged(t.Dir, "at byte %d: %v", offset, err)
		}
		h, ok := parseChunkHeader(&b, offset)
		if !ok {
			return damaged(t.Dir, "bad chunk header at byte %d", offset)
		}
		if h.kind == chunkCommit || h.kind == chunkEnd {
			t.index(uncommitted, h.seq)
			uncommitted = uncommitted[:0]
			t.Last, t.Complete = h.seq, h.kind == chunkEnd
		} else {
			uncommitted = append(uncommitted, chunkRef{chunkHeader: h, offset: offset})
		}
		offset += chunkHeaderSize + int64(h.stored)
	}
	if t.Complete && offset != size {
		return damaged(t.Dir, "stray data after its end at byte %d", offset)
	}
	return nil
}

func (t *Trace) index(chunks []chunkRef, until Seq) {
	for _, c := range chunks {
		earlier := t.streams[c.stream]
		c.before, c.until = streamSize(earlier), until
		t.streams[c.stream] = append(earlier, c)
	}
}

func streamSize(chunks []chunkRef) uint64 {
	if len(chunks) == 0 {
		return 0
	}
	last := &chunks[len(chunks)-1]
	return last.before + uint64(last.size)
}

func (t *Trace) readMetadata() error {
	type processKey struct {
		pid   Tid
		first Seq
	}
	spaces, processes := map[SpaceID]Space{}, map[processKey]Process{}
	r := streamReader{t: t, chunks: t.streams[metaStream]}
	if r.atEnd() {
		return t.neverBegan()
	}
	for !r.atEnd() {
		var m metadata
		if (coder{in: &r}).metadata(&m); r.err != nil {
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
	if !t.Complete {
		t.hideFuture()
	}
	return nil
}

// hideFuture drops what the metadata says about events that did not reach the file.
func (t *Trace) hideFuture() {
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
}
