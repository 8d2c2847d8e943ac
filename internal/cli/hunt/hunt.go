// Package hunt records a command again and again under chaos scheduling, until a run fails.
// Each run is a recorder of its own, so that nothing one run does can harm the hunt.
package hunt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reprise-dev/reprise/internal/trace/store"
)

// Options says what to hunt.
type Options struct {
	Argv []string
	// Runs bounds the hunt, and Jobs is how many go on at once.
	Runs, Jobs int
	Timeout    time.Duration // of one run; 0 means none
	FailOn     *regexp.Regexp
	Portable   bool
	// Run i has the seed Seed + i*Shards + Shard.
	Seed          uint64
	Shard, Shards int
	// Dir is a new folder for the failing trace. If it is empty, the trace is kept with the others.
	Dir string
	// Finished is called for each run that ends, one call at a time.
	Finished func(*Run)

	recorder string // reprise's own executable
	work     string // holds the runs, on the file system where the trace is to be kept
	sessions bool   // each run needs a session of its own
}

// Hunt returns the first run that fails, or else nil.
func Hunt(ctx context.Context, o *Options) (*Run, error) {
	if err := o.prepare(); err != nil {
		return nil, err
	}
	run, err := o.firstFailure(ctx)
	if run != nil {
		if err := o.keep(run); err != nil {
			return nil, fmt.Errorf("a run failed, and its trace is still under %s: %w", o.work, err)
		}
	}
	err = errors.Join(err, os.RemoveAll(o.work))
	store.Prune()
	return run, err
}

func (o *Options) prepare() (err error) {
	parent := store.Root()
	if o.Dir != "" {
		if _, err := os.Lstat(o.Dir); err == nil {
			return fmt.Errorf("%s already exists; name a new folder", o.Dir)
		}
		parent = filepath.Dir(filepath.Clean(o.Dir))
	}
	o.sessions = leaveTerminal()
	o.recorder, err = os.Executable()
	if err == nil {
		o.work, err = store.Scratch(parent)
	}
	return err
}

func (o *Options) keep(run *Run) (err error) {
	if o.Dir == "" {
		run.Trace, err = store.Adopt(run.Trace, o.Argv[0])
	} else {
		run.Trace, err = o.Dir, store.Move(run.Trace, o.Dir)
	}
	return err
}

func (o *Options) firstFailure(ctx context.Context) (caught *Run, failure error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var mu sync.Mutex
	// finish reports whether the run is the one to keep.
	finish := func(run *Run, err error) bool {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil { // we killed the run
			return false
		}
		if err != nil {
			failure = err
			stop()
			return false
		}
		o.Finished(run)
		if run.Failure != "" {
			caught = run
			stop()
		}
		return caught != nil
	}
	var workers sync.WaitGroup
	var started atomic.Int64
	for range min(o.Jobs, o.Runs) {
		workers.Go(func() {
			for n := int(started.Add(1)); n <= o.Runs && ctx.Err() == nil; n = int(started.Add(1)) {
				run, err := o.run(ctx, n-1)
				if !finish(run, err) {
					_ = os.RemoveAll(run.dir) // all of work is removed later in any case
				}
			}
		})
	}
	workers.Wait()
	if caught == nil && failure == nil && ctx.Err() != nil {
		failure = fmt.Errorf("the hunt was interrupted: %w", context.Cause(ctx))
	}
	return caught, failure
}
