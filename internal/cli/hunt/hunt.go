// Package hunt records a command again and again under chaos scheduling, until a run fails.
// Each run is a recorder of its own, so that nothing one run does can harm the hunt.
// What the runs so far have shown decides where the next one holds threads.
package hunt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/reprise-dev/reprise/internal/analysis/races"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// Options says what to hunt.
type Options struct {
	Argv []string
	// Runs bounds the hunt, and Jobs is how many go on at once.
	Runs, Jobs int
	Timeout    time.Duration // of one run; 0 means none
	FailOn     *regexp.Regexp
	FailOnRace bool
	Portable   bool
	// Simplify bounds the further runs that look for a simpler schedule.
	Simplify    int
	KeepPassing bool
	// Run i has the seed Seed + i*Shards + Shard.
	Seed          uint64
	Shard, Shards int
	// Dir is a new folder for the failing trace. If it is empty, the trace is kept with the others.
	Dir string
	// Finished is called for each run that ends, up to the first that fails, one call at a time.
	Finished func(*Run)
	// BuildLog receives the output of a build tool that fails.
	BuildLog io.Writer
}

// passingSuffix is added to the failing trace's name for the passing one's.
const passingSuffix = "-passing"

// Result is how a hunt ended.
type Result struct {
	// Caught is the first run that failed, or nil. Kept is the simplest that failed in the same way.
	Caught, Kept *Run
	// Chaos says what was done to the processes of the kept run.
	Chaos races.Chaos
	// Passing is the trace of a run that passed, if one was wanted and found.
	Passing string
	// Further counts the runs after the catch.
	Further int
	Tried   Tried
}

// command is one program to record, with what its runs have shown.
type command struct {
	Argv, Env []string
	Dir       string

	planner planner
	passing *Run
}

// hunter is a hunt in progress.
type hunter struct {
	*Options
	Result
	recorder string // reprise's own executable
	work     string // holds the runs, on the file system where the trace is to be kept
	sessions bool   // each run needs a session of its own
	commands []*command
	started  int // runs
	verdicts verdicts
}

// Hunt goes on until a run fails, or all have passed.
func Hunt(ctx context.Context, o *Options) (*Result, error) {
	h := &hunter{Options: o}
	if err := h.prepare(); err != nil {
		return nil, err
	}
	err := h.findCommands(ctx)
	if err == nil {
		err = h.firstFailure(ctx)
	}
	if h.Caught != nil {
		h.simplify(ctx)
		h.findPassing(ctx)
		h.describe(ctx)
		if err := h.keep(); err != nil {
			return nil, fmt.Errorf("a run failed, and its trace is still under %s: %w", h.work, err)
		}
	}
	for _, c := range h.commands {
		c.planner.addTo(&h.Tried)
		if c.planner.plans == 0 && h.Caught == nil {
			h.Tried.Unrun++
		}
	}
	err = errors.Join(err, os.RemoveAll(h.work))
	store.Prune()
	return &h.Result, err
}

func (h *hunter) prepare() (err error) {
	parent := store.Root()
	if h.Dir != "" {
		dirs := []string{h.Dir}
		if h.KeepPassing {
			dirs = append(dirs, filepath.Clean(h.Dir)+passingSuffix)
		}
		for _, dir := range dirs {
			if _, err := os.Lstat(dir); err == nil {
				return fmt.Errorf("%s already exists; name a new folder", dir)
			}
		}
		parent = filepath.Dir(filepath.Clean(h.Dir))
	}
	h.sessions = leaveTerminal()
	h.recorder, err = os.Executable()
	if err == nil {
		h.work, err = store.Scratch(parent)
	}
	if err == nil { // a test runs in a folder of its own
		h.work, err = filepath.Abs(h.work)
	}
	return err
}

// keep moves the failing trace last, so that it becomes the latest.
func (h *hunter) keep() (err error) {
	c := h.Kept.command
	move := func(run *Run, suffix string) (string, error) {
		if h.Dir == "" {
			return store.Adopt(run.Trace, c.Argv[0]+suffix)
		}
		dir := h.Dir
		if suffix != "" {
			dir = filepath.Clean(dir) + suffix
		}
		return dir, store.Move(run.Trace, dir)
	}
	if c.passing != nil {
		h.Passing, err = move(c.passing, passingSuffix)
	}
	if err == nil {
		h.Kept.Trace, err = move(h.Kept, "")
	}
	return err
}

// series makes runs on all jobs, until plan reports false or judge true. Those two are called one at a time.
// A run's files are removed unless judge makes it the kept one, or it is wanted as the passing one.
func (h *hunter) series(outer context.Context, plan func(*Run) bool, judge func(*Run) (enough bool)) (failure error) {
	ctx, stop := context.WithCancel(outer)
	defer stop()
	var mu sync.Mutex
	begin := func() *Run {
		mu.Lock()
		defer mu.Unlock()
		run := &Run{Index: h.started, Seed: h.Seed + uint64(h.started*h.Shards+h.Shard)}
		if ctx.Err() != nil || !plan(run) {
			return nil
		}
		h.started++
		return run
	}
	finish := func(run *Run, err error) (wanted bool) {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil { // we killed the run
			return false
		}
		if err == nil && h.KeepPassing && run.Failure == "" && run.command.passing == nil {
			run.command.passing = run
		}
		failure = err
		if err != nil || judge(run) {
			stop()
		}
		return run == h.Kept || run == run.command.passing
	}
	var workers sync.WaitGroup
	for range h.Jobs {
		workers.Go(func() {
			for run := begin(); run != nil; run = begin() {
				wanted := finish(run, h.record(ctx, run))
				if ctx.Err() == nil && run.command.planner.wantsSurvey(run) {
					survey(outer, run)
				}
				if !wanted {
					_ = os.RemoveAll(run.dir) // all of work is removed later in any case
				}
			}
		})
	}
	workers.Wait()
	return failure
}

func (h *hunter) firstFailure(ctx context.Context) error {
	err := h.series(ctx, func(run *Run) bool {
		run.command = h.commands[run.Index%len(h.commands)]
		if run.Index < h.Runs {
			run.schedule = run.command.planner.next(run.Seed)
		}
		return run.Index < h.Runs
	}, func(run *Run) bool {
		h.Finished(run)
		if run.Failure != "" {
			h.Caught, h.Kept = run, run
		}
		return h.Caught != nil
	})
	if h.Caught == nil && err == nil && ctx.Err() != nil {
		return fmt.Errorf("the hunt was interrupted: %w", context.Cause(ctx))
	}
	return err
}

// findPassing makes some more runs, if a passing one is wanted and all have failed so far.
func (h *hunter) findPassing(ctx context.Context) {
	const most = 20
	c, tries := h.Caught.command, 0
	ctx, stop := context.WithTimeout(ctx, time.Minute+most*h.Caught.Took) // another schedule may hang
	defer stop()
	_ = h.series(ctx, func(run *Run) bool { // the catch stands without it
		tries++
		run.command, run.schedule = c, c.planner.next(run.Seed)
		return h.KeepPassing && c.passing == nil && tries <= most
	}, func(*Run) bool {
		h.Further++
		return c.passing != nil
	})
}
