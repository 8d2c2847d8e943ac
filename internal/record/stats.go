package record

import (
	"cmp"
	"slices"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/parallel"
)

// Stats counts what costs time.
type Stats struct {
	Stops, AgentCalls, Switches, Moments, Counters, Signals, Snapshots uint64
	traced                                                             [2][linux.NumCalls]uint64 // the second has the calls that only i386 has
	Parallel                                                           parallel.Stats
}

func (s *Stats) noteTraced(nr uint64) {
	if nr < linux.NumCalls {
		s.traced[0][nr]++
	} else if number := nr - linux.FirstOf386; number < linux.NumCalls {
		s.traced[1][number]++
	}
}

// CallCount is how often one system call stopped for the tracer.
type CallCount struct {
	Name  string
	Count uint64
}

// Busiest returns the n calls that were traced most often.
func (s *Stats) Busiest(n int) (calls []CallCount) {
	for i, first := range []int{0, linux.FirstOf386} {
		for nr, count := range s.traced[i] {
			if count > 0 {
				calls = append(calls, CallCount{linux.CallName(uint64(first + nr)), count})
			}
		}
	}
	slices.SortStableFunc(calls, func(a, b CallCount) int { return cmp.Compare(b.Count, a.Count) })
	return calls[:min(n, len(calls))]
}
