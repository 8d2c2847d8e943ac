package dap

import (
	"cmp"
	"context"
	"fmt"

	"github.com/google/go-dap"

	"github.com/reprise-dev/reprise/internal/analysis/debugger"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/safetext"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

const forward, backward = timeline.Forward, timeline.Backward

// move is something that changes the position.
type move struct {
	run func(context.Context) (debugger.Stop, error)
	// reason is that of the stopped event, if the move simply ends.
	reason string
	// resumable says that to interrupt it and to run it again comes to the same.
	resumable bool
}

type result struct {
	debugger.Stop
	err error
}

// motion is the move in progress, and what the last one left.
type motion struct {
	move
	ended  chan result // is nil while the replay stands still
	cancel context.CancelFunc
	paused bool

	threads []dap.Thread
	// exception names what the last move stopped for, if that is one, and description tells of it.
	exception, description string
}

// interrupt ends the move, and returns how far it got.
func (m *motion) interrupt() result {
	m.cancel()
	r := <-m.ended
	m.ended = nil
	return r
}

// move starts a move once the response has been sent, which the stopped event must follow.
func (a *adapter) move(m move) {
	a.afterwards = func() {
		ctx, cancel := context.WithCancel(a.ctx)
		ended, progress := make(chan result, 1), a.begin("Replaying", cancel)
		a.motion, a.refs = motion{move: m, ended: ended, cancel: cancel, threads: a.motion.threads}, a.refs.expired()
		output := a.newConsole()
		a.d.Progress, a.d.Output = progress.update, output.echo
		go func() {
			defer cancel()
			stop, err := m.run(ctx)
			output.flush()
			progress.end()
			ended <- result{stop, err}
		}()
	}
}

type moveArguments struct {
	ThreadID    trace.Tid
	Granularity string
	// Motion is our own addition to stepBack: into or out.
	Motion debugger.Motion
}

func moves(dir timeline.Direction, motion debugger.Motion) func(*adapter, *request) (any, error) {
	return with(func(a *adapter, _ context.Context, args moveArguments) (any, error) {
		return a.step(dir, cmp.Or(args.Motion, motion), args)
	})
}

func (a *adapter) step(dir timeline.Direction, motion debugger.Motion, args moveArguments) (any, error) {
	if args.Granularity == "instruction" && motion == debugger.Over {
		motion = debugger.InstructionOver
	} else if args.Granularity == "instruction" && motion == debugger.Into {
		motion = debugger.Instruction
	}
	if err := a.do(func() error { return a.d.CanMove(motion, args.ThreadID) }); err != nil {
		return nil, err
	}
	a.move(move{reason: "step", resumable: motion == debugger.Continue, run: func(ctx context.Context) (debugger.Stop, error) {
		return a.d.Move(ctx, dir, motion, args.ThreadID)
	}})
	return dap.ContinueResponseBody{AllThreadsContinued: true}, nil
}

func (a *adapter) pause(context.Context, struct{}) (any, error) {
	if a.motion.ended != nil {
		a.motion.paused = true
		a.motion.cancel()
	}
	return nil, nil
}

// changing is looking for a request that changes what stops a move. One that is in progress
// is interrupted for it. A step cannot be taken up again, so that stays paused.
func changing[A any](run func(*adapter, context.Context, A) (any, error)) func(*adapter, *request) (any, error) {
	return func(a *adapter, r *request) (any, error) {
		if a.motion.ended != nil {
			if result := a.motion.interrupt(); result.Reason == timeline.Interrupted && a.motion.resumable && !a.motion.paused {
				a.move(a.motion.move)
			} else {
				a.stopped(result)
			}
		}
		return looking(run)(a, r)
	}
}

// stopped tells the client how a move has ended. The end of the recording is a stop like any other, since one can go back from it.
func (a *adapter) stopped(r result) {
	m := &a.motion
	m.ended, a.d.Progress = nil, nil
	if r.err != nil {
		r.Text = fmt.Sprintf("The move failed: %v.", r.err)
	}
	body := dap.StoppedEventBody{Reason: m.reason, ThreadId: int(a.d.Stop.Tid), AllThreadsStopped: true, Text: safetext.Line(r.Text)}
	switch {
	case m.exception != "":
	case r.Reason == timeline.AtSignal:
		m.exception = linux.SignalName(int(r.Siginfo.Signal()))
	case r.Reason == timeline.Diverged:
		m.exception = "divergence"
	case r.err != nil:
		m.exception = "error"
	case r.Reason == timeline.Interrupted:
		body.Reason, body.Text = "pause", ""
	case r.Reason == timeline.AtBegin:
		body.Reason, body.Description = "entry", "Paused at the start of the recording"
	case r.Reason == timeline.AtEnd || r.Reason == timeline.Exited:
		body.Reason, body.Description = "end", "Paused at the end of the recording"
	case r.Watch != nil || len(r.Hits) > 0:
		body.Reason, body.HitBreakpointIds = a.points.identify(r.Stop)
		if body.Reason == "exception" {
			m.exception, body.Text = "throw", "An exception or a panic begins here."
		}
	}
	if m.exception != "" {
		body.Reason, m.description = "exception", body.Text
	}
	if body.Text != "" && m.reason != "entry" {
		a.say("%s", body.Text)
	}
	m.threads = nil
	_ = a.do(func() error { // The work cannot fail.
		for _, t := range a.d.Threads() {
			m.threads = append(m.threads, dap.Thread{Id: int(t.Tid), Name: fmt.Sprintf("Thread %d", t.Tid)})
		}
		return nil
	})
	a.event("stopped", body)
}

// threads are those of the last stop. Before the first, there is only the process's own.
func (a *adapter) threads(context.Context, struct{}) (any, error) {
	list := append([]dap.Thread{}, a.motion.threads...)
	if len(list) == 0 && a.d != nil {
		list = append(list, dap.Thread{Id: int(a.d.Process().Pid), Name: fmt.Sprintf("Thread %d", a.d.Process().Pid)})
	}
	return dap.ThreadsResponseBody{Threads: list}, nil
}

func (a *adapter) exceptionInfo(context.Context, struct{}) (any, error) {
	if a.motion.exception == "" {
		return nil, fmt.Errorf("the replay has not stopped for a signal or an exception")
	}
	return dap.ExceptionInfoResponseBody{ExceptionId: a.motion.exception, Description: a.motion.description, BreakMode: "always"}, nil
}
