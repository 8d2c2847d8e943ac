package session_test

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/analysis/query"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/debuginfo"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
	"github.com/reprise-dev/reprise/internal/testkit"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var everything = session.Range{To: math.MaxUint64}

func record(t *testing.T, args ...string) *trace.Trace {
	t.Helper()
	box := testkit.New(t)
	dir := filepath.Join(box.Dir, "trace")
	if r := box.Run("reprise", append([]string{"record", "-o", dir, testkit.Compile(t, "testdata/count.c")}, args...)...); r.Status != 3 {
		t.Fatal(r)
	}
	recording, err := store.Open(dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(recording.Close)
	return recording
}

func open(t *testing.T, recording *trace.Trace, o timeline.Options) *session.Session {
	t.Helper()
	choice, err := session.Choose(recording, session.Target{})
	if err != nil {
		t.Fatal(err)
	}
	s, err := session.Open(recording, choice, o)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func deadline(t *testing.T) (context.Context, context.CancelFunc) {
	return context.WithTimeout(t.Context(), time.Minute)
}

// expectTotals logs the total at each call of add. between runs while the replay stands at each of them.
func expectTotals(t *testing.T, s *session.Session, between func(), want ...string) {
	t.Helper()
	ctx, cancel := deadline(t)
	defer cancel()
	total, _ := expr.Parse("total")
	var got []string
	at, o := session.Breakpoint{Location: debuginfo.Location{Function: "add"}}, query.Options{Range: everything, Notify: func(m string) { t.Error(m) }}
	err := query.Log(ctx, s, o, at, []*expr.Expr{total}, func(p *query.Pass) error {
		got = append(got, p.Values[0].Text)
		between()
		return nil
	})
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("the totals are %q (%v), want %q", got, err, want)
	}
}

func children() (pids []string) {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		pids = append(pids, strings.Fields(string(text))...)
	}
	return pids
}

func TestSeveralSessions(t *testing.T) {
	three, four := record(t, "3"), record(t, "4")
	a, b, c := open(t, three, timeline.Options{}), open(t, four, timeline.Options{}), open(t, four, timeline.Options{})
	nothing := func() {}

	// One answers while another stands in the middle of a question.
	expectTotals(t, a, func() { expectTotals(t, b, nothing, "0", "1", "3", "6") }, "0", "1", "3")

	var askers sync.WaitGroup
	for range 2 {
		askers.Go(func() { expectTotals(t, a, nothing, "0", "1", "3") })
		askers.Go(func() { expectTotals(t, b, nothing, "0", "1", "3", "6") })
		askers.Go(func() { expectTotals(t, c, nothing, "0", "1", "3", "6") })
	}
	askers.Wait()

	a.Close()
	b.Close()
	expectTotals(t, c, nothing, "0", "1", "3", "6")
	if len(children()) == 0 {
		t.Error("an open session has no processes")
	}
	c.Close()
	if left := children(); len(left) > 0 {
		t.Errorf("processes %v outlive their sessions", left)
	}
}

func TestSecondExplanationIsTheSame(t *testing.T) {
	s := open(t, record(t, "3"), timeline.Options{})
	defer s.Close()
	ctx, cancel := deadline(t)
	defer cancel()
	first, err := explain.Explain(ctx, s, everything)
	if err != nil || len(first.Output) != 1 || first.Output[0].Text != "total 6" {
		t.Fatalf("%+v, %v", first, err)
	}
	if second, err := explain.Explain(ctx, s, everything); err != nil || !reflect.DeepEqual(first, second) {
		t.Errorf("first %+v, then %+v, %v", first, second, err)
	}
}

func TestCancelStopsAMove(t *testing.T) {
	ctx, cancel := deadline(t)
	defer cancel()
	recording := record(t, "3", "900")
	// The program prints just before it spins.
	s := open(t, recording, timeline.Options{Output: func(trace.Seq, trace.Tid, int, []byte) error {
		cancel()
		return nil
	}})
	defer s.Close()
	var stop timeline.Stop
	var moveErr error
	err := s.Do(ctx, func() error {
		stop, moveErr = s.SeekEnd()
		return nil
	})
	if !errors.Is(err, context.Canceled) || !errors.Is(moveErr, context.Canceled) || stop.Reason != timeline.Interrupted {
		t.Errorf("the move stopped for reason %d with %v, and Do returned %v", stop.Reason, moveErr, err)
	}
	expectTotals(t, s, func() {}, "0", "1", "3")
}

func TestCancelStopsASweep(t *testing.T) {
	s := open(t, record(t, "3", "900"), timeline.Options{})
	defer s.Close()
	ctx, cancel := deadline(t)
	defer cancel()
	spins, _ := expr.Parse("spins")
	writes := 0
	err := query.Writes(ctx, s, query.Options{Range: everything}, query.Target{Expr: spins}, func(*query.Write) error {
		writes++
		cancel()
		if writes > 100_000 {
			t.Error("the sweep goes on after it was cancelled")
			return timeline.Done
		}
		return nil
	})
	if !errors.Is(err, context.Canceled) || writes == 0 {
		t.Errorf("the sweep ended with %v after %d writes", err, writes)
	}
	expectTotals(t, s, func() {}, "0", "1", "3")
}
