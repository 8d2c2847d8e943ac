package lanes

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// In nanoseconds.
const (
	quickCall     = 2_000     // about what a call takes if it does not wait
	shortestWait  = 100_000   // the least that is shown as a possible wait
	maxSwitchTime = 2_000_000 // the most that a thread switch takes, on a busy machine
)

// untimed is a call of which only the latest possible time is known.
type untimed struct {
	Mark
	waits likelihood
}

// likelihood ranks the calls that can have taken the time between two stops.
type likelihood uint8

const (
	never likelihood = iota
	possibly
	byDesign
)

func when(condition bool, l likelihood) likelihood {
	if condition {
		return l
	}
	return never
}

// deferrable reports whether the agent may have made a call long before the time of its event.
func deferrable(s *steps.Step) bool {
	if !s.Returned() || s.Event.Point != trace.AtSyscall {
		return false
	}
	switch s.Event.Syscall.Nr {
	case unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MREMAP, unix.SYS_MADVISE, unix.SYS_BRK:
		return true
	}
	return false
}

// isFlush reports whether the tracer collected a thread's calls without stopping it, perhaps in the middle of a wait.
func isFlush(e *trace.Event) bool {
	return e.Kind == trace.KindPause && e.Point == trace.AfterCalls && e.Regs == nil
}

func (p *process) noteFiles(s *steps.Step) {
	if !s.Returned() || s.Failed() {
		return
	}
	switch c := s.Event.Syscall; c.Nr {
	case unix.SYS_OPEN, unix.SYS_OPENAT:
		p.files[uint32(c.Result)] = true
	case unix.SYS_CLOSE:
		delete(p.files, uint32(c.Args[0]))
	}
}

func (p *process) waits(s *steps.Step) likelihood {
	c := s.Event.Syscall
	row := linux.Lookup(uint64(c.Nr), c.Args)
	switch {
	case row == nil || s.Failed() || len(p.live) > 1: // in a multithreaded process, the agent leaves blocking calls to the tracer
		return never
	case c.Nr == unix.SYS_WAIT4:
		return when(c.Args[2]&unix.WNOHANG == 0, byDesign)
	}
	switch row.Block {
	case linux.BlockRead, linux.BlockWrite:
		return when(!p.files[uint32(c.Args[0])], possibly)
	case linux.BlockPoll, linux.BlockEpoll:
		return when(int32(c.Args[row.Timeout]) != 0, byDesign)
	}
	return when(row.Block == linux.BlockAlways, byDesign)
}

// discountScheduling corrects a call that returned just as another thread was switched out.
// Unless it is a call that blocks, its thread may only have been waiting to be scheduled.
func discountScheduling(m *Mark, c *trace.Syscall) {
	switch row := linux.Lookup(uint64(c.Nr), c.Args); {
	case c.Nr == unix.SYS_OPEN || c.Nr == unix.SYS_OPENAT || c.Nr == unix.SYS_CLOSE:
		m.Start = m.End
	case row != nil && (row.Block == linux.BlockRarely || row.Block == linux.BlockWrite):
		m.Estimated = true
	}
}

// estimateTimes records that the thread ran between two times, and gives its untimed calls estimated
// times in that interval. If some can block, those most likely to have done so share the spare time.
// next says whether the following call may already be blocked at the end; estimateTimes returns when that call began.
func (t *thread) estimateTimes(from, to int64, next likelihood) int64 {
	from = min(from, to)
	if next != never {
		t.untimed = append(t.untimed, untimed{Mark{Span: Span{to, to}}, next})
	}
	var waiters, wait int64
	likeliest := possibly
	for _, u := range t.untimed {
		if u.waits > likeliest {
			likeliest, waiters = u.waits, 0
		}
		if u.waits == likeliest {
			waiters++
		}
	}
	gaps := int64(len(t.untimed)) + 1
	gap := float64(to-from) / float64(gaps)
	if spare := to - from - gaps*quickCall; waiters > 0 && spare/waiters >= shortestWait {
		gap, wait = quickCall, spare/waiters
	}
	at, running := float64(from), from
	for i, u := range t.untimed {
		latest := max(u.End, from)
		at += gap
		u.Start = min(int64(at), latest)
		if u.waits == likeliest {
			at += float64(wait)
		}
		if next != never && i == len(t.untimed)-1 {
			to = u.Start
			break
		}
		u.End, u.Estimated = min(int64(at), latest), true
		if u.End > u.Start {
			t.run(running, u.Start)
			running = u.End
		}
		t.add(u.Mark)
	}
	t.run(running, to)
	t.untimed = t.untimed[:0]
	return to
}

func (t *thread) run(from, to int64) {
	switch n := len(t.Runs); {
	case to <= from:
	case n > 0 && t.Runs[n-1].End == from:
		t.Runs[n-1].End = to
	default:
		t.Runs = append(t.Runs, Span{from, to})
	}
}
