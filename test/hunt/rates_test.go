package hunt

import (
	"flag"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/reprise-dev/reprise/internal/testkit"
)

var rates = flag.Int("rates", 0, "print the table in docs/ci.md, from this many runs for each figure")

func TestRates(t *testing.T) {
	if *rates == 0 {
		t.Skip("a measurement; give -rates 500")
	}
	for _, b := range bugs {
		box, program := testkit.New(t), b.compile(t)
		record := []string{"reprise", "record", "--keep", "failed", "--kill-after", b.timeout()}
		row := "| " + b.name
		for _, way := range [][]string{{"timeout", b.timeout()}, record, append(record, "--portable", "--chaos", "--seed", "SEED")} {
			var next, failed atomic.Int64
			var workers sync.WaitGroup
			for range jobs {
				workers.Go(func() {
					for seed := next.Add(1) - 1; seed < int64(*rates); seed = next.Add(1) - 1 {
						args := append(append([]string{}, way[1:]...), program, b.name)
						if at := len(way) - 2; args[at] == "SEED" {
							args[at] = strconv.FormatInt(seed, 10)
						}
						if r := box.Run(way[0], args...); r.Status == 69 || r.Status == 70 {
							t.Errorf("the recorder failed: %v", r)
						} else if r.Status != 0 {
							failed.Add(1)
						}
					}
				})
			}
			workers.Wait()
			row += fmt.Sprintf(" | %d", failed.Load())
		}
		fmt.Println(row, "|")
	}
}
