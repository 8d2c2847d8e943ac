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
	Traced                                                             [linux.NumCalls]uint64
	Parallel                                                           parallel.Stats
}

// CallCount is how often one system call stopped for the tracer.
type CallCount struct {
	Name  string
	Count uint64
}

// Busiest returns the n calls that were traced most often.
func (s *Stats) Busiest(n int) (calls []CallCount) {
	for nr, count := range s.Traced {
		if count > 0 {
			calls = append(calls, CallCount{linux.CallName(uint64(nr)), count})
		}
	}
	slices.SortStableFunc(calls, func(a, b CallCount) int { return cmp.Compare(b.Count, a.Count) })
	return calls[:min(n, len(calls))]
}
