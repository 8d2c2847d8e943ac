package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/record"
	"github.com/reprise-dev/reprise/internal/record/flight"
	"github.com/reprise-dev/reprise/internal/record/snapshot"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// minWindow holds a small program, its C library and some events.
const minWindow = 4 << 20

// windowOptions are the flags of record for snapshots and the flight recorder.
type windowOptions struct {
	snapshots          string
	last               time.Duration
	maxSize, totalSize size
	failures           int
}

func (o *recordOptions) addWindowFlags(cmd *cobra.Command) {
	f, w := cmd.Flags(), &o.window
	f.Var(interval(&w.last), "last", "keep only about this `long` of the past, such as 30s")
	f.Var(&w.maxSize, "max-size", "keep only as much of the past as fits in this `size`, such as 500MB")
	f.IntVar(&w.failures, "keep-failures", 5, "with --last or --max-size, keep this `many` windows of this command's failures")
	f.Var(&w.totalSize, "total-size", "with --last or --max-size, keep those and the live window within this `size`")
	f.StringVar(&w.snapshots, "snapshots", "auto", "store snapshots for quick seeking: `auto`, off, or an interval such as 5s")
	f.Uint64Var(&o.ForkAbove, "twin-above", snapshot.ForkAbove, "")
	_ = f.MarkHidden("twin-above") // for tests
}

func (o *recordOptions) checkWindow(cmd *cobra.Command) error {
	w, f := &o.window, cmd.Flags()
	o.NoSnapshots = w.snapshots == "off"
	if !o.NoSnapshots && w.snapshots != "auto" {
		if interval(&o.SnapshotEvery).Set(w.snapshots) != nil {
			return fmt.Errorf("--snapshots takes auto, off, or an interval such as 5s, not %q", w.snapshots)
		}
	}
	if w.last == 0 && w.maxSize == 0 {
		if f.Changed("keep-failures") || f.Changed("total-size") {
			return errors.New("--keep-failures and --total-size need --last or --max-size")
		}
		return nil
	}
	w.maxSize = cmp.Or(w.maxSize, w.totalSize/2)
	switch {
	case o.NoSnapshots:
		return errors.New("--last and --max-size need snapshots; drop --snapshots=off")
	case w.failures < 1:
		return errors.New("--keep-failures must be at least 1")
	case w.maxSize > 0 && w.maxSize < minWindow:
		return errors.New("a window needs at least 4MiB, for the mapped files and a snapshot; raise --max-size or --total-size")
	case w.totalSize > 0 && w.totalSize < 2*w.maxSize:
		return errors.New("--total-size must be at least twice --max-size, to hold one failure beside the live window")
	}
	o.Window = &flight.Window{Limits: trace.Limits{Last: w.last, Size: int64(w.maxSize)}}
	return nil
}

func (w *windowOptions) retire(out *store.Recording, stderr io.Writer) {
	keep := store.Retention{Failures: w.failures}
	if w.totalSize > 0 {
		keep.Size = int64(w.totalSize - w.maxSize)
	}
	if removed := out.Retire(keep); len(removed) > 0 {
		notify(stderr, "removed older windows of this command: %s", strings.Join(removed, ", "))
	}
}

// openWindow makes the recording a flight recorder's window, and returns what to call when the recording is over.
func (o *recordOptions) openWindow(out *store.Recording, stderr io.Writer) (stop func()) {
	if o.Window == nil {
		return func() {}
	}
	out.KeepOnly(o.Window.Limits)
	o.window.retire(out, stderr)
	o.Window.Crashed = func(what, dir string, err error) {
		if err != nil {
			notify(stderr, "%s, and the window could not be saved: %v", what, err)
			return
		}
		notify(stderr, "%s; the window is saved in %s", what, dir)
		o.window.retire(out, stderr)
	}
	server, err := flight.Listen(out.Dir(), flight.Saving)
	if err != nil {
		notify(stderr, `"reprise save" will not work: %v`, err)
		return func() {}
	}
	o.Window.Saves = server.Requests
	return server.Close
}

// closeWindow ends a flight recording. The program's status stands even if there was no room for its last events.
func (o *recordOptions) closeWindow(out *store.Recording, result *record.Result, stderr io.Writer) {
	switch err := out.Close(); {
	case err != nil:
		notify(stderr, "the end of the run was not recorded: %v", err)
	case result.Status != 0 || result.Unsaved:
		notify(stderr, "the window is kept in %s", out.Dir())
	}
	o.window.retire(out, stderr)
}
