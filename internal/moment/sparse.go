package moment

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// Without PAGEMAP_SCAN, listing a mapping's pages takes a millisecond a gigabyte, and a sanitizer maps terabytes.
// But /proc/pid/smaps says at once whether a mapping has any pages. So a survey has the thread cut a huge mapping
// into several, by advice that means nothing else, looks which have pages, and cuts those further.

const (
	hugeMapping = 1 << 30
	// chunk is where the cutting ends. It is a multiple of a huge page, so that none is split.
	chunk = 8 << 20
	// fanOut is how many parts a round cuts each range into.
	fanOut = 16
)

// usage is a mapping, and what smaps adds.
type usage struct {
	tracee.Mapping
	hasPages, advised bool
}

func readUsage(tid tracee.Tid) (all []usage, err error) {
	text, err := tid.Read("smaps")
	for line := range strings.Lines(string(text)) {
		switch name, rest, _ := strings.Cut(line, " "); {
		case !strings.HasSuffix(name, ":"):
			all = append(all, usage{Mapping: tracee.ParseMapping(line)})
		case (name == "Rss:" || name == "Swap:") && strings.TrimSpace(rest) != "0 kB":
			all[len(all)-1].hasPages = true
		case name == "VmFlags:":
			all[len(all)-1].advised = strings.Contains(rest, " rr") || strings.Contains(rest, " sr")
		}
	}
	return all, err
}

// withPages keeps those of the ranges that overlap a mapping which has pages.
func withPages(ranges []linux.Range, all []usage) []linux.Range {
	all = slices.DeleteFunc(all, func(u usage) bool { return !u.hasPages })
	return slices.DeleteFunc(ranges, func(r linux.Range) bool {
		return !slices.ContainsFunc(all, func(u usage) bool { return u.Overlaps(r) })
	})
}

func advice(r linux.Range, kind uint64) agent.Call {
	return agent.Call{Nr: unix.SYS_MADVISE, Args: linux.Args{uint64(r.Start), r.Len(), kind}}
}

// cutUp divides r at multiples of chunk.
func cutUp(r linux.Range) (parts []linux.Range) {
	step := linux.Addr(r.Len()/fanOut/chunk+1) * chunk
	for r.Start < r.End {
		end := min(r.Start/chunk*chunk+step, r.End)
		parts, r.Start = append(parts, linux.Range{Start: r.Start, End: end}), end
	}
	return parts
}

// occupiedAmong keeps those of the ranges, which are in order, that have pages.
func (n *naming) occupiedAmong(ranges []linux.Range) ([]linux.Range, error) {
	var mark, unmark []agent.Call
	for i, r := range ranges { // the kernel would join neighbours that have the same advice
		mark = append(mark, advice(r, [2]uint64{unix.MADV_RANDOM, unix.MADV_SEQUENTIAL}[i%2]))
		unmark = append(unmark, advice(r, unix.MADV_NORMAL))
	}
	control := agent.Control{Mem: n.Mem}
	_, markErr := control.Inject(n.t, n.regs, mark...)
	all, readErr := readUsage(n.t.Tid)
	_, err := control.Inject(n.t, n.regs, unmark...)
	return withPages(ranges, all), cmp.Or(n.setRegs(), markErr, readErr, err)
}

// survey adds to n.occupied the chunks of huge mappings that have pages, and returns the mappings that it has searched.
func (n *naming) survey() (searched []linux.Range, err error) {
	all, err := readUsage(n.t.Tid)
	for _, u := range all {
		if u.Len() > hugeMapping && u.Prot&unix.PROT_WRITE != 0 && u.Inode.Ino == 0 && !u.advised {
			searched = append(searched, u.Range)
		}
	}
	unknown := withPages(slices.Clone(searched), all)
	for _, r := range n.occupied {
		unknown = linux.Without(unknown, r)
	}
	for len(unknown) > 0 && err == nil {
		var found []linux.Range
		found, err = n.occupiedAmong(unknown)
		unknown = nil
		for _, r := range found {
			if r.Len() <= chunk {
				n.occupied = append(n.occupied, r)
			} else {
				unknown = append(unknown, cutUp(r)...)
			}
		}
	}
	if agent.Refused(err) { // as at the limit on the number of mappings
		return nil, nil
	}
	return searched, err
}

// skipHoles replaces the huge mappings among the untracked ranges by their chunks that have pages.
// Unless fresh is set, the last survey will do if it covers them.
func (n *naming) skipHoles(s *pageScan, fresh bool) (err error) {
	isHuge := func(r linux.Range) bool { return r.Len() > hugeMapping }
	if s.whole == nil {
		if !slices.ContainsFunc(s.untracked, isHuge) || !n.Untracked && tracee.CanScanPages() {
			return nil
		}
		s.whole = s.untracked
	}
	surveyed := func(r linux.Range) bool {
		return slices.ContainsFunc(n.surveyed, func(u linux.Range) bool { return u.Start <= r.Start && r.End <= u.End })
	}
	if fresh || slices.ContainsFunc(s.whole, func(r linux.Range) bool { return isHuge(r) && !surveyed(r) }) {
		n.surveyed, err = n.survey()
	}
	s.untracked = nil
	for _, r := range s.whole {
		if !isHuge(r) || !surveyed(r) {
			s.untracked = append(s.untracked, r)
			n.Incomplete = n.Incomplete || r.Len() > tracee.MostListed && !tracee.CanScanPages()
			continue
		}
		for _, part := range n.occupied {
			if part.Overlaps(r) {
				s.untracked = append(s.untracked, linux.Range{Start: max(part.Start, r.Start), End: min(part.End, r.End)})
			}
		}
	}
	return err
}
