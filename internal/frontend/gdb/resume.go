package gdb

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"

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
}

func (s *session) continueAll(*fields) string { return s.resume(request{tid: s.resumed}) }

func (s *session) stepOne(*fields) string {
	return s.resume(request{step: true, tid: s.resumed, alone: s.resumed != 0})
}

func (s *session) reverse(f *fields) string {
	if f.rest != "c" && f.rest != "s" {
		return replyUnknown
	}
	return s.resume(request{dir: timeline.Backward, step: f.rest == "s", tid: s.resumed, alone: s.resumed != 0})
}

func (s *session) resumeThreads(f *fields) string {
	if f.rest == "?" {
		return "vCont;c;C;s;S"
	}
	r := request{alone: true}
	for first := true; first || f.rest != ""; first = false {
		action := fields{rest: f.text(";")}
		verb, tid := strings.ToLower(action.text(":")), trace.Tid(0)
		if action.rest != "" {
			tid = action.thread("")
		}
		step := strings.HasPrefix(verb, "s")
		if action.bad || !step && !strings.HasPrefix(verb, "c") {
			return replyMalformed
		}
		if r.alone = first && tid != 0; first || step && !r.step {
			r.step, r.tid = step, tid
		}
	}
	return s.resume(r)
}

func (s *session) resume(r request) string {
	if r.tid = s.threadOr(cmp.Or(r.tid, s.pinned, s.focus)).Tid; !r.alone || r.tid == s.pinned {
		s.pinned = 0
	}
	if t := s.caller(r.tid); t != nil && r.dir == timeline.Forward && s.jump == nil {
		if s.reporter(r, t.Tid) != t.Tid { // GDB first takes another thread off its breakpoint
			t = s.diversion.Space().Threads[r.tid]
			defer func() { s.bystander = t.Regs }()
		}
		stop, err := s.move(func() (timeline.Stop, error) { return s.runCall(t, r.step) })
		if err != nil {
			return s.failure(t.Tid, err)
		}
		return s.report(stop)
	}
	s.endDiversion()
	if s.jump != nil {
		if err := s.takeJump(); err != nil {
			return s.failure(r.tid, err)
		}
	}
	switch {
	case s.Timeline.Space().ID != s.program:
		return s.report(timeline.Stop{Reason: timeline.Execed, Tid: s.Stop.Tid})
	case s.hold:
		if s.hold = false; s.client == clientLLDB { // which goes on after a stop with no signal
			return s.stopReply(s.Stop.Tid, unix.SIGSTOP, "")
		}
		return s.stopReply(s.reporter(r, s.Stop.Tid), 0, "")
	}
	stop, err := s.travel(r, s.stops())
	if err == nil && s.reporter(r, stop.Tid) != stop.Tid && isEvent(stop) {
		stop, err = s.travel(r, &timeline.Stops{Pass: everySignal})
	}
	if err != nil {
		return s.failure(r.tid, err)
	}
	s.Stop, stop.Tid = stop, s.reporter(r, stop.Tid)
	return s.report(stop)
}

func isEvent(stop timeline.Stop) bool {
	return stop.Reason == timeline.AtBreakpoint || stop.Reason == timeline.AtWatchpoint || stop.Reason == timeline.AtSignal
}

// reporter is the thread to name for a stop in tid. When GDB steps one thread
// over a breakpoint, it fails an assertion if any other thread stops.
func (s *session) reporter(r request, tid trace.Tid) trace.Tid {
	if s.client == clientGDB && r.step && r.alone && s.thread(r.tid) != nil {
		return r.tid
	}
	return tid
}

func (s *session) travel(r request, stops *timeline.Stops) (timeline.Stop, error) {
	return s.move(func() (timeline.Stop, error) {
		if r.step {
			return s.Timeline.Step(r.dir, r.tid, stops)
		}
		return s.Timeline.Continue(r.dir, stops)
	})
}

// move runs do until it ends or the debugger interrupts it.
func (s *session) move(do func() (timeline.Stop, error)) (stop timeline.Stop, err error) {
	if s.Settled != nil {
		defer s.Settled()
	}
	for {
		if s.watch(s.Timeline.Interrupt) {
			stop, err = timeline.Stop{Reason: timeline.Interrupted, Tid: s.current}, nil
		} else {
			stop, err = do()
		}
		asked := s.watch(nil)
		if err != nil || stop.Reason != timeline.Interrupted {
			// GDB's Ctrl-C stays pending, since it must end a command that is made of many steps.
			if s.client != clientGDB {
				s.acknowledge()
			}
			return stop, err
		}
		// An interruption that nobody asked for was meant for the previous move.
		if asked {
			s.acknowledge()
			return stop, nil
		}
	}
}
