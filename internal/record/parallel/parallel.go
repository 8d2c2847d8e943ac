// Package parallel lets the threads of a process compute without the turn, on pages that nobody else can touch.
//
// Protection keys divide memory during a phase. A page is shared, and open only to the thread that has the turn; or frozen,
// and readable by all; or it belongs to a lane. A thread that runs ahead has one lane's pages and the frozen ones. It loses
// none of them before its next point, and its event is written only then. So its run has the same effect as if it had been
// made there, alone, and replay needs no keys. This is strict two-phase locking, with a page fault as the request for a lock.
package parallel

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

// Mode says when threads run in parallel.
type Mode uint8

// The modes.
const (
	Off  Mode = iota
	Auto      // for as long as that pays
	On        // whenever they can
)

// longestRun bounds a run ahead, which is lost if the process is killed, and which replay must not take for a hang.
const longestRun = 2 * time.Second

// Parts is what a Coordinator needs of the rest of the recorder.
type Parts struct {
	Journal *journal.Journal
	Tracer  *tracee.Tracer
	// Unfit reports whether a space has something that rules out a phase, or that must end one.
	Unfit func(*proc.Space) bool
	// Prepare is told that a phase has begun, with a task that stands at a point.
	Prepare func(*proc.Task) error

	// The rest are for a task that has stopped while it was ahead.

	// Enqueue has it wait for the turn, now that it stands at a point. RecordPoint writes the event of that point first.
	Enqueue     func(*proc.Task) error
	RecordPoint func(*proc.Task, *trace.Event) error
	// OnEntry and OnTrappedCall record that it has come to a system call, and have it wait there for the turn.
	OnEntry       func(*proc.Task) error
	OnTrappedCall func(*proc.Task, *tracee.Siginfo) error
	// HoldSignal keeps its signal until its next point, or drops one that it ignores.
	HoldSignal  func(*proc.Task) error
	OnGroupStop func(*proc.Task, unix.Signal) error
	// NoteFault makes sure that replay has its fault too, and returns effects for that event.
	NoteFault func(*proc.Task, *tracee.Siginfo) ([]trace.Op, error)
}

// Coordinator runs the phases of one recording.
type Coordinator struct {
	Parts
	Stats Stats

	mode    Mode
	phases  map[*proc.Space]*phase
	retries map[*proc.Space]*retry
	threads map[*proc.Task]*thread
}

// thread is what is known of a task that has been seen to compute, or has run during a phase.
type thread struct {
	lane *lane
	// waited is set if another thread had that lane when it last wanted to run there.
	waited bool
	// computes is set if it is expected to run for long without touching a shared page.
	computes bool
	// launch is set if it is to run ahead from the point where it stands, once it has been granted wanted.
	launch bool
	wanted *access
	// brief is set while it makes a brief run, which began at the instruction briefFrom.
	brief     bool
	briefFrom linux.Addr
	began     time.Duration // its run ahead, until that has an event

	flushes int // of its phase, when it was last resumed
	habit   habit
	streams streams
	// mask is its signal mask, which only a traced call or a signal can change.
	mask      tracee.Sigset
	knowsMask bool
}

// New returns a coordinator. On a machine with no protection keys, every mode is Off.
func New(mode Mode, parts Parts) *Coordinator {
	offset, hasKeys := cpu.KeysOffset()
	if !hasKeys {
		mode = Off
	}
	parts.Tracer.EnableRights(offset)
	return &Coordinator{Parts: parts, mode: mode, phases: map[*proc.Space]*phase{}, retries: map[*proc.Space]*retry{}, threads: map[*proc.Task]*thread{}}
}

func (c *Coordinator) thread(t *proc.Task) *thread {
	if c.threads[t] == nil {
		c.threads[t] = &thread{}
	}
	return c.threads[t]
}

// Active reports whether a space is in a phase. Its threads cannot then pass the turn in the agent.
func (c *Coordinator) Active(s *proc.Space) bool { return c.phases[s] != nil }

// Leave drops a task that is leaving its space.
func (c *Coordinator) Leave(t *proc.Task) {
	if th := c.threads[t]; th != nil && th.lane != nil {
		th.lane.waiting = proc.Without(th.lane.waiting, t)
	}
	if p := c.phases[t.Space]; p != nil {
		for i := range p.lanes {
			if l := &p.lanes[i]; l.task == t {
				l.task = nil
			}
		}
	}
	delete(c.threads, t)
}

// Forget drops a space that has ended.
func (c *Coordinator) Forget(s *proc.Space) {
	delete(c.phases, s)
	delete(c.retries, s)
}

// NotePreempted is told of a task that has computed until it was stopped, and now stands at a point.
func (c *Coordinator) NotePreempted(t *proc.Task, spinning bool) {
	if c.mode == Off || t.Space.Arch == linux.I386 {
		return
	}
	p := c.phases[t.Space]
	if p != nil && spinning {
		p.ledger.charge(spinCost)
	}
	if p != nil || len(t.Space.Domain.Queue()) > 0 && c.mayTry(t.Space, spinning) {
		th := c.thread(t)
		th.computes, th.launch = true, !t.HasPendingSignal()
		if th.brief && th.launch {
			p.noteOverstay(t)
		}
	}
}

// Launching reports whether t is to run ahead from its point, and so need not queue for the turn.
func (c *Coordinator) Launching(t *proc.Task) bool {
	th, d := c.threads[t], t.Space.Domain
	return th != nil && th.launch && !d.Paused() && d.Holders() == 1
}

// AtPoint is told that t, which has the turn, is about to run on from a point. Phases begin and end here.
func (c *Coordinator) AtPoint(t *proc.Task) error {
	if c.mode == Off {
		return nil
	}
	// A signal is on its way after such a result, and injecting a call would disturb it.
	mayInject := !proc.WasInterrupted(int64(t.Regs.Rax))
	if th := c.threads[t]; th != nil && c.phases[t.Space] == nil {
		if th.launch && mayInject {
			if err := c.begin(t); err != nil {
				return err
			}
		}
		th.launch = th.launch && c.Active(t.Space)
	}
	if p := c.phases[t.Space]; p != nil {
		return p.atPoint(t, mayInject)
	}
	return nil
}

// Resume gives t, which has the turn, the rights with which it is about to run, and returns the state to run in.
// That is Postponed if it must wait for a lane instead.
func (c *Coordinator) Resume(t *proc.Task) (sched.State, error) {
	p := c.phases[t.Space]
	switch {
	case p != nil:
		return p.resume(t)
	case c.mode != Off && len(t.Space.Tasks) > 1:
		// A call that it blocks in may outlast the start of a phase, and the kernel heeds the keys too.
		return sched.Running, t.SetRights(tracee.AllRights)
	}
	return sched.Running, nil
}

// Observe completes an event that ends a run ahead.
func (c *Coordinator) Observe(t *proc.Task, e *trace.Event) {
	if e.Point == trace.Here || len(c.phases) == 0 {
		return
	}
	if th := c.threads[t]; th != nil && th.began != 0 {
		ran := tracee.Now() - th.began
		e.Ahead, c.Stats.Ahead, th.began = int64(ran), c.Stats.Ahead+ran, 0
	}
}

// Drain brings every task of a domain that runs ahead to a point. None runs ahead again before the turn is next given out.
func (c *Coordinator) Drain(d *proc.Domain) error {
	for i := 0; d.Ahead() > 0 && i < len(d.Spaces); i++ {
		if p := c.phases[d.Spaces[i]]; p != nil {
			if err := p.drain(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Quiet is Drain for a task that is about to take a signal or a fault, and so needs all of memory.
func (c *Coordinator) Quiet(t *proc.Task) error {
	if !c.Active(t.Space) {
		return nil
	}
	th := c.thread(t)
	th.launch, th.knowsMask = false, false
	return c.Drain(t.Space.Domain)
}

// Deadline is when Tend must next be called.
func (c *Coordinator) Deadline() time.Duration {
	earliest := tracee.Never
	for _, p := range c.phases {
		for i := range p.lanes {
			earliest = min(earliest, p.dueAt(&p.lanes[i]))
		}
	}
	return earliest
}

// Tend sees to the lanes that are due.
func (c *Coordinator) Tend(now time.Duration) error {
	for _, p := range c.phases {
		for i := range p.lanes {
			if l := &p.lanes[i]; p.dueAt(l) <= now {
				if err := p.tend(l); !proc.Tolerable(err) {
					return err
				}
			}
		}
	}
	return nil
}
