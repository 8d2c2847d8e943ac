package counters

import (
	"iter"
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Most spin-waits give up and sleep before a slice is over, so no preemption finds them, though all
// their time is wasted. A thread that keeps others waiting is therefore interrupted now and then, to see where it is.

// The time between two such samples grows by a quarter with each that finds nothing.
const leastSampleGap, mostSampleGap = 4 * time.Millisecond, 100 * time.Millisecond

// sampler looks for the spin-waits of one space.
type sampler struct {
	nextSample, gap time.Duration
	pause           linux.Addr // is to get a counter at the next point, unless it is 0
}

// Sample interrupts those of the tasks whose spaces are due for it.
func (p *Planter) Sample(awaited iter.Seq[*proc.Task], now time.Duration) error {
	for t := range awaited {
		if p.kinds == None || t.Space.Arch == linux.I386 || t.State() != sched.Running || t.StopRequested || t.Nudged || len(t.Space.Domain.Queue()) == 0 {
			continue
		}
		sp := p.of(t.Space)
		if now < sp.nextSample {
			continue
		}
		sp.gap = min(max(sp.gap+sp.gap/4, leastSampleGap), mostSampleGap)
		sp.nextSample, t.Nudged = now+sp.gap, true
		if err := t.Interrupt(); !proc.Tolerable(err) {
			return err
		}
	}
	return nil
}

// FindSpin reports whether t has been interrupted in a spin-wait that lacks a counter. It gets one at its space's next point.
func (p *Planter) FindSpin(t *proc.Task) bool {
	sp := p.spaces[t.Space]
	if sp == nil {
		return false
	}
	ahead := sp.follow(t.Regs.PC())
	i := slices.IndexFunc(ahead.steps, func(a linux.Addr) bool {
		return ahead.loop.Contains(a) && !sp.avoids(a) && string(sp.Mem.Peek(a, len(patch.PauseCode))) == patch.PauseCode
	})
	if i >= 0 {
		sp.pause, sp.gap = ahead.steps[i], 0
	}
	return i >= 0
}
