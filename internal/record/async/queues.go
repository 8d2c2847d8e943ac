package async

import (
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Queue is a ring of the kernel's, for which the program has a stand-in that changes only by recorded effects.
type Queue interface {
	// Sync gives the kernel what the program has written to the stand-in. t is at the entry to a call, or nil.
	Sync(t *proc.Task) error
	// Show gives the program what has completed, and adds that to ops. The trace must have t's point.
	Show(t *proc.Task, ops []trace.Op) ([]trace.Op, error)
	// Lags reports whether the two differ in a way that the program may be waiting on.
	Lags() bool
	// Progress changes whenever either catches up with the other.
	Progress() uint32
	// Blinds reports whether a call on some descriptor may tell of a completion that the agent cannot show.
	Blinds() bool
	// AppendWrites adds to a list the requests in flight that may change a file. A Change that is put there takes effect.
	AppendWrites(list []*Work, file tracee.Inode) []*Work
	// AppendBusy adds to a list the parts of the mirror that the kernel may still use, unless it cannot tell now.
	AppendBusy(list []linux.Range) (_ []linux.Range, known bool)
}

// Follow keeps a queue's stand-in in s up to date from now on.
func (a *Common) Follow(s *proc.Space, q Queue) {
	state := a.space(s)
	state.queues = append(state.queues, q)
	a.queues++
}

// Unfollow undoes Follow.
func (a *Common) Unfollow(s *proc.Space, q Queue) {
	state := a.space(s)
	state.queues = proc.Without(state.queues, q)
	a.queues--
}

// InUse reports whether s has a queue.
func (a *Common) InUse(s *proc.Space) bool { return a.spaces[s] != nil && len(a.spaces[s].queues) > 0 }

// BeforeCall brings the kernel up to date, since any call may come to wait on a queue.
func (a *Common) BeforeCall(t *proc.Task) error {
	state := a.spaces[t.Space]
	if state == nil {
		return nil
	}
	for _, q := range state.queues {
		if err := q.Sync(t); err != nil {
			return err
		}
	}
	if state.mirror.Filled >= agent.MostFilled {
		return state.trim(t)
	}
	return nil
}

// AtPoint shows the program what has completed, just before t runs on from a point.
func (a *Common) AtPoint(t *proc.Task) (err error) {
	state := a.spaces[t.Space]
	if state == nil {
		return nil
	}
	var ops []trace.Op
	for _, q := range state.queues {
		if state.asked && err == nil {
			err = q.Sync(nil)
		}
		if err == nil {
			ops, err = q.Show(t, ops)
		}
	}
	if len(ops) > 0 {
		a.Journal.Append(t.Space, t, &trace.Event{Kind: trace.KindPause, Ops: ops})
	}
	if state.asked && len(ops) > 0 {
		a.interval, a.nextPoll = shortestPoll, tracee.Now()+shortestPoll
		state.mark = state.progress()
	}
	state.asked = false
	if err != nil {
		return err
	}
	return a.TellAgent(t.Space)
}

// TellAgent lets the agent know whether it must leave to us the calls that could tell of a completion.
func (a *Common) TellAgent(s *proc.Space) error {
	state := a.space(s)
	if blind := slices.ContainsFunc(state.queues, Queue.Blinds); blind != state.blind {
		state.blind = blind
		return s.Agent.SetBlind(blind)
	}
	return nil
}

// A program may only look at its ring, and make no call. So the recorder polls, and stops a thread whose stand-ins have
// fallen behind and stayed so. The interval doubles for as long as that is not needed.
const shortestPoll, longestPoll = 200 * time.Microsecond, 16 * time.Millisecond

// Deadline is when Poll must next be called.
func (a *Common) Deadline() time.Duration {
	if a.queues == 0 {
		return tracee.Never
	}
	return a.nextPoll
}

// Poll has the threads stop that would otherwise never see their completions.
func (a *Common) Poll(now time.Duration) {
	a.interval = min(2*a.interval, longestPoll)
	a.nextPoll = now + a.interval
	for s, state := range a.spaces {
		runners := s.Domain.Runners()
		i := slices.IndexFunc(runners, func(t *proc.Task) bool {
			return t.Space == s && t.InProgram() && !t.StopRequested && t.Process.JobStop == 0
		})
		if i < 0 || s.Domain.Paused() {
			continue
		}
		mark := state.mark
		state.mark = state.progress()
		if state.mark != mark || !slices.ContainsFunc(state.queues, Queue.Lags) {
			continue
		}
		// The agent catches up when a call ends. A death shows up as a stop.
		if waiting, _ := s.Agent.Waiting(new(linux.Regs)); !waiting {
			state.asked = true
			s.Domain.SetDeadline(runners[i], 0)
		}
	}
}

func (state *space) progress() (sum uint32) {
	for _, q := range state.queues {
		sum += q.Progress()
	}
	return sum
}
