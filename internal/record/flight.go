package record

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

	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/linux"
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

type save struct {
	requested bool
	report    func(dir string, err error)
}

// flight is the state of a flight recorder.
type flight struct {
	segmentBegan time.Duration
	crash        string // that has yet to be saved
	crashDue     time.Duration
	unpreserve   func()       // lets the window move past that crash
	unsaved      atomic.Int32 // crashes that no saved window holds
	justSaved    bool
	missed       bool // the last round gave up
	suspended    bool
	retryAt      time.Duration
	retry        time.Duration
	announced    bool // the suspension
	complained   map[string]time.Duration
}

// planWindow starts a save or a snapshot, if one is due.
func (r *recorder) planWindow(now time.Duration) {
	if !r.flight.suspended && r.out.Err() != nil {
		r.suspend(now)
	}
	f, o := &r.flight, &round{everything: true, grace: windowGrace}
	afterSave := f.justSaved
	switch f.justSaved = false; {
	case afterSave && r.snapshotDue(now): // or crashes that keep coming would keep the window from moving
	case f.crash != "" && now >= f.crashDue:
		what, unpreserve := f.crash, f.unpreserve
		f.crash, f.crashDue = "", now+crashRest
		o.save = &save{report: func(dir string, err error) {
			if unpreserve(); err == nil {
				f.unsaved.Add(-1)
			}
			r.Window.Crashed(what, dir, err)
		}}
	case len(r.Window.Saves) > 0:
		o.save = &save{requested: true, report: <-r.Window.Saves}
	case f.crash != "" && r.out.SegmentFull(): // a snapshot could push the crash out of the window
		f.crashDue, r.nextRound = now, now
		return
	case f.crash != "":
		r.nextRound = f.crashDue
		return
	case !r.snapshotDue(now):
		return
	}
	r.gather(o, r.allSpaces())
}

func (r *recorder) snapshotDue(now time.Duration) bool {
	f, urgent := &r.flight, r.flight.suspended || r.out.SegmentFull()
	if now < f.retryAt || now < r.nextRound && !urgent {
		r.nextRound = max(r.nextRound, f.retryAt)
		return false
	}
	last := r.Window.Last
	length := cmp.Or(r.SnapshotEvery, max(min(cmp.Or(last/2, longestSegment), longestSegment), last/mostSegments))
	if r.nextRound = f.segmentBegan + length; now < r.nextRound && !urgent {
		return false
	}
	private, shared := r.sizes(r.allSpaces())
	if r.nextRound = f.segmentBegan + costOf(private+shared); now < r.nextRound && !urgent && r.SnapshotEvery == 0 {
		return false
	}
	f.retryAt, r.nextRound = now+time.Second, now+time.Second // unless it gets under way
	if shared > mostShared && shared > availableMemory()/2 {
		r.complain("the window cannot move on: a snapshot would read %d MB of shared memory, which might not fit in this machine", shared>>20)
		return false
	}
	return !f.suspended || r.out.HasRoom()
}

func availableMemory() (bytes uint64) {
	text, _ := os.ReadFile("/proc/meminfo")
	_, _ = fmt.Sscan(tracee.Field(text, "MemAvailable"), &bytes)
	return bytes << 10
}

// beginSegment repeats in a new segment what older ones, which will be dropped, have said.
func (r *recorder) beginSegment() error {
	r.flight.segmentBegan, r.flight.retryAt = tracee.Now(), 0
	for _, p := range r.processes {
		r.out.PutProcess(p.Process)
	}
	// A file that is mapped again must come to the writer again, which may have dropped it.
	r.copies = copies{}
	if len(r.sites) > 1<<10 {
		clear(r.sites)
	}
	if len(r.files) > 1<<12 {
		r.forgetUnmapped()
	}
	for s := range r.spaces {
		r.out.PutSpace(s.Space)
		if err := s.agent.KnowAll(&r.copies.known); !tolerable(err) {
			return err
		}
	}
	return nil
}

// forgetUnmapped drops the files that nothing maps, which a service may go through for ever.
func (r *recorder) forgetUnmapped() {
	mapped := map[uint64]bool{}
	for s := range r.spaces {
		mappings, _ := s.mem.Via.Mappings() // a process that is gone maps nothing
		for _, m := range mappings {
			mapped[m.Inode.Ino] = true
		}
	}
	maps.DeleteFunc(r.files, func(inode tracee.Inode, _ *mappedFile) bool { return !mapped[inode.Ino] })
}

func (r *recorder) windowSnapshotEnded(err error) {
	f, now := &r.flight, tracee.Now()
	switch {
	case err == nil && r.out.Err() == nil:
		if f.announced {
			r.Warn("recording has resumed, from a new snapshot")
		}
		f.suspended, f.announced, f.retry = false, false, 0
	case r.out.Err() != nil:
		r.suspend(now)
	case !tracee.Gone(err): // the window goes on from an earlier snapshot
		f.retry = min(2*f.retry+time.Second, longestRetry)
		f.retryAt = now + f.retry
		r.complain("cannot store a snapshot: %v", err)
	}
}

// suspend notes that events are being lost. The program runs on, and snapshots are tried ever less often.
func (r *recorder) suspend(now time.Duration) {
	f, err := &r.flight, r.out.Err()
	overLimit := errors.Is(err, trace.ErrOverLimit)
	if overLimit {
		private, shared := r.sizes(r.allSpaces())
		err = fmt.Errorf("--max-size is too small for a snapshot of %d MB, the mapped files and some events; raise it", (private+shared)>>20+1)
	}
	// One huge event can overflow a window that a new snapshot then serves well.
	if f.suspended || !overLimit {
		f.announced = r.complain("recording is suspended, and the program runs on: %v", err) || f.announced
	}
	f.suspended, f.retryAt, f.retry = true, now+f.retry, min(2*f.retry+time.Second, longestRetry)
}

// complain gives each kind of warning at most once a minute, as a service's log is no place for a flood.
func (r *recorder) complain(format string, args ...any) bool {
	f, now := &r.flight, tracee.Now()
	if last, ok := f.complained[format]; ok && now-last < time.Minute {
		return false
	}
	f.complained[format] = now
	r.Warn(fmt.Sprintf(format, args...))
	return true
}

// noteEnd has the window saved soon, if a process has crashed.
func (r *recorder) noteEnd(t *task) {
	f, p := &r.flight, t.process
	if r.Window == nil || t.Tid != p.pid || p.Survivor || !trace.Alarming(p.Status) || f.crash != "" {
		return
	}
	f.crash = fmt.Sprintf("process %d (%s) died of %s", p.pid, strings.Join(p.Argv, " "), linux.SignalName(int(unix.WaitStatus(p.Status).Signal())))
	f.crashDue, f.unpreserve = max(f.crashDue, tracee.Now()+crashDelay), r.out.Preserve()
	f.unsaved.Add(1)
}

func (r *recorder) startSave(o *round) {
	r.flight.justSaved = true
	finish := r.out.Save(o.save.requested)
	r.work(o, func(context.Context) error {
		o.save.report(finish())
		return nil
	})
}
