package sched

import (
	"cmp"
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// The properties are checked from the same seed each time, unless RAPID_SEED or -rapid.seed gives another.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", cmp.Or(os.Getenv("RAPID_SEED"), "1"))
	m.Run()
}

type task struct {
	Entity
	domain *Domain[*task]
}

// model plays the recorder, and programs that never stop of themselves unless an action says so.
type model struct {
	*rapid.T
	scheduler *Scheduler[*task]
	chaos     bool
	now       time.Duration
	tasks     []*task
	// excess is how many runners a domain may have beyond one, since it was merged.
	excess map[*Domain[*task]]int
	turns  map[*task]int
}

func newModel(t *rapid.T) *model {
	m := &model{T: t, now: time.Second, excess: map[*Domain[*task]]int{}, turns: map[*task]int{}}
	var chaos *Chaos
	if m.chaos = rapid.Bool().Draw(t, "chaos"); m.chaos {
		chaos = NewChaos(rapid.Uint64().Draw(t, "seed"), Order(rapid.IntRange(0, int(Ranked)).Draw(t, "order")), m.now)
	}
	m.scheduler = New(func() time.Duration { return m.now }, m.takeTurn, chaos)
	m.scheduler.Observer = m
	return m
}

func (m *model) Outlook(*task) Outlook { return Outlook(m.now % 3) }

func (m *model) Work(*task) time.Duration { return m.now }

func (m *model) check(err error) {
	if err != nil {
		m.Fatal(err)
	}
}

func (m *model) takeTurn(t *task) error {
	if runners := t.domain.Runners(); t.domain.Holders() != 1 || runners[0] != t || t.domain.Paused() {
		m.Fatalf("a task took the turn among %d runners; paused: %v", len(runners), t.domain.Paused())
	}
	m.turns[t]++
	return m.resumeFromPoint(t)
}

func (m *model) resumeFromPoint(t *task) error {
	if m.chaos {
		verdict, split := t.domain.Disturb(t, func() bool { return true })
		if split != nil {
			t.domain.AfterSplit(t, m.now, true)
		}
		if verdict != GoOn || split != nil {
			m.now += 50 * time.Microsecond
			return m.moveAndSchedule(t, Ready)
		}
	}
	t.domain.Move(t, Running)
	return nil
}

func (m *model) moveAndSchedule(t *task, to State) error {
	t.domain.Move(t, to)
	return t.domain.Schedule()
}

// reachPoint stops a runner, which goes on if it may.
func (m *model) reachPoint(t *task) error {
	t.domain.Move(t, Stopped)
	t.domain.ClearDeadline(t)
	t.StopRequested = false
	if t.domain.MayGoOn(t) {
		return m.resumeFromPoint(t)
	}
	return m.moveAndSchedule(t, Ready)
}

// pass lets time go by, and preempts the tasks whose grace periods end.
func (m *model) pass(length time.Duration) {
	end := m.now + length
	for m.scheduler.Deadline() <= end {
		m.now = max(m.now, m.scheduler.Deadline())
		var interrupted []*task
		m.check(m.scheduler.Expire(func(t *task) error {
			if t.StopRequested {
				interrupted = append(interrupted, t)
				t.domain.SetDeadline(t, InterruptAgain)
			} else {
				t.domain.RequestStop(t, false)
			}
			return nil
		}))
		slices.SortFunc(interrupted, func(a, b *task) int { return slices.Index(m.tasks, a) - slices.Index(m.tasks, b) })
		for _, t := range interrupted {
			m.check(m.reachPoint(t))
		}
	}
	m.now = max(m.now, end)
}

func (m *model) pick(t *rapid.T, states ...State) *task {
	fit := slices.DeleteFunc(slices.Clone(m.tasks), func(t *task) bool { return states != nil && !slices.Contains(states, t.State()) })
	if len(fit) == 0 {
		t.Skip("no task is in such a state")
	}
	return fit[rapid.IntRange(0, len(fit)-1).Draw(t, "task")]
}

func (m *model) spawn(d *Domain[*task]) {
	t := &task{domain: d}
	m.tasks = append(m.tasks, t)
	m.check(m.moveAndSchedule(t, Ready))
}

func (m *model) merge(t *task, other *Domain[*task]) {
	d := t.domain
	d.Move(t, Stopped)
	if other != d {
		d.Absorb(other)
		m.excess[d] += m.excess[other] + 1
	}
	for _, member := range m.tasks {
		if member.domain == other {
			member.domain = d
		}
	}
	if d.Holders() == 1 {
		m.check(m.reachPoint(t))
		return
	}
	d.Promote(t)
	if d.Queue()[0] != t {
		m.Fatal("a promoted task is not first in line")
	}
	m.check(d.Schedule())
}

func (m *model) reclaim(d *Domain[*task]) {
	for d.lent > 0 {
		d.Reclaim()
	}
	m.check(d.Schedule())
}

func (m *model) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"exec":  func(*rapid.T) { m.spawn(m.scheduler.NewDomain()) },
		"clone": func(t *rapid.T) { m.spawn(m.pick(t).domain) },
		"point": func(t *rapid.T) { m.check(m.reachPoint(m.pick(t, Running, InKernel))) },
		"call": func(t *rapid.T) {
			caller := m.pick(t, Running)
			caller.domain.Move(caller, Stopped)
			m.check(m.moveAndSchedule(caller, rapid.SampledFrom([]State{InKernel, Blocked, Postponed, JobStopped, Traced}).Draw(t, "state")))
		},
		"hold": func(t *rapid.T) {
			if held := m.pick(t, Running); m.chaos {
				held.domain.Hold(held, rapid.IntRange(1, 3).Draw(t, "group"), Hold{Work: 5 * time.Millisecond, Patience: 20 * time.Millisecond})
				m.check(m.reachPoint(held))
			}
		},
		"wake": func(t *rapid.T) {
			m.check(m.moveAndSchedule(m.pick(t, Blocked, InAgent, Postponed, JobStopped, Traced), Ready))
		},
		"lend": func(t *rapid.T) {
			leaver := m.pick(t, Running)
			leaver.domain.Lend(leaver)
		},
		"claim": func(t *rapid.T) {
			if taker := m.pick(t, InAgent, Ready); taker.domain.lent > 0 && !taker.Held() {
				taker.domain.Claim(taker)
			}
		},
		"reclaim": func(t *rapid.T) { m.reclaim(m.pick(t).domain) },
		"merge":   func(t *rapid.T) { m.merge(m.pick(t, Running), m.pick(t).domain) },
		"die": func(t *rapid.T) {
			dead := m.pick(t)
			m.tasks = slices.DeleteFunc(m.tasks, func(t *task) bool { return t == dead })
			m.check(m.moveAndSchedule(dead, Detached))
		},
		"pause":   func(t *rapid.T) { m.pick(t).domain.Pause(time.Millisecond) },
		"unpause": func(t *rapid.T) { m.check(m.pick(t).domain.Unpause(func(*task) bool { return false })) },
		"time":    func(t *rapid.T) { m.pass(time.Duration(rapid.IntRange(1, 20000).Draw(t, "µs")) * time.Microsecond) },
		"":        func(*rapid.T) { m.invariants() },
	}
}

func count(list []*task, t *task) int {
	return len(slices.DeleteFunc(slices.Clone(list), func(other *task) bool { return other != t }))
}

func (m *model) invariants() {
	m.check(m.scheduler.Err())
	listed := map[*Domain[*task]]int{}
	for _, t := range m.tasks {
		d := t.domain
		queued, running := count(d.Queue(), t), count(d.Runners(), t)
		if (queued == 1) != (t.State() == Ready) || (running == 1) != t.HasTurn() || queued+running > 1 {
			m.Fatalf("a %v task is queued %d times, and a runner %d times", t.State(), queued, running)
		}
		listed[d] += queued + running
	}
	for d, n := range listed {
		if len(d.Queue())+len(d.Runners()) != n {
			m.Fatal("a domain lists a task that is dead, or another's")
		}
		if d.Holders() > 1+m.excess[d] {
			m.Fatalf("%d hold the turn of a domain", d.Holders())
		}
		m.excess[d] = max(d.Holders()-1, 0)
		if !m.chaos && !d.Paused() && d.Holders() == 0 && len(d.Queue()) > 0 {
			m.Fatal("the turn is free while a task waits")
		}
	}
	for t := range m.scheduler.timed {
		if !t.HasTurn() {
			m.Fatalf("a %v task has a deadline", t.State())
		}
	}
}

func TestOneRunnerAndNoTaskLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { t.Repeat(newModel(t).actions()) })
}

// Whatever came before, every ready task gets the turn, although no task ever gives it up of itself.
func TestNobodyStarves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		t.Repeat(m.actions())
		waiting := slices.DeleteFunc(slices.Clone(m.tasks), func(t *task) bool { return t.State() != Ready })
		clear(m.turns)
		for _, t := range m.tasks {
			m.reclaim(t.domain)
			if t.domain.Paused() {
				m.check(t.domain.Unpause(func(*task) bool { return false }))
			}
			if t.State() == InKernel {
				m.check(m.reachPoint(t))
			}
		}
		turn := timeSlice + switchFactor*firstNamingCost
		limit := m.now + time.Duration(len(m.tasks)+1)*turn
		if m.chaos {
			limit += time.Minute
		}
		for slices.ContainsFunc(waiting, func(t *task) bool { return m.turns[t] == 0 }) {
			if m.now > limit {
				t.Fatalf("one of %d ready tasks never got the turn", len(waiting))
			}
			m.pass(turn)
			m.invariants()
		}
	})
}

func TestIllegalMovesAreRefused(t *testing.T) {
	for name, wrong := range map[string]func(d *Domain[*task], runner, waiter *task){
		"running without the turn": func(d *Domain[*task], _, waiter *task) { d.Move(waiter, Running) },
		"a second runner":          func(d *Domain[*task], _, waiter *task) { d.Move(waiter, Stopped) },
		"queueing without a stop":  func(d *Domain[*task], runner, _ *task) { d.Move(runner, Ready) },
	} {
		s := New(func() time.Duration { return 0 }, func(t *task) error { t.domain.Move(t, Running); return nil }, nil)
		d := s.NewDomain()
		runner, waiter := &task{domain: d}, &task{domain: d}
		d.Move(runner, Ready)
		d.Move(waiter, Ready)
		if err := d.Schedule(); err != nil || s.Err() != nil {
			t.Fatal(err, s.Err())
		}
		wrong(d, runner, waiter)
		if s.Err() == nil || runner.State() != Running || waiter.State() != Ready {
			t.Errorf("%s: got error %v, and tasks that are %v and %v", name, s.Err(), runner.State(), waiter.State())
		}
	}
}
