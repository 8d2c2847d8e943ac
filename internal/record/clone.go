package record

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/handoff"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func (r *recorder) prepareClone(t *proc.Task, c *proc.Call) error {
	if c.Nr == unix.SYS_CLONE {
		t.Regs.SetArg(0, c.Args[0]&^unix.CLONE_UNTRACED)
	}
	if proc.CloneFlags(c.Nr, c.Args)&unix.CLONE_VFORK != 0 {
		c.OnSuccess(func(*trace.Event) error {
			r.ptrace.ReportVforkDone(t, uint64(c.Result))
			return nil
		})
	}
	if err := r.journal.Arrive(t); err != nil { // a fork must find the agent's buffer empty
		return err
	}
	return endStopRequest(t)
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

// onSpawn handles a clone that has made its new thread, and has yet to return.
func (r *recorder) onSpawn(t *proc.Task) error {
	msg, err := t.Message()
	if err != nil {
		return err
	}
	flags := proc.CloneFlags(t.Call.Nr, t.Call.Args)
	child, err := r.recordBirth(t, tracee.Tid(msg), flags)
	if !proc.Tolerable(err) {
		return err
	}
	if flags&unix.CLONE_VFORK != 0 { // it waits for the child's exec
		t.Move(sched.Blocked)
	} else {
		t.Move(sched.InKernel)
	}
	if err := t.FinishCall(); !proc.Tolerable(err) {
		return err
	}
	if child != nil && child.Space != nil {
		if err := r.enqueue(child); err != nil {
			return err
		}
	}
	return t.Space.Domain.Schedule()
}

// recordBirth records the birth of a thread or process. It returns nil for one that was killed at once.
func (r *recorder) recordBirth(t *proc.Task, tid tracee.Tid, flags uint64) (*proc.Task, error) {
	c, s, p := t.Call, t.Space, t.Process
	born := &trace.Event{Kind: trace.KindMemory}
	if flags&(unix.CLONE_PARENT_SETTID|unix.CLONE_PIDFD) != 0 {
		c.Then(func(e *trace.Event) error { // for a parent whose child never comes to be
			if child := r.table.Tasks[tid]; child == nil && flags&unix.CLONE_VFORK == 0 {
				e.Ops = s.Capture(e.Ops, linux.Addr(c.Args[2]), 4)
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
		return nil, nil
	}
	if flags&unix.CLONE_THREAD == 0 {
		p = r.table.AddProcess(tid, p, r.journal.Seq()+1)
	}
	child := r.newTask(thread, p, t)
	child.Regs, child.Creator, child.Name = regs, t.Tid, t.Name
	child.Regs.RestoreArgs(&c.Entry)
	r.ptrace.ReportBirth(t, child, flags)
	if flags&unix.CLONE_CHILD_CLEARTID != 0 {
		r.futexes.SetClearTid(child, linux.Addr(c.Args[3]))
	}
	spawn, home := trace.Op{Kind: trace.OpSpawn, Tid: child.ID(), Pid: p.Pid}, s
	start := &trace.Event{Kind: trace.KindStart, After: &child.Regs}
	if flags&unix.CLONE_VM == 0 {
		var err error
		if home, err = r.newSpace(child, s.ID, s); err != nil {
			return nil, err
		}
		spawn.Space, start.Ops = home.ID, r.mappings.Withheld(home, t.Tid, tid)
	}
	born.Ops = append(born.Ops, spawn)
	if flags&(unix.CLONE_PARENT_SETTID|unix.CLONE_PIDFD) != 0 {
		born.Ops = s.Capture(born.Ops, linux.Addr(c.Args[2]), 4)
	}
	if flags&unix.CLONE_CHILD_SETTID != 0 {
		start.Ops = home.Capture(start.Ops, linux.Addr(c.Args[3]), 4)
	}
	start.Ops = home.CaptureThreadAreas(start.Ops, thread)
	r.journal.Append(s, t, born)
	if home != s {
		home.First = r.journal.Seq() + 1
		r.out.PutSpace(home.Space)
	}
	r.journal.Append(home, child, start)
	if err := r.join(child, home); err != nil {
		return child, err
	}
	if err := r.failsafe.Born(child, t); err != nil {
		return child, err
	}
	if err := r.makeRoomForHandoff(child); err != nil {
		return child, err
	}
	if r.ending {
		r.kill(p)
	}
	return child, child.Park(&child.Regs)
}

// makeRoomForHandoff lets the threads of t's process pass the turn, unless t is its first.
func (r *recorder) makeRoomForHandoff(t *proc.Task) error {
	if t.Tid == t.Process.Tgid || r.NoAgent || r.NoHandoff || r.Chaos {
		return nil
	}
	return handoff.MakeRoom(t)
}
