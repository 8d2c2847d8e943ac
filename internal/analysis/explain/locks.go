package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// wait is a thread's or a goroutine's wait for another.
type wait struct {
	waiter    uint64
	goroutine bool
	forever   bool
	joins     uint64
	lock      *Lock
	lockAddr  uint64
	// word has one of mask's bits set while the lock is held.
	word insn.Loc
	mask uint64
}

// findHolders goes back to where each lock was taken. Most locks do not record their holder.
func (s *explainer) findHolders(waits []*wait) error {
	const maxLocks = 3 * tracee.NumDebugRegs
	var held []*wait
	for _, w := range waits {
		value, _ := w.word.Load(s.Space())
		if w.lock != nil && value&w.mask != 0 && !slices.ContainsFunc(held, func(o *wait) bool { return o.word == w.word }) {
			held = append(held, w)
		}
	}
	for group := range slices.Chunk(held[:min(len(held), maxLocks)], tracee.NumDebugRegs) {
		if err := s.LookAround(func() error { return s.findAcquisitions(slices.Clone(group)) }); err != nil {
			return err
		}
	}
	for _, w := range waits {
		if i := slices.IndexFunc(held, func(o *wait) bool { return o.word == w.word }); i >= 0 && w.lock != nil {
			w.lock.Holder, w.lock.Taken, w.lock.Variable = held[i].lock.Holder, held[i].lock.Taken, cmp.Or(w.lock.Variable, held[i].lock.Variable)
		}
	}
	return nil
}

func (s *explainer) findAcquisitions(waits []*wait) error {
	const maxMoves = 300
	for range maxMoves {
		var stops timeline.Stops
		for _, w := range waits {
			stops.Watchpoints = append(stops.Watchpoints, timeline.Watchpoint{Range: w.word.Span()})
		}
		if len(waits) == 0 || !stops.Fits() {
			return nil
		}
		stop, ok, err := s.ReverseContinue(stops)
		i := slices.Index(stops.Watchpoints, stop.Watchpoint)
		if stop.Reason == timeline.AtBegin {
			s.NoteWindow()
		}
		if !ok || err != nil || i < 0 {
			return err
		}
		w, st := waits[i], s.Inst()
		if before, _ := st.Read(w.word); before&w.mask != 0 {
			continue // It was locked already, and a waiter has only set a flag.
		}
		waits = slices.Delete(waits, i, i+1)
		if _, stores := st.EffectOn(w.word); !stores {
			continue // Another process took the lock.
		}
		w.lock.Holder = uint64(s.Stop.Tid)
		if w.goroutine {
			w.lock.Holder = s.goRuntime().id(source.Goroutine(s.Space(), &st.Regs))
		}
		if w.lock.Variable == "" { // optimised code may no longer have it where it waits
			w.lock.Variable = s.Variable(insn.Mem(w.lockAddr, 4), source.RegistersOf(&st.Regs))
		}
		w.lock.Taken, err = s.Site()
		if err != nil {
			return err
		}
	}
	return nil
}

// cycles finds the waits that can never end. Each waiter waits for one other at most.
func cycles(waits []*wait) (all [][]Link) {
	type actor struct {
		id        uint64
		goroutine bool
	}
	byActor, reported := map[actor]*wait{}, map[*wait]bool{}
	for _, w := range waits {
		if w.forever {
			byActor[actor{w.waiter, w.goroutine}] = w
		}
	}
	for _, first := range waits {
		var path []*wait
		w := byActor[actor{first.waiter, first.goroutine}]
		for ; w != nil && !reported[w]; w = byActor[actor{w.other(), w.goroutine}] {
			reported[w], path = true, append(path, w)
		}
		if i := slices.Index(path, w); i >= 0 {
			var cycle []Link
			for _, w := range path[i:] {
				link := Link{Waiter: w.waiter, Goroutine: w.goroutine}
				if w.lock != nil {
					link.Lock = w.lock.name()
				}
				cycle = append(cycle, link)
			}
			all = append(all, cycle)
		}
	}
	return all
}

func (l *Lock) label() string { return scene.Label(l.Address, l.Variable) }

// name adds the address to a local variable's name, which differs in meaning from call to call.
func (l *Lock) name() string {
	if strings.Contains(l.Variable, "'s ") {
		return l.label()
	}
	return cmp.Or(l.Variable, l.Address)
}

func (w *wait) other() uint64 {
	if w.lock != nil {
		return w.lock.Holder
	}
	return w.joins
}

func describeCycle(cycle []Link) string {
	noun := "thread"
	if cycle[0].Goroutine {
		noun = "goroutine"
	}
	var parts []string
	for i, link := range cycle {
		switch next := cycle[(i+1)%len(cycle)].Waiter; {
		case link.Lock == "":
			parts = append(parts, fmt.Sprintf("%s %d waits for %s %d to end", noun, link.Waiter, noun, next))
		case len(cycle) == 1:
			parts = append(parts, fmt.Sprintf("%s %d waits for %s, which it holds itself", noun, link.Waiter, link.Lock))
		default:
			parts = append(parts, fmt.Sprintf("%s %d waits for %s, held by %s %d", noun, link.Waiter, link.Lock, noun, next))
		}
	}
	return strings.Join(parts, "; ")
}
