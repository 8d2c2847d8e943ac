package record

import (
	"cmp"
	"time"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/record/search"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// giveUpTurn moves t to a state without the turn, from whichever it is in, and lets the next task run.
func giveUpTurn(t *proc.Task, to sched.State) error {
	if t.HasTurn() {
		t.Move(sched.Stopped)
	}
	t.Move(to)
	return t.Space.Domain.Schedule()
}

// enqueue has a task wait for the turn, once any tracer within the recording lets it.
func (r *recorder) enqueue(t *proc.Task) error {
	if r.ptrace.Detains(t) && t.PendingStop.Kind != tracee.Exiting {
		return giveUpTurn(t, sched.Traced)
	}
	d := t.Space.Domain
	if err := giveUpTurn(t, sched.Ready); err != nil {
		return err
	}
	return r.counters.TellAgents(d)
}

// queueAtPoint is enqueue for a task that has come to a point while it ran ahead.
func (r *recorder) queueAtPoint(t *proc.Task) error {
	if err := endStopRequest(t); err != nil {
		return err
	}
	return r.enqueue(t)
}

// runNext gives the next turn to a task whose call has probably just been woken. Its stop may not have come yet.
func (r *recorder) runNext(t *proc.Task) error {
	if t.State() == sched.Blocked {
		t.Nudge()
		stop, err := t.Wait()
		if err != nil {
			return err
		}
		if stop.Kind != tracee.CallReturned {
			r.tracer.Unwait(stop)
			return nil
		}
		if err := r.dispatch(stop); err != nil {
			return err
		}
	}
	if t.State() == sched.Ready {
		t.Space.Domain.Promote(t)
	}
	return nil
}

// takeTurn is called by the scheduler for the task that it has chosen.
func (r *recorder) takeTurn(t *proc.Task) error {
	// Only at its last stop can we tell which pages of shared memory a killed process has touched.
	if len(t.Space.Domain.Spaces) > 1 && t.PendingStop.Kind != tracee.Exiting && !r.handoffs.Inside(t) && t.Killed() {
		return tracee.ErrGone
	}
	if s := t.Space; s.LastRunner != t.Process { // a vfork child has descriptors of its own
		s.LastRunner = t.Process
		if err := s.Agent.ForgetAll(); err != nil {
			return err
		}
	}
	if stop := t.PendingStop; stop.Kind != 0 {
		t.PendingStop = tracee.Stop{}
		return r.handle(t, stop)
	}
	if r.handoffs.Inside(t) { // it has queued within the agent, and is taken over when it stops
		t.Nudged = true
		t.Move(sched.InKernel)
		return t.Interrupt()
	}
	t.Resumed = tracee.Now()
	if err := r.parallel.AtPoint(t); err != nil {
		return err
	}
	return r.resumeFromPoint(t)
}

// recordPoint writes the event of a point that t has come to, and goes on from there.
func (r *recorder) recordPoint(t *proc.Task, e *trace.Event) error {
	if err := r.journal.Emit(t, e); err != nil {
		return err
	}
	if err := t.Park(&t.Regs); err != nil {
		return err
	}
	if t.State() == sched.Ahead {
		return r.queueAtPoint(t)
	}
	return r.proceed(t)
}

// proceed goes on from a point that the trace has, by switching threads if that is due.
func (r *recorder) proceed(t *proc.Task) error {
	if err := endStopRequest(t); err != nil {
		return err
	}
	if err := r.snapshots.ReapForks(t); err != nil {
		return err
	}
	if err := r.counters.AtPoint(t); err != nil {
		return err
	}
	if err := r.parallel.AtPoint(t); err != nil {
		return err
	}
	if (t.Space.Domain.MayGoOn(t) || r.parallel.Launching(t)) && !r.ptrace.Detains(t) {
		return r.resumeFromPoint(t)
	}
	return r.enqueue(t)
}

// resumeFromPoint resumes t from a point that the trace has, unless chaos stalls it or preempts it again at once.
func (r *recorder) resumeFromPoint(t *proc.Task) error {
	if err := cmp.Or(t.NoteMask(), r.async.AtPoint(t)); err != nil {
		return err
	}
	if !r.Chaos {
		return r.resume(t)
	}
	if r.search.HoldWoken(t) {
		return r.enqueue(t)
	}
	d, verdict, split := t.Space.Domain, sched.GoOn, (*sched.Split)(nil)
	// A split would put off a signal that is due, or end the temporary mask that ppoll or sigsuspend has left for one.
	canSplit := func() bool { return d.Multithreaded() && !proc.WasInterrupted(int64(t.Regs.Rax)) && !t.SignalDue() }
	if len(r.table.Tasks) > 1 { // before a second task exists, there is nothing to lose a race to
		verdict, split = d.Disturb(t, canSplit)
	}
	if verdict != sched.GoOn {
		r.search.Note(t, verdict)
		return r.enqueue(t)
	}
	if err := r.search.Start(t, r.ptrace.IsTarget(t)); err != nil {
		return r.followDiversion(t, err)
	}
	if t.StopRequested {
		if err := t.Space.Agent.SetStop(true); err != nil {
			return err
		}
	}
	if past, leads := r.search.Lead(t); leads && canSplit() {
		return r.stopAtMoment(t, func() (*trace.Moment, error) { return r.search.Split(t, past) })
	}
	if split == nil {
		return r.resume(t)
	}
	return r.stopAtMoment(t, func() (*trace.Moment, error) {
		began := tracee.Now()
		m, err := r.search.Split(t, search.Accesses(t, *split))
		d.AfterSplit(t, began, err == nil)
		return m, err
	})
}

// resume lets a task that has the turn run, as far as any tracer within the recording allows.
func (r *recorder) resume(t *proc.Task) error {
	if err := r.loadDebugRegs(t); err != nil {
		return err
	}
	switch stopped, step := r.ptrace.BeforeResume(t); {
	case stopped:
		return r.proceed(t)
	case step:
		return r.step(t)
	}
	if err := r.sites.GuardTSC(t, r.ptrace.IsTarget(t), r.handoffs.Recall); err != nil {
		return err
	}
	if err := r.handoffs.Grant(t, r.mayPassTurn(t.Space)); err != nil {
		return err
	}
	if err := r.counters.TellAgents(t.Space.Domain); err != nil {
		return err
	}
	state, err := r.parallel.Resume(t)
	if err != nil {
		return err
	}
	if state == sched.Postponed {
		return giveUpTurn(t, state)
	}
	t.Move(state)
	if err := t.Continue(0); state != sched.Ahead || !proc.Tolerable(err) {
		return err
	}
	return t.Space.Domain.Schedule()
}

// searches reports whether t's debug registers belong to the search, and not to a tracer within the recording.
func (r *recorder) searches(t *proc.Task) bool { return r.Chaos && !r.ptrace.IsTarget(t) }

func (r *recorder) loadDebugRegs(t *proc.Task) error {
	if r.searches(t) {
		return r.search.Arm(t)
	}
	return r.ptrace.LoadDebugRegs(t)
}

// mayPassTurn reports whether the threads of s may pass the turn among themselves. That needs
// a domain of one process, since the recorder can then neither choose the next thread nor hold one back.
func (r *recorder) mayPassTurn(s *proc.Space) bool {
	return len(s.Tasks) > 1 && !s.Tasks[0].SharesSpace() && len(s.Domain.Spaces) == 1 &&
		s.Agent.Threads != 0 && !r.ptrace.InUse() && !r.parallel.Active(s)
}

// leastRun is how long a thread runs before a counter stops it, or else a fast timer would leave it no time at all.
const leastRun = 400 * time.Microsecond

// requestStop has t stop at its next call or counter, and sets the time for interrupting it.
func (r *recorder) requestStop(t *proc.Task) error {
	d := t.Space.Domain
	d.RequestStop(t, t.HasPendingSignal())
	if err := t.Space.Agent.SetStop(true); err != nil || !r.counters.CanAsk(t) {
		return err
	}
	if left := t.Resumed + leastRun - tracee.Now(); left > 0 {
		d.SetDeadline(t, left)
		return nil
	}
	return r.counters.Ask(t)
}

// endStopRequest withdraws any request for t to stop, now that it has, and lets its pending signals be delivered.
func endStopRequest(t *proc.Task) error {
	t.Space.Domain.ClearDeadline(t)
	t.Overdue = false
	if t.StopRequested {
		t.StopRequested = false
		if err := t.Space.Agent.SetStop(false); err != nil {
			return err
		}
	}
	return t.ReleaseSignals()
}

// onDeadline acts on a running task whose time slice, or grace period, is over.
func (r *recorder) onDeadline(t *proc.Task) error {
	if err := r.handoffs.CatchUp(t.Space); err != nil || !t.InProgram() {
		t.Space.Domain.ClearDeadline(t)
		return err
	}
	if !t.StopRequested || r.counters.CanAsk(t) {
		t.Space.Domain.ClearDeadline(t)
		return r.requestStop(t)
	}
	if asleep, err := r.snapshots.LetSleep(t); asleep {
		return err
	}
	t.Nudged, t.Overdue = true, true
	t.Space.Domain.SetDeadline(t, sched.InterruptAgain)
	return t.Interrupt()
}

// postpone takes the turn from a task at the entry to a call, which is prepared afresh when it next has it.
func (r *recorder) postpone(t *proc.Task, why proc.Postponement) error {
	if err := r.journal.Arrive(t); err != nil {
		return err
	}
	if err := endStopRequest(t); err != nil {
		return err
	}
	t.PendingStop = tracee.Stop{Tid: t.Tid, Kind: tracee.CallEntered}
	switch why {
	case proc.ForMerge:
		if err := r.parallel.Drain(t.Space.Domain); err != nil {
			return err
		}
		t.Space.Domain.Promote(t)
	case proc.ForStream, proc.ForDetach:
		return giveUpTurn(t, sched.Postponed)
	}
	return r.enqueue(t)
}

// releaseStreams lets the next writer to stdout or stderr go, now that t has no call in progress.
func (r *recorder) releaseStreams(t *proc.Task) error {
	if next := r.streams.Release(t); next != nil {
		return r.enqueue(next)
	}
	return nil
}
