package compare

import (
	"cmp"
	"context"
	"fmt"
	"path"

	"github.com/reprise-dev/reprise/internal/analysis/sharing"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Two runs cannot be compared access by access, since threads of one kind are interchangeable. But each access
// follows another at its address: a read follows the last write, and a write the last access. The pair of
// instructions means the same in any run, and a pair that only the bad run has is an order that only it has.

var limits = sharing.Limits{PerActor: 200, PerSite: 2000, InAll: 100_000}

// link is an access, and the one that it follows. before is nil if none was seen.
type link struct {
	visit, before *sharing.Visit
}

type pair struct {
	site, before trace.Site
	remote       bool // they are of different actors
}

func (l link) pair() pair {
	if l.before == nil {
		return pair{site: l.visit.Site.Site}
	}
	return pair{l.visit.Site.Site, l.before.Site.Site, l.before.Actor != l.visit.Actor}
}

// links lists the accesses whose predecessors are known. They are not once the survey has left out visits of an instruction that touches that address.
func links(s *sharing.Survey) (list []link) {
	type cell struct {
		space trace.SpaceID
		addr  linux.Addr
	}
	lastWrite, lastAccess, unsure := map[cell]*sharing.Visit{}, map[cell]*sharing.Visit{}, map[cell]bool{}
	for i := range s.Visits {
		v := &s.Visits[i]
		c := cell{v.Actor.Space, v.Memory.Start}
		if v.Site.Call || unsure[c] {
			continue
		}
		if v.Site.Use.Writes {
			list, lastWrite[c] = append(list, link{v, lastAccess[c]}), v
		} else {
			list = append(list, link{v, lastWrite[c]})
		}
		lastAccess[c], unsure[c] = v, v.Last
	}
	return list
}

func order(ctx context.Context, good, bad *run, warn func(string)) (*Difference, error) {
	var surveys [2]*sharing.Survey
	for i, r := range []*run{good, bad} {
		s, err := sharing.Take(ctx, r.Trace, limits)
		defer s.Close() //nolint:staticcheck // Take returns a survey even with an error.
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			warn(fmt.Sprintf("the order of threads in %s is compared only up to an error: %v", r.Dir, err))
		}
		surveys[i] = s
	}
	known, example := map[pair]bool{}, map[trace.Site]link{}
	for _, l := range links(surveys[0]) {
		known[l.pair()] = true
		if old, ok := example[l.visit.Site.Site]; !ok || l.pair().remote && !old.pair().remote {
			example[l.visit.Site.Site] = l
		}
	}
	// Which thread gets a lock first differs in any two runs, so accesses that are not atomic come first.
	var best *link
	for _, l := range links(surveys[1]) {
		other, ran := example[l.visit.Site.Site]
		if known[l.pair()] || !ran || !l.pair().remote && !other.pair().remote {
			continue
		}
		if best == nil || rank(l, bad) > rank(*best, bad) {
			best = &l
		}
	}
	if best == nil {
		return nil, nil
	}
	return &Difference{Order, good.describe(example[best.visit.Site.Site]), bad.describe(*best)}, nil
}

func rank(l link, r *run) (n int) {
	if l.before != nil && (r.met[l.visit.Site.Site] || r.met[l.before.Site.Site]) && l.pair().remote {
		n += 4
	}
	if !l.visit.Site.Use.Locked && (l.before == nil || !l.before.Site.Use.Locked) {
		n += 2
	}
	if l.visit.Site.Own {
		n++
	}
	return n
}

func describeVisit(v *sharing.Visit) string {
	verb, place := "read", v.Site.Place()
	if v.Site.Use.Writes {
		verb = "wrote"
	}
	if !v.Site.Own {
		place = cmp.Or(v.From, v.Site).Place()
	}
	place.File = path.Base(place.File)
	return fmt.Sprintf("thread %d %s %s in %v", v.Tid, verb, v.Name(), place)
}

func (r *run) describe(l link) Side {
	v := l.visit
	if l.before == nil {
		return r.side(v.After, v.Pid, v.Tid, "%s, with no write seen before", describeVisit(v))
	}
	before := describeVisit(l.before)
	if l.before.Tid == v.Tid && l.before.Actor != v.Actor {
		before += ", for another goroutine"
	}
	return r.side(v.After, v.Pid, v.Tid, "%s, after %s", describeVisit(v), before)
}
