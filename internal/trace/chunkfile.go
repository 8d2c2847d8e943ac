package trace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/reprise-dev/reprise/internal/trace/blob"
)

// A chunkFile is the index of one file of chunks, up to its last commit.
type chunkFile struct {
	file     *os.File
	chunks   []chunkRef
	last     Seq
	complete bool
}

// A chunkRef is an entry of the index.
type chunkRef struct {
	chunkHeader
	file   *os.File
	offset int64  // of its header
	until  Seq    // the last event before the next marker
	before uint64 // bytes of its stream in earlier chunks
}

// openChunkFile opens one of the trace's files. The error is an *Error, or else fs.ErrNotExist.
func (t *Trace) openChunkFile(name string) (*chunkFile, error) {
	f, key, err := blob.OpenRegular(filepath.Join(t.Dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if err != nil {
		return nil, OpenError(t.Dir, err)
	}
	l := &chunkFile{file: f}
	if err = t.readPreamble(f, name); err == nil {
		err = t.readIndex(l, key.Size)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return l, nil
}

func (t *Trace) readPreamble(f *os.File, name string) error {
	var b [preambleSize]byte
	n, _ := f.ReadAt(b[:], 0)
	switch v := le.Uint32(b[len(magic):]); {
	case !strings.HasPrefix(magic, string(b[:min(n, len(magic))])):
		if name == EventsName {
			return foreign(t.Dir)
		}
		return Damaged(t.Dir, "its file %s is not reprise's", name)
	case n < len(b): // it was cut short, and has no chunks
	case v > formatVersion:
		return &Error{t.Dir, fmt.Sprintf("its format %d is newer than this reprise's %d", v, formatVersion), "upgrade reprise"}
	case v == 0:
		return Damaged(t.Dir, "its format version is 0")
	case name == EventsName:
		t.Format = v
	}
	return nil
}

// readIndex walks the chunk headers. A file that ends early was cut short;
// anything else that is wrong with it is damage.
func (t *Trace) readIndex(l *chunkFile, size int64) error {
	var b [chunkHeaderSize]byte
	offset, committed := int64(preambleSize), 0
	for !l.complete && offset+chunkHeaderSize <= size {
		if _, err := l.file.ReadAt(b[:], offset); err != nil {
			return Damaged(t.Dir, "at byte %d: %v", offset, err)
		}
		h, ok := parseChunkHeader(&b, offset)
		if !ok {
			return Damaged(t.Dir, "bad chunk header at byte %d", offset)
		}
		if h.kind == chunkCommit || h.kind == chunkEnd {
			for ; committed < len(l.chunks); committed++ {
				l.chunks[committed].until = h.seq
			}
			l.last, l.complete = h.seq, h.kind == chunkEnd
		} else {
			l.chunks = append(l.chunks, chunkRef{chunkHeader: h, file: l.file, offset: offset})
		}
		offset += chunkHeaderSize + int64(h.stored)
	}
	l.chunks = l.chunks[:committed]
	if l.complete && offset != size {
		return Damaged(t.Dir, "stray data after its end at byte %d", offset)
	}
	return nil
}

// index adds chunks to the ends of their streams.
func index(streams map[SpaceID][]chunkRef, chunks []chunkRef) {
	for _, c := range chunks {
		earlier := streams[c.stream]
		c.before = streamSize(earlier)
		streams[c.stream] = append(earlier, c)
	}
}

func streamSize(chunks []chunkRef) uint64 {
	if len(chunks) == 0 {
		return 0
	}
	last := &chunks[len(chunks)-1]
	return last.before + uint64(last.size)
}
