package uring

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// The flags of io_uring_enter. Those that are not known find their arguments in registered memory.
const (
	enterGetEvents, enterExtArg, enterRegistered, enterAbsolute = 1, 8, 16, 32
	knownEnter                                                  = 63
)

func (p *Proxy) prepareEnter(t *proc.Task, c *proc.Call) error {
	flags := uint32(c.Args[3])
	r, err := p.need(t, c.Args[0], flags&enterRegistered != 0)
	if r == nil || err != nil {
		return err
	}
	if flags&^knownEnter != 0 {
		return proc.Refuse(unix.EINVAL)
	}
	live := c.Args
	live[1] = uint64(uint32(live[1])) - p.common.Resume(t, c)
	cut, err := r.submit(t, uint32(live[1]))
	if err != nil {
		return err
	}
	if cut > 0 {
		live[1], live[2] = uint64(cut), 0
		p.common.Cut(t, c, live[1])
	}
	t.Regs.SetArgs(live)
	c.Then(func(e *trace.Event) (err error) {
		e.Ops, err = r.Show(t, e.Ops)
		return err
	})
	return nil
}

// ShortenRetry is proc.Task.ShortenRetry for io_uring_enter, whose timeout lies behind a second pointer.
func ShortenRetry(t *proc.Task, c *proc.Call) {
	const argSize, timeout, mostSeconds = 24, 16, 1 << 32 // struct io_uring_getevents_arg
	if !c.Woken || c.Row.Role != linux.RoleRingEnter || c.Args[3]&(enterExtArg|enterAbsolute) != enterExtArg {
		return
	}
	arg := t.Space.Mem.Peek(linux.Addr(c.Args[4]), argSize)
	if len(arg) < argSize {
		return
	}
	b := t.Space.Mem.Peek(linux.Addr(le.Uint64(arg[timeout:])), 16)
	if len(b) < 16 || le.Uint64(b) >= mostSeconds {
		return
	}
	left := max(time.Duration(le.Uint64(b))*time.Second+time.Duration(le.Uint64(b[8:]))-(tracee.Now()-c.Began), 0)
	at, err := c.Outputs.Lend(le.AppendUint64(le.AppendUint64(nil, uint64(left/time.Second)), uint64(left%time.Second)))
	if err != nil {
		return
	}
	le.PutUint64(arg[timeout:], uint64(at))
	if at, err := c.Outputs.Lend(arg); err == nil {
		t.Regs.R8 = uint64(at)
	}
}

// fallsShort reports whether an io_uring_enter that has submitted so many requests has yet to get what it waits for.
func (p *Proxy) fallsShort(t *proc.Task, c *proc.Call, submitted uint64) bool {
	if c.Args[3]&enterGetEvents == 0 || uint32(c.Args[1]) != uint32(submitted) || uint32(c.Args[2]) == 0 {
		return false
	}
	r := p.find(t, c.Args[0], c.Args[3]&enterRegistered != 0)
	if r == nil || !r.isMapped() {
		return false
	}
	head, tail := r.kernel.word(r.CQHead).Load(), r.kernel.word(r.Words[agent.CQTail].Offset).Load()
	if tail-head >= min(uint32(c.Args[2]), r.CQEntries) {
		return false
	}
	for at := head; at != tail; at++ { // a timeout ends any wait
		if result := r.completion(at).result(); result == -int32(unix.ETIME) || result == 0 && r.Counts {
			return false
		}
	}
	return true
}
