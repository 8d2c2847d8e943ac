package handoff

import (
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// This file shares the turn fairly between the agent's queue and the scheduler's.

const (
	// pollInterval bounds how long a thread can queue within the agent before its runner's slice begins to count.
	pollInterval = 2 * time.Millisecond
	// After this many polls that find the turn free and unused, the recorder keeps it, and polls no more.
	// The next thread to want it then costs a stop.
	mostIdlePolls = 10
	// This many switches between two polls cost more across cores than a second core gains,
	// which is only what the kernel does for calls that move at most smallTransfer bytes.
	manySwitches, smallTransfer = 20, 16 << 10
)

// othersWait reports whether the recorder needs the turn for something other than the agent's own queue.
func (s *space) othersWait() bool {
	d := s.Domain
	return d.Paused() || len(d.Spaces) > 1 || slices.ContainsFunc(d.Queue(), func(t *proc.Task) bool { return t != s.proxy || t.PendingStop.Kind != 0 })
}

func (s *space) want(w agent.Want) error {
	if s.grant.Want >= w {
		return nil
	}
	s.grant.Want = w
	return s.Agent.SetWant(w)
}

func (f *Follower) setActive(s *space, active bool) {
	if !active {
		delete(f.active, s)
		return
	}
	if len(f.active) == 0 {
		f.nextPoll = tracee.Now() + pollInterval
	}
	f.active[s] = true
}

// Settle is called when a domain's tasks have changed state. It gets the turn back from the
// agent if the scheduler needs it, and offers it to the agent's queue if the scheduler does not.
func (f *Follower) Settle(d *proc.Domain) error {
	for _, in := range d.Spaces {
		if s := f.spaces[in]; s != nil {
			if err := f.settle(s, false); !proc.Tolerable(err) {
				return err
			}
		}
	}
	return nil
}

func (f *Follower) settle(s *space, idle bool) error {
	if s.runner != nil && !s.runner.HasTurn() {
		s.runner = nil
	}
	if (s.lent || s.runner != nil) && (idle || s.othersWait()) {
		if err := f.ask(s); err != nil {
			return err
		}
	}
	if s.lent || len(s.Domain.Runners()) > 0 && len(s.Domain.Spaces) == 1 {
		return nil
	}
	if s.runner == nil {
		// From now on a thread stops instead of queueing, so one more look at the queue is enough.
		f.setActive(s, false)
		if err := s.want(agent.Kept); err != nil {
			return err
		}
	}
	return f.noticeQueue(s)
}

// ask has the turn come back when it is next passed on, and takes it now if it is free.
func (f *Follower) ask(s *space) error {
	asked := s.grant.Want != agent.NotWanted
	if err := s.want(agent.Wanted); err != nil || asked {
		return err
	}
	if err := f.readTurn(s); err != nil || f.turn.Locked() {
		return err
	}
	if err := f.CatchUp(s.Space); err != nil || !s.lent {
		return err
	}
	if err := f.Reclaim(s.Space); err != nil {
		return err
	}
	return s.Domain.Schedule()
}

// noticeQueue puts one of the threads that have queued within the agent in the scheduler's queue.
func (f *Follower) noticeQueue(s *space) error {
	if s.proxy != nil || s.inside == 0 {
		return nil
	}
	if err := f.readTurn(s); err != nil {
		return err
	}
	for range f.turn.Queued() {
		s.lastProxy = f.turn.NextQueued(s.lastProxy)
		if th := s.slots[s.lastProxy]; th != nil && th.State() == sched.InAgent && !th.groupStopped {
			s.proxy = th.Task
			th.Move(sched.Ready)
			return s.Domain.Schedule()
		}
	}
	return nil
}

func (f *Follower) gatherBusy(s *space) {
	if len(s.switched) >= manySwitches {
		for _, th := range s.switched {
			// A thread in a traced call may have been let go for that call.
			if s.slots[th.slot] == th && (th.InProgram() || th.inside) {
				f.gather(th.Task)
			}
		}
	}
	s.switched = s.switched[:0]
}

// Deadline is when Poll must next be called.
func (f *Follower) Deadline() time.Duration {
	if len(f.active) == 0 {
		return tracee.Never
	}
	return f.nextPoll
}

// Poll looks at what the agents have done, and starts the slice of a runner that keeps others waiting.
func (f *Follower) Poll() error {
	for s := range f.active {
		s.idlePolls++
		err := f.CatchUp(s.Space)
		f.gatherBusy(s)
		if err == nil && s.runner != nil {
			err = f.noticeQueue(s)
		}
		if err == nil {
			err = f.settle(s, s.lent && s.idlePolls > mostIdlePolls)
		}
		if !proc.Tolerable(err) {
			return err
		}
	}
	f.nextPoll = tracee.Now() + pollInterval
	return nil
}
