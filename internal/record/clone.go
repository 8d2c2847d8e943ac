package record

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// cloneFlags returns the flags of clone, or those that fork or vfork stand for.
func (c *call) cloneFlags() uint64 {
	switch c.Nr {
	case unix.SYS_FORK:
		return 0
	case unix.SYS_VFORK:
		return unix.CLONE_VM | unix.CLONE_VFORK
	}
	return c.Args[0]
}

func (r *recorder) prepareClone(t *task, c *call) error {
	if c.Nr == unix.SYS_CLONE {
		t.regs.Rdi &^= unix.CLONE_UNTRACED
	}
	if c.cloneFlags()&unix.CLONE_VFORK != 0 {
		c.onSuccess(func(*trace.Event) error {
			if t.watch.wants(unix.PTRACE_EVENT_VFORK_DONE) {
				t.watch.stop(unix.SIGTRAP, unix.PTRACE_EVENT_VFORK_DONE, uint64(c.Result))
			}
			return nil
		})
	}
	if err := r.arrive(t); err != nil { // a fork must find the agent's buffer empty
		return err
	}
	return r.settle(t)
}

func (r *recorder) prepareTidAddress(t *task, c *call) error {
	t.clearTid = linux.Addr(c.Args[0])
	return nil
}

// onStranger handles a new thread that stops before its parent has told us of it.
func (r *recorder) onStranger(stop tracee.Stop) error {
	switch stop.Kind {
	case tracee.Exited:
		delete(r.strangers, stop.Tid)
		return nil
	case tracee.Exiting:
		r.strangers[stop.Tid] = stop
		return r.tracer.Thread(stop.Tid).Continue(0)
	}
	r.strangers[stop.Tid] = stop
	return nil
}

func (r *recorder) onSpawn(t *task) error {
	msg, err := t.Message()
	if err != nil {
		return err
	}
	c, d := t.call, t.space.domain
	flags := c.cloneFlags()
	child, err := r.adopt(t, tracee.Tid(msg), flags)
	if !tolerable(err) {
		return err
	}
	t.mode = inKernel
	if flags&unix.CLONE_VFORK != 0 { // it waits for the child's exec
		r.yield(t)
	}
	if err := t.FinishCall(); !tolerable(err) {
		return err
	}
	if child != nil && child.space != nil {
		if err := r.enqueue(child); err != nil {
			return err
		}
	}
	return r.schedule(d)
}

// adopt records the birth of a thread or process.
func (r *recorder) adopt(t *task, tid tracee.Tid, flags uint64) (*task, error) {
	c, s, p := t.call, t.space, t.process
	born := &trace.Event{Kind: trace.KindMemory}
	if flags&(unix.CLONE_PARENT_SETTID|unix.CLONE_PIDFD) != 0 {
		c.then(func(e *trace.Event) error { // for a parent whose child never comes to be
			if child := r.tasks[tid]; child == nil && flags&unix.CLONE_VFORK == 0 {
				e.Ops = s.capture(e.Ops, linux.Addr(c.Args[2]), 4)
			}
			return nil
		})
	}
	thread := r.tracer.Thread(tid)
	stop, early := r.strangers[tid]
	delete(r.strangers, tid)
	if !early {
		var err error
		if stop, err = thread.Wait(); err != nil {
			r.tracer.Forget(tid)
			return nil, err
		}
	}
	var regs linux.Regs
	if stop.Dying() || thread.Regs(&regs) != nil {
		if !early {
			r.tracer.Unwait(stop)
		}
		return nil, unix.ESRCH
	}
	if flags&unix.CLONE_THREAD == 0 {
		p = r.newProcess(tid, p)
	}
	child := r.newTask(thread, p)
	child.regs, child.affinity, child.unpinned = regs, t.affinity, t.unpinned
	child.sandbox, child.creator = t.sandbox, t.Tid
	child.regs.SetArgs(c.Args)
	r.reportBirth(t, child, flags)
	if flags&unix.CLONE_CHILD_CLEARTID != 0 {
		child.clearTid = linux.Addr(c.Args[3])
	}
	spawn, home := trace.Op{Kind: trace.OpSpawn, Tid: child.id(), Pid: p.Pid}, s
	start := &trace.Event{Kind: trace.KindStart, After: &child.regs}
	if flags&unix.CLONE_VM == 0 {
		var err error
		if home, err = r.forkSpace(child, s); err != nil {
			return nil, err
		}
		spawn.Space, start.Ops = home.ID, home.wiped(tid)
	}
	born.Ops = append(born.Ops, spawn)
	if flags&(unix.CLONE_PARENT_SETTID|unix.CLONE_PIDFD) != 0 {
		born.Ops = s.capture(born.Ops, linux.Addr(c.Args[2]), 4)
	}
	if flags&unix.CLONE_CHILD_SETTID != 0 {
		start.Ops = home.capture(start.Ops, linux.Addr(c.Args[3]), 4)
	}
	r.append(s, t, born)
	if home != s {
		home.First = r.seq + 1
		r.out.PutSpace(home.Space)
	}
	r.append(home, child, start)
	if err := r.join(child, home); err != nil {
		return child, err
	}
	if r.ending {
		r.kill(p)
	}
	return child, child.Park(&child.regs)
}

func (r *recorder) forkSpace(child *task, parent *space) (*space, error) {
	s, err := r.newSpace(child, parent.ID)
	if err != nil {
		return nil, err
	}
	s.Forked, s.Exe, s.File, s.Argv, s.Core = true, parent.Exe, parent.File, parent.Argv, parent.Core
	s.layout, s.company = parent.layout, parent.company
	s.stubs, s.detours, s.code = slices.Clone(s.stubs), slices.Clone(s.detours), slices.Clone(s.code)
	r.inheritMappings(s, parent)
	if s.sharing {
		maps, _ := child.Tid.Mappings()
		s.sharing = r.showsSharing(maps)
	}
	if s.sharing {
		s.Shares = []trace.SpaceID{parent.ID}
		_ = parent.domain.absorb(s.domain) // a death shows up as a stop
	}
	// A file may have been mapped elsewhere while the fork was under way.
	_ = s.agent.WatchAll(&r.watched)
	return s, nil
}

// wiped returns the effects that zero what MADV_WIPEONFORK has zeroed in a new fork.
func (s *space) wiped(tid tracee.Tid) (ops []trace.Op) {
	if !s.wipesOnFork {
		return nil
	}
	text, _ := tid.Read("smaps")
	var m tracee.Mapping
	for line := range strings.Lines(string(text)) {
		name, rest, _ := strings.Cut(line, " ")
		if !strings.HasSuffix(name, ":") {
			m = tracee.ParseMapping(line)
		} else if name == "VmFlags:" && strings.Contains(rest, " wf") {
			ops = append(ops, rangeOp(trace.OpMap, m.Range, m.Prot))
		}
	}
	return ops
}
