package front_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// BenchmarkMoves times an editor's moves through 30 s of four busy threads, from the request until the stack has been shown.
// Each round jumps to a random event, and steps back from there 25 times.
func BenchmarkMoves(bench *testing.B) {
	b := box{testkit.New(bench), bench}
	b.Deadline = 10 * time.Minute
	b.Must("reprise", "record", b.build("service.c", "-O0").path, "30")
	var recording struct{ Events int }
	check(bench, json.Unmarshal([]byte(b.Must("reprise", "ls", "--json").Stdout), &recording))
	e, random := b.launch(args{}), rand.New(rand.NewPCG(1, 2))
	times := map[string][]float64{}
	timed := func(kind, command string) {
		began := time.Now()
		e.move(command)
		e.frames()
		times[kind] = append(times[kind], time.Since(began).Seconds()*1000)
	}
	for bench.Loop() {
		timed("jump", fmt.Sprintf(".goto %d", 1000+random.IntN(recording.Events-2000)))
		for range 25 {
			if timed("back", "stepBack"); e.stop.Reason != "step" {
				bench.Fatalf("stopped for %+v", e.stop)
			}
		}
	}
	bench.ReportMetric(0, "ns/op")
	for kind, list := range times {
		slices.Sort(list)
		bench.ReportMetric(list[len(list)/2], "ms/median-"+kind)
		bench.ReportMetric(list[len(list)-1], "ms/worst-"+kind)
	}
}
