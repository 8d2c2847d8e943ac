package timeline

import (
	"bytes"
	"errors"
	"math"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/probe"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

var errMissed = errors.New("replay ran past a state that it had reached before")

// place orders the states of a run coarsely: all states between two calls of a thread have the same place.
type place struct {
	seq      trace.Seq
	consumed uint32 // math.MaxUint32 once the thread has arrived
}

const arrived = math.MaxUint32

func placeOf(m *replay.Machine) place {
	switch {
	case m.Next == nil:
		return place{math.MaxUint64, arrived}
	case m.Arrived:
		return place{m.Next.Seq, arrived}
	}
	return place{m.Next.Seq, m.Consumed}
}

func (p place) before(o place) bool {
	return p.seq < o.seq || p.seq == o.seq && p.consumed < o.consumed
}

// goal recognises a state that a replay has been in. When a visit has the same registers but
// other memory, the words that differ join its probe's test, so that such visits need no more stops.
type goal struct {
	place
	// machine stands in the state. Without one, the goal is the first state at its place.
	machine      *replay.Machine
	words, lanes []trace.Word
	pages        []linux.Addr
	// sure is set once a walk has got there. For walks that start no earlier, the words are then enough.
	sure bool
}

func goalAt(m *replay.Machine) *goal {
	if g := placeOf(m); g.consumed == arrived {
		return &goal{place: g}
	}
	return &goal{place: placeOf(m), machine: m}
}

// reached reports whether m is in the goal's state.
func (g *goal) reached(m *replay.Machine) (bool, error) {
	switch at := placeOf(m); {
	case at.before(g.place):
		return false, nil
	case g.machine == nil:
		return true, nil
	case at != g.place:
		return false, errMissed
	}
	s, t := m.Current()
	same, _, err := g.compare(s, t, &t.Regs)
	return same, err
}

// compare reports whether t is in the goal's state, and if not, whether the filter has learned from that.
func (g *goal) compare(s *replay.Space, t *replay.Thread, regs *linux.Regs) (same, learned bool, err error) {
	goalSpace, goalThread := g.machine.Current()
	if !moment.SameRegs(regs, &goalThread.Regs) {
		return false, false, nil
	}
	for _, w := range g.words {
		if value, _ := s.Raw().Word(w.Addr); value != w.Value {
			return false, false, nil
		}
	}
	ours, err := s.Xstate(t)
	if err != nil {
		return false, false, err
	}
	theirs, err := goalSpace.Xstate(goalThread)
	if err != nil {
		return false, false, err
	}
	if lanes := moment.ChangedLanes(ours, theirs); len(lanes) > 0 {
		lanes = slices.DeleteFunc(lanes, func(l trace.Word) bool { return slices.Contains(g.lanes, l) })
		g.lanes = append(g.lanes, lanes...)
		return false, len(lanes) > 0, nil
	}
	if g.sure {
		return true, false, nil
	}
	words, err := g.differingWords(s, goalSpace)
	g.words, g.sure = append(words, g.words...), len(words) == 0
	return g.sure, !g.sure, err
}

// differingWords returns some words of the goal's memory that s does not have.
func (g *goal) differingWords(s, goalSpace *replay.Space) (words []trace.Word, err error) {
	if g.pages == nil {
		g.pages, err = goalSpace.WritablePages()
		if err != nil {
			return nil, err
		}
	}
	const batch = 64
	ours, theirs := make([]byte, batch*linux.PageSize), make([]byte, batch*linux.PageSize)
	for pages := range slices.Chunk(g.pages, batch) {
		s.Raw().ReadPages(pages, ours)
		goalSpace.Raw().ReadPages(pages, theirs)
		if n := len(pages) * linux.PageSize; !bytes.Equal(ours[:n], theirs[:n]) {
			return moment.ChangedWords(4, ours[:n], theirs[:n], pages), nil
		}
	}
	return nil, nil
}

// addStops adds to c what stops m at the goal, or where the goal's filter can be improved.
func (g *goal) addStops(m *replay.Machine, c *replay.Control) {
	if m.Next.Seq != g.seq || g.consumed == arrived {
		return
	}
	if m.Consumed < g.consumed {
		c.UntilCall = g.consumed
	}
	if m.Consumed < g.consumed || g.machine == nil {
		return
	}
	s, t := m.Current()
	goalSpace, goalThread := g.machine.Current()
	pc := goalThread.Regs.PC()
	p := &probe.Probe{At: pc, PreferHardware: s.Generated(pc), Test: moment.Filter(&goalThread.Regs, g.words, g.lanes, false)}
	if p.PreferHardware {
		p.Code = goalSpace.Peek(pc, 1)
	}
	p.Confirm = func(regs *linux.Regs) (bool, error) {
		same, learned, err := g.compare(s, t, regs)
		return same || learned, err
	}
	c.Probes = append([]*probe.Probe{p}, c.Probes...)
}
