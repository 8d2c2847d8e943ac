package uring

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// The flags of a request.
const fixedFile, drain, links, bufferSelect, skipSuccess = 1, 2, 4 | 8, 32, 64

// noOpcode is one that no kernel has. A request with it fails with EINVAL, and takes its links along.
const noOpcode = 0xff

var (
	// errUnsupported has a request fail as on a kernel that lacks its operation.
	errUnsupported = errors.New("unsupported request")
	// errCut says that the kernel must first be given the requests before this one.
	errCut = errors.New("the batch is cut")
)

// unsupported is errUnsupported for a request whose operation the probe shows.
func (r *ring) unsupported(why string) error {
	r.common.Warn("a request to io_uring got EINVAL, since %s; the program may do better with --no-async-io", why)
	return errUnsupported
}

// request returns an entry of the kernel's queue.
func (r *core) request(at uint32) []byte {
	return r.requests.ours[at&(r.SQEntries-1)*r.RequestSize:][:r.RequestSize]
}

// queued returns the part of the kernel's queue that it has yet to take.
func (r *core) queued() (head, tail uint32) {
	return r.kernel.word(r.Words[agent.SQHead].Offset).Load(), r.kernel.word(r.SQTail).Load()
}

// submit sees to it that the kernel's queue has the next count requests of the program's. The agent, or an earlier
// attempt, may have put some there. If cut is not 0, the queue has only that many, and the rest need another call.
func (r *ring) submit(t *proc.Task, count uint32) (cut uint32, err error) {
	if !r.isMapped() || count == 0 {
		return 0, nil
	}
	defer r.shareWindows()
	view := linux.Cached(r.space.Mem)
	word := func(offset uint32) uint32 {
		var b [4]byte
		copy(b[:], view.Peek(r.views[agent.SQView].Start+linux.Addr(offset), len(b))) // a death shows up as a stop
		return le.Uint32(b[:])
	}
	head, at := r.queued()
	if head == at { // a chain ends with its batch
		r.silent = nil
	}
	for count = min(count, word(r.SQTail)-head, r.SQEntries); at-head < count; at++ {
		place := at & (r.SQEntries - 1)
		index := place
		if r.SQArray != 0 {
			index = word(r.SQArray + 4*place)
		}
		if index < r.SQEntries { // or else the kernel drops it
			copy(r.request(at), view.Peek(r.views[agent.RequestsView].Start+linux.Addr(index*r.RequestSize), int(r.RequestSize)))
			index, err = place, r.prepareRequest(t, asRequest(r.request(at)))
		}
		if errors.Is(err, errCut) {
			return at - head, nil
		} else if err != nil {
			return 0, err
		}
		if r.SQArray != 0 {
			r.kernel.word(r.SQArray + 4*place).Store(index)
		}
		r.kernel.word(r.SQTail).Store(at + 1)
	}
	return 0, nil
}

// prepareRequest makes q, the next in the kernel's queue, either safe to carry out or sure to fail.
func (r *ring) prepareRequest(t *proc.Task, q *linux.Request) error {
	work := tracked{Work: async.Work{Space: r.space}, silent: r.silent, isTimer: q.Opcode == linux.RingLinkTimeout}
	r.Drains = r.Drains || q.Flags&drain != 0
	err := r.translate(t, q, &work)
	skips, linked := q.Flags&skipSuccess != 0, q.Flags&links != 0
	if skips && err == nil {
		r.common.Abandon(&work.Work)
		r.abandon(&work)
	}
	switch {
	case err != nil || !work.isNeeded():
	case skips && (work.group != nil || !linked && (work.writes() || len(work.silent) > 0)):
		err = r.unsupported("with IOSQE_CQE_SKIP_SUCCESS no completion would say when its data has come")
	case skips && !linked:
		for _, p := range work.sends {
			r.kept[linux.Span(p.Live, p.Len())] = true
		}
		t.Call.Then(func(e *trace.Event) (err error) { // most writes are done by then
			e.Ops, _, err = r.common.Complete(t, e.Ops, &work.Work, linux.MaxTransfer)
			return err
		})
	case r.isFull():
		err = r.unsupported("too many with outputs are in flight")
	default:
		q.UserData = r.track(q.UserData, &work)
		if skips {
			r.silent = append(r.silent, q.UserData)
			for _, p := range work.Data {
				err = cmp.Or(err, async.Fill(r.space, p, p.Range))
			}
		}
	}
	if agent.Refused(err) {
		err = r.unsupported("the program's limits leave no memory for a copy of its buffer")
	}
	if errors.Is(err, errUnsupported) {
		q.Opcode, err = noOpcode, nil
	}
	if err == nil && !linked {
		r.silent = nil
	}
	return err
}

func (r *ring) translate(t *proc.Task, q *linux.Request, work *tracked) error {
	op := linux.RingOperation(q.Opcode)
	if op == nil || q.Ioprio&op.Unknown != 0 {
		return errUnsupported
	}
	if op.Installs && q.FileIndex != 0 && op.Use != linux.UseOpen && op.Use != linux.UseOpenHow {
		r.setFile(q.FileIndex-1, nil)
	}
	switch op.Use {
	case linux.UseCancel:
		return r.prepareCancel(t, q, work)
	case linux.UseProvide:
		return r.prepareProvide(t, q)
	case linux.UseRemove:
		r.group(q.Buffer).doubtful = true
	case linux.UseFiles:
		return r.prepareFilesUpdate(t, q, work)
	case linux.UseClose:
		work.closes, work.fd = q.Flags&skipSuccess == 0, uint32(q.Fd) // the agent may learn it anew before then
		return r.space.Agent.Forget(uint32(q.Fd))
	case linux.UseTimeout:
		r.Counts = r.Counts || q.Offset != 0
	case linux.UseMessage:
		if q.Addr != 0 && r.files[uint32(q.Addr3)].IsWritable() {
			r.common.Warn("a registered file was passed to another io_uring; replay will diverge if that writes to it while it is mapped")
		}
	case linux.UseOpen:
		_, args := op.Call(q)
		r.prepareOpen(t, q, args, work)
	case linux.UseOpenHow:
		flags, _ := r.space.Mem.Word(linux.Addr(q.Offset))
		args := linux.Args{uint64(q.Fd), q.Addr, flags}
		r.prepareOpen(t, q, args, work)
		if row := linux.Lookup(unix.SYS_OPENAT, args); row.Sink != nil {
			return r.common.PrepareWrite(t, async.Write{Nr: unix.SYS_OPENAT, Row: row, Args: args}, &work.Work)
		}
	}
	switch row, args := op.Call(q); {
	case row == nil:
	case row.Sink != nil:
		return r.prepareWrite(t, q, op, work)
	case len(row.Out) > 0:
		return r.prepareRead(t, q, op, row, args, work)
	}
	return nil
}

// prepareRead points the outputs of a request at the mirror.
func (r *ring) prepareRead(t *proc.Task, q *linux.Request, op *linux.Operation, row *linux.Call, args linux.Args, work *tracked) (err error) {
	q.Attrs = 0 // they would be outputs too, and the program has been told that there are none
	if op.Use == linux.UseFixed {
		if q.Flags&bufferSelect != 0 {
			return errUnsupported
		} else if !r.unfix(q, op) {
			return nil
		}
	}
	if q.Flags&bufferSelect != 0 {
		work.group, err = r.ownGroup(q.Buffer)
		// A multishot request puts the whole message in the provided buffer.
		if err != nil || row.Out[0].Kind != linux.Msghdr || q.Ioprio&linux.RingMultishot != 0 {
			return err
		}
	}
	args, work.Outputs, err = r.common.Mirror(r.space).Redirect(t, row, args)
	op.SetPointers(q, args)
	if work.group != nil {
		work.Data = nil
	}
	return err
}

// unfix turns a request on a registered buffer into a plain one, since the mirror is not registered.
// If the request lies outside that buffer, it sees to it that the kernel says so, and returns false.
func (r *ring) unfix(q *linux.Request, op *linux.Operation) bool {
	data, b := linux.Span(linux.Addr(q.Addr), uint64(q.Len)), r.Registered[int(q.Buffer)%len(r.Registered)]
	if int(q.Buffer) >= len(r.Registered) || b.Len() == 0 || data.Start < b.Start || data.End > b.End || data.End < data.Start {
		q.Buffer = ^uint16(0)
		return false
	}
	q.Opcode, q.Buffer = op.Unfixed, 0
	return true
}

// prepareWrite sees to a request that changes a file, which may be mapped or be the recording's output.
func (r *ring) prepareWrite(t *proc.Task, q *linux.Request, op *linux.Operation, work *tracked) (err error) {
	if q.Flags&bufferSelect != 0 { // the mirror of a provided buffer lacks the data
		return errUnsupported
	}
	row, args := op.Call(q)
	earlier, ordered := r.awaited()
	write := async.Write{Nr: op.Nr, Row: row, Args: args, Flags: q.OpFlags, Ordered: ordered}
	if q.Flags&fixedFile != 0 {
		write.Registered = cmp.Or(r.files[uint32(q.Fd)], &async.File{})
	}
	err = r.common.PrepareWrite(t, write, &work.Work)
	switch {
	case err != nil || row.Sink.Kind > linux.SinkKernel:
		return err
	case row.Sink.Kind == linux.SinkKernel && work.Stream != 0: // replay could not echo it; callers fall back to write
		return errUnsupported
	case ordered:
		err = r.chain(t, q, op, earlier, work)
	}
	if work.Stream != 0 {
		row, args = op.Call(q)
		work.Text = async.SentData(r.space, row, args)
	}
	return err
}

// awaited reports whether the next request has to wait for others, and lists the slots of those that are still in the queue.
func (r *ring) awaited() (slots []uint32, ordered bool) {
	head, at := r.queued()
	for ordered = r.Drains; at != head; at-- {
		q := asRequest(r.request(at - 1))
		if q.Flags&links == 0 && !r.Drains {
			break
		}
		ordered = true
		if index, ok := r.slotOf(q.UserData); ok {
			slots = append(slots, index)
		}
	}
	return slots, ordered
}

// chain sees to a request that may send what an earlier one has yet to receive. That data is
// in the mirror by then, but not in the program's buffer, so the request too must use the mirror.
func (r *ring) chain(t *proc.Task, q *linux.Request, op *linux.Operation, queued []uint32, work *tracked) error {
	row, args := op.Call(q)
	data, awaited := async.SentData(r.space, row, args), queued
	if r.Drains {
		awaited = r.inFlight()
	}
	var sources, started []async.Piece
	for _, index := range awaited {
		for _, p := range r.trackedAt(index).Pieces() {
			if !slices.ContainsFunc(data, p.Overlaps) {
				continue
			}
			sources = append(sources, p)
			if !slices.Contains(queued, index) {
				started = append(started, p)
			}
		}
	}
	if len(sources) == 0 || op.Use == linux.UseFixed && !r.unfix(q, op) {
		return nil
	}
	if len(started) > 0 {
		r.common.Warn("a request to io_uring sends a buffer that an earlier batch is to fill; if that leaves a part unfilled, other bytes are sent than natively")
	}
	if op.Unknown != 0 && q.Ioprio&linux.RingFixedBuffer != 0 {
		q.Ioprio, q.Buffer = q.Ioprio&^linux.RingFixedBuffer, 0
	}
	args, pieces, err := r.common.Mirror(r.space).RedirectData(t, row, args)
	if err != nil {
		return err
	}
	op.SetPointers(q, args)
	work.sends = pieces
	for _, p := range pieces {
		if slices.ContainsFunc(sources, func(from async.Piece) bool { return from.Overlaps(p.Range) && from.Live-from.Start != p.Live-p.Start }) {
			return r.unsupported("its buffer overlaps that of an earlier one, and their copies do not")
		}
		parts := []linux.Range{p.Range}
		for _, from := range started {
			parts = linux.Without(parts, from.Range)
		}
		for _, part := range parts {
			if err := async.Fill(r.space, p, part); err != nil {
				return err
			}
		}
	}
	return nil
}
