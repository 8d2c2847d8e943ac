package trace

import (
	"encoding/binary"
	"os"
)

// A chunkWriter writes one file of chunks: a trace's events, a segment or a snapshot.
type chunkWriter struct {
	file      *os.File
	sink      *sink
	streams   map[SpaceID]*streamWriter // nil once finished
	heldLarge int                       // streams that hold a large buffer
	last      Seq
	dirty     bool // there is something to commit
}

// newChunkWriter starts a file. reserve, if it is set, is asked before each write, and may refuse it.
func newChunkWriter(f *os.File, reserve func(n int64) error) *chunkWriter {
	return &chunkWriter{file: f, sink: startSink(f, reserve), streams: map[SpaceID]*streamWriter{}}
}

func (w *chunkWriter) stream(id SpaceID) *streamWriter {
	w.dirty = true
	s := w.streams[id]
	if s == nil {
		s = &streamWriter{w: w, id: id}
		w.streams[id] = s
	}
	return s
}

func (w *chunkWriter) mark(kind chunkKind) {
	for _, s := range w.streams {
		s.flush()
		s.prev = history{} // so that reading can start at any marker
	}
	w.sink.send(job{kind: kind, seq: w.last})
	w.dirty = false
}

// Err returns the first failure to write. Nothing is written after one, until a window's next snapshot.
func (w *chunkWriter) Err() error {
	if err := w.sink.err.Load(); err != nil {
		return *err
	}
	return nil
}

// finish ends the file with a marker, and waits until it is written.
func (w *chunkWriter) finish(kind chunkKind) error {
	if w.streams != nil {
		w.mark(kind)
		w.sink.stop()
		w.sink.check(w.file.Close())
		w.streams = nil
	}
	return w.Err()
}

// A stream starts in a small buffer, and only a few may move to a large one,
// so that a thousand live streams hold 16 MB + 6 MB.
const (
	smallChunk   = 16 << 10
	maxHeldLarge = 24
)

// A streamWriter cuts one stream's bytes into chunks. A record may span any
// number of them, so a huge event needs no huge buffer.
type streamWriter struct {
	w     *chunkWriter
	id    SpaceID
	buf   []byte
	first Seq // the event that buf begins in
	prev  history
}

func (s *streamWriter) uvarint(v uint64) {
	if cap(s.buf)-len(s.buf) < binary.MaxVarintLen64 {
		s.makeRoom()
	}
	n := len(s.buf)
	s.buf = s.buf[:n+binary.PutUvarint(s.buf[n:cap(s.buf)], v)]
}

func writeBytes[T string | []byte](s *streamWriter, b T) {
	s.uvarint(uint64(len(b)))
	for len(b) > 0 {
		if len(s.buf) == cap(s.buf) {
			s.makeRoom()
		}
		n := copy(s.buf[len(s.buf):cap(s.buf)], b)
		s.buf, b = s.buf[:len(s.buf)+n], b[n:]
	}
}

func (s *streamWriter) makeRoom() {
	w := s.w
	if cap(s.buf) == smallChunk && w.heldLarge < maxHeldLarge {
		small := s.buf
		s.buf = append(w.sink.large.get(), small...)
		w.heldLarge++
		w.sink.small.put(small)
		return
	}
	wasLarge := cap(s.buf) == maxChunk
	s.flush()
	s.first = w.last
	if wasLarge {
		s.buf = w.sink.large.get()
		w.heldLarge++
	} else {
		s.buf = w.sink.small.get()
	}
}

// flush gives the buffer away.
func (s *streamWriter) flush() {
	if cap(s.buf) == maxChunk {
		s.w.heldLarge--
	}
	if len(s.buf) > 0 {
		s.w.sink.send(job{kind: chunkRaw, stream: s.id, seq: s.first, data: s.buf})
	}
	s.buf = nil
}
