package replay

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/reprise-dev/reprise/internal/trace"
)

// maxBuffered bounds the output that waits for earlier parts of the trace to be replayed.
const maxBuffered = 64 << 20

// Echo receives output, with the process that wrote it.
type Echo func(seq trace.Seq, pid trace.Tid, fd int, data []byte) error

type output struct {
	seq  trace.Seq
	pid  trace.Tid
	fd   int
	data []byte
}

// autopilot replays independent plans on all cores, and puts their output back in order.
type autopilot struct {
	trace    *trace.Trace
	plans    []Start
	progress func(at, of trace.Seq)
	echo     Echo
	warn     func(message string)
	workers  sync.WaitGroup

	mu       sync.Mutex
	changed  sync.Cond
	taken    int
	reached  map[int]trace.Seq // the next event of each plan in progress
	waiting  []output          // by seq
	buffered int
	running  int // workers that are not waiting for room
	err      error
	errAt    trace.Seq
}

// All replays the plans to their ends, and returns the error of the earliest event that has one.
func All(t *trace.Trace, plans []Plan, echo Echo, warn func(message string)) error {
	starts := make([]Start, len(plans))
	for i, plan := range plans {
		starts[i] = Start{plan, t.Origin}
	}
	return Parts(t, starts, echo, warn, nil)
}

// Parts is All for plans that may begin at snapshots. Where they overlap, each echoes the output. progress may be nil.
func Parts(t *trace.Trace, plans []Start, echo Echo, warn func(message string), progress func(at, of trace.Seq)) error {
	// Little of the heap is live, so without this the collector would run for every few chunks that are read.
	defer runtime.KeepAlive(make([]byte, 16<<20))
	a := &autopilot{trace: t, plans: plans, echo: echo, warn: warn, progress: progress, reached: map[int]trace.Seq{}, errAt: forever}
	slices.SortStableFunc(plans, func(x, y Start) int { return cmp.Compare(x.first(t), y.first(t)) })
	a.changed.L = &a.mu
	a.mu.Lock()
	for range min(len(plans), runtime.NumCPU()) {
		a.startWorker()
	}
	a.mu.Unlock()
	a.workers.Wait()
	return a.err
}

func (a *autopilot) startWorker() {
	a.running++
	a.workers.Go(func() {
		host, err := NewHost(a.trace)
		if err != nil {
			a.finish(-1, 0, err)
			return
		}
		defer host.Close()
		host.Warn = a.warn
		for i := a.take(); i >= 0; i = a.take() {
			at, err := a.replay(host, i)
			a.finish(i, at, err)
		}
	})
}

func (a *autopilot) first(i int) trace.Seq { return a.plans[i].first(a.trace) }

func (s Start) first(t *trace.Trace) trace.Seq {
	first := forever
	for id := range s.Plan {
		first = min(first, t.Space(id).First)
	}
	return max(first, s.After())
}

func (a *autopilot) take() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.taken == len(a.plans) || a.first(a.taken) > a.errAt {
		a.running--
		return -1
	}
	a.reached[a.taken] = a.first(a.taken)
	a.taken++
	return a.taken - 1
}

func (a *autopilot) finish(i int, at trace.Seq, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil && at < a.errAt {
		a.err, a.errAt = err, at
	}
	delete(a.reached, i)
	a.release()
}

// release echoes the output that nothing can come before any more.
func (a *autopilot) release() {
	horizon := a.errAt
	if a.taken < len(a.plans) && len(a.waiting) > 0 {
		horizon = min(horizon, a.first(a.taken))
	}
	for _, seq := range a.reached {
		horizon = min(horizon, seq)
	}
	if a.progress != nil && horizon < a.errAt {
		a.progress(horizon, a.trace.Last)
	}
	for ; len(a.waiting) > 0 && a.waiting[0].seq < horizon; a.waiting = a.waiting[1:] {
		o := a.waiting[0]
		a.waiting[0], a.buffered = output{}, a.buffered-len(o.data)
		if err := a.echo(o.seq, o.pid, o.fd, o.data); err != nil {
			a.err, a.errAt, horizon = err, 0, 0
		}
	}
	a.changed.Broadcast()
}

// report passes on a plan's progress and output, and says whether it should go on.
func (a *autopilot) report(i int, next trace.Seq, outputs []output) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, o := range outputs {
		at, _ := slices.BinarySearchFunc(a.waiting, o.seq+1, func(w output, seq trace.Seq) int { return cmp.Compare(w.seq, seq) })
		a.waiting, a.buffered = slices.Insert(a.waiting, at, o), a.buffered+len(o.data)
	}
	a.reached[i] = max(a.reached[i], next)
	a.release()
	for len(outputs) > 0 && a.buffered > maxBuffered && next < a.errAt && a.waiting[0].seq <= outputs[0].seq {
		a.running--
		if a.running == 0 && a.taken < len(a.plans) { // the plan that we wait for has not begun
			a.startWorker()
		}
		a.changed.Wait()
		a.running++
	}
	return next < a.errAt
}

// replay runs one plan, and returns the event at which it failed.
func (a *autopilot) replay(host *Host, i int) (at trace.Seq, err error) {
	for echoed := trace.Seq(0); ; {
		m, err := host.Begin(a.plans[i], false)
		if err != nil {
			return a.first(i), err
		}
		var outputs []output
		m.Output = func(e *trace.Event, fd int, data []byte) {
			if _, t := m.Current(); e.Seq > echoed {
				outputs = append(outputs, output{e.Seq, t.Pid, fd, data})
			}
		}
		for wanted := true; m.Next != nil && err == nil && wanted; outputs = nil {
			if m.Arrived {
				err = m.Apply()
			} else {
				_, err = m.Run(&Control{Through: forever})
			}
			if err == nil && m.applied > echoed {
				echoed = m.applied
				wanted = a.report(i, echoed+1, outputs)
			}
		}
		if m.Next != nil {
			at = m.Next.Seq
		}
		m.Close()
		if !errors.Is(err, ErrRewind) {
			return at, err
		}
	}
}
