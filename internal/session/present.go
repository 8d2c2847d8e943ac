package session

import (
	"cmp"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// arrive takes the result of every move. A divergence is an error that leaves earlier history usable.
func (s *Session) arrive(stop timeline.Stop, err error) (timeline.Stop, error) {
	// Only events change the mappings, and reading them is slow if there are many.
	if err != nil || s.Space() == nil || s.programAt != s.layout() {
		s.program = nil
	}
	if err == nil {
		s.Stop = stop
	}
	return stop, cmp.Or(s.ctx.Err(), err, stop.Err)
}

// Restart goes back to First.
func (s *Session) Restart() (timeline.Stop, error) { return s.arrive(s.Timeline.Restart()) }

// Seek goes to just after an event, or as near as the process's history comes.
func (s *Session) Seek(seq trace.Seq) (timeline.Stop, error) { return s.arrive(s.Timeline.Seek(seq)) }

// SeekEnd goes to the signal that killed the process, or else to its end.
func (s *Session) SeekEnd() (timeline.Stop, error) { return s.arrive(s.Timeline.SeekEnd()) }

// SeekPosition goes to a position that a question has given.
func (s *Session) SeekPosition(p timeline.Position) (timeline.Stop, error) {
	return s.arrive(s.Timeline.SeekPosition(p))
}

// Continue runs until one of the stops, or an end of history.
func (s *Session) Continue(dir timeline.Direction, stops *timeline.Stops) (timeline.Stop, error) {
	return s.arrive(s.Timeline.Continue(dir, stops))
}

// Step runs one instruction of a thread.
func (s *Session) Step(dir timeline.Direction, tid trace.Tid, stops *timeline.Stops) (timeline.Stop, error) {
	return s.arrive(s.Timeline.Step(dir, tid, stops))
}

// Goto returns to a mark.
func (s *Session) Goto(mark *timeline.Mark) (timeline.Stop, error) {
	return s.arrive(s.Timeline.Goto(mark))
}

// Thread returns a thread of the present address space, or nil.
func (s *Session) Thread(tid trace.Tid) *replay.Thread { return s.Space().Threads[tid] }

// Regs are the current thread's registers.
func (s *Session) Regs() *linux.Regs { return &s.Thread(s.Stop.Tid).Regs }

// Program is the code that is loaded at the present.
func (s *Session) Program() *source.Program {
	if s.program == nil {
		s.program, s.programAt = s.Library.Program(s.Mappings(), s.Space()), s.layout()
	}
	return s.program
}

// layout tells apart the states that may have different mappings.
type layout struct {
	space trace.SpaceID
	event trace.Seq
}

func (s *Session) layout() layout { return layout{s.Space().ID, s.Event()} }

// State is what an expression reads when it is evaluated in a thread.
func (s *Session) State(t *replay.Thread) *expr.State {
	space := s.Space()
	return &expr.State{Mem: space, Regs: &t.Regs, Xstate: func() ([]byte, error) { return space.Xstate(t) }}
}
