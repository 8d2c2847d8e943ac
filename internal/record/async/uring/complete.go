package uring

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/async"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// completion is struct io_uring_cqe.
type completion []byte

const (
	completionSize  = 16
	hasBuffer, more = 1, 2 // its flags, above which is the id of that buffer
)

func (c completion) userData() uint64 { return le.Uint64(c) }
func (c completion) result() int32    { return int32(le.Uint32(c[8:])) }
func (c completion) flags() uint32    { return le.Uint32(c[12:]) }

func (r *core) completionOffset(at uint32) uint32 {
	return r.Completions + at&(r.CQEntries-1)*r.CompletionSize
}

// completion returns an entry of the kernel's ring.
func (r *core) completion(at uint32) completion {
	return r.kernel.ours[r.completionOffset(at):][:r.CompletionSize]
}

// Sync gives the kernel what the program has written to its views, but for requests.
func (r *ring) Sync(t *proc.Task) error {
	if !r.isMapped() {
		return nil
	}
	for _, g := range r.groups {
		if err := r.syncGroup(t, g); err != nil {
			return err
		}
	}
	r.shareWindows()
	if r.space == r.owner {
		r.common.Mirror(r.space).Filled += r.Filled
		r.Filled, r.KnowsWritable = 0, false
	}
	// A process may have hundreds of rings, most of which have nothing to be taken.
	if r.kernel.word(r.CQHead).Load() == r.Words[agent.CQTail].Shown && r.eventfd < 0 && r.space != r.owner {
		return nil
	}
	header := make([]byte, r.Completions)
	if err := r.space.Mem.Read(r.views[agent.CQView].Start, header); err != nil {
		return err
	}
	r.kernel.word(r.CQHead).Store(le.Uint32(header[r.CQHead:]))
	const eventfdDisabled = 1
	flags, tail := le.Uint32(header[r.CQFlags:]), r.Words[agent.CQTail]
	// The program has enabled its eventfd and then seen none of these completions, so it expects to be told of them.
	if r.kernel.word(r.CQFlags).Swap(flags)&^flags&eventfdDisabled != 0 && r.eventfd >= 0 && r.kernel.word(tail.Offset).Load() != tail.Shown {
		_, _ = unix.Write(r.eventfd, le.AppendUint64(nil, 1)) // it fails only if it is ready already
	}
	return nil
}

func (r *ring) shareWindows() {
	if r.space == r.owner {
		r.NumWindows = uint32(copy(r.Windows[:], r.common.Mirror(r.space).Windows))
	}
}

// Lags reports whether the views and the kernel's ring differ in a way that the program may be waiting on.
func (r *ring) Lags() bool {
	if !r.isMapped() {
		return false
	}
	for _, g := range r.groups {
		if tail, ok := r.groupTail(g); ok && tail != g.Tail {
			return true
		}
	}
	return slices.ContainsFunc(r.Words[:], func(w agent.Word) bool { return r.kernel.word(w.Offset).Load() != w.Shown })
}

// Progress counts the completions shown, and the buffers provided.
func (r *ring) Progress() uint32 {
	sum := r.Words[agent.CQTail].Shown
	for _, g := range r.groups {
		sum += uint32(g.Tail)
	}
	return sum
}

// Blinds is true in a fork, whose agent knows nothing of the ring.
func (r *ring) Blinds() bool { return r.space != r.owner && r.isMapped() }

func (r *core) setEventfd(ours int) {
	if r.eventfd >= 0 {
		_ = unix.Close(r.eventfd)
	}
	r.eventfd = ours
}

// Show gives the program what the kernel has written to its ring, and the outputs of the requests that have completed.
func (r *ring) Show(t *proc.Task, ops []trace.Op) (_ []trace.Op, err error) {
	if !r.isMapped() {
		return ops, nil
	}
	var now [agent.NumWords]uint32
	for i, w := range r.Words {
		now[i] = r.kernel.word(w.Offset).Load()
	}
	var changes []trace.Op
	for at, left := r.Words[agent.CQTail].Shown, r.CQEntries; at != now[agent.CQTail] && left > 0; at, left = at+1, left-1 {
		c := slices.Clone(r.completion(at))
		if ops, err = r.complete(t, ops, c); err != nil {
			return ops, err
		}
		if last := len(changes) - 1; last >= 0 && at&(r.CQEntries-1) != 0 {
			changes[last].Data = append(changes[last].Data, c...)
		} else {
			changes = append(changes, trace.Completed(r.views[agent.CQView].Start+linux.Addr(r.completionOffset(at)), c))
		}
	}
	for i, value := range now {
		view := r.views[agent.SQView]
		if i >= agent.CQOverflow {
			view = r.views[agent.CQView]
		}
		if w := &r.Words[i]; w.Shown != value {
			w.Shown, changes = value, append(changes, trace.Completed(view.Start+linux.Addr(w.Offset), le.AppendUint32(nil, value)))
		}
	}
	for _, op := range changes {
		if err := r.space.Mem.Write(op.Addr, op.Data); err != nil {
			return ops, err
		}
		ops = append(ops, op)
	}
	return ops, nil
}

// complete makes c the completion that the program expects, and delivers the outputs of its request.
func (r *core) complete(t *proc.Task, ops []trace.Op, c completion) (_ []trace.Op, err error) {
	index, ok := r.slotOf(c.userData())
	if !ok {
		return ops, nil
	}
	q, result := r.trackedAt(index), int64(c.result())
	if !q.isTimer || result == -int64(unix.ECANCELED) {
		if ops, err = r.completeSilent(t, ops, q.silent); err != nil {
			return ops, err
		}
	}
	if q.group != nil && c.flags()&hasBuffer != 0 {
		b := q.group.buffer(uint16(c.flags() >> 16))
		b.Lent, q.Data = false, []async.Piece{{Range: linux.Span(b.User, uint64(b.Len)), Live: b.Live}}
	}
	if q.closes && q.Space == t.Space {
		_ = t.Space.Agent.Forget(q.fd) // a death shows up as a stop
	}
	ops, result, err = r.common.Complete(t, ops, &q.Work, result)
	if q.installs != nil {
		r.install(q.installs, q.Space, result)
	}
	if q.cancelled > 0 {
		result = max(result, 0) + q.cancelled
	}
	le.PutUint64(c, r.Slots[index].UserData)
	le.PutUint32(c[8:], uint32(result))
	if c.flags()&more == 0 {
		r.release(index)
	}
	return ops, err
}

// completeSilent does the work of requests that have succeeded, as a later one of their chain shows.
// Nothing says how much they wrote, so their mirrors have been filled beforehand, and are delivered whole.
func (r *core) completeSilent(t *proc.Task, ops []trace.Op, tokens []uint64) (_ []trace.Op, err error) {
	for _, token := range tokens {
		if index, ok := r.slotOf(token); ok && err == nil {
			q := r.trackedAt(index)
			r.release(index)
			ops, _, err = r.common.Complete(t, ops, &q.Work, linux.MaxTransfer)
			if q.installs != nil {
				r.install(q.installs, q.Space, linux.MaxTransfer)
			}
		}
	}
	return ops, err
}
