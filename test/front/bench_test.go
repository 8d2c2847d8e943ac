package front_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/testkit"
)

// BenchmarkMoves times an editor's moves through 30 s of four busy threads, from the request until the stack has been shown.
// Each round jumps to a random event, and steps back from there 25 times. The figures in processor time are for a busy machine.
func BenchmarkMoves(bench *testing.B) {
	b := box{testkit.New(bench), bench}
	b.Deadline = 20 * time.Minute
	b.Must("reprise", "record", b.build("service.c", "-O0").path, "30000")
	var recording struct{ Events int }
	check(bench, json.Unmarshal([]byte(b.Must("reprise", "ls", "--json").Stdout), &recording))
	e, random := b.launch(args{}), rand.New(rand.NewPCG(1, 2))
	times := map[string][]float64{}
	timed := func(kind, command string) {
		began, used := time.Now(), processorTime(bench, e.process.Process.Pid)
		e.move(command)
		e.frames()
		times[kind] = append(times[kind], time.Since(began).Seconds()*1000)
		times[kind+"-cpu"] = append(times[kind+"-cpu"], processorTime(bench, e.process.Process.Pid)-used)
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

// processorTime adds up the milliseconds of a process, of its children, and of those that it has reaped.
func processorTime(t testing.TB, pid int) (total float64) {
	const reapedUser, reapedSystem, tick = 13, 14, 10 // The fields count from the one after the name.
	read := func(path string) []string {
		text, _ := os.ReadFile(path) // A thread may have ended.
		return strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	}
	number := func(fields []string, i int) (n float64) {
		if i < len(fields) {
			n, _ = strconv.ParseFloat(fields[i], 64)
		}
		return n
	}
	stat := read(fmt.Sprintf("/proc/%d/stat", pid))
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	check(t, err)
	for _, thread := range threads {
		total += number(read(thread+"/schedstat"), 0) / 1e6
		for _, child := range read(thread + "/children") {
			total += processorTime(t, int(number([]string{child}, 0)))
		}
	}
	return total + tick*(number(stat, reapedUser)+number(stat, reapedSystem))
}
