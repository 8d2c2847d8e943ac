package hunt

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// TestRates prints the table in docs/ci.md. Everything runs one at a time, so that a plain rerun has all cores.
func TestRates(t *testing.T) {
	const hunts = 3
	if *campaign == 0 {
		t.Skip("a measurement; give -campaign 500")
	}
	forEachBug(t, func(t *testing.T, box *testkit.Sandbox, b bug) {
		program, failed, began := b.compile(t), 0, time.Now()
		for range *campaign {
			argv := []string{program, b.name}
			if b.traits&hangs != 0 {
				argv = append([]string{"timeout", b.timeout()}, argv...)
			}
			if box.Run(argv[0], argv[1:]...).Status != 0 {
				failed++
			}
		}
		native := time.Since(began)
		var runs []int
		var seconds, took []float64
		for i := range hunts {
			box := testkit.New(t)
			box.Deadline *= 8
			began := time.Now()
			caught := b.catch(t, box, 10000*i, "-j", "1", "--simplify", "0")
			runs, seconds, took = append(runs, caught.Runs), append(seconds, time.Since(began).Seconds()), append(took, caught.Took...)
		}
		fmt.Printf("| `%s` | %s | %d | %.0f | %d | %d | %.1f | %.0f |\n", b.name, b.source, failed, float64(*campaign)/native.Seconds(),
			median(runs), slices.Max(runs), median(seconds), 1000*median(took))
		if limit := map[bool]int{true: 50, false: 200}[100*failed >= *campaign]; slices.Max(runs) > limit {
			t.Errorf("a hunt took %d runs, which is over %d", slices.Max(runs), limit)
		}
	})
}

func median[T int | float64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
