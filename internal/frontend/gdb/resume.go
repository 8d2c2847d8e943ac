package gdb

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// request is a resume packet. The recording decides which threads run and which signals arrive.
type request struct {
	dir  timeline.Direction
	step bool
	tid  trace.Tid
	// alone is set if the debugger believes that only tid runs.
	alone bool
	// line, if it is not empty, is the code that the step may go on through.
	line linux.Range
}

func (c *connection) continueAll(*fields) string { return c.resume(request{tid: c.resumed}) }

func (c *connection) stepOne(*fields) string {
	return c.resume(request{step: true, tid: c.resumed, alone: c.resumed != 0})
}

func (c *connection) reverse(f *fields) string {
	if f.rest != "c" && f.rest != "s" {
		return replyUnknown
	}
	return c.resume(request{dir: timeline.Backward, step: f.rest == "s", tid: c.resumed, alone: c.resumed != 0})
}

func (c *connection) resumeThreads(f *fields) string {
	if f.rest == "?" {
		return "vCont;c;C;s;S;r"
	}
	r := request{alone: true}
	for first := true; first || f.rest != ""; first = false {
		action := fields{rest: f.text(";")}
		verb, tid := strings.ToLower(action.text(":")), trace.Tid(0)
		if action.rest != "" {
			tid = action.thread("")
		}
		step, line := strings.HasPrefix(verb, "s"), linux.Range{}
		if rest, ok := strings.CutPrefix(verb, "r"); ok {
			bounds := fields{rest: rest}
			line = linux.Range{Start: linux.Addr(bounds.number(",")), End: linux.Addr(bounds.number(""))}
			step = !bounds.bad
		}
		if action.bad || !step && !strings.HasPrefix(verb, "c") {
			return replyMalformed
		}
		r.alone = first && tid != 0
		if first || step && !r.step {
			r.step, r.tid, r.line = step, tid, line
		}
	}
	return c.resume(r)
}

func (c *connection) resume(r request) string {
	r.tid = c.threadOr(cmp.Or(r.tid, c.pinned, c.focus)).Tid
	if !r.alone || r.tid == c.pinned {
		c.pinned = 0
	}
	if t := c.threadInCall(r.tid); t != nil && r.dir == timeline.Forward && c.jump == nil {
		if c.threadToReport(r, t.Tid) != t.Tid { // GDB first takes another thread off its breakpoint
			t = c.diversion.Space().Threads[r.tid]
			defer func() { c.steppedRegs = t.Regs }()
		}
		stop, err := c.move(func() (timeline.Stop, error) { return c.runCall(t, r.step) })
		if err != nil {
			return c.failure(t.Tid, err)
		}
		return c.report(stop)
	}
	if c.edited && c.client != clientLLDB { // LLDB would show it as the program's output.
		c.printRemark("your changes are discarded, since the recording cannot change")
	}
	c.endDiversion()
	if c.inVfork { // The child has a replay of its own, so it is in nobody's way.
		c.inVfork = false
		return c.stopReply(c.threadToReport(r, c.Stop.Tid), sigTrap, "vforkdone:;")
	}
	if c.jump != nil {
		if err := c.takeJump(); err != nil {
			return c.failure(r.tid, err)
		}
	}
	switch {
	case imageOf(c.Trace, c.Space().ID) != c.symbolsFor:
		return c.report(timeline.Stop{Reason: timeline.Execed, Tid: c.Stop.Tid})
	case c.stopOnArrival:
		c.stopOnArrival = false
		if c.client == clientLLDB { // LLDB resumes by itself after a stop with no signal.
			return c.stopReply(c.Stop.Tid, unix.SIGSTOP, "")
		}
		return c.stopReply(c.threadToReport(r, c.Stop.Tid), 0, "")
	}
	stops := c.stops()
	stops.Forks = c.client == clientGDB && c.offered["fork-events+"] && c.offered["vfork-events+"] && c.offered["multiprocess+"]
	stop, err := c.runReplay(r, stops)
	for err == nil && stop.Reason == timeline.Forked && c.find(stop.Child.Pid) != nil { // The debugger has it from an earlier pass.
		stop, err = c.runReplay(r, stops)
	}
	if err == nil && c.threadToReport(r, stop.Tid) != stop.Tid && isBreakOrSignal(stop) {
		stop, err = c.runReplay(r, &timeline.Stops{Pass: everySignal})
	}
	if err != nil {
		return c.failure(r.tid, err)
	}
	c.Stop, stop.Tid = stop, c.threadToReport(r, stop.Tid)
	return c.report(stop)
}

func isBreakOrSignal(stop timeline.Stop) bool {
	return stop.Reason == timeline.AtBreakpoint || stop.Reason == timeline.AtWatchpoint || stop.Reason == timeline.AtSignal
}

// threadToReport is the thread to name for a stop in tid. When GDB steps one thread
// over a breakpoint, it fails an assertion if any other thread stops.
func (c *connection) threadToReport(r request, tid trace.Tid) trace.Tid {
	if c.client == clientGDB && r.step && r.alone && c.thread(r.tid) != nil {
		return r.tid
	}
	return tid
}

func (c *connection) runReplay(r request, stops *timeline.Stops) (timeline.Stop, error) {
	return c.move(func() (timeline.Stop, error) {
		switch {
		case !r.step:
			return c.Continue(r.dir, stops)
		case r.alone || c.thread(r.tid) == nil:
		case r.dir == timeline.Backward:
			return c.lines.backward(c.Session, r.tid, stops)
		case r.line.Start < r.line.End:
			return c.lines.forward(c.Session, r.tid, r.line, stops)
		}
		return c.Step(r.dir, r.tid, stops)
	})
}

// move runs do until it ends or the debugger interrupts it.
func (c *connection) move(do func() (timeline.Stop, error)) (stop timeline.Stop, err error) {
	if c.Settled != nil {
		defer c.Settled()
	}
	for {
		if c.watch(c.Interrupt) {
			stop, err = timeline.Stop{Reason: timeline.Interrupted, Tid: c.current}, nil
		} else {
			stop, err = do()
		}
		if stop.Reason == timeline.Diverged { // The debugger hears of it as a stop, and can still go back.
			err = nil
		}
		asked := c.watch(nil)
		if err != nil || stop.Reason != timeline.Interrupted {
			// GDB's Ctrl-C stays pending, since it must end a command that is made of many steps.
			if c.client != clientGDB {
				c.acknowledge()
			}
			return stop, err
		}
		// An interruption that nobody asked for was meant for the previous move.
		if asked {
			c.acknowledge()
			return stop, nil
		}
	}
}
