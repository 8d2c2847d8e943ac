package session

import (
	"cmp"

	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// Play runs forwards with a tape, as Timeline.Play does. Stop is not valid until the next move.
func (s *Session) Play(tape timeline.Tape, from timeline.Cue, until timeline.Position) (uint64, error) {
	taps := tape.Taps
	tape.Taps = func() []timeline.Tap {
		s.program = nil
		return taps()
	}
	visits, err := s.Timeline.Play(&tape, from, until)
	s.program = nil
	return visits, cmp.Or(s.ctx.Err(), err)
}

// Twin opens another session on the same process. Its warnings go to the function that this one was opened with.
func (s *Session) Twin() (*Session, error) {
	return Open(s.Trace, Choice{Match: culprit.Last(s.Trace, s.Process()), FromFork: s.FromFork}, timeline.Options{Warn: s.warn})
}

// Visit opens a second session at a position, which may be another process's, and runs work in it.
func (s *Session) Visit(at timeline.Position, work func(*Session) error) error {
	c, err := Choose(s.Trace, Target{Position: at})
	if err != nil {
		return err
	}
	other, err := Open(s.Trace, c, timeline.Options{Progress: s.Progress})
	if err != nil {
		return err
	}
	defer other.Close()
	defer func() {
		other.noteOutside(other.Library)
		s.outside, s.unsure = append(s.outside, other.outside...), s.unsure || other.unsure
	}()
	return other.Do(s.ctx, func() error {
		if _, err := other.SeekPosition(at); err != nil {
			return err
		}
		return work(other)
	})
}
