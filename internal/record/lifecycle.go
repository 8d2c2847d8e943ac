package record

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/record/outputs"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// This file tells each part of the births and ends of tasks and spaces.

// newTask adds a thread of p. parent is nil for the first.
func (r *recorder) newTask(thread *tracee.Thread, p *proc.Process, parent *proc.Task) *proc.Task {
	t := r.table.AddTask(thread, p)
	t.ReadsTSC = parent != nil && parent.ReadsTSC
	r.processor.Born(t, parent)
	r.seccomp.Born(t, parent)
	return t
}

func (r *recorder) forgetTask(t *proc.Task) {
	delete(r.table.Tasks, t.Tid)
	r.processor.Forget(t)
	r.seccomp.Forget(t)
	r.snapshots.ForgetTask(t)
	r.failsafe.ForgetTask(t)
}

// newSpace makes the space that t has just come to live in, alone in its domain. forkOf is nil after an exec.
func (r *recorder) newSpace(t *proc.Task, parent trace.SpaceID, forkOf *proc.Space) (*proc.Space, error) {
	mem, err := tracee.OpenMemory(t.Tid)
	if err != nil {
		return nil, err
	}
	r.lastSpace++
	s := &proc.Space{Mem: mem, Agent: agent.Control{Mem: mem}, Scratch: outputs.Scratch{Mem: mem},
		Namer: moment.Namer{Mem: mem, Untracked: r.Untracked}, LastRunner: t.Process, BeforePatch: func(...trace.Op) {}}
	s.ID, s.Pid, s.Parent, s.First = r.lastSpace, t.Process.Pid, parent, r.journal.Seq()+1
	s.Domain = &proc.Domain{Domain: r.scheduler.NewDomain(), Spaces: []*proc.Space{s}}
	r.table.Spaces[s] = true
	r.sites.Born(s, forkOf)
	r.counters.Born(s, forkOf)
	r.snapshots.AddSpace(s, forkOf)
	if from := forkOf; from != nil {
		s.Forked, s.Exe, s.File, s.Argv, s.Core = true, from.Exe, from.File, from.Argv, from.Core
		s.VDSO, s.Text, s.AgentMultithreaded = from.VDSO, from.Text, from.AgentMultithreaded
		s.Undumpable = from.Undumpable
		s.Arch, s.Namer.Arch, s.ReadImpliesExec, s.HasThreadAreas = from.Arch, from.Arch, from.ReadImpliesExec, from.HasThreadAreas
		r.handoffs.Fork(s, from)
		r.async.Fork(s, from)
		r.rings.Fork(s, from, t.Tid)
		r.mappings.Fork(s, from, t.Tid)
	}
	return s, nil
}

func (r *recorder) forgetSpace(s *proc.Space) {
	s.Mem.Close()
	s.Namer.Close()
	s.Domain.Spaces = proc.Without(s.Domain.Spaces, s)
	delete(r.table.Spaces, s)
	r.journal.Forget(s)
	r.handoffs.Forget(s)
	r.sites.Forget(s)
	r.counters.Forget(s)
	r.parallel.Forget(s)
	r.mappings.Forget(s)
	r.async.Forget(s)
	r.rings.Forget(s)
	r.aio.Forget(s)
	r.snapshots.ForgetSpace(s)
	r.failsafe.ForgetSpace(s)
}

// join moves t into s.
func (r *recorder) join(t *proc.Task, s *proc.Space) error {
	t.Space = s
	s.Add(t)
	if p := t.Process; !slices.Contains(p.Spaces, s.ID) {
		p.Spaces = append(p.Spaces, s.ID)
		r.out.PutProcess(p.Process)
	}
	return s.Domain.TellAgents()
}

// leave takes t out of its space, after its last event there.
func (r *recorder) leave(t *proc.Task) error {
	s, d := t.Space, t.Space.Domain
	t.DropCalls()
	r.transfers.Forget(t)
	r.async.Leave(t)
	r.rings.Leave(t)
	r.aio.Leave(t)
	r.futexes.Leave(t)
	r.fairness.Leave(t)
	if r.Chaos {
		r.search.Leave(t)
	}
	t.Move(sched.Detached)
	r.handoffs.Leave(t)
	r.parallel.Leave(t)
	t.Space, t.PendingStop = nil, tracee.Stop{}
	s.Remove(t)
	if len(s.Tasks) > 0 {
		s.Mem.Via = s.Tasks[0].Tid
	} else {
		r.forgetSpace(s)
		r.out.EndSpace(s.ID)
	}
	if err := d.TellAgents(); !proc.Tolerable(err) {
		return err
	}
	if err := r.releaseStreams(t); err != nil {
		return err
	}
	return d.Schedule()
}
