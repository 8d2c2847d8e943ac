package record

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// prepareExit records the call now, while the thread's memory is there. If nobody else can
// see that memory, there is nothing left to stop for: the thread leaves at once, and the error says that it is gone.
func (r *recorder) prepareExit(t *proc.Task, c *proc.Call) error {
	if err := r.journal.Arrive(t); err != nil || t.Space.Domain.Multithreaded() || r.ptrace.IsTarget(t) {
		return err
	}
	if err := r.depart(t, int32(c.Args[0]&0xff)<<8, nil); !proc.Tolerable(err) {
		return err
	}
	return cmp.Or(t.SkipExitingStop(), t.Continue(0), tracee.ErrGone)
}

// onExiting handles a task that is about to end, and still has its memory.
func (r *recorder) onExiting(t *proc.Task) error {
	status, err := t.Message()
	if err != nil {
		return err
	}
	if t.Space == nil {
		return t.Continue(0)
	}
	if survivor := t.EndedBy(); survivor != nil {
		if err := t.PassOnSignals(survivor); !proc.Tolerable(err) {
			return err
		}
	}
	switch reported, err := r.ptrace.ReportExit(t, status); {
	case err != nil:
		return err
	case reported:
		return cmp.Or(giveUpTurn(t, sched.Traced), r.releaseStreams(t))
	}
	ops := r.futexes.ExitWrites(t)
	if len(ops) > 0 && slices.ContainsFunc(t.Space.Domain.Runners(), t.IsForeign) {
		t.PendingStop = tracee.Stop{Tid: t.Tid, Kind: tracee.Exiting}
		return r.enqueue(t)
	}
	e := r.lastEvent(t, int32(status))
	if len(ops) == 0 {
		if err := r.recordExit(t, e); !proc.Tolerable(err) {
			return err
		}
		return t.Continue(0)
	}
	// Nothing in the domain runs until the kernel has written.
	e.Ops = append(e.Ops, ops...)
	r.finishDying(t)
	return r.recordExit(t, e)
}

// finishDying lets t exit, and waits until the kernel has made its last writes.
func (r *recorder) finishDying(t *proc.Task) {
	init := t.Identity().Init
	_ = t.Continue(0) // a second kill has the same effect
	if t.Tid != t.Process.Tgid && !init {
		if stop, err := t.Wait(); err == nil {
			r.tracer.Unwait(stop)
		}
		return
	}
	// A leader's end is not reported before its threads', nor an init's before its namespace's.
	for t.HasMemory() {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}

// depart records the end of t in its space. Its memory may be gone already.
func (r *recorder) depart(t *proc.Task, status int32, ops []trace.Op) error {
	if t.Space == nil {
		return nil
	}
	e := r.lastEvent(t, status)
	e.Ops = append(e.Ops, ops...)
	return r.recordExit(t, e)
}

// lastEvent describes how far t came.
func (r *recorder) lastEvent(t *proc.Task, status int32) *trace.Event {
	if status != trace.StatusExec { // it has its next program's stack by then
		r.mappings.CheckStack(t)
	}
	s, e := t.Space, &trace.Event{Kind: trace.KindExit, Status: status}
	if !t.HasTurn() || t.Call != nil && (t.Call.Arrived || r.journal.Arrive(t) == nil) {
		return e
	}
	_ = r.journal.CollectCalls(t, e) // what cannot be read is lost with the process
	if e.NumCalls > 0 {
		e.Point = trace.AfterCalls
	}
	// Replay cannot follow it to where it died, so others must be given what it wrote.
	s.Stale = !t.SharesSpace()
	if t.SharesSpace() {
		e.Ops, _ = t.CaptureChanged(e.Ops, map[linux.Addr]uint64{})
	} else if len(s.Domain.Spaces) > 1 {
		e.Ops = r.mappings.CaptureShared(e.Ops, s, t.Tid, true)
	}
	if len(s.Tasks) > 1 {
		_ = r.journal.ResetAgent(s)
	}
	return e
}

func (r *recorder) recordExit(t *proc.Task, e *trace.Event) error {
	r.journal.Append(t.Space, t, e)
	return r.leave(t)
}

func (r *recorder) onExited(t *proc.Task, status unix.WaitStatus) error {
	var err error
	if t.Space != nil {
		r.journal.Append(t.Space, t, r.lastEvent(t, int32(status)))
		r.recordUnseenExit(t)
		err = r.leave(t)
	}
	if proc.Tolerable(err) {
		err = r.ptrace.ReportEnd(t, status)
	}
	r.forgetTask(t)
	p := t.Process
	if t.Tid != p.Tgid {
		return err
	}
	p.Status, p.Last = int32(status), max(r.journal.Seq(), p.First)
	if len(p.Spaces) > 0 {
		r.out.PutProcess(p.Process)
	}
	delete(r.table.Processes, p.Tgid)
	r.snapshots.ForgetProcess(p)
	r.failsafe.ForgetProcess(p)
	if r.flight != nil {
		r.flight.NoteEnd(p)
	}
	if p == r.root {
		r.Status, r.Ended = status, true
		r.ending = !r.Wait && r.Attach == nil
		if r.ending {
			r.endSurvivors()
		}
	}
	return err
}

// recordUnseenExit records the memory that t shared, after a death with no stop before it.
// That happens when we resume a task that has been killed meanwhile, and so in its turn.
func (r *recorder) recordUnseenExit(t *proc.Task) {
	if !t.HasTurn() || len(t.Space.Domain.Runners()) > 1 {
		return
	}
	for _, s := range t.Space.Domain.Spaces {
		switch i := slices.IndexFunc(s.Tasks, t.IsForeign); {
		case i < 0:
		case s == t.Space:
			ops, _ := s.Tasks[i].CaptureChanged(nil, map[linux.Addr]uint64{})
			r.journal.Append(s, s.Tasks[i], &trace.Event{Kind: trace.KindMemory, Ops: ops})
		default:
			r.journal.Change(s, r.mappings.CaptureShared(nil, s, s.Tasks[i].Tid, false)...)
		}
	}
}

func (r *recorder) endSurvivors() {
	alive := map[*proc.Process]bool{}
	for _, t := range r.table.Tasks {
		if t.Space != nil && (t.Call == nil || t.Call.Nr != unix.SYS_EXIT_GROUP) {
			alive[t.Process] = true
		}
	}
	for _, p := range r.table.Processes {
		if alive[p] {
			r.kill(p)
		}
	}
}

func (r *recorder) kill(p *proc.Process) {
	if !p.Survivor {
		p.Survivor = true
		r.Warn(fmt.Sprintf("ended process %d (%s), which outlived the program; record --wait waits for such processes",
			p.Tgid, strings.Join(p.Argv, " ")))
	}
	p.Kill()
}
