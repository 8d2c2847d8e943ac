package aio

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// The layout of struct iocb, from <linux/aio_abi.h>.
const (
	iocbData, iocbKey, iocbFlags, iocbOpcode, iocbFd          = 0, 8, 12, 16, 20
	iocbBuffer, iocbLength, iocbOffset, iocbOptions, iocbSize = 24, 32, 40, 56, 64
	hasEventfd                                                = 1 // an option
)

// request is a struct iocb in flight.
type request struct {
	user, live linux.Addr
	data       uint64
	ticket     uint64
	keyed      bool // its key is not yet the 0 that the kernel stores there
	count      int  // one list may name it more than once
	signals    int  // 1 if it has an eventfd
	async.Work
}

func (ctx *context) release(q *request) {
	q.count--
	ctx.signalling -= q.signals
	if q.count == 0 {
		delete(ctx.requests, q.ticket)
	}
}

func (all *Contexts) prepareSubmit(ctx *context, t *proc.Task, c *proc.Call) error {
	if int64(c.Args[1]) <= 0 {
		return nil
	}
	// The kernel takes no more requests than its ring has room for.
	list := t.Space.Mem.Peek(linux.Addr(c.Args[2]), 8*int(min(c.Args[1], ctx.ring.Len()/linux.AIOEventSize)))
	var batch []*request
	known := map[linux.Addr]*request{}
	for rest := list; len(rest) >= 8; rest = rest[8:] {
		user := linux.Addr(le.Uint64(rest))
		if known[user] == nil {
			q, err := all.copyRequest(t, user)
			if err != nil {
				return err
			} else if q == nil {
				break
			}
			known[user] = q
		}
		batch = append(batch, known[user])
		le.PutUint64(rest, uint64(known[user].live))
	}
	if len(batch) == 0 {
		return proc.Refuse(unix.EFAULT)
	}
	live, err := all.common.Mirror(t.Space).Put(t, linux.Addr(c.Args[2]), list[:8*len(batch)])
	if err != nil {
		return err
	}
	t.Regs.Rsi, t.Regs.Rdx = uint64(len(batch)), uint64(live)
	for _, q := range batch { // another thread may collect its event before this call has returned
		q.count++
		ctx.signalling += q.signals
		ctx.requests[q.ticket] = q
	}
	c.Then(func(e *trace.Event) error {
		for i, q := range batch {
			if int64(i) >= c.Result {
				ctx.release(q)
			} else if q.keyed && q.count > 0 && t.Space.Mem.Store(q.user+iocbKey, make([]byte, 4)) > 0 {
				e.Ops = t.Space.Capture(e.Ops, q.user+iocbKey, 4)
			}
		}
		return nil
	})
	return all.common.TellAgent(t.Space)
}

// copyRequest makes the kernel's copy of a request. It returns nil for a bad pointer.
func (all *Contexts) copyRequest(t *proc.Task, user linux.Addr) (_ *request, err error) {
	iocb, mirror := t.Space.Mem.Peek(user, iocbSize), all.common.Mirror(t.Space)
	if len(iocb) < iocbSize {
		return nil, nil
	}
	all.ticket++
	q := &request{user: user, data: le.Uint64(iocb[iocbData:]), ticket: all.ticket, keyed: le.Uint32(iocb[iocbKey:]) != 0}
	q.Space, q.signals = t.Space, int(iocb[iocbOptions]&hasEventfd)
	le.PutUint64(iocb[iocbData:], q.ticket)
	fields := linux.Request{Fd: int32(le.Uint32(iocb[iocbFd:])), Addr: le.Uint64(iocb[iocbBuffer:]),
		Len: uint32(min(le.Uint64(iocb[iocbLength:]), linux.MaxTransfer)), Offset: le.Uint64(iocb[iocbOffset:])}
	op := linux.AIOOperations[le.Uint16(iocb[iocbOpcode:])]
	if op == nil {
		op = &linux.Operation{}
		le.PutUint16(iocb[iocbOpcode:], ^uint16(0)) // which no kernel has
	}
	switch row, args := op.Call(&fields); {
	case row == nil:
	case row.Sink != nil:
		err = all.common.PrepareWrite(t, async.Write{Nr: op.Nr, Row: row, Args: args, Flags: le.Uint32(iocb[iocbFlags:])}, &q.Work)
		if q.Stream != 0 {
			q.Text = async.SentData(t.Space, row, args)
		}
	default:
		args, q.Outputs, err = mirror.Redirect(t, row, args)
		op.SetPointers(&fields, args)
		le.PutUint64(iocb[iocbBuffer:], fields.Addr)
	}
	if err == nil {
		q.live, err = mirror.Put(t, user, iocb)
	}
	return q, err
}
