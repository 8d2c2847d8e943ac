package replay

import "github.com/reprise-dev/reprise/internal/trace"

// stream is the unread part of one space's events.
type stream struct {
	head   *trace.Event
	ahead  []*trace.Event // those after head that have been looked at; a fork clips it
	cursor trace.Cursor
}

// peek returns event i after the head, from 0, or nil if that cannot be read. pop then tells why.
func (s *stream) peek(i int) *trace.Event {
	for len(s.ahead) <= i {
		e, err := s.cursor.Next()
		if err != nil {
			return nil
		}
		s.ahead = append(s.ahead, e)
	}
	return s.ahead[i]
}

// pop moves the head on by one event.
func (s *stream) pop() (err error) {
	if len(s.ahead) > 0 {
		s.head, s.ahead = s.ahead[0], s.ahead[1:]
		return nil
	}
	s.head, err = s.cursor.Next()
	return err
}
