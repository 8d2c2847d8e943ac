package view_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func only(objects []object, wanted func(object) bool) []object {
	return slices.DeleteFunc(slices.Clone(objects), func(o object) bool { return !wanted(o) })
}

func TestEachKindOfMarkOpensInItsThread(t *testing.T) {
	b := newBox(t)
	b.recordProgram("jobs")
	all := b.objects("view", "--no-explain")
	for _, c := range []struct{ kind, text, frame string }{
		{"fatal", "SIGSEGV", "charge"},
		{"failure", "cache/tile", "render"},
		{"output", "write(2", "reaper"},
		{"call", "nanosleep(", "nanosleep"},
		{"start", "thread started", "clone"},
		{"exit", "killed by SIGSEGV", "main"},
	} {
		found := only(all, func(o object) bool { return o.Kind == c.kind && strings.Contains(o.Text, c.text) })
		if len(found) == 0 {
			t.Fatalf("there is no %s with %q", c.kind, c.text)
		}
		contains(t, b.debug(found[0].Command, "thread", "backtrace"), fmt.Sprintf("%d.%d)", found[0].Pid, found[0].Tid), c.frame)
	}
}

func TestPerfettoGetsTheLanesOfABuild(t *testing.T) {
	b := newBox(t)
	b.recordBuild()
	type event struct {
		Ph, Name, Cat string
		Pid, Tid      int
		Ts, Dur       float64
		Args          struct {
			Name, Command string
			Event         int
		}
	}
	export := func(args ...string) []event {
		var file struct{ TraceEvents []event }
		check(t, json.Unmarshal([]byte(b.Must("reprise", append([]string{"dump", "--perfetto"}, args...)...).Stdout), &file))
		return file.TraceEvents
	}
	var names []string
	var marks []int
	slicesOf := map[int][]event{}
	for _, e := range export() {
		if e.Name == "process_name" {
			names = append(names, e.Args.Name)
		} else if e.Ph == "X" {
			slicesOf[e.Tid] = append(slicesOf[e.Tid], e)
		}
		if e.Args.Event != 0 {
			marks = append(marks, e.Args.Event)
		}
	}
	if processes := b.objects("ps"); len(names) != len(processes) || names[0] != "make -j3" {
		t.Errorf("%d processes, named %q", len(processes), names)
	}
	// Perfetto drops slices that overlap.
	for tid, list := range slicesOf {
		slices.SortFunc(list, func(a, b event) int { return int(math.Round(1000 * (a.Ts - b.Ts))) })
		for i, e := range list[1:] {
			if list[i].Ts+list[i].Dur > e.Ts+1e-4 {
				t.Fatalf("thread %d: %+v overlaps %+v", tid, list[i], e)
			}
		}
	}
	var shown []int
	for _, o := range only(b.objects("view", "--no-explain"), func(o object) bool { return o.Type == "event" }) {
		shown = append(shown, o.Event)
	}
	if !slices.Equal(marks, shown) {
		t.Errorf("the export has %d events, and the page %d", len(marks), len(shown))
	}
	slices.Sort(marks)
	for _, o := range b.objects("dump", "--kind", "syscall,exec,signal") {
		if _, ok := slices.BinarySearch(marks, o.Event); !ok {
			t.Fatalf("the export lacks %+v", o)
		}
	}

	warning := b.objects("grep", "unused variable")[0]
	filtered := export("-p", strconv.Itoa(warning.Pid), "--syscall", "write", strconv.Itoa(warning.Event))
	last := filtered[len(filtered)-1]
	if slices.ContainsFunc(filtered, func(e event) bool { return e.Pid != warning.Pid }) || last.Cat != "output" || last.Args.Command != warning.Command {
		t.Errorf("got %+v for %+v", filtered, warning)
	}
}

func TestASleepIsAWait(t *testing.T) {
	b := newBox(t)
	b.record("sh", "-c", "sleep 0.3; :")
	all := b.objects("view", "--no-explain")
	for _, call := range []string{"nanosleep(", "wait4("} {
		waits := only(all, func(o object) bool { return strings.Contains(o.Text, call) && o.Duration > 0 })
		if len(waits) == 0 {
			t.Errorf("no %s waits", call)
		}
	}
}
