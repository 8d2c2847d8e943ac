package mappings

import (
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
)

// A write to a mapped file has to stop for the tracer, so the agents watch such files. A service may go through
// any number, and nothing says when one's last mapping goes. So a sweep now and then drops those that nothing maps.

const (
	// A sweep costs about as much as sweepStops stops, and one more for every mappingsPerStop that it looks at.
	sweepStops, mappingsPerStop = 32, 16
	// spareFiles is how many files, beyond twice those that the last sweep kept, bring on another.
	spareFiles = 1024
)

// watchList holds the files that the agents watch.
type watchList struct {
	now, always agent.Watched
	wasted      int // stops since the last sweep, for files that nothing maps
	// What the last sweep looked at, and kept.
	mappings, files int
}

// Watch has every agent leave writes to a file to the recorder, for good.
func (k *Tracker) Watch(ino uint64) {
	k.watched.always.Add(ino)
	k.addWatch(ino)
}

func (k *Tracker) addWatch(ino uint64) {
	if k.watched.now.Add(ino) {
		for s := range k.table.Spaces {
			_ = s.Agent.Watch(&k.watched.now, ino) // fails only for a space that is dying
		}
	}
}

// noteUnmappedWrite sweeps once the stops for files that nothing maps have cost as much as that.
func (k *Tracker) noteUnmappedWrite(st *unix.Stat_t) {
	w := &k.watched
	if !w.now.Has(st.Ino) || w.always.Has(st.Ino) { // it stopped for some other reason
		return
	}
	w.wasted++
	if w.wasted >= sweepStops+w.mappings/mappingsPerStop {
		k.sweep()
	}
}

// limitFiles sweeps if many files have come since the last time.
func (k *Tracker) limitFiles() {
	if w := &k.watched; len(k.files) > 2*w.files+spareFiles+w.mappings/mappingsPerStop {
		k.sweep()
	}
}

func (k *Tracker) sweep() {
	// An agent may map these at any time, even while we look.
	needed := k.copies.lately()
	w := watchList{now: k.watched.always, always: k.watched.always}
	for s := range k.spaces {
		maps, err := s.Mem.Via.Mappings()
		if err != nil { // that thread is dying, but its memory may live on
			k.watched.wasted = 0
			return
		}
		for _, m := range maps {
			needed[k.identities.number(m)] = true
		}
		w.mappings += len(maps)
	}
	for inode, f := range k.files {
		if !needed[inode.Ino] {
			for _, s := range f.spaces {
				delete(k.spaces[s].bounds, f)
			}
			delete(k.files, inode)
		}
	}
	for ino := range needed {
		w.now.Add(ino)
	}
	for s := range k.table.Spaces {
		_ = s.Agent.WatchAll(&w.now) // fails only for a space that is dying
	}
	w.files = len(k.files)
	k.watched = w
}
