package heap

import (
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
)

// A block is of interest for an address that is up to nearby bytes beyond its end, or header bytes before its start.
const nearby, header = 64, 16

// lives is a ledger of the blocks at or beside some addresses.
type lives struct {
	addresses []linux.Addr
	all       []*life // in the order of their allocation
	latest    map[linux.Addr]*life
}

func newLives(addresses ...linux.Addr) *lives {
	return &lives{addresses: addresses, latest: map[linux.Addr]*life{}}
}

func (ls *lives) allocated(block linux.Range, by call) {
	earlier := ls.latest[block.Start]
	switch {
	case earlier != nil && earlier.freed.function == nil && earlier.allocated.entered > by.entered:
		earlier.allocated = by // The allocator got the block by a call of itself.
	case slices.ContainsFunc(ls.addresses, func(a linux.Addr) bool { return block.Start <= a+header && a < block.End+nearby }):
		l := &life{Range: block, allocated: by}
		ls.all, ls.latest[block.Start] = append(ls.all, l), l
	case earlier != nil:
		delete(ls.latest, block.Start)
	}
}

func (ls *lives) freed(start linux.Addr, by call) {
	l := ls.latest[start]
	// While realloc was at work, another thread may have been given the memory.
	for i := len(ls.all) - 1; l != nil && (l.Start != start || l.allocated.entered > by.entered); i-- {
		if l = nil; i >= 0 {
			l = ls.all[i]
		}
	}
	switch {
	case l == nil:
	case l.freed.function == nil:
		l.freed = by
	case l.again.function == nil:
		l.again = by
	}
}

// last returns the latest block to have been allocated by some time for which match holds, or nil.
func (ls *lives) last(now uint64, match func(*life) bool) *life {
	for _, l := range slices.Backward(ls.all) {
		if l.allocated.entered < now && match(l) {
			return l
		}
	}
	return nil
}

// at returns the latest block to have held an address by some time, or nil.
func (ls *lives) at(a linux.Addr, now uint64) *life {
	return ls.last(now, func(l *life) bool { return l.holds(a) })
}

// below returns the live block that ends nearest below an address, or nil.
func (ls *lives) below(a linux.Addr, now uint64) (nearest *life) {
	for _, l := range ls.all {
		if l.liveAt(now) && l.End <= a && a < l.End+nearby && (nearest == nil || l.End > nearest.End) {
			nearest = l
		}
	}
	return nearest
}

// resized follows a block through the calls of realloc, up to some time, that left it where it was.
func (ls *lives) resized(l *life, now uint64) *life {
	for _, next := range ls.all[slices.Index(ls.all, l):] {
		if l.freedBy(now) && next.Start == l.Start && next.allocated.entered == l.freed.entered {
			l = next
		}
	}
	return l
}
