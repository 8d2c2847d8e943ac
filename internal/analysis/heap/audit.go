package heap

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/trail"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/symbols/source"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/x86/insn"
)

// Misuse is a kind of mistake with the heap. These names are part of the --json output.
type Misuse string

// The kinds of misuse.
const (
	UseAfterFree  Misuse = "use_after_free"
	Overflow      Misuse = "overflow"
	DoubleFree    Misuse = "double_free"
	InvalidFree   Misuse = "invalid_free"
	Uninitialised Misuse = "uninitialised"
)

// Finding is a misuse that has happened.
type Finding struct {
	Misuse  Misuse
	Summary string
	// Steps has the latest first. One of them is blamed, except for an invalid free.
	Steps []trail.Step
}

// horizon is how much of the recording before its earliest access an audit listens to, at least.
const horizon = 30 * time.Second

// audit checks loads and stores against the heap's history. It must be closed.
type audit struct {
	*finder
	allocator *allocator
	end       *timeline.Mark // where it began, which is after every access
	accesses  []access
	// loading says that the latest of those is a load, and that the trail has reported nothing since.
	loading bool

	*lives
	listener *listener
}

// access is a load or a store by code outside the allocator.
type access struct {
	trail.Access
	mark *timeline.Mark
	tid  trace.Tid
	// base is the register with the pointer that it goes through, if that is known.
	base    insn.Loc
	pointer linux.Addr
	// filled is the store that left the value for a load, if that is known.
	filled *scene.Site
}

// newAudit begins an audit of what led to the present.
func newAudit(s *scene.Scene) (*audit, error) {
	end, err := s.Mark()
	return &audit{finder: newFinder(s), end: end}, err
}

// close frees the audit's checkpoints.
func (a *audit) close() {
	a.end.Release()
	for _, access := range a.accesses {
		access.mark.Release()
	}
}

// callInProgress returns the current thread's call of the allocator, or nil.
func (a *audit) callInProgress() *source.Activation {
	if a.allocator == nil {
		a.allocator = a.find()
	}
	return a.allocator.callIn(a.Stack())
}

// accessed takes note of an access by the current instruction, if it may be to the heap.
func (a *audit) accessed(by trail.Access) (err error) {
	const most = 16
	at := linux.Addr(by.Start)
	if n := len(a.accesses); a.loading && by.Writes && a.accesses[n-1].Overlaps(by.Loc) && !a.Inst().IsSyscall() {
		a.accesses[n-1].filled = by.Site
	}
	a.loading = false
	if len(a.accesses) == most || outsideHeap(a.Scene, at) != "" || a.InGo(a.Regs().PC()) || a.inOwnStack(at) || a.callInProgress() != nil || len(a.allocator.taps) == 0 {
		return nil
	}
	noted, st := access{Access: by, tid: a.Stop.Tid}, a.Inst()
	for _, operand := range st.Accesses() {
		if operand.Overlaps(by.Loc) {
			noted.base = trail.Base(a.Scene, operand.Terms())
		}
	}
	pointer, _ := st.Read(noted.base)
	noted.pointer = linux.Addr(pointer)
	noted.mark, err = a.Mark()
	if err == nil {
		a.accesses, a.loading = append(a.accesses, noted), !by.Writes
	}
	return err
}

func (a *audit) inOwnStack(at linux.Addr) bool {
	const redZone = 128
	calls := a.Stack().Calls
	return calls[0].Regs.SP() <= at+redZone && at < calls[len(calls)-1].Regs.SP() && a.Program().MappingAt(at) == a.Program().MappingAt(calls[0].Regs.SP())
}

// verdictFrom returns the first misuse among the accesses from some index on, or nil. It leaves the scene anywhere.
func (a *audit) verdictFrom(first int) (*Finding, error) {
	var addresses []linux.Addr
	for _, access := range a.accesses[first:] {
		addresses = append(addresses, linux.Addr(access.Start), access.pointer)
	}
	if err := a.learn(addresses...); err != nil {
		return nil, err
	}
	for _, access := range a.accesses[first:] {
		if finding, err := a.judge(access); finding != nil || err != nil {
			return finding, err
		}
	}
	return nil, nil
}

// learn makes sure that the history covers some addresses.
func (a *audit) learn(addresses ...linux.Addr) error {
	var all []linux.Addr
	if a.lives != nil {
		all = slices.Clone(a.addresses)
	}
	known := len(all)
	for _, addr := range addresses {
		if addr != 0 && !slices.Contains(all, addr) {
			all = append(all, addr)
		}
	}
	if len(all) == known {
		return nil
	}
	if _, err := a.Goto(a.end); err != nil {
		return err
	}
	a.lives = newLives(all...)
	start := a.start()
	a.listener = newListener(a.finder, a.lives)
	return a.listener.listen(start, timeline.Position{Event: a.end.Event, End: true})
}

// start is the event after which to listen. It stays the same, so that times do.
func (a *audit) start() trace.Seq {
	if a.listener != nil && a.listener.cues != nil {
		return a.listener.cues[0].After
	}
	earliest := a.end.Event
	for _, access := range a.accesses {
		earliest = min(earliest, access.mark.Event)
	}
	timeOf := func(seq trace.Seq) time.Duration {
		cursor := a.Trace.EventsFrom(a.Space().ID, seq)
		e, err := cursor.Next()
		if err != nil {
			return 0 // Replay reports damage.
		}
		return time.Duration(e.Time)
	}
	for _, seq := range slices.Backward(a.Trace.Snapshots()) {
		if seq > max(a.Space().First, a.From) && timeOf(seq)+horizon < timeOf(earliest) {
			start, _ := replay.StartFor(a.Trace, a.Space().ID, seq) // Without one, listening begins with the program.
			if start.After() > a.First {
				a.Note(`Blocks that were allocated before event %d were not checked; "reprise heap" searches the whole run.`, start.After())
			}
			return start.After()
		}
	}
	return max(a.From, 1) - 1
}

// now tells the time of the present, and moves. It reports false if that is before the history begins.
func (a *audit) now() (uint64, bool, error) {
	at, err := a.Position()
	if err != nil {
		return 0, false, err
	}
	return a.listener.timeAt(at)
}

func (a *audit) goTo(by access) error {
	_, err := a.Goto(by.mark)
	a.Stop.Tid = by.tid
	return err
}

// judge decides whether an access was within a live block, and went through a pointer that was made for that block.
func (a *audit) judge(by access) (*Finding, error) {
	first, last := linux.Addr(by.Start), linux.Addr(by.Start+by.Size-1)
	near := slices.DeleteFunc(slices.Clone(a.all), func(l *life) bool { return l.Start > last+header || l.End+nearby <= first })
	holders := slices.DeleteFunc(slices.Clone(near), func(l *life) bool { return !l.holds(first) })
	if len(near) == 0 || len(holders) == 1 && holders[0].holds(last) && holders[0].freed.function == nil {
		return nil, nil
	}
	use, err := a.useOf(by)
	if err != nil {
		return nil, err
	}
	now, ok, err := a.listener.timeAt(use.Site.Position)
	if !ok {
		return nil, err
	}
	if holder := a.at(first, now); holder != nil && holder.liveAt(now) && holder.holds(last) &&
		a.last(now, func(l *life) bool { return l.holds(first) && l.freedBy(now) && a.resized(l, now) != holder }) == nil {
		return nil, nil
	}
	owner, err := a.ownerOf(by, now)
	if err != nil {
		return nil, err
	}
	holder := a.at(first, now)
	switch owner = cmp.Or(owner, holder, a.below(first, now)); {
	case owner == nil:
		return nil, nil
	case owner.freedBy(now) && owner.holds(first):
		return a.useAfterFree(use, by.Writes, owner, holder)
	case owner.freedBy(now), owner.holds(first) && owner.holds(last), a.allocator.generous && first < owner.End+nearby && !by.Writes:
		return nil, nil
	}
	return a.overflow(use, by, owner)
}

// ownerOf finds the block for which the pointer of an access was made, by following it back. It is nil if that is not known.
func (a *audit) ownerOf(by access, now uint64) (*life, error) {
	if by.base.Bank == insn.Nowhere {
		return nil, nil
	}
	if err := a.goTo(by); err != nil {
		return nil, err
	}
	made := false
	value, err := trail.ToSource(a.Scene, by.base, func() bool {
		made = a.callInProgress() != nil
		return made
	})
	if err != nil {
		return nil, err
	}
	then, ok, err := a.now()
	if !ok {
		return nil, err
	}
	pointer := linux.Addr(value)
	if made && a.at(pointer, then) == nil { // The access may be far from its pointer's block.
		if err := a.learn(pointer); err != nil {
			return nil, err
		}
	}
	owner := a.at(pointer, then)
	// A pointer whose source was not reached may have strayed into the block from another.
	if owner == nil || !made && (!owner.liveAt(then) || !owner.holds(linux.Addr(by.Start))) {
		return nil, nil
	}
	return a.resized(owner, now), nil
}

func (a *audit) useAfterFree(use trail.Step, writes bool, block, holder *life) (*Finding, error) {
	calls := []call{block.allocated, block.freed}
	if holder != block {
		calls = append(calls, holder.allocated)
	}
	sites, err := a.listener.sites(calls...)
	if err != nil {
		return nil, err
	}
	what := verb(writes) + " " + use.Site.Backtrace.Label(use.Address, use.Variable)
	use.Summary = fmt.Sprintf("Thread %d %s, after its block was freed.", use.Site.Tid, what)
	f := &Finding{Misuse: UseAfterFree, Steps: []trail.Step{use},
		Summary: fmt.Sprintf("That is a use after free: %s %s, in a block that had been freed", use.Site.Backtrace.Chain(), what)}
	if holder != block {
		f.Summary += " and then reused"
		reuse := allocation(holder, sites)
		reuse.Summary = strings.TrimSuffix(reuse.Summary, ".") + ", and so got the same memory."
		f.Steps = append(f.Steps, reuse)
	}
	f.Summary += "."
	f.Steps = append(f.Steps, release(block, sites), allocation(block, sites))
	return f, nil
}

func (a *audit) overflow(use trail.Step, by access, block *life) (*Finding, error) {
	sites, err := a.listener.sites(block.allocated)
	if err != nil {
		return nil, err
	}
	at := linux.Addr(by.Start)
	if block.holds(at) {
		at = block.End
	}
	use.Summary, use.Blamed = fmt.Sprintf("Thread %d %s %v, %s.", use.Site.Tid, verb(by.Writes), at, relation(at, block)), true
	use.Address, use.Variable = at.String(), ""
	if by.Writes {
		use.Kind = trail.Stored
	}
	return &Finding{Overflow, fmt.Sprintf("That is a heap overflow, of a block that was allocated in %s.", sites[block.allocated.entered].Backtrace.Chain()),
		[]trail.Step{use, allocation(block, sites)}}, nil
}

// uninitialised decides whether a load got a value that had been there since before its block was allocated.
func (a *audit) uninitialised(load access) (*Finding, error) {
	if load.filled == nil {
		return nil, nil
	}
	at := linux.Addr(load.Start)
	then, _, err := a.listener.timeAt(load.filled.Position)
	// The allocator's own stores come after the visit of its entry.
	later := func(l *life) bool { return l.holds(at) && l.leavesUnset() && then <= l.allocated.entered+1 }
	if err != nil || !slices.ContainsFunc(a.all, later) {
		return nil, err
	}
	use, err := a.useOf(load)
	if err != nil {
		return nil, err
	}
	now, ok, err := a.listener.timeAt(use.Site.Position)
	block := a.at(at, now)
	if !ok || block == nil || !block.liveAt(now) || !later(block) {
		return nil, err
	}
	sites, err := a.listener.sites(block.allocated)
	if err != nil {
		return nil, err
	}
	what, made := use.Site.Backtrace.Label(use.Address, use.Variable), allocation(block, sites)
	use.Summary, made.Blamed = fmt.Sprintf("Thread %d read %s, which nothing had set.", use.Site.Tid, what), true
	return &Finding{Uninitialised, fmt.Sprintf("That is uninitialised memory: %s read %s, which nothing had set since its block was allocated.", use.Site.Backtrace.Chain(), what),
		[]trail.Step{use, made}}, nil
}

// useOf goes to an access, and begins a step for it.
func (a *audit) useOf(by access) (trail.Step, error) {
	if err := a.goTo(by); err != nil {
		return trail.Step{}, err
	}
	site, err := a.Site()
	if err != nil {
		return trail.Step{}, err
	}
	return trail.Step{Kind: trail.Used, Site: site, Address: linux.Addr(by.Start).String(), Variable: a.Variable(by.Loc, source.RegistersOf(&a.Inst().Regs))}, nil
}

func verb(writes bool) string { return map[bool]string{false: "read", true: "wrote to"}[writes] }

func allocation(l *life, sites map[uint64]*scene.Site) trail.Step {
	site := sites[l.allocated.entered]
	return trail.Step{Kind: trail.Allocated, Site: site, Address: l.Start.String(),
		Summary: fmt.Sprintf("Thread %d allocated %s at %v, by %s.", site.Tid, scene.Count(l.Len(), "byte"), l.Start, l.allocated.name)}
}

func release(l *life, sites map[uint64]*scene.Site) trail.Step {
	site := sites[l.freed.entered]
	return trail.Step{Kind: trail.Freed, Site: site, Address: l.Start.String(), Blamed: true,
		Summary: fmt.Sprintf("Thread %d freed the block of %s at %v, by %s.", site.Tid, scene.Count(l.Len(), "byte"), l.Start, l.freed.name)}
}

// Follow follows a trail, with an audit of the loads and stores on the way. A finding takes the blame from the trail.
func Follow(s *scene.Scene, o trail.Options, follow func(trail.Options) (trail.Trail, error)) (trail.Trail, *Finding, error) {
	a, err := newAudit(s)
	if err != nil {
		return trail.Trail{}, nil, err
	}
	defer a.close()
	return a.follow(o, follow)
}

func (a *audit) follow(o trail.Options, follow func(trail.Options) (trail.Trail, error)) (trail.Trail, *Finding, error) {
	first := len(a.accesses)
	o.Accessed = a.accessed
	t, err := follow(o)
	if err != nil {
		return t, nil, err
	}
	finding, err := a.verdictFrom(first)
	// Only a bad pointer is judged so, since a sound program may load unset bits beside those that it uses.
	for _, load := range a.accesses[first:] {
		if finding == nil && err == nil && !o.Any {
			finding, err = a.uninitialised(load)
		}
	}
	if finding != nil {
		t.PredatesUnmap = false
		for step := range trail.All(t.Steps) {
			step.Blamed = false
		}
	}
	return t, finding, err
}
