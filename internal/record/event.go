package record

import (
	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// begin starts the next event, for the caller to fill in and emit.
func (r *recorder) begin(kind trace.Kind, point trace.Point) *trace.Event {
	r.event = trace.Event{Kind: kind, Point: point, Ops: r.event.Ops[:0]}
	return &r.event
}

// emit writes an event of a stopped task, with the calls that the agent recorded on the way to it.
func (r *recorder) emit(t *task, e *trace.Event) error {
	s := t.space
	if e.Point != trace.Here {
		if err := r.collectCalls(t, e); err != nil {
			return err
		}
		if s.flushed > 0 || t.asked {
			if err := s.agent.Reset(); err != nil {
				return err
			}
		}
		s.flushed = 0
	}
	if r.Checksum && t.hasTurn() && e.After != nil {
		if err := s.checksum(t, e); err != nil {
			return err
		}
	}
	r.append(s, t, e)
	return nil
}

// collectCalls gives e the agent's new records, unless it has them.
func (r *recorder) collectCalls(t *task, e *trace.Event) (err error) {
	if e.Calls == nil {
		e.Calls, e.NumCalls, err = r.catchUp(t)
	}
	t.space.flushed += uint32(len(e.Calls))
	return err
}

// catchUp makes events of the agent's deferred calls, and returns the records that follow the last.
func (r *recorder) catchUp(t *task) (calls []byte, count uint32, err error) {
	s := t.space
	r.calls, err = s.agent.Records(s.flushed, r.calls)
	for rest := r.calls; err == nil; {
		calls, count, deferred, after := agent.CutDeferred(rest)
		if deferred == nil {
			return calls, count, nil
		}
		s.flushed += uint32(len(rest) - len(after))
		rest, err = after, r.emitDeferred(t, deferred, calls, count)
	}
	return nil, 0, err
}

// append numbers an event and adds it to the stream of s.
func (r *recorder) append(s *space, t *task, e *trace.Event) {
	now := tracee.Now()
	if e.Point != trace.Here || e.After != nil {
		t.resumed = now
	}
	r.seq += trace.Seq(e.NumCalls) + 1
	r.Stats.AgentCalls += uint64(e.NumCalls)
	e.Seq, e.Space, e.Tid, e.Time = r.seq, s.ID, t.id(), int64(now-r.began)
	e.Xstate = r.narrowState(t, e.Xstate)
	if !r.NoSnapshots {
		r.chart(s, t, e)
	}
	if diag.Events {
		diag.Printf("recorded %v", e)
	}
	r.out.Append(e)
}

// flushRunning writes the calls that a running task has completed, without stopping it.
func (r *recorder) flushRunning(t *task) error {
	e := r.begin(trace.KindPause, trace.AfterCalls)
	err := r.collectCalls(t, e)
	if e.NumCalls > 0 {
		resumed := t.resumed // its last call may be long past
		r.append(t.space, t, e)
		t.resumed = resumed
	}
	return err
}

// capture returns the effect that puts n bytes at a as they are now. It stops at memory that is not there.
func (s *space) capture(ops []trace.Op, a linux.Addr, n uint64) []trace.Op {
	if data := s.mem.Peek(a, int(min(n, 1<<46))); len(data) > 0 {
		ops = append(ops, trace.Op{Kind: trace.OpWrite, Addr: a, Data: data})
	}
	return ops
}

// changedPages hashes all writable memory, and attaches the contents of each
// page whose hash is not the one in known, which it updates.
func (s *space) changedPages(t *task, known map[linux.Addr]uint64) (pages []trace.Page, err error) {
	list, err := moment.Resident(t.Tid)
	s.mem.Pages(list, func(i int, data []byte) {
		p := trace.Page{Addr: list[i], Hash: moment.Hash(data)}
		if known[p.Addr] != p.Hash {
			known[p.Addr], p.Data = p.Hash, append(p.Data, data...)
		}
		pages = append(pages, p)
	})
	return pages, err
}

// pageWrites returns the effects that put the pages that have contents.
func pageWrites(ops []trace.Op, pages []trace.Page) []trace.Op {
	for _, p := range pages {
		if p.Data != nil {
			ops = append(ops, trace.Op{Kind: trace.OpWrite, Addr: p.Addr, Data: p.Data})
		}
	}
	return ops
}

func (s *space) checksum(t *task, e *trace.Event) (err error) {
	if s.checksums == nil {
		s.checksums = map[linux.Addr]uint64{}
	}
	e.Check, err = s.changedPages(t, s.checksums)
	return err
}
