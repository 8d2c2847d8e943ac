// Package flight is the flight recorder, which keeps only a window of the recent past. The window
// moves on by snapshots, each of which begins a segment, and is saved on request or after a crash.
package flight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/snapshot"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

const (
	// windowGrace is short, since every other process waits meanwhile.
	windowGrace = 2 * time.Millisecond
	// A segment lasts half the window, up to longestSegment, but a window has at most mostSegments.
	longestSegment = 10 * time.Second
	mostSegments   = 64
	// crashDelay lets a crash end the whole program, which then needs no separate save. crashRest bounds the rate of saves.
	crashDelay, crashRest = 100 * time.Millisecond, time.Second
	longestRetry          = time.Minute
)

// Window makes a flight recorder, which keeps only the recent past.
type Window struct {
	trace.Limits
	// Saves brings requests to save the window. Each is called, on some goroutine, with the result.
	Saves <-chan func(dir string, err error)
	// Crashed is told, on some goroutine, of a window that was saved because a process died and the others went on.
	Crashed func(what, dir string, err error)
}

// Recorder is the snapshot.Policy of a flight recording.
type Recorder struct {
	Window
	// Commit makes everything so far replayable.
	Commit func() error
	// BeginSegment repeats in a new segment what older ones, which will be dropped, have said.
	BeginSegment func() error
	Warn         func(message string)
	Table        *proc.Table
	Out          *trace.Writer
	Taker        *snapshot.Taker

	segmentBegan time.Duration
	crash        string // that has yet to be saved
	crashDue     time.Duration
	unpreserve   func()       // lets the window move past that crash
	unsaved      atomic.Int32 // crashes that no saved window holds
	justSaved    bool
	needsFirst   bool // there is nothing to replay until a snapshot has been taken

	suspended  bool          // events are being lost
	announced  bool          // the suspension
	retryAt    time.Duration // no snapshot is tried sooner
	retry      time.Duration
	complained map[string]time.Duration
}

// Start begins the first segment.
func (f *Recorder) Start() { f.segmentBegan, f.complained = tracee.Now(), map[string]time.Duration{} }

// StartLate has a snapshot taken before anything runs.
func (f *Recorder) StartLate() { f.needsFirst = true }

// Unsaved reports whether a process crashed, and its window was not saved separately.
func (f *Recorder) Unsaved() bool { return f.unsaved.Load() > 0 }

// Plan starts a save or a snapshot, if one is due.
func (f *Recorder) Plan(now, due time.Duration) (*snapshot.Round, time.Duration) {
	if f.needsFirst {
		f.needsFirst = false
		return &snapshot.Round{Grace: windowGrace}, now
	}
	if !f.suspended && f.Out.Err() != nil {
		f.suspend(now)
	}
	if f.justSaved { // or crashes that keep coming would keep the window from moving
		f.justSaved = false
		if round, next := f.planSnapshot(now, due); round != nil {
			return round, next
		}
	}
	switch {
	case f.crash != "" && now >= f.crashDue:
		what, unpreserve := f.crash, f.unpreserve
		f.crash, f.crashDue = "", now+crashRest
		return f.save(false, func(dir string, err error) {
			unpreserve()
			if err == nil {
				f.unsaved.Add(-1)
			}
			f.Crashed(what, dir, err)
		}), due
	case len(f.Saves) > 0:
		return f.save(true, <-f.Saves), due
	case f.crash != "":
		if f.Out.SegmentFull() { // a snapshot could push the crash out of the window
			f.crashDue = now
		}
		return nil, f.crashDue
	}
	return f.planSnapshot(now, due)
}

func (f *Recorder) save(requested bool, report func(dir string, err error)) *snapshot.Round {
	return &snapshot.Round{Grace: windowGrace, Instead: func() (func(), error) {
		if err := f.Commit(); err != nil {
			return nil, err
		}
		f.justSaved = true
		finish := f.Out.Save(requested)
		return func() { report(finish()) }, nil
	}}
}

func (f *Recorder) planSnapshot(now, due time.Duration) (*snapshot.Round, time.Duration) {
	urgent, every := f.suspended || f.Out.SegmentFull(), f.Taker.Every
	if now < f.retryAt || now < due && !urgent {
		return nil, max(due, f.retryAt)
	}
	length := cmp.Or(every, max(min(cmp.Or(f.Last/2, longestSegment), longestSegment), f.Last/mostSegments))
	if f.Limits == (trace.Limits{}) && every == 0 { // nothing is dropped, so each segment is as long as all before it
		length = max(longestSegment, f.segmentBegan)
	}
	if end := f.segmentBegan + length; now < end && !urgent {
		return nil, end
	}
	private, shared := f.Taker.Sizes(maps.Keys(f.Table.Spaces))
	if end := f.segmentBegan + snapshot.Interval(private+shared); now < end && !urgent && every == 0 {
		return nil, end
	}
	f.retryAt = now + time.Second // unless it gets under way
	if shared > snapshot.MostShared && shared > availableMemory()/2 {
		f.complain("the window cannot move on: a snapshot would read %d MB of shared memory, which might not fit in this machine", shared>>20)
		return nil, f.retryAt
	}
	if f.suspended && !f.Out.HasRoom() {
		return nil, f.retryAt
	}
	return &snapshot.Round{Grace: windowGrace}, f.retryAt
}

func availableMemory() (bytes uint64) {
	text, _ := os.ReadFile("/proc/meminfo")
	_, _ = fmt.Sscan(tracee.Field(text, "MemAvailable"), &bytes)
	return bytes << 10
}

// Began starts a segment.
func (f *Recorder) Began() error {
	f.segmentBegan, f.retryAt = tracee.Now(), 0
	return f.BeginSegment()
}

// Ended resumes or suspends the recording, or puts the next snapshot off.
func (f *Recorder) Ended(err error) {
	now := tracee.Now()
	switch {
	case err == nil && f.Out.Err() == nil:
		if f.announced {
			f.Warn("recording has resumed, from a new snapshot")
		}
		f.suspended, f.announced, f.retry = false, false, 0
	case f.Out.Err() != nil:
		f.suspend(now)
	case !tracee.Gone(err) && !errors.Is(err, context.Canceled): // the window goes on from an earlier snapshot
		f.retry = min(2*f.retry+time.Second, longestRetry)
		f.retryAt = now + f.retry
		f.complain("cannot store a snapshot: %v", err)
	}
}

// suspend notes that events are being lost. The program runs on, and snapshots are tried ever less often.
func (f *Recorder) suspend(now time.Duration) {
	err := f.Out.Err()
	overLimit := errors.Is(err, trace.ErrOverLimit)
	if overLimit {
		private, shared := f.Taker.Sizes(maps.Keys(f.Table.Spaces))
		err = fmt.Errorf("--max-size is too small for a snapshot of %d MB, the mapped files and some events; raise it", (private+shared)>>20+1)
	}
	// One huge event can overflow a window that a new snapshot then serves well.
	if f.suspended || !overLimit {
		f.announced = f.complain("recording is suspended, and the program runs on: %v", err) || f.announced
	}
	f.suspended, f.retryAt, f.retry = true, now+f.retry, min(2*f.retry+time.Second, longestRetry)
}

// complain gives each kind of warning at most once a minute, as a service's log is no place for a flood.
func (f *Recorder) complain(format string, args ...any) bool {
	now := tracee.Now()
	if last, ok := f.complained[format]; ok && now-last < time.Minute {
		return false
	}
	f.complained[format] = now
	f.Warn(fmt.Sprintf(format, args...))
	return true
}

// NoteEnd has the window saved soon, if the process p, which has ended, crashed.
func (f *Recorder) NoteEnd(p *proc.Process) {
	if p.Survivor || !trace.Alarming(p.Status) || f.crash != "" {
		return
	}
	f.crash = fmt.Sprintf("process %d (%s) %s", p.Tgid, strings.Join(p.Argv, " "), linux.FormatStatus(p.Status, linux.DiedOf))
	f.crashDue, f.unpreserve = max(f.crashDue, tracee.Now()+crashDelay), f.Out.Preserve()
	f.unsaved.Add(1)
}
