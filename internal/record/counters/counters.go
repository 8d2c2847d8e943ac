// Package counters plants counters on instructions where threads are often interrupted. A later point there is
// "the Nth visit", whose cost does not grow with the program's memory, and a thread stops there by itself.
//
// A counter is a jump to a stub, and so an effect in the trace. It is planted or retired only while every thread of
// its space stands at a point, and only in private, read-only mappings of files: generated code is read and rewritten.
package counters

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/journal"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/patch"
)

// Kinds says which counters may be planted.
type Kinds uint8

// The choices.
const (
	All Kinds = iota
	SpinsOnly
	None
)

// Planter owns the counters of every address space.
type Planter struct {
	// Planted counts the counters so far.
	Planted uint64

	kinds   Kinds
	journal *journal.Journal
	barred  func(*proc.Task) bool
	spaces  map[*proc.Space]*space
}

// space is the counters of one address space.
type space struct {
	*proc.Space
	counters [agent.MaxCounters]counter
	planted  int // no counter has ever had this index or a higher one
	// othersOurs is what Namer.Ours was without the counters.
	othersOurs func(linux.Range) bool
	asked      bool // the thread that has the turn is to stop at its next counter
	contended  bool // as the agent has been told
	ledger
	sampler
}

// counter is a slot, which is free if patch.To is 0.
type counter struct {
	patch trace.Op
	place
	account
}

func (c *counter) live() bool { return c.patch.To != 0 }

func (c *counter) covered() linux.Range { return linux.Span(c.patch.Addr, uint64(len(c.patch.Old))) }

func (c *counter) pages() linux.Range { return pagesAt(c.patch.To) }

func pagesAt(stub linux.Addr) linux.Range {
	return linux.Range{Start: stub.PageDown(), End: (stub + agent.CounterSize).PageUp()}
}

func (c *counter) overlaps(r linux.Range) bool {
	return c.live() && (c.covered().Overlaps(r) || c.pages().Overlaps(r))
}

// New returns a planter. barred reports whether a task's space must have no counter: a tracer within
// the recording would see it, and threads that run in parallel would share its count.
func New(kinds Kinds, j *journal.Journal, barred func(*proc.Task) bool) *Planter {
	return &Planter{kinds: kinds, journal: j, barred: barred, spaces: map[*proc.Space]*space{}}
}

// Born gives a fork its parent's counters. s.Namer.Ours must have been set.
func (p *Planter) Born(s, parent *proc.Space) {
	if from := p.spaces[parent]; from != nil {
		sp := p.of(s)
		sp.counters, sp.planted, sp.contended, s.Counting = from.counters, from.planted, from.contended, parent.Counting
	}
}

// Forget drops a space that has ended.
func (p *Planter) Forget(s *proc.Space) { delete(p.spaces, s) }

// of starts to follow a space when it is first needed, since most are never interrupted.
func (p *Planter) of(s *proc.Space) *space {
	sp := p.spaces[s]
	if sp == nil {
		sp = &space{Space: s, othersOurs: s.Namer.Ours}
		p.spaces[s] = sp
		s.Namer.Ours = func(r linux.Range) bool { return sp.othersOurs(r) || sp.find(r) >= 0 }
	}
	return sp
}

// find returns the index of a counter whose code or stub overlaps r, or -1.
func (sp *space) find(r linux.Range) int {
	return slices.IndexFunc(sp.counters[:sp.planted], func(c counter) bool { return c.overlaps(r) })
}

// Ask has t stop at its next counter too, now that it has been asked to stop at its next call.
func (p *Planter) Ask(t *proc.Task) error {
	if !p.CanAsk(t) {
		return nil
	}
	p.spaces[t.Space].asked = true
	return t.Space.Agent.StopAtCounter()
}

// CanAsk reports whether t's space has counters, and t has yet to be asked to stop at one.
func (p *Planter) CanAsk(t *proc.Task) bool { return t.Space.Counting && !p.spaces[t.Space].asked }

// Restart has the visits in s count from the point that its running thread has come to.
func (p *Planter) Restart(s *proc.Space) error {
	p.spaces[s].asked = false
	return s.Agent.RestartCounts()
}

// TellAgents lets a domain's spin counters know whether a task waits for the turn.
func (p *Planter) TellAgents(d *proc.Domain) (err error) {
	now := len(d.Queue()) > 0
	for _, s := range d.Spaces {
		if s.Counting && p.spaces[s].contended != now {
			p.spaces[s].contended = now
			err = errors.Join(err, s.Agent.SetContended(now))
		}
	}
	return proc.IgnoreDeath(err)
}

// AskForReviews has each space that has counters stop at the next, lest one that is no longer needed slow it for ever.
func (p *Planter) AskForReviews() {
	for s := range p.spaces {
		if s.Counting {
			_ = s.Agent.AskForReview() // a death shows up as a stop
		}
	}
}

// plant puts a counter at a place, if it can, and adds that to e. t stands at a point, and is in no call.
func (p *Planter) plant(t *proc.Task, e *trace.Event, at place) error {
	sp := p.of(t.Space)
	maps, err := t.Tid.Mappings()
	if err != nil {
		return err
	}
	stubAt, found := roomFor(at, maps)
	if !found {
		sp.avoid(at.refused(maps))
		return nil
	}
	i := sp.slot()
	op, stub, ok := agent.Counter(i, at.spin, sp.Mem.Peek(at.addr, at.span.Len), at.addr, stubAt)
	if !ok {
		sp.avoid(linux.Span(at.addr, 1))
		return nil
	}
	pages := pagesAt(stubAt)
	if _, err := t.Inject(agent.Call{Nr: unix.SYS_MMAP, Args: linux.Args{uint64(pages.Start), pages.Len(), unix.PROT_READ | unix.PROT_EXEC,
		unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED_NOREPLACE, ^uint64(0)}}); agent.Refused(err) {
		sp.avoid(at.refused(maps))
		return nil
	} else if err != nil {
		return err
	}
	e.Ops = append(e.Ops, proc.RangeOp(trace.OpStubs, pages, 0), trace.Op{Kind: trace.OpWrite, Addr: stubAt, Data: stub})
	if sp.counters[i].live() {
		if err := sp.remove(t, e, i); err != nil {
			return err
		}
	}
	if diag.Moments {
		diag.Printf("thread %d: counter %d on %x at %v, spinning: %v", t.Tid, i, op.Old, at.addr, at.spin)
	}
	c := &sp.counters[i]
	*c = counter{op, at, sp.open()}
	e.Ops, sp.planted, sp.Counting = append(e.Ops, op), max(sp.planted, i+1), true
	p.Planted++
	sp.BeforePatch(op)
	return errors.Join(sp.Mem.Write(stubAt, stub), sp.Mem.Write(op.Addr, op.Data), sp.Agent.PlaceCounter(i, sp.planted, c.covered(), pages))
}

// slot returns the index of a free slot, or else that of the counter which has been idle longest.
func (sp *space) slot() (best int) {
	for i := range sp.counters {
		if !sp.counters[i].live() {
			return i
		}
		if sp.counters[i].served < sp.counters[best].served {
			best = i
		}
	}
	return best
}

// retire puts the program's code back, unless the program has replaced it, and adds that to ops. The stub stays mapped.
func (sp *space) retire(ops []trace.Op, i int) ([]trace.Op, error) {
	op := sp.counters[i].patch
	sp.counters[i] = counter{}
	sp.Counting = slices.ContainsFunc(sp.counters[:sp.planted], func(c counter) bool { return c.live() })
	if diag.Moments {
		diag.Printf("space %d: counter %d at %v is retired", sp.ID, i, op.Addr)
	}
	sp.asked = sp.asked && sp.Counting
	err := sp.Agent.PlaceCounter(i, sp.planted, linux.Range{}, linux.Range{})
	if err != nil || !bytes.Equal(sp.Mem.Peek(op.Addr, len(op.Data)), op.Data) {
		return ops, err
	}
	return append(ops, trace.Op{Kind: trace.OpPatch, Addr: op.Addr, Data: op.Old, Old: op.Old}), sp.Mem.Write(op.Addr, op.Old)
}

// remove retires a counter and unmaps its stub. t stands at a point, and is in no call.
func (sp *space) remove(t *proc.Task, e *trace.Event, i int) (err error) {
	pages := sp.counters[i].pages()
	e.Ops, err = sp.retire(e.Ops, i)
	if err != nil {
		return err
	}
	e.Ops = append(e.Ops, proc.RangeOp(trace.OpUnmap, pages, 0))
	_, err = t.Inject(agent.Call{Nr: unix.SYS_MUNMAP, Args: linux.Args{uint64(pages.Start), pages.Len()}})
	return err
}

// everywhere is all of a program's memory.
var everywhere = linux.Range{End: linux.UserEnd}

// AtPoint is told that t stands at a point which the trace has. It retires
// the counters if they are barred, and plants one on a spin-wait that has been found.
func (p *Planter) AtPoint(t *proc.Task) error {
	sp := p.spaces[t.Space]
	switch {
	case sp == nil:
		return nil
	case p.barred(t):
		return p.clear(t.Space, everywhere)
	case sp.pause == 0 || proc.WasInterrupted(int64(t.Regs.Rax)):
		return nil
	}
	at, ok := sp.placeOnPause(sp.pause)
	sp.pause = 0
	if !ok || slices.ContainsFunc(sp.Tasks, p.barred) {
		return nil
	}
	var e trace.Event
	err := p.plant(t, &e, at)
	if len(e.Ops) > 0 {
		sp.Domain.NoteSpinning(false)
	}
	p.journal.Change(t.Space, e.Ops...)
	return errors.Join(err, p.Restart(t.Space))
}

// BeforePoke retires the counters of s, which stands still, before t's call writes to its memory regardless of protection.
func (p *Planter) BeforePoke(t *proc.Task, s *proc.Space) error {
	if !s.Counting {
		return nil
	}
	return errors.Join(p.journal.Arrive(t), p.clear(s, everywhere))
}

// clear retires the counters of s whose code or stub is in r, with an event of its own.
func (p *Planter) clear(s *proc.Space, r linux.Range) (err error) {
	var ops []trace.Op
	for s.Counting && err == nil {
		i := p.spaces[s].find(r)
		if i < 0 {
			break
		}
		ops, err = p.spaces[s].retire(ops, i)
	}
	p.journal.Change(s, ops...)
	return err
}

// BeforeCall retires the counters in memory that t's call may move, replace or make writable.
func (p *Planter) BeforeCall(t *proc.Task, c *proc.Call) error {
	if !t.Space.Counting {
		return nil
	}
	var changed []linux.Range
	switch c.Row.Role {
	case linux.RoleMremap:
		changed = append(changed, linux.Span(linux.Addr(c.Args[4]), c.Args[2]))
		fallthrough
	case linux.RoleMmap, linux.RoleMunmap, linux.RoleMprotect, linux.RoleMadvise:
		changed = append(changed, linux.Span(linux.Addr(c.Args[0]), c.Args[1]))
	}
	for _, r := range changed {
		r.End = r.End.PageUp()
		if r.Start == 0 || p.spaces[t.Space].find(r) < 0 {
			continue
		}
		if err := errors.Join(p.journal.Arrive(t), p.clear(t.Space, r)); err != nil {
			return err
		}
	}
	return nil
}

// OnFault hides the counters from a fault. If an instruction has faulted in a stub, it moves t, and the address in info, to the original.
//
// A counter's jump may cover the start of other instructions, with bytes that are invalid opcodes. If t has come
// to one of those, by a branch or by being resumed, OnFault retires the counter and returns an event for that point.
func (p *Planter) OnFault(t *proc.Task, info *tracee.Siginfo) (*trace.Event, error) {
	if !t.Space.Counting {
		return nil, nil
	}
	sp, pc := p.spaces[t.Space], t.Regs.PC()
	i := sp.find(linux.Span(pc, 1))
	if i < 0 {
		return nil, nil
	}
	c := &sp.counters[i]
	if original, inStub := agent.CounterPlace(&c.patch, pc); inStub {
		if info.Addr() == pc {
			info.SetAddr(original)
		}
		t.Regs.Rip = uint64(original)
		return nil, t.StoreRegs()
	}
	if info.Signal() != unix.SIGILL || !slices.Contains(c.span.Interior, int(pc-c.addr)) {
		return nil, nil
	}
	// Replay removes the counter and counts arrivals at this instruction: one for each visit so far, and this one.
	visits, err := sp.Agent.Visits(i)
	if err != nil {
		return nil, err
	}
	t.Regs.Eflags &^= linux.FlagResume
	sp.avoid(linux.Span(c.addr, 1))
	e := p.journal.Begin(trace.KindPause, trace.AfterCalls)
	e.Regs = &t.Regs
	if err := sp.Agent.AppendVisit(agent.Visit{At: pc, Index: i, Count: uint64(visits) + 1}); err != nil {
		return nil, err
	}
	return e, errors.Join(p.Restart(t.Space), t.RepairAction(unix.SIGILL), sp.remove(t, e, i))
}

// AtMoment considers a counter where t has just been stopped at a moment, which had this cost. It adds its effects to e.
func (p *Planter) AtMoment(t *proc.Task, e *trace.Event, cost time.Duration) error {
	if p.kinds == None || t.Space.Arch == linux.I386 || t.Regs.Arch() == linux.I386 {
		return nil
	}
	sp := p.of(t.Space)
	sp.noteMoment(cost)
	if err := p.review(t, e); err != nil || slices.ContainsFunc(sp.Tasks, p.barred) {
		return err
	}
	sp.pause = cmp.Or(sp.Namer.Pause, sp.pause)
	if sp.pause != 0 || p.kinds == SpinsOnly || !sp.wantsCounter() {
		return nil
	}
	if at, ok := sp.placeFrom(t.Regs.PC()); ok {
		at.idle = sp.Namer.Spinning
		return p.plant(t, e, at)
	}
	return nil
}

// NoteSignal learns where a signal has found t, which has to run on to a point before it takes it.
func (p *Planter) NoteSignal(t *proc.Task) {
	if t.Space.Counting && p.kinds == All && !t.InAgent() {
		p.spaces[t.Space].noteSignal(t.Regs.PC())
	}
}

// AtStop retires and plants counters while t stands where it stopped in the agent, and adds that to e.
func (p *Planter) AtStop(t *proc.Task, e *trace.Event) error {
	if !t.Space.Counting {
		return nil
	}
	sp := p.spaces[t.Space]
	givesWay, err := sp.Agent.GivesWay()
	if givesWay {
		sp.Domain.EndSlice()
	}
	if i := sp.find(linux.Span(t.Regs.PC(), 1)); i >= 0 {
		sp.Domain.NoteSpinning(sp.counters[i].idle)
		if t.HasPendingSignal() {
			sp.counters[i].signals++
		}
	}
	if err != nil || givesWay && sp.reviewedLately() {
		return err
	}
	if err := p.review(t, e); err != nil {
		return err
	}
	// A signal that is put off until a distant counter would mislead a profiler.
	if pc := sp.oftenSignalled(); pc != 0 && sp.wantsCounter() {
		if at, ok := sp.placeFrom(pc); ok && !sp.hasCounterNear(pc) {
			return p.plant(t, e, at)
		}
	}
	return nil
}

// StoppedAt reports whether t stands at a counter, and whether that is in a spin-wait.
func (p *Planter) StoppedAt(t *proc.Task) (ok, spinning bool) {
	if !t.Space.Counting {
		return false, false
	}
	sp := p.spaces[t.Space]
	i := sp.find(linux.Span(t.Regs.PC(), 1))
	return i >= 0, i >= 0 && (sp.counters[i].spin || sp.counters[i].idle)
}

func (sp *space) hasCounterNear(pc linux.Addr) bool {
	return sp.find(linux.Range{Start: pc - nearby, End: pc + nearby + patch.JmpLen}) >= 0
}

// review retires the counters that have cost more than they gave.
func (p *Planter) review(t *proc.Task, e *trace.Event) error {
	sp := p.spaces[t.Space]
	if !sp.Counting {
		return nil
	}
	if err := p.Restart(t.Space); err != nil {
		return err
	}
	uses, err := sp.Agent.Review()
	sp.reviewed = tracee.Now()
	for i := 0; i < sp.planted && err == nil; i++ {
		c := &sp.counters[i]
		if c.live() && !sp.settle(&c.account, uses[i]) && !c.spin {
			sp.rest(c.loop, -c.balance)
			err = sp.remove(t, e, i)
		}
	}
	return err
}
