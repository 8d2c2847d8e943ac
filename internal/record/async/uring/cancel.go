package uring

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// The flags of a cancellation.
const cancelAll, cancelFd, cancelAny, cancelUserData, cancelOpcode = 1, 2, 4, 16, 32

// The layout of struct io_uring_sync_cancel_reg.
const syncKey, syncFd, syncFlags, syncOpcode, syncSize = 0, 8, 12, 32, 64

// tokensOf returns what the kernel calls the tracked requests that a cancellation names, but for those that have ended.
func (r *ring) tokensOf(userData uint64, flags uint32) (tokens []uint64) {
	if flags&cancelAny != 0 || flags&(cancelFd|cancelOpcode) != 0 && flags&cancelUserData == 0 {
		return nil
	}
	for i := range min(int(r.NumSlots), len(r.Slots)) {
		if slot := &r.Slots[i]; slot.UserData == userData && slot.Kind != agent.SlotUnused {
			tokens = append(tokens, slot.Token)
		}
	}
	if tail := r.Words[agent.CQTail]; r.isMapped() {
		for at, end := tail.Shown, r.kernel.word(tail.Offset).Load(); at != end && len(tokens) > 0; at++ {
			if c := r.completion(at); c.flags()&more == 0 {
				tokens = proc.Without(tokens, c.userData())
			}
		}
	}
	// The newest comes first, since one whose link has failed may never complete.
	slices.Sort(tokens)
	slices.Reverse(tokens)
	return tokens
}

// prepareCancel sees to a request that cancels others. To cancel all that have some user data, we cancel
// the tracked ones by calls of ours, and leave the request to find the rest.
func (r *ring) prepareCancel(t *proc.Task, q *linux.Request, work *tracked) (err error) {
	tokens := r.tokensOf(q.Addr, q.OpFlags)
	head, tail := r.queued()
	switch _, ordered := r.awaited(); {
	case len(tokens) == 0:
		return nil
	case q.OpFlags&cancelAll == 0:
		q.Addr = tokens[0]
		return nil
	case ordered:
		return r.unsupported("it waits for other requests, and then cancels all that have some user data")
	case head != tail:
		return errCut
	}
	arg := make([]byte, syncSize)
	le.PutUint32(arg[syncFd:], uint32(q.Fd))
	le.PutUint32(arg[syncFlags:], q.OpFlags)
	if q.OpFlags&cancelOpcode != 0 {
		arg[syncOpcode] = byte(q.Len)
	}
	command := uint64(linux.RegisterSyncCancel)
	if t.Call.Args[3]&enterRegistered != 0 {
		command |= linux.RegisterByIndex
	}
	work.cancelled, err = r.cancelEach(t, command, arg, tokens)
	return err
}

// cancelEach makes the synchronous cancellation in arg once for each token, on the ring of t's call, and counts those that it found.
func (r *ring) cancelEach(t *proc.Task, command uint64, arg []byte, tokens []uint64) (found int64, err error) {
	arg = slices.Clone(arg)
	le.PutUint32(arg[syncFlags:], le.Uint32(arg[syncFlags:])&^cancelAll)
	for _, token := range tokens {
		le.PutUint64(arg[syncKey:], token)
		if err := r.space.Mem.Write(agent.Strings, arg); err != nil {
			return found, err
		}
		_, err := t.InjectAtEntry(agent.Call{Nr: unix.SYS_IO_URING_REGISTER, Args: linux.Args{t.Call.Args[0], command, uint64(agent.Strings), 1}})
		switch {
		case err == nil || errors.Is(err, unix.ETIME): // it is running, and has been told to stop
			found++
		case !agent.Refused(err):
			return found, err
		case !errors.Is(err, unix.ENOENT):
			return found, errUnsupported
		}
	}
	return found, nil
}

// prepareSyncCancel is prepareCancel for io_uring_register.
func (r *ring) prepareSyncCancel(t *proc.Task, c *proc.Call) error {
	arg := r.space.Mem.Peek(linux.Addr(c.Args[2]), syncSize)
	if len(arg) < syncSize {
		return nil
	}
	flags := le.Uint32(arg[syncFlags:])
	tokens := r.tokensOf(le.Uint64(arg[syncKey:]), flags)
	switch {
	case len(tokens) == 0:
		return nil
	case flags&cancelAll == 0:
		le.PutUint64(arg[syncKey:], tokens[0])
		return r.substitute(t, c, arg)
	}
	found, err := r.cancelEach(t, c.Args[1], arg, tokens)
	if errors.Is(err, errUnsupported) {
		return proc.Refuse(unix.EINVAL)
	}
	c.Then(func(*trace.Event) error {
		if found > 0 {
			c.Result = max(c.Result, 0) + found
			t.Regs.Rax = uint64(c.Result)
		}
		return nil
	})
	return err
}
