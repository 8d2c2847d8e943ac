package trace

import "os"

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
