package trace

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/zeebo/xxh3"
)

const (
	// The queue holds at most 10 MB in large chunks and 4 MB in small ones.
	maxQueued      = 256
	maxQueuedLarge = 40
)

// A pool recycles buffers of one size between the two goroutines.
type pool struct {
	size int
	free chan []byte
}

func (p pool) get() []byte {
	select {
	case b := <-p.free:
		return b
	default:
		return make([]byte, 0, p.size)
	}
}

func (p pool) put(b []byte) {
	select {
	case p.free <- b[:0]:
	default:
	}
}

// A job is a chunk or a marker that waits to be written.
type job struct {
	kind   chunkKind
	stream SpaceID
	seq    Seq
	data   []byte
	// written, if it is set, makes the job a barrier, and receives the size of the file.
	written chan<- int64
}

// A sink compresses and writes chunks, in order, on its own goroutine.
type sink struct {
	queue        chan job
	queuedLarge  chan struct{} // a semaphore
	done         chan struct{}
	small, large pool
	err          atomic.Pointer[error]
	expected     atomic.Int64 // the file's size, if nothing in the queue compresses

	// Only the goroutine uses these.
	reserve    func(n int64) error
	out        *bufio.Writer
	offset     int64
	header     [chunkHeaderSize]byte
	compressor compressor
}

func startSink(f *os.File, reserve func(n int64) error) *sink {
	s := &sink{
		reserve:     reserve,
		queue:       make(chan job, maxQueued),
		queuedLarge: make(chan struct{}, maxQueuedLarge),
		done:        make(chan struct{}),
		small:       pool{smallChunk, make(chan []byte, 2*maxQueued)},
		large:       pool{maxChunk, make(chan []byte, maxQueuedLarge+maxHeldLarge)},
		out:         bufio.NewWriterSize(f, 2*smallChunk),
	}
	s.emit(le.AppendUint32([]byte(magic), formatVersion))
	go s.run()
	return s
}

func (s *sink) send(j job) {
	s.expected.Add(int64(len(j.data)))
	if cap(j.data) == maxChunk {
		s.queuedLarge <- struct{}{}
	}
	s.queue <- j
}

// barrier gives the size of the file, once everything sent so far has been written.
func (s *sink) barrier() <-chan int64 {
	written := make(chan int64, 1)
	s.queue <- job{written: written}
	return written
}

// stop waits until everything sent has been written.
func (s *sink) stop() {
	close(s.queue)
	<-s.done
}

func (s *sink) fail(err error) { s.err.CompareAndSwap(nil, &err) }

func (s *sink) check(err error) {
	if err != nil {
		s.fail(writeError(err))
	}
}

func writeError(err error) error {
	if errors.Is(err, ErrOverLimit) {
		return err
	}
	return fmt.Errorf("cannot write the trace: %w; free some space, or record elsewhere with -o or REPRISE_TRACE_DIR", err)
}

func (s *sink) run() {
	defer close(s.done)
	for j := range s.queue {
		if j.written != nil {
			j.written <- s.offset
		} else if s.err.Load() == nil { // a marker after an error would claim that lost chunks are whole
			s.write(j)
		}
		switch cap(j.data) {
		case smallChunk:
			s.small.put(j.data)
		case maxChunk:
			s.large.put(j.data)
			<-s.queuedLarge
		}
	}
}

func (s *sink) write(j job) {
	h := chunkHeader{kind: j.kind, stream: j.stream, seq: j.seq, size: uint32(len(j.data))}
	payload := j.data
	if len(payload) >= minCompressed && !s.backedUp() {
		h.kind, payload = s.compressor.compress(j.stream, payload)
	}
	h.stored, h.sum = uint32(len(payload)), xxh3.Hash(payload)
	s.expected.Add(int64(chunkHeaderSize + len(payload) - len(j.data)))
	h.put(&s.header, s.offset)
	s.emit(s.header[:])
	s.emit(payload)
	if j.kind == chunkCommit || j.kind == chunkEnd {
		s.check(s.out.Flush())
	}
}

func (s *sink) emit(b []byte) {
	if s.reserve != nil {
		s.check(s.reserve(int64(len(b))))
	}
	if s.err.Load() != nil {
		return
	}
	_, err := s.out.Write(b)
	s.check(err)
	s.offset += int64(len(b))
}

// backedUp reports whether the recording is about to wait for the queue.
func (s *sink) backedUp() bool {
	return len(s.queuedLarge) > maxQueuedLarge*3/4 || len(s.queue) > maxQueued*3/4
}
