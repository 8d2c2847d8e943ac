package snapshot

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// spaceState is what snapshots know of a space.
type spaceState struct {
	atlas        Atlas
	cpu          time.Duration // that its process had used at the last snapshot
	taken, tried time.Duration // when that was, and when one was last attempted

	source *Source // while it must stand still for one
	wait   uint64  // bytes that have to be read before it can go on
}

// taskState is what snapshots know of a task.
type taskState struct {
	regs linux.Regs // as replay has them after its last event
	// lacksXstate is set if a snapshot could not read its vector registers, because it was asleep in the kernel.
	lacksXstate bool
	areas       []byte // see trace.Thread
}

// AddSpace starts to follow a space: a fork of parent, or if that is nil a new program.
func (k *Taker) AddSpace(s, parent *proc.Space) {
	state := &spaceState{taken: tracee.Now()}
	if parent != nil {
		state.atlas = k.spaces[parent].atlas.Fork()
	}
	k.spaces[s] = state
	if round := k.round; round != nil && round.Spaces == nil && round.done == nil {
		s.Domain.Pause(round.Grace)
	}
}

// ForgetSpace drops a space that has ended.
func (k *Taker) ForgetSpace(s *proc.Space) { delete(k.spaces, s) }

// ForgetTask drops a task that has ended.
func (k *Taker) ForgetTask(t *proc.Task) { delete(k.tasks, t) }

// ForgetProcess drops a process that has ended.
func (k *Taker) ForgetProcess(p *proc.Process) {
	delete(k.forks.dead, p)
	delete(k.forks.visible, p)
}

// Observe notes what an event of t in s is about to do in replay. It adds any shared memory that the last snapshot lacks.
func (k *Taker) Observe(t *proc.Task, s *proc.Space, e *trace.Event) {
	if k.Policy == nil {
		return
	}
	if k.tasks[t] == nil {
		k.tasks[t] = &taskState{}
	}
	if regs := cmp.Or(e.After, e.Regs); regs != nil {
		k.tasks[t].regs = *regs
	}
	s.Domain.Effort += effortOf(e)
	if t.State() == sched.Sleeping && e.Point != trace.Here {
		t.Move(sched.Running)
	}
	for i := range len(e.Ops) {
		if op, atlas := &e.Ops[i], &k.spaces[s].atlas; op.Kind == trace.OpObject {
			k.objects.Resize(op.Object, k.parts.Out.ObjectSize(op))
		} else if op.Kind == trace.OpThreadAreas {
			k.tasks[t].areas = op.Data
		} else if mapped := atlas.Apply(op); mapped.Len() > 0 {
			e.Ops = k.objects.Refill(e.Ops, atlas, mapped, s.Mem)
		}
	}
}

// begin describes the paused spaces, which stand still, and starts to read their memory.
func (k *Taker) begin(round *Round) error {
	var others []trace.SpaceID
	var atlases []*Atlas
	for s, state := range k.spaces {
		atlases = append(atlases, &state.atlas)
		if !s.Domain.Paused() {
			others = append(others, s.ID)
		}
	}
	k.objects.Prune(atlases)
	now, spared, wait := tracee.Now(), time.Duration(0), uint64(0)
	for _, s := range round.paused {
		state, cpu := k.spaces[s], cpuTime(s)
		spared += s.Domain.Effort + cpu - state.cpu
		state.wait, state.cpu, state.taken, s.Domain.Effort = privateSize(s), cpu, now, 0
	}
	round.job = NewJob(k.parts.Out.BeginSnapshot(), k.parts.Journal.Elapsed(), others)
	if err := k.Policy.Began(); err != nil {
		return err
	}
	// The large ones come last, as they can be read from forks.
	slices.SortFunc(round.paused, func(a, b *proc.Space) int {
		return cmp.Or(cmp.Compare(k.spaces[a].wait, k.spaces[b].wait), cmp.Compare(a.ID, b.ID))
	})
	for _, s := range round.paused {
		state := k.spaces[s]
		wait += state.wait
		state.source, state.wait = round.job.Add(k.image(s), &state.atlas, s.Mem), wait
		k.parts.Journal.Append(s, s.Tasks[0], &trace.Event{Kind: trace.KindSnapshot})
	}
	round.job.AddObjects(k.objects)
	k.parts.Out.Commit()
	k.work(round, func(ctx context.Context) error { return round.job.Run(ctx, spared, k.parts.Tracer.Wake) })
	return nil
}

// image describes the threads of s as replay has them.
func (k *Taker) image(s *proc.Space) trace.Image {
	image := trace.Image{Space: s.ID}
	image.Auxv, _ = s.Mem.Via.Read("auxv") // if it has been killed, reading its memory fails too
	for _, t := range s.Tasks {
		regs := k.tasks[t].regs
		thread := trace.Thread{Tid: t.ID(), Pid: t.Process.Pid, Regs: &regs, Name: t.Name, Areas: k.tasks[t].areas}
		if c := t.Call; c != nil && c.Arrived {
			thread.Call = &trace.Syscall{Nr: c.Nr, Args: c.Args, Strings: slices.Clone(c.Strings)}
		}
		// Only a stopped thread's can be read, but they do not change before it next stops.
		if xstate, err := t.ReplayableXstate(); err == nil {
			thread.Xstate = k.parts.Processor.NarrowState(t, xstate)
		} else {
			k.tasks[t].lacksXstate = true
			_ = k.parts.Recall(t) // a death shows up as a stop
		}
		image.Threads = append(image.Threads, thread)
	}
	return image
}

// SupplyXstate records the vector registers of t, which has stopped, if a snapshot could not read them.
func (k *Taker) SupplyXstate(t *proc.Task) error {
	state := k.tasks[t]
	if state == nil || !state.lacksXstate {
		return nil
	}
	state.lacksXstate = false
	xstate, err := t.ReplayableXstate()
	if err == nil {
		k.parts.Journal.Append(t.Space, t, &trace.Event{Kind: trace.KindSnapshot, Xstate: xstate})
	}
	return err
}

// LetSleep reports whether t, which has been asked to stop and has not, can be left as it is.
//
// A thread that is alone in its domain blocks within the agent, and keeps the turn. A snapshot must not
// interrupt it, since that would cut a write short or stretch a timeout. It will stop when its
// call ends, so it stands still already, and the snapshot shows it just before that call.
func (k *Taker) LetSleep(t *proc.Task) (bool, error) {
	s, j := t.Space, k.parts.Journal
	if !s.Domain.Paused() || len(s.Domain.Queue()) > 0 || t.HasPendingSignal() {
		return false, nil
	}
	if waiting, _ := s.Agent.Waiting(new(linux.Regs)); !waiting { // a death shows up as a stop
		return false, nil
	}
	s.Domain.ClearDeadline(t)
	if k.round.Spaces != nil { // a later round will do for this domain
		return true, nil
	}
	before := k.tasks[t].regs
	if err := j.FlushRunning(t); err != nil {
		return true, err
	}
	if waiting, err := s.Agent.Waiting(&before); !waiting { // then it is about to stop
		return true, err
	}
	entry := proc.EntryRegs(before)
	e := j.Begin(trace.KindSnapshot, trace.AtSyscall)
	e.Regs, e.After = &entry, &before
	j.Append(s, t, e)
	t.Move(sched.Sleeping)
	return true, nil
}
