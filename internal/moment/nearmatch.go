package moment

import (
	"maps"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// maxIgnored is how many pages a visit may differ by and still be taken for the moment.
const maxIgnored = 4

// IgnoredPages holds pages that need not match. Some instructions store bytes that
// depend on when the kernel last switched threads, as fnstenv does on AMD
// processors. No program depends on them, but they linger on its stack.
type IgnoredPages map[linux.Addr]bool

// Pages lists the ignored pages by address.
func (n IgnoredPages) Pages() []linux.Addr { return slices.Sorted(maps.Keys(n)) }

func (n IgnoredPages) without(pages []trace.Page) []trace.Page {
	if len(n) == 0 {
		return pages
	}
	return slices.DeleteFunc(slices.Clone(pages), func(p trace.Page) bool { return n[p.Addr] })
}

// Ranking serves a moment that no visit matched. It finds the visit that differs in the fewest pages.
type Ranking struct {
	best  []linux.Addr
	state uint64 // of the best visit, which may be looked at twice
	tied  bool
}

func (r *Ranking) add(mem *tracee.Memory, pages []trace.Page) {
	var differing []linux.Addr
	var state uint64
	for i := FirstDifferent(mem, pages); i >= 0; i = FirstDifferent(mem, pages) {
		differing = append(differing, pages[i].Addr)
		if len(differing) > maxIgnored {
			return
		}
		state += Hash(mem.Peek(pages[i].Addr, linux.PageSize))
		pages = pages[i+1:]
	}
	if r.best == nil || len(differing) < len(r.best) {
		*r = Ranking{best: differing, state: state}
	} else if len(differing) == len(r.best) && state != r.state {
		r.tied = true
	}
}

// Decided reports whether one visit is nearer than any other.
func (r *Ranking) Decided() bool { return r.best != nil && !r.tied }

// Accept adds to n the pages by which the nearest visit differed, and reports whether one was nearest.
func (r *Ranking) Accept(n IgnoredPages) bool {
	if !r.Decided() {
		return false
	}
	for _, page := range r.best {
		n[page] = true
	}
	return true
}
