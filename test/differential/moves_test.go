package differential

import (
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/moment"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// A traveller moves through the history of one program.
type traveller struct {
	*session.Session
	random *rand.Rand
	log    []string // of its moves
}

// registers are the general ones, and the instruction pointer.
type registers [17]uint64

// A sighting is the state of a process, as it was seen going forwards.
type sighting struct {
	event   trace.Seq
	threads map[trace.Tid]registers
	pages   []trace.Page
}

var noStops = &timeline.Stops{Pass: ^tracee.Sigset(0)}

// checkMoves travels in one of a trace's processes, by one means.
func checkMoves(t *testing.T, random *rand.Rand, dir, interpreter string, deadline time.Duration) {
	tr, err := trace.Open(dir)
	check(t, err)
	defer tr.Close()
	process := &tr.Processes[random.IntN(2)*random.IntN(len(tr.Processes))]
	s, err := session.Open(tr, session.Choice{Match: culprit.Last(tr, process), FromFork: true}, timeline.Options{})
	check(t, err)
	defer s.Close()
	v := &traveller{Session: s, random: random}
	symbols, stops := symbolsOf(t, interpreter), *noStops
	travel := func() error { return v.betweenStops(&stops) }
	switch random.IntN(10) {
	case 0, 1, 2:
		stops.Breakpoints = []timeline.Breakpoint{{Addr: symbols["begin_line"]}, {Addr: symbols["on_signal"]}}
	case 3: // this takes the most time
		stops.Watchpoints = []timeline.Watchpoint{{Range: linux.Span(symbols["lines_begun"], 8)}}
	default:
		travel = v.betweenEvents
	}
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	defer cancel()
	if err := s.Do(ctx, travel); err != nil {
		t.Fatalf("in %s, process %d: %v\nafter %q", dir, process.Pid, err, v.log[max(0, len(v.log)-20):])
	}
}

func symbolsOf(t *testing.T, path string) map[string]linux.Addr {
	file, err := elf.Open(path)
	check(t, err)
	defer file.Close() //nolint:errcheck // read-only
	symbols, err := file.Symbols()
	check(t, err)
	addrs := map[string]linux.Addr{}
	for _, symbol := range symbols {
		addrs[symbol.Name] = linux.Addr(symbol.Value)
	}
	return addrs
}

// moved notes a move, and turns a divergence into an error.
func (v *traveller) moved(name string) func(timeline.Stop, error) error {
	return func(stop timeline.Stop, err error) error {
		v.Stop, v.log = stop, append(v.log, fmt.Sprintf("%s: reason %d in thread %d, event %d", name, stop.Reason, stop.Tid, v.Event()))
		if err == nil {
			err = stop.Err
		}
		return err
	}
}

func (v *traveller) registers() map[trace.Tid]registers {
	all := map[trace.Tid]registers{}
	for _, thread := range v.Threads() {
		regs := registers{16: thread.Regs.Rip}
		for n := range 16 {
			regs[n] = *thread.Regs.GPR(n)
		}
		all[thread.Tid] = regs
	}
	return all
}

func (v *traveller) sight() (sighting, error) {
	pages, err := v.Space().WritablePages()
	return sighting{v.Event(), v.registers(), moment.HashPages(v.Space().Raw(), pages)}, err
}

// expect compares the present with a sighting.
func (v *traveller) expect(want sighting) error {
	threads := v.registers()
	if v.Event() != want.event || len(threads) != len(want.threads) {
		return fmt.Errorf("at event %d with %d threads, want event %d with %d", v.Event(), len(threads), want.event, len(want.threads))
	}
	for tid, regs := range want.threads {
		if threads[tid] != regs {
			return fmt.Errorf("thread %d has\n     %x,\nwant %x", tid, threads[tid], regs)
		}
	}
	for _, page := range want.pages {
		if moment.Hash(v.Space().Raw().Peek(page.Addr, linux.PageSize)) != page.Hash {
			return fmt.Errorf("the page at %v differs", page.Addr)
		}
	}
	return nil
}

// betweenStops runs forwards over some breakpoints or watchpoints, and then backwards over the last of them.
func (v *traveller) betweenStops(stops *timeline.Stops) error {
	seen, err := v.passStops(stops, 1+v.random.IntN(25))
	if err != nil {
		return err
	}
	earliest := max(0, len(seen)-*moves)
	for i := len(seen) - 1; i >= earliest; i-- {
		err := v.moved("continue back")(v.Continue(timeline.Backward, stops))
		if err == nil && v.Stop.Reason == timeline.AtWatchpoint { // it stands before the store, and the sighting is after it
			if i > earliest {
				continue
			}
			err = v.moved("continue")(v.Continue(timeline.Forward, stops))
		}
		if err == nil {
			err = v.expect(seen[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// passStops goes past up to n stops, and returns those that lie in the present program.
func (v *traveller) passStops(stops *timeline.Stops, n int) (seen []sighting, err error) {
	for ; n > 0; n-- {
		if err := v.moved("continue")(v.Continue(timeline.Forward, stops)); err != nil || v.Stop.Reason == timeline.AtEnd {
			return seen, err
		}
		if v.Stop.Reason == timeline.Execed {
			seen = nil
			continue
		}
		here, err := v.sight()
		if err == nil && v.Stop.Reason == timeline.AtBreakpoint { // or it would stop there again
			err = v.moved("step")(v.Step(timeline.Forward, v.Stop.Tid, noStops))
		}
		if err != nil {
			return nil, err
		}
		seen = append(seen, here)
	}
	return seen, nil
}

// betweenEvents visits some events in order, and then in any order.
func (v *traveller) betweenEvents() error {
	events, err := v.chooseEvents()
	if err != nil {
		return err
	}
	seen := make([]sighting, len(events))
	for i, event := range events {
		if err := v.moved(fmt.Sprint("seek ", event.Seq))(v.Seek(event.Seq)); err != nil {
			return err
		}
		if seen[i], err = v.sight(); err != nil {
			return err
		}
	}
	for n, i := range v.random.Perm(len(events)) {
		err := v.moved(fmt.Sprint("seek back ", events[i].Seq))(v.Seek(events[i].Seq))
		if err == nil {
			err = v.expect(seen[i])
		}
		if _, exists := seen[i].threads[events[i].Tid]; err == nil && exists && n == len(events)-1 && v.random.IntN(2) == 0 {
			err = v.stepBackAndForth(events[i].Tid)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// chooseEvents draws from the process's events and their calls. It favours preemptions and signals, which are the hardest to find again.
func (v *traveller) chooseEvents() (chosen []trace.Event, err error) {
	var all []trace.Event
	for e, err := range v.Trace.All() {
		if err != nil {
			return nil, err
		}
		if !slices.Contains(v.Process().Spaces, e.Space) || e.Seq < v.First {
			continue
		}
		weight := 1
		if e.Point == trace.AtMoment || e.Kind == trace.KindSignal {
			weight = 8
		}
		for range weight {
			all = append(all, trace.Event{Seq: e.Seq - trace.Seq(v.random.IntN(2)*v.random.IntN(int(e.NumCalls)+1)), Tid: e.Tid})
		}
	}
	for range min(*moves, len(all)) {
		chosen = append(chosen, all[v.random.IntN(len(all))])
	}
	slices.SortFunc(chosen, func(a, b trace.Event) int { return cmp.Compare(a.Seq, b.Seq) })
	return chosen, nil
}

// stepBackAndForth steps a thread backwards a few times. Stepping it forwards must then pass the same states.
func (v *traveller) stepBackAndForth(tid trace.Tid) error {
	var path []registers
	if thread := v.Space().Threads[tid]; thread != nil && thread.Call == nil {
		path = append(path, v.registers()[tid])
	}
	for n := 1 + v.random.IntN(4); n > 0; n-- {
		if err := v.moved("step back")(v.Step(timeline.Backward, tid, noStops)); err != nil {
			return err
		}
		if v.Stop.Reason != timeline.Stepped || v.Stop.Tid != tid { // it had not been born
			return nil
		}
		path = append(path, v.registers()[tid])
	}
	// Going forwards, a thread also stops before each signal, where it runs no instruction.
	const mostStops = 4
	for _, want := range slices.Backward(path) {
		for stops := 0; v.registers()[tid] != want; stops++ {
			if stops == mostStops {
				return fmt.Errorf("thread %d never came back to %x, and is now at %x", tid, want, v.registers()[tid])
			}
			if err := v.moved("step")(v.Step(timeline.Forward, tid, noStops)); err != nil {
				return err
			}
		}
	}
	return nil
}
