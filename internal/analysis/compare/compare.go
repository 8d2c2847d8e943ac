// Package compare finds where two recordings of one program first differ in a way that matters: in their
// output, in the results of their calls, and in the order of their threads at shared data.
// Addresses, ids and times differ between any two runs, and are ignored.
package compare

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/pattern"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// Kind says what differs. These names are part of the --json output.
type Kind string

// The kinds.
const (
	Order  Kind = "order"
	Call   Kind = "call"
	Output Kind = "output"
	Ending Kind = "ending"
)

// Difference is the first of its kind.
type Difference struct {
	Kind Kind `json:"kind"`
	Good Side `json:"good"`
	Bad  Side `json:"bad"`
}

// Side is what one of the runs did. Its text comes from the program, and may hold anything.
type Side struct {
	Text     string             `json:"text"`
	Position *timeline.Position `json:"position,omitempty"`
}

// run is one of the two recordings.
type run struct {
	*trace.Trace
	names map[*trace.Process]string
	ids   map[trace.Tid]bool
	met   map[trace.Site]bool // where a thread stood while another touched its memory
}

// Traces returns the first difference of each kind, in the order in which the bad run has them.
// warn is told of a comparison that could not be finished.
func Traces(ctx context.Context, good, bad *trace.Trace, warn func(message string)) (found []Difference, err error) {
	var runs [2]*run
	for i, t := range []*trace.Trace{good, bad} {
		runs[i], err = newRun(t)
		if err != nil {
			return nil, err
		}
	}
	for _, find := range []func(context.Context, *run, *run, func(string)) (*Difference, error){order, calls, output, ending} {
		d, err := find(ctx, runs[0], runs[1], warn)
		if err != nil {
			return nil, err
		} else if d != nil {
			found = append(found, *d)
		}
	}
	at := func(d Difference) trace.Seq { return cmp.Or(d.Bad.Position, &timeline.Position{Event: bad.Last}).Event }
	slices.SortStableFunc(found, func(a, b Difference) int { return cmp.Compare(at(a), at(b)) })
	return found, nil
}

// newRun names each process by its program, and by its place among those that run the same.
func newRun(t *trace.Trace) (*run, error) {
	r := &run{t, map[*trace.Process]string{}, map[trace.Tid]bool{}, map[trace.Site]bool{}}
	for e, err := range t.All() {
		if err != nil {
			return nil, err
		}
		r.ids[e.Tid] = true
		if e.Chaos != nil && e.Chaos.Met != nil {
			r.met[e.Chaos.Met.Site] = true
		}
	}
	seen := map[string]int{}
	for i := range t.Processes {
		p, name := &t.Processes[i], ""
		if len(p.Argv) > 0 {
			name = r.blur(fmt.Sprint(path.Base(p.Argv[0]), p.Argv[1:]))
		}
		if i == 0 { // the two runs may have been started in different ways
			name = "first"
		}
		seen[name]++
		r.names[p] = fmt.Sprint(name, seen[name])
	}
	return r, nil
}

var (
	changeable = pattern.Lazy(`0x[0-9a-fA-F]+|\b[0-9a-f]{12,}\b` + // addresses
		`|\b\d{4}[-/]\d\d[-/]\d\d(T|\b)|\d\d:\d\d:\d\d([.,]\d+)?|\b1\d{9}(\.?\d+)?\b|\b(\d+[hm])*\d+(\.\d+)? ?(ns|[µu]s|ms|s|secs?|seconds)\b` + // times
		`|\bgoroutine \d+|/tmp/[^\s/"']+(/hunt\d+)?|/hunt\d+`)
	number = pattern.Lazy(`\d+`)
)

// blur replaces the addresses, ids, times and temporary folders in some text.
func (r *run) blur(text string) string {
	const leastID = 100 // in a container ids are small, and so are the numbers that matter
	return number().ReplaceAllStringFunc(changeable().ReplaceAllString(text, "*"), func(digits string) string {
		if n, err := strconv.ParseInt(digits, 10, 32); err == nil && n >= leastID && r.ids[trace.Tid(n)] {
			return "*"
		}
		return digits
	})
}

func (r *run) side(seq trace.Seq, pid, tid trace.Tid, format string, args ...any) Side {
	return Side{fmt.Sprintf(format, args...), new(timeline.After(r.Trace, seq, pid, tid))}
}

// item is something that a run did. Those with the same key are compared in order.
type item struct {
	key, value string
	Side
}

// firstUnequal returns the first of bad's items that good has with another value or not at all, or else the first that only good has.
func firstUnequal(kind Kind, good, bad []item, absent string) *Difference {
	left := map[string][]int{}
	for i, it := range good {
		left[it.key] = append(left[it.key], i)
	}
	for _, it := range bad {
		queue := left[it.key]
		if len(queue) == 0 {
			return &Difference{kind, Side{Text: absent}, it.Side}
		} else if other := good[queue[0]]; other.value != it.value {
			return &Difference{kind, other.Side, it.Side}
		}
		left[it.key] = queue[1:]
	}
	for i, it := range good {
		if slices.Contains(left[it.key][:min(1, len(left[it.key]))], i) {
			return &Difference{kind, it.Side, Side{Text: absent}}
		}
	}
	return nil
}

func ending(_ context.Context, good, bad *run, _ func(string)) (*Difference, error) {
	list := func(r *run) (items []item) {
		for i := range r.Processes {
			p := &r.Processes[i]
			side := Side{Text: fmt.Sprintf("process %d %s", p.Pid, culprit.Outcome(p))}
			if p.Last != 0 {
				side.Position = new(timeline.After(r.Trace, p.Last, p.Pid, 0))
			}
			items = append(items, item{r.names[p], linux.FormatStatus(p.Status, linux.KilledBy), side})
		}
		slices.SortStableFunc(items, func(a, b item) int {
			never := &timeline.Position{Event: r.Last + 1}
			return cmp.Compare(cmp.Or(a.Position, never).Event, cmp.Or(b.Position, never).Event)
		})
		return items
	}
	return firstUnequal(Ending, list(good), list(bad), "there is no such process"), nil
}
