package snapshot

import (
	"cmp"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// fork is a copy of a process that never runs. A snapshot reads it, so that the process need not
// wait. It has no exit signal, which hides it from its parent's handlers and ordinary waits.
type fork struct {
	parent *proc.Process
	id     uint64 // as its parent knows it
}

type forks struct {
	live    map[tracee.Tid]fork
	dead    map[*proc.Process][]uint64 // the ids that each parent has to reap
	visible map[*proc.Process]bool     // the processes whose waits could see a fork
}

// NeverFork notes that a process waits for children of every kind, and so must not be given one.
func (k *Taker) NeverFork(p *proc.Process) { k.forks.visible[p] = true }

// injectable reads the registers of a task that can make a call of ours, and come to no harm.
func (k *Taker) injectable(t *proc.Task, regs *linux.Regs) bool {
	// An effect may set the registers for a restart, which would go wrong once our call has moved the thread to another kind of stop.
	stopped := t.PendingStop.Kind == tracee.CallReturned && len(t.Call.Effects) == 0 || t.PendingStop.Kind == 0 && t.Call == nil ||
		t.PendingStop.Kind == tracee.CallEntered && (t.InAgent() || foundInCall(t))
	return stopped && !k.parts.Traced(t) && t.Thread.Regs(regs) == nil && !proc.WasInterrupted(int64(regs.Rax))
}

// foundInCall reports whether t stands at the entry to the call that it was in when we attached.
func foundInCall(t *proc.Task) bool {
	return t.Dispatches() && t.PendingStop.Kind == tracee.CallEntered && t.Call == nil && !t.InAgent()
}

// forksInPlace reports whether t's next child would be an ordinary one, and not perhaps the first of a pid namespace.
func forksInPlace(t *proc.Task) bool {
	own, err := tracee.Readlink(t.Tid.Path("ns/pid"))
	next, _ := tracee.Readlink(t.Tid.Path("ns/pid_for_children"))
	return err == nil && own == next
}

// readFromFork has the snapshot read s from a fork, if one of its threads can make one now.
func (k *Taker) readFromFork(s *proc.Space) error {
	var regs linux.Regs
	i := slices.IndexFunc(s.Domain.Queue(), func(t *proc.Task) bool { return t.Space == s && k.injectable(t, &regs) })
	if i < 0 {
		return nil
	}
	t, state := s.Domain.Queue()[i], k.spaces[s]
	state.wait = 0 // one try is enough
	if k.forks.visible[t.Process] || !forksInPlace(t) {
		return nil
	}
	child, err := k.fork(t, &regs)
	if child == nil {
		return err
	}
	mem, err := tracee.OpenMemory(child.Tid)
	if err != nil {
		return err
	}
	defer mem.Close()
	// It would keep the program's pipes open. An older kernel refuses, and then it does, briefly.
	_, _ = agent.Control{Mem: mem}.Inject(child, &regs, agent.Call{Nr: unix.SYS_CLOSE_RANGE, Args: linux.Args{0, 1<<32 - 1, unix.CLOSE_RANGE_UNSHARE}})
	_ = os.WriteFile(child.Tid.Path("oom_score_adj"), []byte("1000"), 0) // better it than the program
	for _, op := range k.parts.Mappings.Wiped(s, child.Tid) {
		if err := mem.Write(op.Addr, s.Mem.Peek(op.Addr, int(op.Len))); err != nil {
			return nil //nolint:nilerr // the process itself is read
		}
	}
	if statm(child.Tid)[0]+s.Scratch.Mapped() == statm(t.Tid)[0] { // or MADV_DONTFORK has kept something back
		state.source.Switch(child.Tid)
		state.source = nil
	}
	return nil
}

// fork returns nil if the kernel refuses.
func (k *Taker) fork(t *proc.Task, regs *linux.Regs) (*tracee.Thread, error) {
	var tid tracee.Tid
	err := t.WithSignalsBlocked(func() (err error) {
		call := *regs
		call.Rip, call.Rax, call.OrigRax = uint64(agent.CallOne), unix.SYS_CLONE, tracee.NoCall
		call.SetArgs(linux.Args{unix.CLONE_FILES})
		if tid, err = t.RunOurs(&call); tid != 0 {
			k.forks.live[tid] = fork{t.Process, call.R13}
			k.tellForks(t.Process)
		}
		if foundInCall(t) {
			return cmp.Or(err, t.SetRegs(regs))
		}
		return cmp.Or(err, t.Park(regs))
	})
	if err != nil || tid == 0 {
		return nil, err
	}
	child := k.parts.Tracer.Thread(tid)
	if child.Expect(tracee.Interrupted) != nil || child.Tie(true) != nil {
		return nil, nil //nolint:nilerr // job control or a kill came first, and the process itself is read
	}
	return child, nil
}

func (k *Taker) tellForks(p *proc.Process) {
	ids := slices.Clone(k.forks.dead[p])
	for _, f := range k.forks.live {
		if f.parent == p {
			ids = append(ids, f.id)
		}
	}
	k.parts.NoteForks(p, ids)
}

func (f *forks) kill() {
	for tid := range f.live {
		_ = tid.Signal(unix.SIGKILL) // its parent has not been told of its end, so the id is still its own
	}
}

// IsFork reports whether tid is one of our forks, whose stops go to OnForkStop.
func (k *Taker) IsFork(tid tracee.Tid) bool { return k.forks.live[tid].parent != nil }

// OnForkStop lets a fork die. Only its parent can free its id.
func (k *Taker) OnForkStop(stop tracee.Stop) error {
	switch stop.Kind {
	case tracee.Exiting:
		return k.parts.Tracer.Thread(stop.Tid).Continue(0)
	case tracee.Exited:
		if gone := k.forks.live[stop.Tid]; gone.parent.Last == 0 {
			k.forks.dead[gone.parent] = append(k.forks.dead[gone.parent], gone.id)
		}
		delete(k.forks.live, stop.Tid)
	}
	return nil
}

// ReapForks has t, which is at a point, wait for its process's dead forks.
func (k *Taker) ReapForks(t *proc.Task) error {
	dead := k.forks.dead[t.Process]
	if len(dead) == 0 || !k.injectable(t, &t.Regs) {
		return nil
	}
	delete(k.forks.dead, t.Process)
	for _, id := range dead {
		_, err := t.Inject(agent.Call{Nr: unix.SYS_WAIT4, Args: linux.Args{id, 0, unix.WCLONE | unix.WNOHANG}})
		if tracee.Gone(err) { // or else the program has reaped it, with __WALL
			return err
		}
	}
	k.tellForks(t.Process)
	return nil
}
