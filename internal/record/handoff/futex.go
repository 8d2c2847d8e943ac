package handoff

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
)

// A private futex can have waiters in two places: within the agent, and in the kernel if their calls
// were traced. This file has a wake reach both, and lets the agent skip the kernel where nobody waits there.

// kernelWaits holds the futexes on which a space's tasks may be waiting in the kernel.
type kernelWaits struct {
	tasks  map[*proc.Task]agent.FutexSet
	counts [agent.FutexBuckets]int
}

func (w *kernelWaits) count(set agent.FutexSet, n int) {
	for i := range w.counts {
		w.counts[i] += n * int(set>>i&1)
	}
}

func (w *kernelWaits) add(t *proc.Task, set agent.FutexSet) {
	w.count(set&^w.tasks[t], 1)
	w.tasks[t] |= set
}

// drop notes that t waits no more.
func (w *kernelWaits) drop(t *proc.Task) {
	if w != nil && w.tasks[t] != 0 {
		w.count(w.tasks[t], -1)
		delete(w.tasks, t)
	}
}

func (w *kernelWaits) all() (set agent.FutexSet) {
	for i := 0; w != nil && i < len(w.counts); i++ {
		set |= agent.FutexSet(min(w.counts[i], 1)) << i
	}
	return set
}

// PrepareFutex is told of each traced call before it is made.
func (f *Follower) PrepareFutex(t *proc.Task, c *proc.Call) {
	if c.Nr != unix.SYS_FUTEX && c.Nr != unix.SYS_FUTEX_WAITV && c.Nr != unix.SYS_RESTART_SYSCALL {
		return
	}
	w := f.waits[t.Space]
	if w == nil {
		w = &kernelWaits{tasks: map[*proc.Task]agent.FutexSet{}}
		f.waits[t.Space] = w
	}
	switch word := agent.FutexSetOf(linux.Addr(c.Args[0])); {
	case c.Nr != unix.SYS_FUTEX || c.Row.Role != linux.RoleNone:
		w.add(t, agent.AllFutexes)
	case c.Row.Block != linux.BlockNever:
		w.add(t, word)
	default:
		for waiter, set := range w.tasks {
			if set&word != 0 && linux.FutexRequeues(c.Args) {
				w.add(waiter, agent.FutexSetOf(linux.Addr(c.Args[4])))
			}
		}
		f.wakeInside(t, c)
	}
}

// wakeInside has a traced futex call reach the threads that wait within the agent, as the agent's own calls do.
func (f *Follower) wakeInside(t *proc.Task, c *proc.Call) {
	s := f.spaces[t.Space]
	if s == nil || s.inside == 0 {
		return
	}
	var old [4]byte
	_ = s.Mem.Read(linux.Addr(c.Args[4]), old[:]) // if the call uses it, and succeeds, it is there
	c.OnSuccess(func(*trace.Event) error {
		if err := f.readTurn(s); err != nil || !f.turn.HasFutexWaiters() {
			return err
		}
		err := t.WithSignalsBlocked(func() (err error) {
			c.Result, err = agent.FinishFutex(t.Thread, t.Regs, c.Args, c.Result, binary.LittleEndian.Uint32(old[:]))
			return err
		})
		if err != nil {
			return err
		}
		t.Regs.Rax = uint64(c.Result)
		return t.Park(&t.Regs)
	})
}
