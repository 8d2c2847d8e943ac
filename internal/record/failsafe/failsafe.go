// Package failsafe keeps the processes of a detachable recording ready to be let go, at whatever instant the recorder dies.
//
// It notes in the ledger all that the rescuer has to undo. It also puts a stand-in in the place of each signal handler, so
// that once the recorder has gone, a trap or a signal parks its thread. Only the thread that had the turn runs on meanwhile.
package failsafe

import (
	"cmp"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/attach"
	"github.com/reprise-dev/reprise/internal/record/ledger"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Parts is what a Keeper needs of the rest of the recorder.
type Parts struct {
	Ledger  *ledger.Ledger
	Rescuer tracee.Tid
	Tracer  *tracee.Tracer
	Table   *proc.Table
	// Moved says what earlier attempts at a task's call have transferred, and whether this one only waits.
	Moved func(*proc.Task) (n uint64, polling bool)
	// Sandbox returns the filters that the recorder enforces in the kernel's place.
	Sandbox func(*proc.Task) (filters []linux.Filter, strict bool)
	// Doomed is told why a process can no longer be let go.
	Doomed func(why string)
}

// Keeper writes the ledger. A nil one stands for a recording whose processes end with it, and does nothing.
type Keeper struct {
	Parts
	spaces    map[*proc.Space]*space
	processes map[*proc.Process]*ledger.Process
	threads   map[*proc.Task]*thread
	residents map[trace.SpaceID]int // processes
	clock     time.Duration         // the ledger's, less the tracer's
	yama      bool                  // the rescuer may trace only a process that has named it
	leaving   bool
}

// New returns a keeper that knows no process yet. It must be called on the tracer's thread.
func New(parts Parts) *Keeper {
	k := &Keeper{Parts: parts, clock: ledger.Now() - tracee.Now(), yama: tracee.YamaScope() == "1",
		spaces: map[*proc.Space]*space{}, processes: map[*proc.Process]*ledger.Process{}, threads: map[*proc.Task]*thread{},
		residents: map[trace.SpaceID]int{}}
	ledger.Recorders.Set(k.Ledger, 0, &ledger.Recorder{Tracer: tracee.Tid(unix.Gettid()), AgentBase: agent.Base})
	k.Tracer.UseDispatch(agent.Gates(), k.keep)
	return k
}

// Err reports that the ledger has failed.
func (k *Keeper) Err() error {
	if k == nil {
		return nil
	}
	return k.Ledger.Err()
}

// Boot is agent.Control.Boot for a process that has no filter. Guard must follow.
func (k *Keeper) Boot(t *proc.Task, maps []tracee.Mapping, calls []agent.Call) (results []uint64, err error) {
	mask, err := t.Blocked()
	if err != nil {
		return nil, err
	}
	s, p := k.addSpace(t.Space, maps), k.process(t.Process)
	k.move(p, t.Space.ID)
	p.Doomed = false
	ledger.Threads.Set(k.Ledger, t.Tid, &ledger.Thread{Standing: tracee.Standing{Regs: t.Regs, Mask: mask}})
	k.putProcess(t.Process)
	for _, call := range calls { // attaching may fail before any event shows the first stubs
		if r := linux.Span(linux.Addr(call.Args[0]), call.Args[1]); call.Nr == unix.SYS_MMAP && r != agent.Region {
			k.noteStubs(t.Space, r)
		}
	}
	if err := t.Space.Mem.Write(s.BootGate(), []byte(ledger.BootCode)); err != nil {
		return nil, err
	}
	err = t.WithSignalsBlocked(func() error {
		for _, call := range calls {
			regs := t.Regs
			if err := t.MakeCall(&regs, s.BootGate(), call.Nr, call.Args); err != nil {
				return err
			}
			results = append(results, regs.Rax)
		}
		return t.StoreRegs() // or a handler could come to return to the gate
	})
	return results, err
}

// Guard follows Boot and the agent's installation. It holds all of the space's threads at their Regs, and has their
// calls stop. running says that the process has not just called exec, and so may have handlers.
func (k *Keeper) Guard(threads []*proc.Task, running bool) error {
	if k == nil {
		return nil
	}
	first := threads[0]
	s := k.spaces[first.Space]
	s.Installed, s.adopted = true, running
	ledger.Spaces.Set(k.Ledger, first.Space.ID, &s.Space)
	for _, t := range threads {
		k.threads[t] = &thread{}
		if err := t.Dispatch(&t.Regs); err != nil {
			return err
		}
	}
	if err := first.Space.Mem.Write(s.BootGate(), make([]byte, len(ledger.BootCode))); err != nil {
		return err
	}
	if err := k.takeActions(first, running); err != nil {
		return err
	}
	if !running {
		ledger.Rseqs.Put(k.Ledger, first.Tid, nil)
		k.putSandbox(first)
	}
	// Yama lets us at any other process only for a reason that holds for the rescuer too.
	if !running || first.Process.Tgid.DescendsFrom(tracee.Tid(os.Getpid())) {
		if err := k.admitRescuer(first); err != nil {
			return err
		}
	}
	for _, t := range threads {
		if err := cmp.Or(t.Block(t.Standing().Mask), t.Tie(k.isTied(t.Process))); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) isTied(p *proc.Process) bool { return k.processes[p].Bare || k.processes[p].Doomed }

// call has a held thread make one call.
func call(t *proc.Task, nr uint64, args ...uint64) (int64, error) {
	var all linux.Args
	copy(all[:], args)
	regs := t.Regs
	err := t.MakeCall(&regs, agent.Gates().Hold, nr, all)
	return int64(regs.Rax), err
}

func (k *Keeper) admitRescuer(t *proc.Task) (err error) {
	if k.yama {
		_, err = call(t, unix.SYS_PRCTL, unix.PR_SET_PTRACER, uint64(k.Rescuer))
	}
	return err
}

func (k *Keeper) process(p *proc.Process) *ledger.Process {
	if k.processes[p] == nil {
		k.processes[p] = &ledger.Process{Bare: true}
	}
	return k.processes[p]
}

func (k *Keeper) putProcess(p *proc.Process) { ledger.Processes.Set(k.Ledger, p.Tgid, k.processes[p]) }

// Born is told of a new thread, which has joined its space, and of the one that started it.
func (k *Keeper) Born(t, parent *proc.Task) error {
	if k == nil {
		return nil
	}
	if t.Space != parent.Space {
		k.forkSpace(t.Space, parent.Space)
		ledger.Rseqs.Put(k.Ledger, t.Tid, ledger.Rseqs.List(k.Ledger, parent.Tid))
	}
	ledger.Affinities.Put(k.Ledger, t.Tid, ledger.Affinities.List(k.Ledger, parent.Tid))
	k.putSandbox(t)
	k.threads[t] = &thread{}
	regs := t.Regs
	regs.OrigRax = tracee.Ran
	t.Settle(&regs)
	if t.Process == parent.Process {
		return nil
	}
	p := *k.processes[parent.Process]
	p.Space, k.processes[t.Process] = 0, &p
	k.move(&p, t.Space.ID)
	k.putProcess(t.Process)
	return k.admitRescuer(t)
}

// ForgetTask drops a task that has ended, or the id that one has had until its exec.
func (k *Keeper) ForgetTask(t *proc.Task) {
	if k == nil {
		return
	}
	delete(k.threads, t)
	l, tid := k.Ledger, t.Tid
	ledger.Threads.Put(l, tid, nil)
	ledger.Moves.Put(l, tid, nil)
	ledger.Originals.Put(l, tid, nil)
	ledger.Signals.Put(l, tid, nil)
	ledger.Rseqs.Put(l, tid, nil)
	ledger.Affinities.Put(l, tid, nil)
	ledger.Filters.Put(l, tid, nil)
}

// ForgetProcess drops a process that has ended.
func (k *Keeper) ForgetProcess(p *proc.Process) {
	if k != nil && k.processes[p] != nil {
		k.move(k.processes[p], 0)
		delete(k.processes, p)
		ledger.Processes.Put(k.Ledger, p.Tgid, nil)
		ledger.Forks.Put(k.Ledger, p.Tgid, nil)
	}
}

// NoteForks is told which of the snapshots' forks p has yet to reap.
func (k *Keeper) NoteForks(p *proc.Process, ids []uint64) {
	if k != nil {
		ledger.Forks.Put(k.Ledger, p.Tgid, ids)
	}
}

// NotePin is told before t is kept on one core, and with nil masks when that has ended.
func (k *Keeper) NotePin(t *proc.Task, own, pinned *unix.CPUSet) {
	if k != nil && own == nil {
		ledger.Affinities.Put(k.Ledger, t.Tid, nil)
	} else if k != nil {
		ledger.Affinities.Set(k.Ledger, t.Tid, &ledger.Affinity{Own: *own, Pinned: *pinned})
	}
}

// Prepare is told of each traced call before it is made, and may answer or postpone it.
func (k *Keeper) Prepare(t *proc.Task, c *proc.Call) error {
	switch {
	case k == nil:
	case c.Row.Role == linux.RoleExec && k.leaving:
		return proc.ForDetach
	case c.Row.Role == linux.RoleExec: // the new program has no gates, and rdtsc still traps
		c.Then(func(*trace.Event) error { return t.Tie(k.isTied(t.Process)) })
		return t.Tie(true)
	case c.Nr == unix.SYS_IO_URING_SETUP && attach.UsesLibuv(t.Tid): // it always asks for a ring, and does as well without
		return proc.Refuse(unix.ENOSYS)
	case c.Nr == unix.SYS_IO_URING_SETUP || c.Nr == unix.SYS_IO_SETUP:
		c.OnSuccess(func(*trace.Event) error { return k.doom(t) })
	case k.processes[t.Process].Bare:
	case c.Row.Arch == linux.I386 && (c.Nr == unix.SYS_RT_SIGACTION || c.Row.Name == "sigaction" || c.Row.Name == "signal"):
		return k.bare(t)
	case c.Nr == unix.SYS_RT_SIGACTION:
		return k.answerSigaction(t, c)
	case c.Nr == unix.SYS_RSEQ && k.spaces[t.Space].adopted:
		return k.answerRseq(t, c)
	}
	return nil
}

// doom is for a process that has set up a queue for asynchronous I/O. The program sees only our copy of that.
func (k *Keeper) doom(t *proc.Task) error {
	k.Doomed(t.Space.Exe + " uses io_uring or AIO, and so cannot outlive reprise; --no-async-io hides both from it")
	k.processes[t.Process].Doomed = true
	k.putProcess(t.Process)
	return t.Tie(true)
}

// Leave is called until it reports that the processes can be let go. No exec begins meanwhile.
func (k *Keeper) Leave() (ready bool) {
	k.leaving = true
	for _, t := range k.Table.Tasks {
		if t.Call != nil && t.Call.Row.Role == linux.RoleExec && !t.Gated() {
			return false
		}
	}
	return true
}

// Hold stops every thread, for the rescuer to find.
func (k *Keeper) Hold() error {
	// A thread that the kernel keeps for longer is no worse off than if we had been killed.
	const patience = 50 * time.Millisecond
	k.Tracer.HoldAll(tracee.Now()+patience, func(thread *tracee.Thread) bool {
		t := k.Table.Tasks[thread.Tid]
		return t == nil || t.Call != nil && t.Call.Row.Role == linux.RoleClone && !t.Gated()
	})
	recorder, _ := ledger.Recorders.Get(k.Ledger, 0)
	recorder.Left = true
	ledger.Recorders.Set(k.Ledger, 0, &recorder)
	var err error
	for _, t := range k.Table.Tasks {
		if t.Gated() && k.threads[t] != nil {
			k.keep(t.Thread)
			err = cmp.Or(err, proc.IgnoreDeath(t.Tie(k.processes[t.Process].Doomed)))
		}
	}
	return err
}
