package counters

import (
	"slices"
	"time"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// A visit costs two jumps and a few loads and stores.
	visitCost = 2 * time.Nanosecond
	// A stop for a signal is worth the moment that it spares, and something in any case for being on time.
	leastSignalWorth = 500 * time.Microsecond
	// A switch could wait for a long grace period instead, so it is worth only a part of a moment.
	leastSwitchWorth, switchShare = 60 * time.Microsecond, 64
	// mostBalance, or a few moments if that is more, is what a counter may live on once it serves no more.
	mostBalance = 10 * time.Millisecond

	// A space gets counters after this many moments, or after one that is dear.
	firstMoments = 3
	dearMoment   = 2 * time.Millisecond
	// After a counter has lost time, none is planted for restFactor times as long, up to avoidFor.
	restFactor = 50
	// avoidFor is how long a place that has failed is passed over. Programs have phases.
	avoidFor = 10 * time.Second
	// reviewInterval spares the spin-waits, which stop very often, a review each time.
	reviewInterval = 3 * time.Millisecond

	// Two instructions that are this near count as one place.
	nearby = 128
	// maxRemembered bounds the lists of places.
	maxRemembered = 64
)

// ledger decides whether a space's counters are worth what they cost.
type ledger struct {
	moments    int
	momentCost time.Duration // on average
	restsUntil time.Duration
	reviewed   time.Duration
	avoided    []avoided
	signalled  []linux.Addr // where signals have lately found a thread
	often      linux.Addr   // the last of those, if another was nearby
}

type avoided struct {
	linux.Range
	until time.Duration
}

// account is what one counter has spared, less what it has cost.
type account struct {
	balance time.Duration
	signals uint64        // that it has served since the last review
	served  time.Duration // when a thread last stopped at it
}

func (l *ledger) noteMoment(cost time.Duration) {
	if l.moments > 0 {
		cost = (l.momentCost + cost) / 2
	}
	l.moments, l.momentCost = l.moments+1, cost
}

func (l *ledger) wantsCounter() bool {
	return (l.moments >= firstMoments || l.momentCost >= dearMoment) && tracee.Now() >= l.restsUntil
}

func (l *ledger) reviewedLately() bool { return tracee.Now() < l.reviewed+reviewInterval }

// open returns the account of a new counter, which has some credit.
func (l *ledger) open() account {
	return account{balance: l.momentCost + time.Millisecond, served: tracee.Now()}
}

// settle enters a counter's use in its account, and reports whether it still pays.
func (l *ledger) settle(a *account, use agent.CounterUse) bool {
	if use.Stops > 0 {
		a.served = tracee.Now()
	}
	worth := time.Duration(a.signals)*max(l.momentCost, leastSignalWorth) + time.Duration(use.Stops)*max(l.momentCost/switchShare, leastSwitchWorth)
	a.balance, a.signals = min(a.balance+worth-time.Duration(use.Visits)*visitCost, max(mostBalance, 4*l.momentCost)), 0
	return a.balance >= 0
}

// rest learns from a counter that has lost time in a loop.
func (l *ledger) rest(loop linux.Range, lost time.Duration) {
	l.avoid(loop)
	l.restsUntil = tracee.Now() + min(restFactor*(lost+time.Millisecond), avoidFor)
}

func (l *ledger) avoid(r linux.Range) {
	l.avoided = append(latest(l.avoided), avoided{r, tracee.Now() + avoidFor})
}

func (l *ledger) avoids(a linux.Addr) bool {
	return slices.ContainsFunc(l.avoided, func(r avoided) bool { return r.Contains(a) && tracee.Now() < r.until })
}

func (l *ledger) noteSignal(pc linux.Addr) {
	if slices.ContainsFunc(l.signalled, func(a linux.Addr) bool { return max(a, pc)-min(a, pc) < nearby }) {
		l.often = pc
	}
	l.signalled = append(latest(l.signalled), pc)
}

// oftenSignalled returns an instruction near which several signals have fallen, the last since it was last called, or 0.
func (l *ledger) oftenSignalled() (pc linux.Addr) {
	pc, l.often = l.often, 0
	return pc
}

func latest[T any](list []T) []T { return list[max(len(list)-maxRemembered, 0):] }
