package aio

import (
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// The layouts of struct aio_ring, from the kernel's fs/aio.c, and of struct io_event.
const (
	ringEntries, ringHead, ringTail, ringMagic, ringIncompatible, ringEvents = 4, 8, 12, 16, 24, 32
	eventData, eventObject, eventResult                                      = 0, 8, 16
)

// context is one AIO context, and the queue of its events.
type context struct {
	common   *async.Common
	space    *proc.Space
	ring     linux.Range // the kernel's, whose start is the true id
	view     linux.Addr  // the program's stand-in, which is the id that it knows
	entries  uint32
	requests map[uint64]*request // by the ticket that the kernel has as their data
	// head and tail are what the view holds, as far as we know.
	head, tail uint32
	taken      uint32              // by calls, since then
	signalling int                 // requests in flight that have an eventfd
	collectors map[*proc.Task]bool // the threads that are in io_getevents
	collected  bool                // the program has made that call
}

// indexes reads the head and the tail of a ring.
func (ctx *context) indexes(ring linux.Addr) (head, tail uint32, ok bool) {
	both, ok := ctx.space.Mem.Word(ring + ringHead)
	head, tail = uint32(both), uint32(both>>32)
	return head, tail, ok && head < ctx.entries && tail < ctx.entries
}

// isIdle reports whether the view is sure to need nothing from the kernel. A thread in io_getevents takes events at any time.
func (ctx *context) isIdle() bool {
	return ctx.view == 0 || len(ctx.collectors) > 0 || len(ctx.requests) == 0 && ctx.head == ctx.tail
}

// Sync passes on that the program has taken events from its view.
func (ctx *context) Sync(*proc.Task) error {
	if ctx.isIdle() || ctx.head == ctx.tail {
		return nil
	}
	head, _, ok := ctx.indexes(ctx.view)
	if !ok || head == ctx.head {
		return nil
	}
	ctx.head = head
	return ctx.space.Mem.Write(ctx.ring.Start+ringHead, le.AppendUint32(nil, head))
}

// Show copies new events to the view.
func (ctx *context) Show(t *proc.Task, ops []trace.Op) ([]trace.Op, error) {
	if ctx.isIdle() {
		return ops, nil
	}
	return ctx.catchUp(t, ops)
}

// catchUp also completes the new events in the kernel's ring, from where io_getevents may yet take them.
func (ctx *context) catchUp(t *proc.Task, ops []trace.Op) (_ []trace.Op, err error) {
	head, tail, ok := ctx.indexes(ctx.ring.Start)
	if !ok || head == ctx.head && tail == ctx.tail && ctx.taken == 0 {
		return ops, nil
	}
	mem := ctx.space.Mem
	put := func(offset linux.Addr, data []byte) {
		if n := mem.Store(ctx.view+offset, data); n > 0 {
			ops = append(ops, trace.Completed(ctx.view+offset, data[:n]))
		}
	}
	at := ctx.tail
	if ctx.taken > (ctx.tail+ctx.entries-ctx.head)%ctx.entries {
		at = head
	}
	if head != ctx.head {
		put(ringHead, le.AppendUint32(nil, head))
	}
	for at != tail {
		end := tail
		if end < at {
			end = ctx.entries
		}
		offset, events := linux.Addr(ringEvents+at*linux.AIOEventSize), make([]byte, (end-at)*linux.AIOEventSize)
		if err := mem.Read(ctx.ring.Start+offset, events); err != nil {
			return ops, err
		}
		if ops, err = ctx.complete(t, ops, events); err != nil {
			return ops, err
		}
		if err := mem.Write(ctx.ring.Start+offset, events); err != nil {
			return ops, err
		}
		put(offset, events)
		at = end % ctx.entries
	}
	put(ringTail, le.AppendUint32(nil, tail))
	ctx.head, ctx.tail, ctx.taken = head, tail, 0
	return ops, nil
}

// complete makes events those that the program expects, and delivers the outputs of their requests. It skips those that it has seen.
func (ctx *context) complete(t *proc.Task, ops []trace.Op, events []byte) (_ []trace.Op, err error) {
	for ; len(events) >= linux.AIOEventSize && err == nil; events = events[linux.AIOEventSize:] {
		q := ctx.requests[le.Uint64(events[eventData:])]
		if q == nil || uint64(q.live) != le.Uint64(events[eventObject:]) {
			continue
		}
		ctx.release(q)
		var result int64
		ops, result, err = ctx.common.Complete(t, ops, &q.Work, int64(le.Uint64(events[eventResult:])))
		le.PutUint64(events[eventData:], q.data)
		le.PutUint64(events[eventObject:], uint64(q.user))
		le.PutUint64(events[eventResult:], uint64(result))
	}
	return ops, err
}

// Lags is never true of a program that collects events by calls.
func (ctx *context) Lags() bool {
	if ctx.collected || ctx.isIdle() {
		return false
	}
	_, tail, ok := ctx.indexes(ctx.ring.Start)
	return ok && tail != ctx.tail
}

// Progress counts the events shown.
func (ctx *context) Progress() uint32 { return ctx.tail }

// Blinds is true while an eventfd may tell of an event.
func (ctx *context) Blinds() bool { return ctx.signalling > 0 }

// AppendWrites lists the requests in flight that change a file.
func (ctx *context) AppendWrites(list []*async.Work, file tracee.Inode) []*async.Work {
	for _, q := range ctx.requests {
		if q.Changes(file) {
			list = append(list, &q.Work)
		}
	}
	return list
}

// AppendBusy lists the outputs of the requests in flight.
func (ctx *context) AppendBusy(list []linux.Range) ([]linux.Range, bool) {
	for _, q := range ctx.requests {
		list = q.AppendLive(list)
	}
	return list, true
}

func (ctx *context) prepareEvents(t *proc.Task, c *proc.Call) error {
	live, done := c.Args, ctx.common.Resume(t, c)
	live[1], live[2], live[3] = live[1]-done, live[2]-done, live[3]+done*linux.AIOEventSize
	t.Regs.SetArgs(live)
	ctx.collectors[t], ctx.collected = true, true
	c.Then(func(e *trace.Event) (err error) {
		delete(ctx.collectors, t)
		at := linux.Addr(live[3])
		if events := ctx.space.Mem.Peek(at, int(max(c.Result, 0))*linux.AIOEventSize); len(events) > 0 {
			e.Ops, err = ctx.complete(t, e.Ops, events)
			if err != nil {
				return err
			}
			e.Ops = append(e.Ops, trace.Op{Kind: trace.OpWrite, Addr: at, Data: events})
			err = ctx.space.Mem.Write(at, events)
			ctx.taken += uint32(c.Result)
		}
		if err == nil && len(ctx.collectors) == 0 && ctx.view != 0 {
			e.Ops, err = ctx.catchUp(t, e.Ops)
		}
		return err
	})
	return nil
}
