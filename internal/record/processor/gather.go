package processor

import (
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// The kernel wakes a thread on an idle core, which takes several times as long as a switch on the waker's own.
// So threads that pass the turn very often are kept on one core. They are let go before any call could show that.

// gatherFor is how long that lasts. The kernel then gets to choose a core afresh.
const gatherFor = 250 * time.Millisecond

type gathering struct {
	cores  map[*proc.Space]int
	before map[*proc.Task]gathered
	until  time.Duration
}

type gathered struct{ own, only unix.CPUSet }

// Gather keeps t on the same core as the other threads of its space that have been gathered.
func (m *Model) Gather(t *proc.Task) {
	g := &m.gathering
	if _, done := g.before[t]; done || t.Space.Core != 0 {
		return
	}
	if g.cores == nil {
		*g = gathering{map[*proc.Space]int{}, map[*proc.Task]gathered{}, tracee.Now() + gatherFor}
	}
	core, chosen := g.cores[t.Space]
	if !chosen {
		core = g.coreFor(t)
		g.cores[t.Space] = core
	}
	var masks gathered
	if core >= 0 && unix.SchedGetaffinity(int(t.Tid), &masks.own) == nil && masks.own.IsSet(core) {
		masks.only.Set(core)
		m.NotePin(t, &masks.own, &masks.only)
		_ = setAffinity(t.Tid, &masks.only) // or it stays where it is
	}
	g.before[t] = masks
}

// coreFor returns the core that t last ran on, or -1 if another space has been given that.
func (g *gathering) coreFor(t *proc.Task) int {
	const processorField = 39
	fields, err := t.Tid.Stat()
	if err != nil {
		return -1
	}
	core, _ := strconv.Atoi(fields[processorField])
	for _, taken := range g.cores {
		if taken == core {
			return -1
		}
	}
	return core
}

// Deadline is when Scatter must next be called.
func (m *Model) Deadline() time.Duration {
	if m.gathering.cores == nil {
		return tracee.Never
	}
	return m.gathering.until
}

// Scatter undoes every Gather.
func (m *Model) Scatter() {
	for t, masks := range m.gathering.before {
		m.release(t, &masks)
	}
	m.gathering = gathering{}
}

// scatterFor keeps all threads scattered for the length of a call.
func (m *Model) scatterFor(c *proc.Call) {
	m.Scatter()
	c.Atomic = true
}

// release gives t its own mask back, unless something outside the recording has given it another.
func (m *Model) release(t *proc.Task, masks *gathered) {
	var now unix.CPUSet
	if unix.SchedGetaffinity(int(t.Tid), &now) == nil && now == masks.only {
		_ = setAffinity(t.Tid, &masks.own) // fails only for a dying thread
	}
	m.NotePin(t, nil, nil)
}

// BeforeClone lets t go, since its child would inherit its mask.
func (m *Model) BeforeClone(t *proc.Task) {
	if masks, ok := m.gathering.before[t]; ok {
		m.release(t, &masks)
		delete(m.gathering.before, t)
	}
}
