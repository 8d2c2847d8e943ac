package timeline

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

var errInterrupted = errors.New("interrupted")

// walk moves one machine forwards, and notices what the user stops for.
type walk struct {
	*Timeline
	m     *replay.Machine
	clock time.Duration
	goal  *goal
	// period is the time between the checkpoints that it leaves; 0 means none.
	period time.Duration

	stops   *Stops
	probes  []*probe.Probe // for stops.Breakpoints
	values  [][]byte       // of stops.Watchpoints
	watches storeWatch     // for stops.Watchpoints
	// untilCall and site end the next move at a call that is caught.
	untilCall uint32
	site      *probe.Probe
	// anyThread applies the probes to whichever thread runs, as closing in on a goal needs.
	anyThread bool
	// stores end a move at every write, whether it changes anything or not. They exclude stops.Watchpoints.
	stores storeWatch
}

// move is what one call of walk.next came across.
type move struct {
	hit     *probe.Probe
	watched *Watchpoint
	fired   uint8     // a bit for each debug register
	tid     trace.Tid // that ran, or whose event was applied
}

func (tl *Timeline) newWalk(m *replay.Machine, clock time.Duration, stops *Stops) *walk {
	if stops == nil {
		stops = &Stops{Pass: ^tracee.Sigset(0)}
	}
	w := &walk{Timeline: tl, m: m, clock: clock, stops: stops, watches: stops.watches(), values: make([][]byte, len(stops.Watchpoints))}
	w.probes = probesFor(tl.spaceIn(m), stops.Breakpoints...)
	w.checkWatches(0)
	return w
}

// walkFromCheckpoint starts a walk from the last checkpoint. The caller closes or keeps its machine.
func (tl *Timeline) walkFromCheckpoint(g *goal, stops *Stops) (*walk, error) {
	top := tl.chain.top()
	m, err := top.machine.Fork()
	if err != nil {
		return nil, err
	}
	w := tl.newWalk(m, top.clock, stops)
	w.goal = g
	return w, nil
}

func probesFor(s *replay.Space, breakpoints ...Breakpoint) (probes []*probe.Probe) {
	for _, b := range breakpoints {
		p := &probe.Probe{At: b.Addr, PreferHardware: s.Generated(b.Addr)}
		if b.Condition != nil {
			probe.Condition(p, b.Condition)
		}
		probes = append(probes, p)
	}
	return probes
}

// updateArrived brings m.Arrived up to date.
func updateArrived(m *replay.Machine) error {
	if m.Next == nil {
		return nil
	}
	_, err := m.AtPoint()
	return err
}

// next applies the event that the machine has arrived at, or else runs it: for one instruction, if step is set.
func (w *walk) next(step bool) (move, error) { return w.move(step, 0) }

// stride is next for a caller that looks only for breakpoints, watchpoints, signals, exits and the goal.
// It may go through many other events.
func (w *walk) stride() (move, error) {
	switch {
	case len(w.stops.Watchpoints) > 0 && w.runner(w.m) == nil || w.stops.Calls != nil: // any event may be a stop
		return w.move(false, 0)
	case w.goal != nil:
		return w.move(false, max(w.goal.seq, 1)-1)
	}
	return w.move(false, w.host.Trace.Last)
}

func (w *walk) move(step bool, through trace.Seq) (mv move, err error) {
	if w.interrupted.Load() {
		return mv, errInterrupted
	}
	began := tracee.Now()
	var out probe.Outcome
	mv.tid = w.m.Next.Tid
	if w.m.Arrived {
		err = w.m.Apply()
	} else {
		out, err = w.m.Run(w.control(step, through))
		mv.tid = w.m.Next.Tid
	}
	w.untilCall, w.site = 0, nil
	if err == nil {
		err = updateArrived(w.m)
	}
	if err != nil {
		return mv, err
	}
	w.clock += tracee.Now() - began
	w.showProgress(w.m)
	mv.fired, mv.watched = out.Fired, w.checkWatches(out.Fired)
	if out.Reason == probe.Hit && slices.Contains(w.probes, out.Probe) {
		mv.hit = out.Probe
	}
	return mv, nil
}

func (w *walk) control(step bool, through trace.Seq) *replay.Control {
	c := &replay.Control{Step: step, Through: through, Deadline: tracee.Now() + time.Second}
	if w.period > 0 {
		c.Deadline = tracee.Now() + max(w.chain.top().clock+w.period-w.clock, w.period/4)
	}
	if s, _ := w.m.Current(); s != nil && s == w.spaceIn(w.m) {
		c.Watches, c.LargeWatches = w.stores.debugRegs, w.stores.large
		if len(w.stops.Watchpoints) > 0 {
			c.Watches, c.LargeWatches = w.watches.debugRegs, w.watches.large
		}
	}
	if w.anyThread || w.runner(w.m) != nil {
		c.Probes = w.probes
		for i := range w.stops.Breakpoints {
			if !w.stops.Breakpoints[i].InForce(w.m.Next.Seq) {
				c.Probes = slices.DeleteFunc(slices.Clone(c.Probes), func(p *probe.Probe) bool { return p == w.probes[i] })
			}
		}
	}
	if w.goal != nil && !step {
		w.goal.addStops(w.m, c)
	}
	if w.site != nil {
		c.Probes = append(slices.Clip(c.Probes), w.site)
	}
	if w.untilCall > w.m.Consumed && (c.UntilCall == 0 || w.untilCall < c.UntilCall) {
		c.UntilCall = w.untilCall
	}
	return c
}

// checkpoint sets the walk's period, and leaves a checkpoint if one is due.
func (w *walk) checkpoint(period time.Duration) error {
	w.period = period
	if period == 0 || w.clock < w.chain.top().clock+period || w.m.Next == nil {
		return nil
	}
	return w.chain.push(w.m, w.clock)
}

// count adds a probe that lets skip visits of pc go by, in whichever thread runs.
func (w *walk) count(pc linux.Addr, skip uint64) *probe.Probe {
	s, _ := w.m.Current()
	p := &probe.Probe{At: pc, Skip: skip, PreferHardware: s.Generated(pc)}
	w.probes, w.anyThread = append(w.probes, p), true
	return p
}

// checkWatches returns the first watchpoint that has changed, or whose debug register fired on an access that it stops for.
func (w *walk) checkWatches(fired uint8) (hit *Watchpoint) {
	s := w.spaceIn(w.m)
	for i := range w.stops.Watchpoints {
		watch := &w.stops.Watchpoints[i]
		accessed := (watch.Reads || watch.Writes) && fired&w.watches.masks[i] != 0
		if s == nil {
			continue
		}
		value := s.Peek(watch.Start, int(watch.Len()))
		if changed := !bytes.Equal(value, w.values[i]); hit == nil && (accessed || changed) && (!watch.OnlyReads || !changed) {
			hit = watch
		}
		w.values[i] = value
	}
	return hit
}

// signal returns the stop for a signal that the machine has arrived at, if the user wants it.
func (w *walk) signal() (Stop, bool) {
	e := w.m.Next
	if e == nil || !w.m.Arrived || e.Kind != trace.KindSignal || w.runner(w.m) == nil {
		return Stop{}, false
	}
	stop := Stop{Reason: AtSignal, Tid: e.Tid}
	copy(stop.Siginfo[:], e.Siginfo)
	sig := stop.Siginfo.Signal()
	return stop, sig >= 1 && sig <= 64 && !w.stops.Pass.Has(sig)
}

// ending reports whether the program can go no further: it is about to end or be replaced, or the trace is over.
func (w *walk) ending() bool {
	e := w.m.Next
	if e == nil {
		return true
	}
	if !w.m.Arrived || e.Kind != trace.KindExit || w.runner(w.m) == nil {
		return false
	}
	threads := w.threadsIn(w.m)
	return len(threads) == 1 || e.Status == trace.StatusExec || unix.WaitStatus(e.Status).Signaled() ||
		slices.ContainsFunc(threads, func(t *replay.Thread) bool { return t.Call != nil && t.Call.Nr == unix.SYS_EXIT_GROUP })
}

// toGoal walks on until the goal. visit, if it is set, makes each move.
func (w *walk) toGoal(visit func(w *walk) error) error {
	for {
		if at, err := w.goal.reached(w.m); at || err != nil {
			return err
		}
		if err := w.checkpoint(w.period); err != nil {
			return err
		}
		var err error
		if visit != nil {
			err = visit(w)
		} else {
			_, err = w.stride()
		}
		if err != nil {
			return err
		}
	}
}

func (tl *Timeline) showProgress(m *replay.Machine) {
	const interval = 100 * time.Millisecond
	if now := tracee.Now(); tl.Progress != nil && now > tl.lastProgress+interval {
		tl.lastProgress = now
		tl.Progress(m.Completed(), tl.host.Trace.Last)
	}
}
