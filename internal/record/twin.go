package record

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// twin is a fork of a process that never runs. A snapshot reads it, so that the process need not
// wait. It has no exit signal, which hides it from its parent's handlers and ordinary waits.
type twin struct {
	parent *process
	id     uint64 // as its parent knows it
}

// injectable reads the registers of a task that can make a call of ours, and come to no harm.
func (t *task) injectable(regs *linux.Regs) bool {
	// An effect may set the registers for a restart, which would go wrong once our call has moved the thread to another kind of stop.
	stopped := t.parked.Kind == tracee.CallReturned && len(t.call.effects) == 0 || t.parked.Kind == 0 && t.call == nil
	// After such a result, a restart or a temporary signal mask is pending in the kernel.
	return stopped && t.watch == nil && t.Regs(regs) == nil && !linux.IsRestart(int64(regs.Rax)) && int64(regs.Rax) != -int64(unix.EINTR)
}

// forksInPlace reports whether t's next child would be an ordinary one, and not perhaps the first of a pid namespace.
func (t *task) forksInPlace() bool {
	own, err := os.Readlink(t.Tid.Path("ns/pid"))
	next, _ := os.Readlink(t.Tid.Path("ns/pid_for_children"))
	return err == nil && own == next
}

// makeTwin has the snapshot read s from a twin, if one of its threads can fork now.
func (r *recorder) makeTwin(s *space) error {
	var regs linux.Regs
	i := slices.IndexFunc(s.domain.queue, func(t *task) bool { return t.space == s && t.injectable(&regs) })
	if i < 0 {
		return nil
	}
	t := s.domain.queue[i]
	if s.behind = 0; t.process.seesTwins || !t.forksInPlace() { // one try is enough
		return nil
	}
	child, err := r.fork(t, &regs)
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
	for _, op := range s.wiped(child.Tid) {
		if err := mem.Write(op.Addr, s.mem.Peek(op.Addr, int(op.Len))); err != nil {
			return nil //nolint:nilerr // the process itself is read
		}
	}
	if mappedSize(child.Tid) == mappedSize(t.Tid) { // or MADV_DONTFORK has kept something back
		s.source.Switch(child.Tid)
		s.source = nil
	}
	return nil
}

func mappedSize(tid tracee.Tid) uint64 { return statm(tid)[0] }

// fork returns nil if the kernel refuses.
func (r *recorder) fork(t *task, regs *linux.Regs) (*tracee.Thread, error) {
	mask, err := t.Blocked()
	if err == nil {
		err = t.Block(^tracee.Sigset(0))
	}
	if err != nil {
		return nil, err
	}
	call := *regs
	call.Rip, call.Rax = uint64(agent.CallOne), unix.SYS_CLONE
	call.SetArgs(linux.Args{unix.CLONE_FILES})
	tid, err := t.RunOurs(&call)
	if tid != 0 {
		r.twins[tid] = twin{t.process, call.R13}
	}
	if err == nil {
		err = t.Park(regs)
	}
	if err == nil {
		err = t.Block(mask)
	}
	if err != nil || tid == 0 {
		return nil, err
	}
	child := r.tracer.Thread(tid)
	if child.Expect(tracee.Interrupted) != nil {
		return nil, nil //nolint:nilerr // job control or a kill came first, and the process itself is read
	}
	return child, nil
}

func (r *recorder) endTwins() {
	for tid := range r.twins {
		_ = unix.Kill(int(tid), unix.SIGKILL) // its parent has not been told of its end, so the id is still its own
	}
}

// onTwin handles a twin's stop. Only its parent can free its id.
func (r *recorder) onTwin(stop tracee.Stop) error {
	switch stop.Kind {
	case tracee.Exiting:
		return r.tracer.Thread(stop.Tid).Continue(0)
	case tracee.Exited:
		gone := r.twins[stop.Tid]
		gone.parent.deadTwins = append(gone.parent.deadTwins, gone.id)
		delete(r.twins, stop.Tid)
	}
	return nil
}

// reapTwins has t, which is at a point, wait for its process's dead twins.
func (t *task) reapTwins() error {
	if !t.injectable(&t.regs) {
		return nil
	}
	dead := t.process.deadTwins
	t.process.deadTwins = nil
	for _, id := range dead {
		_, err := t.inject(agent.Call{Nr: unix.SYS_WAIT4, Args: linux.Args{id, 0, unix.WCLONE | unix.WNOHANG}})
		if tracee.Gone(err) { // or else the program has reaped it, with __WALL
			return err
		}
	}
	return nil
}
