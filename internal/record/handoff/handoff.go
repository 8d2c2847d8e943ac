// Package handoff follows the turn while the threads of a process pass it among themselves, within the agent.
//
// A thread that has left the turn that way is inside: it is blocked, or queued, and the agent has all its state. The
// recorder learns of such switches later, from the agent's buffer, and writes the events that it would have written
// had they stopped. While no thread is known to have the turn, the domain has lent it to the agent.
package handoff

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Follower knows where the turn is in each space whose threads can pass it.
type Follower struct {
	journal *journal.Journal
	spaces  map[*proc.Space]*space
	threads map[*proc.Task]*thread
	waits   map[*proc.Space]*kernelWaits
	gather  func(*proc.Task)
	// active holds the spaces in which something can happen with no stop, and which are therefore polled.
	active   map[*space]bool
	nextPoll time.Duration
	turn     agent.Turn  // reused
	event    trace.Event // reused

	// Switches counts the times that a thread took the turn with no stop.
	Switches uint64
}

type space struct {
	*proc.Space
	slots []*thread // nil where free
	free  []agent.Slot
	// runner has the turn, as far as we know. It is nil while the turn is lent, or is the recorder's.
	runner *proc.Task
	lent   bool
	inside int
	// grant is what the agent has been told.
	grant agent.Grant
	// proxy is a queued thread that is Ready, and so stands for all such threads in the domain's queue.
	proxy     *proc.Task
	lastProxy agent.Slot
	passes    int // for the next grant
	idlePolls int
	// switched lists the threads that have taken the turn since the last poll, after little work in the kernel.
	switched []*thread
}

type thread struct {
	*proc.Task
	slot         agent.Slot
	inside       bool
	groupStopped bool
	regs         linux.Regs // the program's, while it is inside
}

// New returns a follower that knows no space yet. It calls gather for threads that had better share a core.
func New(j *journal.Journal, gather func(*proc.Task)) *Follower {
	return &Follower{journal: j, gather: gather, waits: map[*proc.Space]*kernelWaits{},
		spaces: map[*proc.Space]*space{}, threads: map[*proc.Task]*thread{}, active: map[*space]bool{}}
}

// Fork makes the agent of s, a new fork of parent, forget the parent's threads.
func (f *Follower) Fork(s, parent *proc.Space) {
	if from := f.spaces[parent]; from != nil {
		_ = s.Agent.ResetTurn(len(from.slots)) // a death shows up as a stop
	}
}

// MakeRoom maps the memory in which threads pass the turn, when the first new one, t, is born.
// Under a limit on memory they do without, so that the program has all of its allowance.
func MakeRoom(t *proc.Task) error {
	s, size := t.Space, agent.SmallSlots
	if t.Dispatches() {
		size = agent.LargeSlots
	}
	if s.Agent.Threads != 0 || s.Arch == linux.I386 || !agent.CanSwitch() || limited(t, unix.RLIMIT_AS) || limited(t, unix.RLIMIT_DATA) {
		return nil
	}
	at, err := s.Scratch.Reserve(t, size.Memory())
	if agent.Refused(err) {
		return nil
	} else if err != nil {
		return err
	}
	return s.Agent.SetThreads(at, size)
}

// limited reports whether t's limit on a kind of memory is low enough for ours to matter.
func limited(t *proc.Task, resource int) bool {
	return t.Tid.SoftLimit(resource) < 64*agent.SmallSlots.Memory()
}

// Forget drops a space that has ended.
func (f *Follower) Forget(s *proc.Space) {
	delete(f.active, f.spaces[s])
	delete(f.spaces, s)
	delete(f.waits, s)
}

// Leave drops a task that is leaving its space.
func (f *Follower) Leave(t *proc.Task) {
	f.waits[t.Space].drop(t)
	s := f.spaces[t.Space]
	if s == nil {
		return
	}
	if th := f.threads[t]; th != nil {
		if th.inside { // it was killed there, and another process may live on in the space
			_ = s.Agent.ClearSlot(th.slot) // the memory may be gone
		}
		s.takeOut(th)
		s.slots[th.slot], s.free = nil, append(s.free, th.slot)
		delete(f.threads, t)
	}
	if s.runner == t {
		s.runner = nil
	}
	if s.lent && s.inside == 0 { // whoever had it has been killed
		_ = f.Reclaim(t.Space)
	}
}

func (s *space) takeOut(th *thread) {
	if th.inside {
		th.inside, s.inside = false, s.inside-1
	}
	if s.proxy == th.Task {
		s.proxy = nil
	}
}

// Inside reports whether t has left the turn within the agent, and has not been taken over since.
func (f *Follower) Inside(t *proc.Task) bool {
	th := f.threads[t]
	return th != nil && th.inside
}

// Grant tells the agent that t, which is stopped and has the turn, is about to run, and whether it may pass the turn on.
func (f *Follower) Grant(t *proc.Task, mayPass bool) error {
	waits := f.waits[t.Space]
	waits.drop(t)
	s := f.spaces[t.Space]
	if s == nil {
		if !mayPass {
			return nil
		}
		s = &space{Space: t.Space, grant: agent.Grant{Slot: agent.NoSlot}, lastProxy: agent.NoSlot}
		f.spaces[t.Space] = s
	}
	grant := agent.Grant{Slot: agent.NoSlot, Want: agent.Kept}
	if mayPass {
		slot, err := f.slotOf(s, t)
		if err != nil {
			return err
		}
		grant = agent.Grant{Slot: slot, InKernel: waits.all()}
		if s.othersWait() {
			grant.Want, grant.Passes = agent.Wanted, s.passes
		}
	}
	s.runner, s.passes, s.idlePolls = t, 0, 0
	f.setActive(s, mayPass || s.inside > 0)
	if grant == s.grant && grant.Passes == 0 {
		return nil
	}
	s.grant = grant
	return s.Agent.Grant(grant)
}

func (f *Follower) slotOf(s *space, t *proc.Task) (agent.Slot, error) {
	if th := f.threads[t]; th != nil {
		return th.slot, nil
	}
	th := &thread{Task: t, slot: agent.Slot(len(s.slots))}
	switch last := len(s.free) - 1; {
	case last >= 0:
		th.slot, s.free = s.free[last], s.free[:last]
	case len(s.slots) == agent.MaxThreads:
		return agent.NoSlot, nil
	default:
		s.slots = append(s.slots, nil)
	}
	s.slots[th.slot], f.threads[t] = th, th
	return th.slot, s.Agent.AddSlot(th.slot, len(s.slots))
}

// CatchUp writes the events of the switches that the agent of a space has made, and moves the tasks to match.
// Afterwards, a task that is in a ptrace stop is known either to be inside or to have the turn.
func (f *Follower) CatchUp(in *proc.Space) error {
	s := f.spaces[in]
	if s == nil || !s.lent && (s.runner == nil || !s.runner.InProgram()) {
		return nil
	}
	if at, err := s.Agent.SwitchedAt(); at <= f.journal.Flushed(in) || err != nil {
		return err
	}
	records, err := f.journal.Unflushed(in)
	for s.idlePolls = 0; err == nil; {
		before, record, after := agent.CutSwitch(records)
		switch records = after; {
		case record == nil:
			return nil
		case record.Leaves() && !s.lent:
			err = f.left(s, before, record)
		case !record.Leaves() && s.lent && len(before) == 0:
			err = f.resumed(s, record)
		default:
			err = agent.ErrOverwritten
		}
	}
	return err
}

func (f *Follower) left(s *space, before []byte, record agent.Switch) (err error) {
	t, e := s.runner, &f.event
	*e = trace.Event{Kind: trace.KindPause, Point: trace.AfterCalls, Regs: &t.Regs}
	e.Calls, e.NumCalls, err = f.journal.TakeDeferred(t, before)
	if err != nil {
		return err
	}
	if record.Left(&t.Regs) {
		c := t.BeginCall()
		e.Kind, e.Point, e.Syscall, c.Arrived = trace.KindEnter, trace.AtSyscall, &c.Syscall, true
	}
	f.journal.Skip(s.Space, len(e.Calls)+len(record))
	f.journal.Append(s.Space, t, e)
	th := f.threads[t]
	th.inside, th.regs, t.Nudged = true, t.Regs, false // an interrupt that is still to come will stop it inside
	s.inside, s.runner, s.lent = s.inside+1, nil, true
	s.Domain.Lend(t)
	return nil
}

func (f *Follower) resumed(s *space, record agent.Switch) error {
	slot, done, err := record.Resumed()
	if err != nil || int(slot) >= len(s.slots) || s.slots[slot] == nil || !s.slots[slot].inside {
		return agent.ErrOverwritten
	}
	t := s.slots[slot].Task
	f.journal.Skip(s.Space, len(record))
	if c := t.Call; c != nil {
		c.Result, c.After = done.Result, c.Entry
		c.After.Rax = uint64(done.Result)
		f.event = trace.Event{Kind: trace.KindSyscall, Syscall: &c.Syscall, Ops: done.Writes, After: &c.After}
		f.journal.Append(s.Space, t, &f.event)
		f.journal.AgentCalls++
		t.EndCall()
	}
	f.Switches++
	if done.Result <= smallTransfer {
		s.switched = append(s.switched, s.slots[slot])
	}
	s.takeOut(s.slots[slot])
	s.runner, s.lent, s.grant.Slot = t, false, slot
	s.Domain.Claim(t)
	return nil
}

// Reclaim takes back a turn that has been lent, when it is free, or a thread has stopped with it.
func (f *Follower) Reclaim(in *proc.Space) error {
	s := f.spaces[in]
	s.lent, s.grant.Passes = false, -1 // so that the next grant is written, lock and all
	s.Domain.Reclaim()
	return f.journal.ResetAgent(in)
}

// Recall has t, which is inside, come to the recorder when its call ends, instead of going on.
func (f *Follower) Recall(t *proc.Task) error {
	if !f.Inside(t) {
		return nil
	}
	return t.Space.Agent.SetRecall(f.threads[t].slot, true)
}

// NoteStop is told of each stop of a task that is inside. Such a task cannot stand for the queue while job control stops it.
func (f *Follower) NoteStop(t *proc.Task, stop tracee.Stop) {
	s, th := f.spaces[t.Space], f.threads[t]
	th.groupStopped = stop.Kind == tracee.GroupStopped
	if s.proxy == t && t.State() != sched.Ready {
		s.proxy = nil
	}
}

// TakeOver takes t, which is inside, is stopped and has been given the turn, out of the agent, and puts the program's registers in t.Regs.
func (f *Follower) TakeOver(t *proc.Task) (agent.Outcome, error) {
	s, th := f.spaces[t.Space], f.threads[t]
	s.takeOut(th)
	t.Regs = th.regs
	outcome, err := s.Agent.TakeOver(th.slot)
	if err == nil && s.othersWait() { // the threads that have queued so far go before them
		err = f.readTurn(s)
		s.passes = f.turn.Queued()
	}
	return outcome, err
}

func (f *Follower) readTurn(s *space) (err error) {
	f.turn, err = s.Agent.ReadTurn(f.turn, len(s.slots))
	return err
}
