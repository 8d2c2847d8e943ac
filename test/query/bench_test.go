package query_test

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// BenchmarkQueries reports each query's time as a multiple of a plain replay's, over ten million passes.
func BenchmarkQueries(b *testing.B) {
	for _, level := range []string{"-O0", "-O2"} {
		r := record(b, "hot.c", []string{level}, "10000000")
		for _, q := range []struct {
			name    string
			results int
			args    []string
		}{
			{"log", 1, []string{"log", r.line("mix"), "i", "c->hash", "--if", "i == 9999999"}},
			{"log-remainder", 10, []string{"log", "mix", "i", "--if", "i % 1000000 == 0 && c->hash != 0"}},
			{"log-float", 1, []string{"log", "mix", "i", "--if", "c->weight > 4999999"}},
			{"log-string", 0, []string{"log", "mix", "i", "--if", `c->name == "celt"`}},
			{"writes", 5, []string{"writes", "milestones"}},
		} {
			b.Run(q.name+level, func(b *testing.B) {
				timed := func(args ...string) (float64, string) {
					began := time.Now()
					out := r.Must("reprise", args...)
					return time.Since(began).Seconds(), out.Stdout
				}
				var plain, query []float64
				for b.Loop() {
					replay, _ := timed("replay", "-a")
					seconds, out := timed(q.args...)
					if plain, query = append(plain, replay), append(query, seconds); strings.Count(out, "\n") != q.results {
						b.Fatalf("want %d results:\n%s", q.results, out)
					}
				}
				median := func(list []float64) float64 { return slices.Sorted(slices.Values(list))[len(list)/2] }
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(1000*median(plain), "ms/replay")
				b.ReportMetric(1000*median(query), "ms/query")
				b.ReportMetric(median(query)/median(plain), "times")
			})
		}
	}
}
