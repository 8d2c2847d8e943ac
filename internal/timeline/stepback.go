package timeline

import (
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

const (
	// nearEnough is the distance below which timed checkpoints gain nothing, since starting a run costs about as much.
	nearEnough = 2 * time.Millisecond
	// divisions is how many parts each pass cuts the remaining distance into.
	divisions = 6
	// firstSteps is how far to single-step, at 25 µs each, before counting visits again.
	firstSteps = 48
	// sampled is how many of the stepped instructions have their visits counted.
	sampled = 4
	// firstAhead and mostAhead bound how many instructions are read ahead of the steps, from the second round on.
	firstAhead, mostAhead = 512, 1 << 20
)

// stepBefore makes the present the state one instruction before g. The
// thread of g's event must run at least one between the last checkpoint and g.
func (tl *Timeline) stepBefore(g *goal) error {
	if err := tl.toEvent(g.seq); err != nil {
		return err
	}
	if err := tl.closeIn(g); err != nil {
		return err
	}
	for limit, ahead, stuck := firstSteps, 0, false; ; limit += limit / 4 {
		pcs, outermost, reached, err := tl.stepTowards(g, limit)
		if err != nil {
			return err
		}
		if reached {
			return tl.stepFromCheckpoint(len(pcs) - 1)
		}
		// Stop some iterations short in a small loop, so that the next steps back are cheap.
		// If that got nowhere, the last visit belongs to some later code, and has no iterations to spare.
		iterations := 0
		for _, pc := range pcs {
			if pc == pcs[len(pcs)-1] && !stuck {
				iterations++
			}
		}
		var candidates []linux.Addr
		var target linux.Addr
		if g.machine != nil {
			_, t := g.machine.Current()
			target = t.Regs.PC()
			candidates = append(candidates, target)
		}
		s, _ := tl.chain.top().machine.Current()
		parts := landmarks(s, outermost, target, ahead)
		for i := range sampled {
			parts = append(parts, pcs[len(pcs)*(sampled-1-i)/sampled:len(pcs)*(sampled-i)/sampled])
		}
		for _, part := range parts {
			if pc := cheapToCount(s, part); !slices.Contains(candidates, pc) {
				candidates = append(candidates, pc)
			}
		}
		moved, err := tl.toLastVisit(g, candidates, uint64(max(iterations-2, 0)))
		if err != nil {
			return err
		}
		ahead, stuck = min(max(8*ahead, firstAhead), mostAhead), !moved
	}
}

// cheapToCount returns the last of pcs that a probe's jump fits in, or else the last.
// A jump that covers a branch's target too costs a stop on each visit.
func cheapToCount(s *replay.Space, pcs []linux.Addr) linux.Addr {
	for _, pc := range slices.Backward(pcs) {
		if span, fits := patch.In(s.Arch).Displaced(s.Peek(pc, 32)); fits && len(span.Interior) == 0 {
			return pc
		}
	}
	return pcs[len(pcs)-1]
}

// closeIn runs towards g again and again, leaving checkpoints ever closer together.
func (tl *Timeline) closeIn(g *goal) error {
	for left := tl.clock - tl.chain.top().clock; left > nearEnough+2*tl.chain.forkCost || left < 0; {
		w, err := tl.walkFromCheckpoint(g, nil)
		if err != nil {
			return err
		}
		start := tl.chain.top()
		w.period = max(min(left, tl.chain.period())/divisions, nearEnough/2)
		err = w.toGoal(nil)
		w.m.Close()
		was := w.clock - start.clock
		left = w.clock - tl.chain.top().clock
		if err != nil || left > was/2 {
			return err
		}
	}
	return nil
}

// stepTowards single-steps from the last checkpoint, and returns the instructions that it ran, and the
// last of them in the outermost frame. If it does not reach g within limit, it leaves a checkpoint.
func (tl *Timeline) stepTowards(g *goal, limit int) (pcs []linux.Addr, outermost linux.Addr, reached bool, err error) {
	w, err := tl.walkFromCheckpoint(g, nil)
	if err != nil {
		return nil, 0, false, err
	}
	defer w.m.Close()
	for highest := uint64(0); len(pcs) < limit; {
		_, t := w.m.Current()
		pcs = append(pcs, t.Regs.PC())
		if t.Regs.Rsp >= highest {
			highest, outermost = t.Regs.Rsp, t.Regs.PC()
		}
		if _, err := w.next(true); err != nil {
			return nil, 0, false, err
		}
		if reached, err := g.reached(w.m); reached || err != nil {
			return pcs, outermost, reached, err
		}
	}
	return pcs, outermost, false, tl.chain.push(w.m, tl.chain.top().clock+1)
}

// toLastVisit leaves a checkpoint at the last visit before g of any of pcs, or
// short visits earlier, and reports whether there was one. All lie in one event.
func (tl *Timeline) toLastVisit(g *goal, pcs []linux.Addr, short uint64) (bool, error) {
	counting, err := tl.walkFromCheckpoint(g, nil)
	if err != nil {
		return false, err
	}
	for _, pc := range pcs {
		counting.count(pc, probe.Forever)
	}
	err = counting.toGoal(nil)
	counting.m.Close()
	last := latest(counting.probes)
	if err != nil || last < 0 || counting.probes[last].Passes <= short {
		return false, err
	}
	w, err := tl.walkFromCheckpoint(nil, nil)
	if err != nil {
		return false, err
	}
	defer w.m.Close()
	w.count(pcs[last], counting.probes[last].Passes-1-short)
	for mv := (move{}); mv.hit == nil; {
		if w.m.Arrived {
			return false, errMissed
		}
		if mv, err = w.next(false); err != nil {
			return false, err
		}
	}
	return true, tl.chain.push(w.m, w.clock)
}

// stepFromCheckpoint makes the present the state a number of steps after the last checkpoint.
func (tl *Timeline) stepFromCheckpoint(steps int) error {
	w, err := tl.walkFromCheckpoint(nil, nil)
	if err != nil {
		return err
	}
	for range steps {
		if _, err := w.next(true); err != nil {
			w.m.Close()
			return err
		}
	}
	tl.setPresent(w.m, tl.chain.top().clock)
	tl.stepsPast = steps
	return nil
}
