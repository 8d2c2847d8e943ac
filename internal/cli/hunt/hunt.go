// Package hunt records a command again and again under chaos scheduling, until a run fails.
// Each run is a recorder of its own, so that nothing one run does can harm the hunt.
package hunt

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"sync"
	"time"
)

// Options says what to hunt.
type Options struct {
	Recorder string // reprise's own executable
	Argv     []string
	// Runs bounds the hunt, and Jobs is how many go on at once.
	Runs, Jobs int
	Timeout    time.Duration // of one run; 0 means none
	FailOn     *regexp.Regexp
	Portable   bool
	// Run i has the seed Seed + i*Shards + Shard.
	Seed          uint64
	Shard, Shards int
	// Work is an empty folder, on the file system where the trace is to be kept.
	Work string
	// Finished is called for each run that ends, one call at a time.
	Finished func(*Run)

	sessions bool
}

// Hunt returns the first run that fails, with its trace in Work, or else nil.
func Hunt(ctx context.Context, o *Options) (*Run, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	o.sessions = leaveTerminal()
	var (
		workers sync.WaitGroup
		mu      sync.Mutex
		started int
		caught  *Run
		failure error
	)
	next := func() (index int, ok bool) {
		mu.Lock()
		defer mu.Unlock()
		started++
		return started - 1, started <= o.Runs && ctx.Err() == nil
	}
	for range min(o.Jobs, o.Runs) {
		workers.Go(func() {
			for index, ok := next(); ok; index, ok = next() {
				run, err := o.run(ctx, index)
				mu.Lock()
				if ctx.Err() == nil { // or we killed it
					if failure = err; err == nil {
						o.Finished(run)
					}
					if err == nil && run.Failure != "" {
						caught = run
					}
					if caught != nil || err != nil {
						stop()
					}
				}
				keep := caught == run
				mu.Unlock()
				if !keep {
					_ = os.RemoveAll(run.dir) // Work is removed later in any case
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
