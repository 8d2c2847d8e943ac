// Package debugger is what a person or an agent does with a session by hand:
// it sets breakpoints, steps by lines in both directions, and looks at frames
// and variables. The debug adapter, the agent's tools and the live page share it.
//
// A method that takes a context calls Session.Do itself. If the context ends,
// its move stops where it has got to. Every other method must run inside Do.
package debugger

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/bytecode"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// Debugger moves a session, and knows what is to stop it.
type Debugger struct {
	*scene.Scene
	Breakpoints []*Breakpoint
	Watches     []*Watch
	// Signals are those that stop a move.
	Signals tracee.Sigset
	// Print receives the messages of breakpoints that only log, and remarks about conditions.
	Print func(message string)

	loads     map[trace.SpaceID][]load
	functions map[functionKey]*function
	// shown is the frame that the last move stopped in. Others may be inlined at the same instruction.
	shown *source.Place
	// position names the present, or is nil until it is needed. shownAt keeps shown for a return to a position.
	position *timeline.Position
	shownAt  map[string]*source.Place
}

// New returns a debugger that stops only for crashes.
func New(s *session.Session) *Debugger {
	return &Debugger{Scene: scene.New(s, scene.Everything), Signals: session.CrashSignals, Print: func(string) {},
		loads: map[trace.SpaceID][]load{}, functions: map[functionKey]*function{}, shownAt: map[string]*source.Place{}}
}

// Motion says how far a move goes.
type Motion string

// The motions. Backwards, Over goes to the start of the line before, Into does so
// within the function that has just returned, and Out goes to the call.
const (
	Continue    Motion = "continue"
	Over        Motion = "over"
	Into        Motion = "into"
	Out         Motion = "out"
	Instruction Motion = "instruction"
	// InstructionOver runs a whole call as one instruction. Backwards it is Instruction.
	InstructionOver Motion = "instruction-over"
)

// Stop says how a move ended.
type Stop struct {
	timeline.Stop
	// Hits are the breakpoints that ended it, and Watch is the watch.
	Hits  []*Breakpoint
	Watch *Watch
	// Text says why in a sentence. It is empty for a step that is simply done.
	Text string
}

// CanMove returns the error that Move would give for its arguments.
func (d *Debugger) CanMove(motion Motion, tid trace.Tid) error {
	if !slices.Contains([]Motion{Continue, Over, Into, Out, Instruction, InstructionOver}, motion) {
		return fmt.Errorf("%q is no way to move; there are continue, over, into, out and instruction", motion)
	} else if motion != Continue && tid != 0 && d.Thread(tid) == nil {
		return noThread(tid)
	}
	return nil
}

// Move runs a thread, or the current one if tid is 0. A divergence is a stop, and not an error.
func (d *Debugger) Move(ctx context.Context, dir timeline.Direction, motion Motion, tid trace.Tid) (Stop, error) {
	return d.move(ctx, func(r *runner) (Stop, error) {
		if err := d.CanMove(motion, tid); err != nil {
			return Stop{}, err
		}
		r.dir, tid = dir, cmp.Or(tid, d.Stop.Tid)
		switch motion {
		case Continue:
			return r.run(nil, nil)
		case Instruction, InstructionOver:
			return r.instruction(tid, motion == InstructionOver)
		}
		return stepByLine(r, tid, motion)
	})
}

func noThread(tid trace.Tid) error { return fmt.Errorf("there is no thread %d at this position", tid) }

// CanJump returns an error unless a position can lie in this process. It may be called outside Do.
func (d *Debugger) CanJump(p timeline.Position) error {
	if pid := d.Process().Pid; p.Pid != 0 && p.Pid != pid {
		return fmt.Errorf("position %v is in process %d, and this session is on %d; start another there", p, p.Pid, pid)
	}
	return session.Range{From: p.Event, To: d.Trace.Last}.Check(d.Trace)
}

// Jump goes to a position, unless that is where it has last said that it is.
func (d *Debugger) Jump(ctx context.Context, p timeline.Position) (Stop, error) {
	return d.move(ctx, func(r *runner) (Stop, error) {
		if d.position != nil && d.position.String() == p.String() {
			return Stop{Stop: d.Stop}, nil
		}
		echo := d.Output // A jump passes whatever output lies after the nearest checkpoint.
		d.Output = nil
		stop, err := r.arrive(d.SeekPosition(p))
		d.Output = echo
		if err != nil || stop.Reason == timeline.Diverged || stop.Reason == timeline.Interrupted {
			return stop, err
		} else if p.Tid != 0 && p.Tid != stop.Tid {
			return stop, noThread(p.Tid)
		}
		d.shown = d.shownAt[p.String()]
		if d.Event() >= p.Event || p.End {
			d.position = &p
		}
		return stop, nil
	})
}

// Where names the present. That may take a replay from the last event.
func (d *Debugger) Where() (timeline.Position, error) {
	if d.position == nil {
		p, err := d.Position()
		if err != nil {
			return p, err
		}
		d.position = &p
	}
	d.shownAt[d.position.String()] = d.shown
	return *d.position, nil
}

// JumpToEnd goes to the signal that killed the process, or else to its end.
func (d *Debugger) JumpToEnd(ctx context.Context) (Stop, error) {
	return d.move(ctx, func(r *runner) (Stop, error) {
		stop, err := r.arrive(d.SeekEnd())
		if stop.Reason != timeline.Diverged {
			return stop, err
		}
		if crash, _ := d.SeekCrash(); crash != nil { // Failing that, the divergence is what there is to say.
			stop.Stop = d.Stop
		}
		return stop, nil
	})
}

// JumpToStart goes to the start of the chosen program.
func (d *Debugger) JumpToStart(ctx context.Context) (Stop, error) {
	return d.Jump(ctx, timeline.Position{Event: d.Entry})
}

// Look runs work that reads the replay. Unlike Do, it keeps the position if ctx ends, and so does not interrupt work.
func (d *Debugger) Look(ctx context.Context, work func() error) error {
	return d.Do(context.WithoutCancel(ctx), work)
}

// Aside asks a question that moves the session, and then returns to the present.
func (d *Debugger) Aside(ctx context.Context, question func() error) error {
	var mark *timeline.Mark
	stop, echo := d.Stop, d.Output
	if err := d.Look(ctx, func() (err error) {
		mark, err = d.Mark()
		return err
	}); mark == nil {
		return err
	}
	d.Output = nil
	answer := question()
	if err := d.Look(ctx, func() error {
		defer mark.Release()
		_, err := d.Goto(mark)
		d.Stop, d.Output = stop, echo
		return err
	}); err != nil {
		return err
	}
	return answer
}

func (d *Debugger) move(ctx context.Context, work func(*runner) (Stop, error)) (stop Stop, err error) {
	err = d.Look(ctx, func() (err error) {
		defer d.interruptWhenDone(ctx)()
		stop, err = work(&runner{Debugger: d, ctx: ctx})
		if err == nil && stop.Text == "" {
			stop.Text = d.describe(stop)
		}
		return err
	})
	return stop, err
}

// interruptWhenDone has the end of ctx interrupt moves, until the function that it returns is called.
func (d *Debugger) interruptWhenDone(ctx context.Context) (end func()) {
	ended, quiet := make(chan struct{}), make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(quiet)
		// The timeline forgets an interrupt that comes between the stages of a move.
		for tick := time.Tick(10 * time.Millisecond); ; {
			d.Interrupt()
			select {
			case <-ended:
				return
			case <-tick:
			}
		}
	})
	return func() {
		close(ended)
		if !prevent() {
			<-quiet
			d.ForgetInterrupt()
		}
	}
}

func (d *Debugger) describe(stop Stop) string {
	p := d.Process()
	switch stop.Reason {
	case timeline.AtSignal:
		return fmt.Sprintf("Thread %d gets %s.", stop.Tid, linux.SignalName(int(stop.Siginfo.Signal())))
	case timeline.AtBegin:
		return "The recording of this program begins here."
	case timeline.AtEnd, timeline.Exited:
		return fmt.Sprintf("The recording ends here: process %d %s.", p.Pid, culprit.Outcome(p))
	case timeline.Execed:
		return fmt.Sprintf("Process %d has begun to run %s.", p.Pid, d.Space().Exe)
	case timeline.Interrupted:
		return "The move was interrupted."
	}
	return ""
}

// runner is one move.
type runner struct {
	*Debugger
	ctx context.Context
	dir timeline.Direction
	// deaf passes the user's breakpoints, watches and signals by.
	deaf bool
}

// arrive takes the result of each of the session's moves.
func (r *runner) arrive(stop timeline.Stop, err error) (Stop, error) {
	r.shown, r.position = nil, nil
	if stop.Reason == timeline.Diverged {
		return Stop{Stop: stop, Text: fmt.Sprintf("%v. Earlier history can still be debugged.", stop.Err)}, nil
	}
	return Stop{Stop: stop}, err
}

// stops lists all that is to stop the timeline.
func (r *runner) stops(traps []timeline.Breakpoint) (*timeline.Stops, error) {
	stops := &timeline.Stops{Pass: ^tracee.Sigset(0), Breakpoints: slices.Clone(traps)}
	if r.deaf {
		return stops, nil
	}
	stops.Pass = ^(r.Signals &^ tracee.Signals(unix.SIGKILL))
	for _, b := range r.Breakpoints {
		if err := r.place(r.ctx, b); err != nil {
			return nil, err
		}
		for _, site := range b.sites {
			stops.Breakpoints = append(stops.Breakpoints, site.Breakpoint)
		}
	}
	for _, w := range r.Watches {
		w.value = r.Space().Peek(w.Start, int(w.Len()))
		stops.Watchpoints = append(stops.Watchpoints, w.Watchpoint)
	}
	return stops, nil
}

// advance makes one of the timeline's moves, and finds which of the user's stops it has met.
// A breakpoint that is not the user's, or whose condition is false, leaves the reason Stepped.
func (r *runner) advance(traps []timeline.Breakpoint, move func(*timeline.Stops) (timeline.Stop, error)) (Stop, error) {
	stops, err := r.stops(traps)
	if r.ctx.Err() != nil {
		return Stop{Stop: timeline.Stop{Reason: timeline.Interrupted, Tid: r.Stop.Tid}}, nil
	} else if err != nil {
		return Stop{}, err
	}
	stop, err := r.arrive(move(stops))
	if err == nil && stop.Reason == timeline.AtWatchpoint {
		stop.Watch = r.watchMet(r.Watches[slices.Index(stops.Watchpoints, stop.Watchpoint)])
	}
	switch {
	case err != nil:
	case stop.Watch != nil:
		stop.Text = stop.Watch.describe(r.Space(), r.dir)
	case stop.Reason == timeline.AtBreakpoint || stop.Reason == timeline.AtWatchpoint || stop.Reason == timeline.Stepped:
		stop.Reason = timeline.Stepped
		if !r.deaf {
			stop.Hits = r.hits()
		}
		if len(stop.Hits) > 0 {
			stop.Reason = timeline.AtBreakpoint
		}
	}
	return stop, err
}

// step runs or undoes one instruction of a thread.
func (r *runner) step(tid trace.Tid, traps []timeline.Breakpoint) (Stop, error) {
	return r.advance(traps, func(stops *timeline.Stops) (timeline.Stop, error) {
		if r.dir == timeline.Forward && r.Stop.Tid != tid && r.standsOn(stops) {
			if stop, err := r.Step(r.dir, r.Stop.Tid, stops); err != nil || stop.Reason != timeline.Stepped {
				return stop, err
			}
		}
		return r.Step(r.dir, tid, stops)
	})
}

// standsOn reports whether the current thread would stop at a breakpoint before it has moved.
func (r *runner) standsOn(stops *timeline.Stops) bool {
	return r.Running() == r.Stop.Tid && r.Stop.Reason != timeline.Interrupted &&
		slices.ContainsFunc(stops.Breakpoints, func(b timeline.Breakpoint) bool { return b.Addr == r.Regs().PC() })
}

// run moves until one of the user's stops, or until a thread stands on a trap and accept agrees.
// Only then is the reason Stepped.
func (r *runner) run(traps []timeline.Breakpoint, accept func() bool) (Stop, error) {
	for {
		stop, err := r.advance(traps, func(stops *timeline.Stops) (timeline.Stop, error) {
			if r.dir == timeline.Forward && r.standsOn(stops) {
				return r.Step(r.dir, r.Stop.Tid, stops)
			}
			return r.Continue(r.dir, stops)
		})
		switch {
		case err != nil:
			return stop, err
		case stop.Reason == timeline.Execed && len(traps) == 0: // The breakpoints are looked for in the new program.
		case stop.Reason != timeline.Stepped:
			return stop, nil
		case slices.ContainsFunc(traps, func(b timeline.Breakpoint) bool { return b.Addr == r.Regs().PC() }) && accept():
			return stop, nil
		}
	}
}

// instruction steps a thread until it has moved, or with over, until it is back from a call.
func (r *runner) instruction(tid trace.Tid, over bool) (Stop, error) {
	regs := r.Thread(tid).Regs
	if next, isCall := callAt(r.Space(), regs.PC()); over && isCall && r.dir == timeline.Forward {
		const mostPopped = 256 // A 32-bit function may take its arguments off the stack.
		above := linux.Span(linux.Addr(regs.Rsp), 1)
		if r.Arch() == linux.I386 {
			above.End += mostPopped
		}
		back := scene.BreakWhen(next, bytecode.Register(insn.RSP.Number()).In(above))
		return r.run([]timeline.Breakpoint{back}, func() bool { return above.Contains(linux.Addr(r.Regs().Rsp)) })
	}
	for {
		// Another thread may stop first, at a breakpoint that only logs or whose condition is false.
		if stop, err := r.step(tid, nil); err != nil || stop.Reason != timeline.Stepped || stop.Tid == tid || r.Thread(tid) == nil {
			return stop, err
		}
	}
}
