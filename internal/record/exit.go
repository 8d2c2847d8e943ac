package record

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

func (r *recorder) onExiting(t *task) error {
	status, err := t.Message()
	if err != nil {
		return err
	}
	s := t.space
	if s == nil {
		return t.Continue(0)
	}
	if t.showsExit() {
		return r.reportExit(t, status)
	}
	ops := t.farewell()
	if len(ops) > 0 && slices.ContainsFunc(s.domain.runners, t.isForeign) {
		t.parked = tracee.Stop{Tid: t.Tid, Kind: tracee.Exiting}
		return r.enqueue(t)
	}
	e := r.lastEvent(t, int32(status))
	if len(ops) == 0 {
		if err := r.leaveWith(t, e); !tolerable(err) {
			return err
		}
		return t.Continue(0)
	}
	// Nothing in the domain runs until the kernel has written.
	e.Ops = append(e.Ops, ops...)
	t.finishDying(r.tracer)
	return r.leaveWith(t, e)
}

func (t *task) finishDying(tracer *tracee.Tracer) {
	init := t.identity().init
	_ = t.Continue(0) // a second kill has the same effect
	if t.Tid != t.process.pid && !init {
		if stop, err := t.Wait(); err == nil {
			tracer.Unwait(stop)
		}
		return
	}
	// A leader's end is not reported before its threads', nor an init's before its namespace's.
	for t.HasMemory() {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}

// depart records the end of t in its space. Its memory may be gone already.
func (r *recorder) depart(t *task, status int32, ops []trace.Op) error {
	if t.space == nil {
		return nil
	}
	e := r.lastEvent(t, status)
	e.Ops = append(e.Ops, ops...)
	return r.leaveWith(t, e)
}

// lastEvent describes how far t came.
func (r *recorder) lastEvent(t *task, status int32) *trace.Event {
	s, e := t.space, &trace.Event{Kind: trace.KindExit, Status: status}
	if !t.hasTurn() || t.call != nil && (t.call.arrived || r.arrive(t) == nil) {
		return e
	}
	if _ = r.collectCalls(t, e); e.NumCalls > 0 { // what cannot be read is lost with the process
		e.Point = trace.AfterCalls
	}
	// Replay cannot follow it to where it died, so others must be given what it wrote.
	if t.hasLodgers() {
		pages, _ := s.changedPages(t, map[linux.Addr]uint64{})
		e.Ops = pageWrites(e.Ops, pages)
	} else if s.sharing && len(s.domain.spaces) > 1 {
		e.Ops = s.captureShared(e.Ops, t.Tid)
	}
	if len(s.tasks) > 1 {
		s.flushed = 0
		_ = s.agent.Reset()
	}
	return e
}

func (r *recorder) leaveWith(t *task, e *trace.Event) error {
	r.append(t.space, t, e)
	return r.leave(t)
}

func (r *recorder) onExited(t *task, status unix.WaitStatus) error {
	var err error
	if t.space != nil {
		r.append(t.space, t, r.lastEvent(t, int32(status)))
		r.recoverFarewell(t)
		err = r.leave(t)
	}
	if tolerable(err) {
		err = r.reportEnd(t, status)
	}
	delete(r.tasks, t.Tid)
	p := t.process
	if t.Tid != p.pid {
		return err
	}
	p.Status, p.Last = int32(status), max(r.seq, p.First)
	if len(p.Spaces) > 0 {
		r.out.PutProcess(p.Process)
	}
	delete(r.processes, p.pid)
	if p == r.root {
		r.Status = status
		if r.ending = !r.Wait; r.ending {
			r.endSurvivors()
		}
	}
	return err
}

func (r *recorder) endSurvivors() {
	alive := map[*process]bool{}
	for _, t := range r.tasks {
		if t.space != nil && (t.call == nil || t.call.Nr != unix.SYS_EXIT_GROUP) {
			alive[t.process] = true
		}
	}
	for _, p := range r.processes {
		if alive[p] {
			r.kill(p)
		}
	}
}

func (r *recorder) kill(p *process) {
	if !p.Survivor {
		p.Survivor = true
		r.Warn(fmt.Sprintf("ended process %d (%s), which outlived the program; record --wait waits for such processes",
			p.pid, strings.Join(p.Argv, " ")))
	}
	_ = unix.Kill(int(p.pid), unix.SIGKILL) // it is our tracee, so the id is still its own
}
