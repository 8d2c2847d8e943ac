package hunt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/races"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/sharing"
	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
	"github.com/reprise-dev/reprise/internal/trace/steps"
)

// surveyLimits keep a survey of a small program within some tens of milliseconds.
var surveyLimits = sharing.Limits{PerActor: 6, PerSite: 150, InAll: 6000}

// survey looks for shared data in a run. A survey that ends early has still seen something.
func survey(ctx context.Context, run *Run) {
	began, s := time.Now(), &sharing.Survey{}
	t, err := trace.Open(run.Trace)
	if err == nil {
		defer t.Close()
		ctx, stop := context.WithTimeout(ctx, 20*time.Second+3*run.Took)
		defer stop()
		s, err = sharing.Take(ctx, t, surveyLimits)
		defer s.Close() //nolint:staticcheck // Take returns a survey even with an error.
	}
	run.command.planner.learnSurvey(s, time.Since(began))
	if diag.Moments {
		diag.Printf("run %d: %d visits of %d sites surveyed in %v; error: %v", run.Index, len(s.Visits), len(s.Sites), time.Since(began), err)
		for _, site := range s.Sites {
			diag.Printf("%#x %v: promise %v, %d visits by %d", site.Offset, site.Place(), promise(site), site.Visits, site.Actors())
		}
	}
}

// verdicts remembers which meetings are data races, since it takes a replay to tell.
type verdicts struct {
	mu    sync.Mutex
	known map[races.MeetingKey]string // empty if it is none
}

// readNotes learns what chaos did and saw in a run, and fails it for a data race if that is wanted.
func (h *hunter) readNotes(ctx context.Context, run *Run, t *trace.Trace) (err error) {
	var meetings []*trace.Event
	wakes, threads := 0, map[trace.Tid]bool{}
	for e, err := range t.All() {
		if err != nil {
			return err
		}
		threads[e.Tid] = true
		if e.Wakes() {
			wakes++
		}
		if e.Chaos == nil {
			continue
		}
		run.notes = append(run.notes, *e.Chaos)
		if e.Chaos.Force != trace.Unforced && e.Chaos.Force != trace.Torn {
			run.Forced++
		}
		if e.Chaos.Met != nil {
			meetings = append(meetings, e)
		}
	}
	run.command.planner.learnRun(run.notes, wakes, len(threads))
	if !h.FailOnRace && (run.Failure == "" || h.Simplify == 0) {
		return nil
	}
	for i := len(meetings) - 1; i >= 0 && run.race == "" && err == nil; i-- {
		run.race, err = h.verdicts.of(ctx, t, meetings[i])
	}
	if err != nil && run.Failure == "" {
		return fmt.Errorf("cannot tell whether run %d had a data race: %w", run.Index, err)
	}
	run.Failure = cmp.Or(run.Failure, run.race)
	return nil
}

// of returns the failure that a meeting amounts to, or "".
func (v *verdicts) of(ctx context.Context, t *trace.Trace, e *trace.Event) (string, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	key := races.KeyOf(e.Chaos)
	if race, known := v.known[key]; known {
		return race, nil
	}
	if v.known == nil {
		v.known = map[races.MeetingKey]string{}
	}
	p, err := culprit.At(t, e.Seq)
	if err != nil {
		return "", err
	}
	err = inScene(ctx, t, p, func(s *scene.Scene) error {
		found, err := races.Judge(s, func(k races.MeetingKey) bool { _, known := v.known[k]; return !known })
		for k, race := range found {
			v.known[k] = ""
			if race != nil {
				places := []string{race.Stopped.Backtrace.Own().Place(), race.Other.Backtrace.Own().Place()}
				v.known[k] = fmt.Sprintf("had a data race between %s and %s", slices.Min(places), slices.Max(places))
			}
		}
		return err
	})
	return v.known[key], err
}

func inScene(ctx context.Context, t *trace.Trace, p *trace.Process, ask func(*scene.Scene) error) error {
	s, err := session.Open(t, session.Choice{Match: culprit.Last(t, p), FromFork: true}, timeline.Options{})
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Do(ctx, func() error { return ask(scene.New(s, scene.Everything)) })
}

// describe finds the source lines of what chaos did in the kept run, in the last few processes that it did anything to.
func (h *hunter) describe(ctx context.Context) {
	const mostProcesses = 3
	t, err := trace.Open(h.Kept.Trace)
	if err != nil {
		return
	}
	defer t.Close()
	last := map[trace.SpaceID]trace.Seq{}
	for e, err := range t.All() {
		if err == nil && e.Chaos != nil {
			last[e.Space] = e.Seq
		}
	}
	var processes []*trace.Process
	for _, seq := range slices.Backward(slices.Sorted(maps.Values(last))) {
		if p, err := culprit.At(t, seq); err == nil && len(processes) < mostProcesses && !slices.Contains(processes, p) {
			processes = append(processes, p)
		}
	}
	listed := 0
	for _, p := range processes {
		err := inScene(ctx, t, p, func(s *scene.Scene) error {
			chaos, err := races.Examine(s, races.Failure{})
			h.Chaos.Races, h.Chaos.Switches = append(h.Chaos.Races, chaos.Races...), append(h.Chaos.Switches, chaos.Switches...)
			return err
		})
		if err != nil && ctx.Err() == nil {
			h.Kept.Warnings = append(h.Kept.Warnings, fmt.Sprintf("cannot list the switches of process %d: %v", p.Pid, err))
		}
	}
	for _, item := range h.Chaos.Switches {
		if item.Kind != steps.ForceNames[trace.Torn] {
			listed += item.Times
		}
	}
	h.Chaos.Unlisted = max(h.Kept.Forced-listed, 0)
}
