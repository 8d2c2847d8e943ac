package replay

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Machine is the state of a replay: some address spaces, and a place in the trace.
// Run takes a thread to the next event's point, and Apply then makes the event happen.
type Machine struct {
	*Host
	Spaces map[trace.SpaceID]*Space
	// Next is the event to come, or nil at the end.
	Next *trace.Event
	// Output, if set, receives what the program wrote to stdout (1) and stderr (2).
	Output func(e *trace.Event, fd int, data []byte)
	// EveryMoment has it stop even at the moments that only a snapshot needed.
	EveryMoment bool

	plan     Plan
	unopened []trace.SpaceID
	streams  []stream
	objects  map[trace.ObjectID]*os.File
	pruneAt  int
	applied  trace.Seq
	reach    int // how many events the next stretch may have
	progress
}

// progress is how far a machine has come towards its next event.
type progress struct {
	// Arrived is set once the thread stands at the event's point.
	Arrived bool
	// Consumed is the number of bytes of the event's calls that the thread has made.
	Consumed uint32

	started  bool
	ran      bool // the thread has been resumed
	seeker   moment.Seeker
	accesses int            // how often the program has touched the moment's code
	spent    time.Duration  // the processor time used so far
	timed    *tracee.Thread // the thread that timedAt belongs to; a fork has another clock
	timedAt  time.Duration  // its processor time when last read
}

// Begin returns a machine before the first event of a start. See Machine.EveryMoment.
func (h *Host) Begin(start Start, everyMoment bool) (m *Machine, err error) {
	m = &Machine{Host: h, EveryMoment: everyMoment, Spaces: map[trace.SpaceID]*Space{}, plan: start.Plan, unopened: start.ordered(h.Trace),
		objects: map[trace.ObjectID]*os.File{}, pruneAt: 32}
	if start.Snapshot != nil {
		err = m.restore(start.Snapshot)
		m.unopened = slices.DeleteFunc(m.unopened, func(id trace.SpaceID) bool { return h.Trace.Space(id).First <= start.Snapshot.Seq })
	}
	if err == nil {
		err = m.advance()
	}
	for err == nil && m.Next != nil && m.Next.Seq <= start.After() {
		err = m.Apply() // an event that only marks the snapshot
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Close ends the machine's processes.
func (m *Machine) Close() {
	for _, s := range m.Spaces {
		s.kill()
	}
	for _, object := range m.objects {
		_ = object.Close()
	}
	m.Spaces, m.objects = nil, nil
}

// Fork returns an independent copy.
func (m *Machine) Fork() (*Machine, error) {
	c := *m
	c.streams, c.Spaces, c.objects = slices.Clone(m.streams), map[trace.SpaceID]*Space{}, map[trace.ObjectID]*os.File{}
	for i, s := range c.streams {
		c.streams[i].ahead = slices.Clip(s.ahead)
	}
	for id, s := range m.Spaces {
		child, err := s.fork(m.Host)
		if err != nil {
			c.Close()
			return nil, err
		}
		c.Spaces[id] = child
	}
	if err := c.unshare(m.objects); err != nil {
		c.Close()
		return nil, err
	}
	return &c, nil
}

// Current returns the space and thread of the next event. They are nil before an exec's.
func (m *Machine) Current() (*Space, *Thread) {
	if m.Next == nil || m.Spaces[m.Next.Space] == nil {
		return nil, nil
	}
	s := m.Spaces[m.Next.Space]
	return s, s.Threads[m.Next.Tid]
}

func (m *Machine) damaged(cause string) error { return m.Trace.Damaged(m.Next.Seq, cause) }

// failed says at which event an action failed. A report of damage says so already.
func (m *Machine) failed(action string, err error) error {
	if _, damaged := errors.AsType[*trace.Error](err); damaged {
		return err
	}
	return fmt.Errorf("cannot %s event %d: %w", action, m.Next.Seq, err)
}

// open starts to read a space's events.
func (m *Machine) open(id trace.SpaceID, cursor trace.Cursor) error {
	m.streams = append(m.streams, stream{cursor: cursor})
	return m.read(len(m.streams)-1, id)
}

// read moves stream i on by one event, and drops it, with its space, when no more are needed.
func (m *Machine) read(i int, id trace.SpaceID) error {
	err := m.streams[i].pop()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err == nil && m.streams[i].head.Seq <= m.plan[id] {
		return nil
	}
	m.streams = slices.Delete(m.streams, i, i+1)
	if s := m.Spaces[id]; s != nil && (len(s.Threads) == 0 || m.plan[id] != forever) {
		s.kill()
		delete(m.Spaces, id)
	}
	return nil
}

// advance makes the earliest unread event the next.
func (m *Machine) advance() error {
	if done := m.Next; done != nil {
		m.applied = done.Seq
		if err := m.read(slices.IndexFunc(m.streams, func(s stream) bool { return s.head == done }), done.Space); err != nil {
			return err
		}
	}
	m.progress = progress{}
	for {
		m.Next = nil
		for _, s := range m.streams {
			if m.Next == nil || s.head.Seq < m.Next.Seq {
				m.Next = s.head
			}
		}
		if len(m.unopened) == 0 || m.Next != nil && m.Next.Seq < m.Trace.Space(m.unopened[0]).First {
			m.skipMoment()
			return nil
		}
		id := m.unopened[0]
		m.unopened = m.unopened[1:]
		if err := m.open(id, m.Trace.Events(id)); err != nil {
			return err
		}
	}
}
