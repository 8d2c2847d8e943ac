package parallel

import (
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// A thread that goes through memory in order is given ever more pages at a time. But each fault is a place where
// it can be stopped for next to nothing, so where stopping it is dear, it is kept faulting about once in streamPace.
const (
	streamPace = time.Millisecond
	mostGrant  = 8 << 20
	// stride is how far from a grant the next fault may lie, and still count as going on from it.
	stride = 4 * linux.PageSize
)

// streams holds a thread's recent grants, the latest first.
type streams [6]struct {
	linux.Range
	at time.Duration
}

// next chooses the pages that go with one that is needed: least of them, unless that continues a stream.
// With unpaced set, a stream's grants always grow.
func (s *streams) next(page, least linux.Addr, unpaced bool) linux.Range {
	r, replaced, now := linux.Span(page/least*least, uint64(least)), len(s)-1, tracee.Now()
	for i, last := range s {
		size := linux.Addr(last.Len())
		if since := now - last.at; unpaced || since < streamPace {
			size = min(2*size, mostGrant)
		} else if since > 3*streamPace {
			size = (size / 2).PageUp()
		}
		if page >= last.End && page < last.End+stride && size > 0 {
			r, replaced = linux.Span(page, uint64(size)), i
			break
		}
		if page < last.Start && page+stride >= last.Start && page > size {
			r, replaced = linux.Span(page+linux.PageSize-size, uint64(size)), i
			break
		}
	}
	copy(s[1:], s[:replaced])
	s[0].Range, s[0].at = r, now
	return r
}
