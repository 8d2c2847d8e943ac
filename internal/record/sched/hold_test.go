package sched

import (
	"testing"
	"time"
)

// stage has one held task, and says of the others what a test has set.
type stage struct {
	*Scheduler[*task]
	now, work time.Duration
	outlook   Outlook
	held      *task
}

func (s *stage) Outlook(*task) Outlook { return s.outlook }

func (s *stage) Work(*task) time.Duration { return s.work }

var testHold = Hold{Work: 2 * time.Millisecond, Patience: 50 * time.Millisecond}

func newStage(t *testing.T, outlook Outlook) *stage {
	s := &stage{now: time.Second, outlook: outlook}
	s.Scheduler = New(func() time.Duration { return s.now }, func(t *task) error { t.domain.Move(t, Running); return nil }, NewChaos(1, InTurn, s.now))
	s.Observer, s.held = s, &task{domain: s.NewDomain()}
	s.queue(t, s.held)
	s.held.domain.Hold(s.held, 1, testHold)
	s.queue(t, s.held)
	return s
}

func (s *stage) queue(t *testing.T, task *task) {
	if task.HasTurn() {
		task.domain.Move(task, Stopped)
	}
	s.now += time.Microsecond
	task.domain.Move(task, Ready)
	if err := task.domain.Schedule(); err != nil || s.Err() != nil {
		t.Fatal(err, s.Err())
	}
}

func TestAHoldLastsAsTheOutlookWarrants(t *testing.T) {
	for outlook, want := range map[Outlook]time.Duration{Stuck: firstGlance, Asleep: testHold.Patience, Waking: testHold.Patience + longestHold} {
		s := newStage(t, outlook)
		began := s.now
		for !s.held.HasTurn() {
			s.now = s.Deadline()
			if err := s.Expire(nil); err != nil {
				t.Fatal(err)
			}
		}
		if got := s.now - began; (got - want).Abs() > firstGlance {
			t.Errorf("with outlook %d, the hold lasted %v; want %v", outlook, got, want)
		}
	}
}

func TestAHoldEndsByWorkAndNotByTime(t *testing.T) {
	s := newStage(t, Asleep)
	other := &task{domain: s.held.domain}
	s.queue(t, other)
	s.now += time.Second // as on a busy machine
	if s.queue(t, other); !other.HasTurn() {
		t.Fatal("the hold ended before the other task had done any work")
	}
	s.work += 2 * testHold.Work
	if s.queue(t, other); !s.held.HasTurn() {
		t.Error("the held task did not go first once the other had worked")
	}
}
