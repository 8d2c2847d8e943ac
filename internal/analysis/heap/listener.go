package heap

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// call is a call of the allocator.
type call struct {
	*function
	// entered numbers its entry among all visits of the taps, which is how time is told here.
	entered uint64
	cue     timeline.Cue
	caller  linux.Addr
}

// life is a block, from its allocation until it is freed.
type life struct {
	linux.Range
	allocated call
	// freed has no function while the block is live. again is a second call that freed it.
	freed, again call
}

// liveAt reports whether the block is in use when so many visits have gone by.
func (l *life) liveAt(now uint64) bool { return l.allocated.entered < now && !l.freedBy(now) }

func (l *life) freedBy(now uint64) bool { return l.freed.function != nil && l.freed.entered < now }

// holds lets a block with no bytes hold its own address.
func (l *life) holds(a linux.Addr) bool { return l.Contains(a) || l.Start == a }

// ledger is told what the calls do. A call of realloc frees and then allocates, once it has returned.
type ledger interface {
	allocated(block linux.Range, by call)
	freed(start linux.Addr, by call)
}

// pending is a call that has yet to return.
type pending struct {
	call
	old, out linux.Addr
	size     uint64
}

// listener turns visits of the taps into calls, and can go back to any of them.
type listener struct {
	*finder
	*allocator
	ledger ledger
	// cues are in order, and the first is where listening began.
	cues []timeline.Cue
	// unseen counts the calls whose results were not heard.
	unseen int

	// A thread's stack pointer at a call is its own, and is the same at the return.
	pending   map[linux.Addr]pending
	lastFrees map[linux.Addr]pending
	lastFreed linux.Addr
}

func newListener(f *finder, to ledger) *listener {
	return &listener{finder: f, ledger: to, pending: map[linux.Addr]pending{}, lastFrees: map[linux.Addr]pending{}}
}

func (l *listener) tape() timeline.Tape {
	return timeline.Tape{Taps: func() (taps []timeline.Tap) {
		l.allocator = l.find()
		var needMemory []*insn.Graph
		for _, t := range l.taps {
			if fn := t.function; fn != nil && fn.out != 0 {
				needMemory = append(needMemory, l.graphs[placed{l.Program().ModuleAt(fn.entry).File, fn.entry}])
			}
			prompt := t.function != nil && t.function.copies != 0 ||
				t.function == nil && slices.ContainsFunc(needMemory, func(g *insn.Graph) bool { return g.Insts[t.addr] != nil })
			taps = append(taps, timeline.Tap{Addr: t.addr, Prompt: prompt})
		}
		return taps
	}}
}

// listen hears the present program's calls, from just after an event up to a position.
func (l *listener) listen(after trace.Seq, until timeline.Position) error {
	tape := l.tape()
	l.cues = []timeline.Cue{{After: max(after, l.Space().First, l.First)}}
	tape.Heard, tape.Cued = l.hear, func(c timeline.Cue) {
		if c.After > l.cues[len(l.cues)-1].After {
			l.cues = append(l.cues, c)
		}
	}
	_, err := l.Play(tape, l.cues[0], until)
	return err
}

func (l *listener) hear(v *timeline.Visit) {
	t := &l.taps[v.Tap]
	if t.function != nil {
		l.enter(t.function, v)
		return
	}
	sp := v.SP + linux.Addr(t.depth)
	p, ok := l.pending[sp]
	result := linux.Addr(v.Rax)
	switch {
	case !ok, t.jumps && (p.count == 0 || uint32(v.Args[1]) != 0 || v.Args[0] == p.size || v.Args[2] < p.size):
		return
	case t.jumps:
		result = linux.Addr(v.Args[0])
	case p.out != 0 && uint32(v.Rax) == 0:
		word, _ := source.Word(l.Space(), p.out)
		result = linux.Addr(word)
	case p.out != 0:
		result = 0
	}
	delete(l.pending, sp)
	if p.old != 0 && (result != 0 || p.size == 0) {
		l.ledger.freed(p.old, p.call)
	}
	if result != 0 {
		l.ledger.allocated(linux.Span(result, p.size), p.call)
	}
}

func (l *listener) enter(fn *function, v *timeline.Visit) {
	args := [...]uint64{0, v.Args[0], v.Args[1], v.Args[2]}
	p := pending{call{fn, v.Number, v.Cue, linux.Addr(v.Top)}, linux.Addr(args[fn.frees]), linux.Addr(args[fn.out]), args[fn.size]}
	if fn.count != 0 {
		p.size *= args[fn.count]
	} else if fn.copies != 0 {
		p.size = uint64(len(scene.String(l.Space(), linux.Addr(args[fn.copies]), math.MaxInt32))) + 1
	}
	if l.nested(&p, v.SP) {
		return
	}
	// One function may jump to another, and the later knows best. Any other call has left by a way with no tap.
	if earlier, ok := l.pending[v.SP]; ok && (earlier.entry == fn.entry || earlier.caller != p.caller) {
		delete(l.pending, v.SP)
		l.unseen++
	}
	if fn.allocates() {
		l.pending[v.SP] = p
		return
	}
	if earlier := l.lastFrees[v.SP]; p.old == 0 || earlier.old == p.old && earlier.caller == p.caller && earlier.entry != fn.entry {
		return
	}
	l.lastFrees[v.SP], l.lastFreed = p, p.old
	l.ledger.freed(p.old, p.call)
}

// nested reports whether the allocator is calling itself, as realloc may call malloc, and delete may call free.
func (l *listener) nested(p *pending, sp linux.Addr) bool {
	const deepest = 64 << 10
	if !l.holds(p.caller - 1) {
		return false
	}
	for outer := range l.pending {
		if sp < outer && outer-sp < deepest {
			return true
		}
	}
	return !p.allocates() && p.old == l.lastFreed
}

// timeAt returns how many visits have gone by at a position. It reports false if that is before listening began.
func (l *listener) timeAt(at timeline.Position) (uint64, bool, error) {
	i := sort.Search(len(l.cues), func(i int) bool { return l.cues[i].After > at.Event }) - 1
	if i < 0 {
		return 0, false, nil
	}
	now, err := l.Play(l.tape(), l.cues[i], at)
	return now, err == nil, err
}

// revisit goes back to the entry of each call, in order, and shows its thread to look.
func (l *listener) revisit(calls []call, look func(call, *replay.Thread, timeline.Position)) error {
	calls = slices.DeleteFunc(slices.Clone(calls), func(c call) bool { return c.function == nil })
	slices.SortFunc(calls, func(a, b call) int { return cmp.Compare(a.entered, b.entered) })
	calls = slices.CompactFunc(calls, func(a, b call) bool { return a.entered == b.entered })
	for len(calls) > 0 {
		tape, cue := l.tape(), calls[0].cue
		for _, c := range calls {
			if c.cue != cue {
				break
			}
			tape.Wanted = append(tape.Wanted, c.entered)
		}
		left := len(calls) - len(tape.Wanted)
		tape.Reached = func(t *replay.Thread, at timeline.Position) {
			look(calls[0], t, at)
			calls = calls[1:]
		}
		if _, err := l.Play(tape, cue, theEnd); err != nil {
			return err
		} else if len(calls) > left {
			return fmt.Errorf("a call of %s after event %d was not found again", calls[0].name, cue.After)
		}
	}
	return nil
}

// theEnd is beyond every event.
var theEnd = timeline.Position{Event: math.MaxInt64}

// sites gives the site of each call, by when it was entered.
func (l *listener) sites(calls ...call) (map[uint64]*scene.Site, error) {
	sites := map[uint64]*scene.Site{}
	return sites, l.revisit(calls, func(c call, t *replay.Thread, at timeline.Position) {
		sites[c.entered] = &scene.Site{Tid: t.Tid, Position: at, Backtrace: l.Backtrace(l.StackOf(source.RegistersOf(&t.Regs)))}
	})
}

// noteGaps says what the listener cannot have heard.
func (l *listener) noteGaps() {
	switch origin := l.Trace.Origin; {
	case len(l.taps) == 0:
		l.Note("The program has no malloc that reprise can find. A static program needs its symbols, and Go's own heap is not followed.")
	case origin != nil && origin.Image(l.Space().ID) != nil:
		l.Note("Blocks that were allocated before event %d, where this window begins, are not known.", l.Trace.First)
	case l.Space().Forked:
		l.Note("Blocks that were allocated before the fork are not known; ask about process %d for those.", l.Process().Parent)
	}
	if unseen := l.unseen + len(l.pending); unseen > 0 {
		l.Note("The results of %s of the allocator were not seen, so blocks may be missing.", scene.Count(unseen, "call"))
	}
}
