// Package sched decides which thread runs. It touches no process, and reads no clock but the one that it is given.
//
// Threads that can change each other's memory form a domain. Only a thread that has its domain's turn may
// run the program's code, unless it is Ahead. One thread has it, except after a merge, until all but one have reached a point.
package sched

import (
	"fmt"
	"slices"
	"time"
)

// State says what a task is doing.
type State uint8

// The states. The last four have the turn.
const (
	Detached   State = iota // in no domain: not yet started, between two programs, or dead
	Ready                   // in the queue for the turn
	Blocked                 // in a traced system call that may wait for others
	InAgent                 // blocked or queued within the agent, having passed the turn on there
	Postponed               // at the entry to a call that has to wait for another task's, or waiting for a lane
	JobStopped              // stopped by job control
	Traced                  // would be ready, but a tracer within the recording has stopped it
	Ahead                   // runs without the turn, on pages that no other task can touch
	Stopped                 // in a ptrace stop, which the recorder is handling
	Running                 // in the program's code, or the agent's
	Sleeping                // blocked within the agent, where a snapshot has recorded a point for it
	InKernel                // in a traced system call that will not block
)

func (s State) String() string {
	return [...]string{"detached", "ready", "blocked", "in the agent", "postponed", "job-stopped", "traced", "ahead", "stopped", "running", "sleeping", "in the kernel"}[s]
}

// successors lists where each state can lead. Besides, a task can die, and become Detached, at any time.
var successors = [...][]State{
	Detached:   {Ready, Traced},
	Ready:      {Stopped, Traced, Running},
	InAgent:    {Ready, Traced, Running},
	Blocked:    {Ready, Traced},
	Postponed:  {Ready, Traced},
	JobStopped: {Ready, Traced},
	Traced:     {Ready},
	Ahead:      {Stopped, Ready, Traced, JobStopped, Blocked},
	Stopped:    {Running, InKernel, Ready, Blocked, InAgent, Postponed, JobStopped, Traced, Ahead},
	Running:    {Stopped, Sleeping, InAgent},
	Sleeping:   {Stopped, Running},
	InKernel:   {Stopped},
}

// Entity is the scheduler's part of a task, which embeds it.
type Entity struct {
	// StopRequested is set while the task is to stop at its next system call. Losing the turn clears it.
	StopRequested bool

	state    State
	deadline time.Duration
	chaos    taskChaos
}

// Task is a pointer to a struct that embeds Entity.
type Task interface {
	comparable
	entity() *Entity
}

func (e *Entity) entity() *Entity { return e }

// State says what the task is doing.
func (e *Entity) State() State { return e.state }

// HasTurn reports whether the task may run the program's code.
func (e *Entity) HasTurn() bool { return e.state >= Stopped }

// InProgram reports whether the task has the turn and has been resumed, other than to finish a traced call.
func (e *Entity) InProgram() bool { return e.state == Running || e.state == Sleeping }

// Move is the only way in which a task changes state. It refuses a change that
// must not happen, and Scheduler.Err then reports that.
func (d *Domain[T]) Move(t T, to State) {
	e := t.entity()
	from, hadTurn := e.state, e.HasTurn()
	switch {
	case from == to:
		return
	case to != Detached && !slices.Contains(successors[from], to):
		d.scheduler.err = fmt.Errorf("internal error: a thread that was %v cannot become %v", from, to)
		return
	case !hadTurn && (to == Stopped && !d.free() || to == Running && d.lent == 0):
		d.scheduler.err = fmt.Errorf("internal error: a thread took a turn that was not free")
		return
	}
	e.state = to
	if from == Ahead {
		d.ahead--
	}
	if to == Ahead {
		d.ahead++
	}
	if from == Ready {
		d.queue = remove(d.queue, t)
	}
	if to == Ready {
		d.queue = append(d.queue, t)
		if c := d.scheduler.chaos; c != nil {
			c.noteReady(&e.chaos, from)
		}
	}
	if e.HasTurn() && !hadTurn {
		d.runners, d.sliceBegan = append(d.runners, t), d.scheduler.now()
	}
	if hadTurn && !e.HasTurn() {
		d.runners, e.StopRequested = remove(d.runners, t), false
		d.ClearDeadline(t)
	}
	if to == Running && from != Sleeping {
		d.limitSlice(t)
	}
}

func remove[T comparable](list []T, item T) []T {
	i := slices.Index(list, item)
	return slices.Delete(list, i, i+1)
}
