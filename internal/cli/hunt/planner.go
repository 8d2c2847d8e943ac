package hunt

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/sharing"
	"github.com/reprise-dev/reprise/internal/record/sched"
	"github.com/reprise-dev/reprise/internal/record/search"
	"github.com/reprise-dev/reprise/internal/trace"
)

const (
	// One run in blindShare is left to blind chaos, which also reaches processes, timeouts and generated code.
	blindShare = 5
	// One aimed run in swapShare follows up a meeting, while there is one to follow up. Every other does, once no target is fresh.
	swapShare = 6
	// longestTour bounds the instructions that one run tries in turn.
	longestTour = 24
	// mostSkipped bounds the arrivals that an aim lets pass, each of which costs a stop.
	mostSkipped = 200
	// Go's monitor preempts a goroutine that has run for 10 ms, and may itself sleep for as long.
	goPreemption = 25 * time.Millisecond
)

// schedule is all that a run is told to do, besides its seed.
type schedule struct {
	search.Plan
	cores int // 0 leaves that to the seed
}

// target is what the runs so far have shown of one instruction. The one with no site stands for threads that have just been woken.
type target struct {
	site            trace.Site
	promise         float64
	early, visits   int
	actors          int
	hot             bool
	plain, shared   bool
	related, rivals []*target
	index           int // orders targets as a run comes to them

	tries, swaps int
	held, met    bool
}

// planner learns from the runs of one command, and chooses the next schedule.
type planner struct {
	mu      sync.Mutex
	targets []*target
	bySite  map[trace.Site]*target
	isGo    bool
	plans   int
	runs    int           // that have ended
	typical time.Duration // the shortest run so far

	surveying, sawPassing bool
	running, analysing    time.Duration // spent on runs and on surveys
}

// promise says how likely it is that holding a thread at a site shows a bug.
func promise(s *sharing.Site) float64 {
	switch {
	case s.Visits == s.Early:
		return 0.02
	case s.Own && s.Conflicts && s.Use.Writes && !s.Use.Locked:
		return 12
	case s.Own && s.Conflicts:
		return 8
	case s.Own && (s.Synchronises || s.Use.Locked || s.Follows):
		return 5
	case s.Conflicts:
		return 2
	case s.Hot && s.Actors() > 1 && s.Use.Writes: // the samples may have missed a conflict
		return 1
	case s.Own:
		return 0.3
	}
	return 0.03
}

func (p *planner) target(site trace.Site) *target {
	if p.bySite[site] == nil {
		if p.bySite == nil {
			p.bySite = map[trace.Site]*target{}
		}
		p.bySite[site] = &target{site: site, index: len(p.targets), visits: 1, actors: 1}
		p.targets = append(p.targets, p.bySite[site])
	}
	return p.bySite[site]
}

// wantsSurvey reports whether the caller is to survey a run, and then call learnSurvey.
// Other schedules take other paths, so that is repeated for as long as it takes a small share of the time.
func (p *planner) wantsSurvey(run *Run) bool {
	const share = 8
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running, p.typical = p.running+run.Took, min(cmp.Or(p.typical, run.Took), run.Took)
	passed := run.Failure == ""
	if p.surveying || p.analysing*share > p.running && (p.sawPassing || !passed) {
		return false
	}
	p.surveying, p.sawPassing = true, p.sawPassing || passed
	return true
}

func (p *planner) learnSurvey(s *sharing.Survey, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.surveying, p.analysing, p.isGo = false, p.analysing+took, p.isGo || s.Go
	for _, site := range s.Sites {
		t := p.target(site.Site)
		t.promise, t.visits, t.actors, t.early = max(t.promise, promise(site)), max(t.visits, site.Visits), max(t.actors, site.Actors()), site.Early
		t.hot, t.shared, t.plain = t.hot || site.Hot, t.shared || site.Conflicts, !site.Call && !site.Use.Locked
	}
	for _, site := range s.Sites {
		t := p.target(site.Site)
		t.related, t.rivals = p.appendNew(t.related, site.Related), p.appendNew(t.rivals, site.Rivals)
	}
}

func (p *planner) appendNew(list []*target, sites []*sharing.Site) []*target {
	for _, site := range sites {
		if t := p.target(site.Site); !slices.Contains(list, t) {
			list = append(list, t)
		}
	}
	return list
}

// learnRun notes where threads were held, and which accesses met.
func (p *planner) learnRun(notes []trace.Chaos, wakes, threads int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runs++
	if threads > 1 {
		t := p.target(trace.Site{})
		t.visits, t.actors, t.promise = max(wakes, 1), threads, 12
		if p.isGo { // most are the runtime's own
			t.promise = 2
		}
	}
	for _, note := range notes {
		if t := p.bySite[note.Site]; t != nil && note.Force == trace.Held {
			t.held = true
		}
		if note.Met != nil && p.bySite[note.Met.Site] != nil {
			p.bySite[note.Met.Site].met = true
		}
	}
}

// weight falls with each try, and more slowly where there are many visits to choose from.
func (t *target) weight() float64 {
	w := t.promise
	if t.met && t.plain { // no lock keeps the others away from it
		w = 2 * max(w, 8)
	}
	choices := 1 + min(math.Log2(float64(t.visits)), 3)
	if t.site.File == "" { // each wake-up is like a site of its own
		choices = float64(min(t.visits, 12))
	}
	worn := 1 + float64(t.tries)/choices
	return w / (worn * worn)
}

// fresh reports whether a promising target has yet to have its first tries: with every thread that comes, and then with only the first.
func (t *target) fresh() bool {
	return t.site.File != "" && t.promise >= 2 && t.tries < min(t.actors, 2)
}

// dice draws the choices of one run.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 1))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// between draws on a logarithmic scale.
func between[T ~int | ~int64](d dice, low, high T) T {
	return T(float64(low) * math.Pow(float64(high)/float64(low), d.Float64()))
}

// draw chooses up to n different targets by their weights, in the order in which a run comes to them.
func draw(d dice, from []*target, n int) []*target {
	keys := make(map[*target]float64, len(from))
	for _, t := range from {
		keys[t] = d.ExpFloat64() / t.weight()
	}
	chosen := slices.SortedFunc(slices.Values(from), func(a, b *target) int { return cmp.Compare(keys[a], keys[b]) })
	chosen = chosen[:min(n, len(chosen))]
	slices.SortFunc(chosen, func(a, b *target) int { return a.index - b.index })
	return chosen
}

// near lists the targets within two steps of t, which are the likeliest to be part of the same bug.
func (t *target) near() (list []*target) {
	for _, next := range t.related {
		for _, other := range append(slices.Clip(next.related), next) {
			if other != t && !slices.Contains(list, other) {
				list = append(list, other)
			}
		}
	}
	return list
}

// next plans a run.
func (p *planner) next(seed uint64) schedule {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := newDice(seed)
	p.plans++
	if p.plans == 1 { // the quickest way to something that can be surveyed
		return schedule{Plan: search.Plan{Order: sched.InTurn}}
	} else if len(p.targets) == 0 || d.oneIn(blindShare) || len(p.targets) == 1 && d.oneIn(2) {
		return schedule{}
	}
	s := schedule{Plan: search.Plan{Order: pick(d, sched.InTurn, sched.InTurn, sched.InTurn, sched.Shuffled, sched.NewestFirst, sched.Ranked)}}
	if p.isGo {
		s.cores = pick(d, 1, 2, 3, 4, 4, 4, 8, 8)
	}
	if t := p.nextToSwap(d); t != nil && (d.oneIn(swapShare) || !slices.ContainsFunc(p.targets, (*target).fresh) && d.oneIn(2)) {
		s.Order, s.Aims = sched.InTurn, []search.Aim{p.swapAt(d, t)}
		if p.isGo {
			s.cores = max(s.cores, 2)
		}
		return s
	}
	count, from := pick(d, 1, 1, 2, 2, 3, 3), p.targets
	switch fresh := slices.DeleteFunc(slices.Clone(from), func(t *target) bool { return !t.fresh() }); {
	case len(fresh) > longestTour && d.oneIn(2):
		count, from, s.Serial = between(d, 4, longestTour), fresh, true
	case len(fresh) > 0 && (len(fresh) <= longestTour && !d.oneIn(4) || d.oneIn(3)): // most bugs need one switch, which anything else may spoil
		count, from, s.Order = 1, fresh, sched.InTurn
	}
	targets := draw(d, from, count)
	if first := draw(d, from, 1); !s.Serial && count > 1 && len(first[0].related) > 0 && !d.oneIn(4) {
		targets = append(first, draw(d, first[0].near(), count-1)...)
	}
	p.aimAt(d, &s, targets)
	return s
}

// swapsInTurn lists the ways to change places with a held thread, nearest first. Each is a SwapAfter and a Lead.
var swapsInTurn = [][2]int{{1, 1}, {1, 2}, {2, 1}, {1, 3}, {3, 1}, {2, 2}, {1, 5}, {2, 4}}

// nextToSwap chooses among the targets at which threads have met, and which have swaps left to try. It may return nil.
func (p *planner) nextToSwap(d dice) (chosen *target) {
	least := math.Inf(1)
	for _, t := range p.targets {
		if !t.met || t.swaps == len(swapsInTurn) {
			continue
		}
		if key := (float64(t.swaps) + d.Float64()) / t.promise; key < least {
			chosen, least = t, key
		}
	}
	return chosen
}

// swapAt has two threads stand in the same window, for the bugs that need a second switch soon after the first.
func (p *planner) swapAt(d dice, t *target) search.Aim {
	a, swap := p.aim(d, t), swapsInTurn[t.swaps]
	t.swaps++
	a.Rounds, a.Skip, a.After, a.Crowd, a.SwapAfter, a.Lead = 1, t.early, 0, false, swap[0], swap[1]
	a.Work, a.Patience = max(a.Work, 5*time.Millisecond), max(a.Patience, 12*time.Millisecond)
	return a
}

func (p *planner) aimAt(d dice, s *schedule, targets []*target) {
	for _, t := range targets {
		a := p.aim(d, t)
		switch {
		case s.Serial:
			a.Rounds, a.Crowd, a.After = 1, false, 0
			a.Work, a.Patience = min(a.Work, time.Millisecond), min(a.Patience, 2*time.Millisecond)
		case s.cores == 1: // the others can only run once the held goroutine has been preempted
			a.Rounds, a.Patience = 1, max(a.Patience, goPreemption)
		}
		if s.Serial || len(targets) == 1 || d.oneIn(3) {
			t.tries++
		}
		s.Aims = append(s.Aims, a)
	}
}

// aim draws a way to hold threads at a target.
func (p *planner) aim(d dice, t *target) search.Aim {
	a := search.Aim{Site: t.site, Rounds: 1, Skip: t.early, Crowd: t.actors > 1 && d.oneIn(2), SwapAfter: pick(d, 0, 0, 0, 0, 0, 0, 1, 1, 2, 3)}
	a.Lead = pick(d, 0, 0, 1, 1, 2, 3, 4, 6)
	a.Work = between(d, 500*time.Microsecond, max(10*time.Millisecond, p.typical))
	a.Patience = between(d, time.Millisecond, 30*time.Millisecond)
	if d.oneIn(8) { // for timers
		a.Patience = between(d, 30*time.Millisecond, max(300*time.Millisecond, 2*p.typical))
		a.Work = a.Patience
	}
	switch later := t.visits - t.early; {
	case t.site.File == "":
		a.Skip, a.Crowd = t.tries%t.visits, d.oneIn(6)
		if t.visits > 12 {
			a.Skip = d.IntN(t.visits)
		}
		return a
	case t.fresh():
		a.Crowd, a.SwapAfter = t.tries == 0 && t.actors > 1, 0
		a.Work, a.Patience = max(a.Work, 5*time.Millisecond), max(a.Patience, 12*time.Millisecond)
		return a
	case later <= 1 || d.oneIn(4):
	case t.hot && d.oneIn(2):
		a.Skip += between(d, 1, mostSkipped)
		a.After = time.Duration(d.Float64() * float64(p.typical) * float64(d.IntN(2)))
	default:
		a.Skip += d.IntN(later)
	}
	if t.visits > t.actors && a.Patience < 30*time.Millisecond && d.oneIn(2) {
		a.Rounds, a.Skip = between(d, 2, 12), min(a.Skip, 7)
		a.Work, a.Patience = max(a.Work/time.Duration(a.Rounds), 300*time.Microsecond), max(a.Patience/time.Duration(a.Rounds), time.Millisecond)
	}
	return a
}

// Tried sums up a hunt's search.
type Tried struct {
	// Sites counts the instructions that were seen to touch shared data or to synchronise, and Held those at which a thread was held.
	Sites int `json:"sites"`
	Held  int `json:"held"`
	// Met counts those at which another thread's access met the held one.
	Met int `json:"met"`
	// Unrun counts the test programs that got no run, since there were fewer runs than programs.
	Unrun int `json:"programs_not_run,omitempty"`
}

func (p *planner) addTo(sum *Tried) {
	for _, t := range p.targets {
		if t.promise < 2 || t.site.File == "" {
			continue
		}
		sum.Sites++
		if t.held {
			sum.Held++
		}
		if t.met {
			sum.Met++
		}
	}
}
