package hunt

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

var rates = flag.Int("rates", 0, "print the table in docs/ci.md, from this many runs for each figure")

// failures counts the seeds for which fails reports true.
func failures(fails func(seed string) bool) int64 {
	var next, failed atomic.Int64
	var workers sync.WaitGroup
	for range jobs {
		workers.Go(func() {
			for seed := next.Add(1) - 1; seed < int64(*rates); seed = next.Add(1) - 1 {
				if fails(strconv.FormatInt(seed, 10)) {
					failed.Add(1)
				}
			}
		})
	}
	workers.Wait()
	return failed.Load()
}

func TestRates(t *testing.T) {
	if *rates == 0 {
		t.Skip("a measurement; give -rates 500")
	}
	for _, b := range bugs {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			box, program := testkit.New(t), b.compile(t)
			box.Deadline *= 4
			record := func(seed string, flags ...string) bool {
				dir := filepath.Join(box.Dir, seed)
				defer os.RemoveAll(dir) //nolint:errcheck // temporary
				r := box.Run("reprise", append(append([]string{"record", "-o", dir, "--kill-after", b.timeout()}, flags...), program, b.name)...)
				if r.Status > 1 {
					t.Errorf("the recorder failed: %v", r)
				}
				return r.Status != 0 && b.shown(dir)
			}
			fmt.Printf("| `%s` | %d | %d | %d |\n", b.name,
				failures(func(string) bool { return box.Run("timeout", b.timeout(), program, b.name).Status != 0 }),
				failures(func(seed string) bool { return record(seed) }),
				failures(func(seed string) bool { return record(seed, "--portable", "--chaos", "--seed", seed) }))
		})
	}
}
