package trace

import (
	"container/heap"
	"io"
	"iter"
	"sort"
)

// Cursor is a position in one stream. Copy it to save the position; copies
// may be used from different goroutines.
type Cursor struct {
	r     streamReader
	space SpaceID
	from  Seq
	prev  history
}

// Events returns a cursor at the start of an address space's stream.
func (t *Trace) Events(id SpaceID) Cursor { return t.EventsFrom(id, 0) }

// EventsFrom returns a cursor before the stream's first event with at least this number.
func (t *Trace) EventsFrom(id SpaceID, seq Seq) Cursor {
	if id == metaStream {
		return Cursor{}
	}
	chunks := t.streams[id]
	next := sort.Search(len(chunks), func(i int) bool { return chunks[i].until >= seq })
	return Cursor{r: streamReader{t: t, chunks: chunks, next: next}, space: id, from: seq}
}

// Next returns the next event, or io.EOF. The event stays valid. Its byte
// slices are shared with other cursors and must not be changed.
func (c *Cursor) Next() (*Event, error) {
	for {
		if e, err := c.next(); err != nil || e.Seq >= c.from {
			return e, err
		}
	}
}

func (c *Cursor) next() (*Event, error) {
	if c.r.err != nil {
		return nil, c.r.err
	}
	if c.r.atEnd() {
		return nil, io.EOF
	}
	before := c.prev.seq
	e := &Event{Space: c.space}
	coder{in: &c.r}.event(e, &c.prev)
	if e.Seq <= before || e.Seq > c.r.t.Last {
		c.r.fail("an event is out of order")
	}
	if c.r.err != nil {
		return nil, c.r.err
	}
	return e, nil
}

// All yields the events of every stream in order of Seq, and stops after an error.
func (t *Trace) All() iter.Seq2[*Event, error] { return t.From(0) }

// From is All without the events before seq, nearly all of which it does not read.
func (t *Trace) From(seq Seq) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		var streams mergeHeap
		for id, chunks := range t.streams {
			if id != metaStream {
				streams = append(streams, &mergeItem{seq: chunks[0].seq, cursor: t.EventsFrom(id, seq)})
			}
		}
		heap.Init(&streams)
		for len(streams) > 0 {
			s := streams[0]
			if s.event != nil && !yield(s.event, nil) {
				return
			}
			switch e, err := s.cursor.Next(); err {
			case nil:
				s.seq, s.event = e.Seq, e
				heap.Fix(&streams, 0)
			case io.EOF:
				heap.Pop(&streams)
			default:
				yield(nil, err)
				return
			}
		}
	}
}

type mergeItem struct {
	seq    Seq
	event  *Event // nil until the merge reaches this stream
	cursor Cursor
}

type mergeHeap []*mergeItem

func (h mergeHeap) Len() int           { return len(h) }
func (h mergeHeap) Less(i, j int) bool { return h[i].seq < h[j].seq }
func (h mergeHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *mergeHeap) Push(x any)        { *h = append(*h, x.(*mergeItem)) }

func (h *mergeHeap) Pop() any {
	last := len(*h) - 1
	item := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return item
}
