package record

import (
	"cmp"
	"context"
	"errors"
	"runtime"

	"github.com/reprise-dev/reprise/internal/record/proc"
	"github.com/reprise-dev/reprise/internal/record/rescue"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/tracee"
)

// runDetachable is Run for processes that can outlive the recording. However that ends, the
// tracer's thread ends with it, and the rescuer restores whichever processes are left.
func runDetachable(opts Options, out *trace.Writer) (result Result, err error) {
	runtime.LockOSThread() // so that the rescuer is no child of the tracer's
	rescuer, err := rescue.Start()
	if err != nil {
		return Result{}, StartError{err}
	}
	ctx, cancel := context.WithCancelCause(opts.Detach)
	defer cancel(nil)
	go func() {
		<-rescuer.Lost
		cancel(errNoRescuer)
	}()
	opts.Detach = ctx
	tracee.OnOwnThread(func() { result, err = run(opts, out, rescuer) })
	if err == nil && len(result.Left) > 0 && errors.Is(context.Cause(ctx), errNoRescuer) {
		err = errNoRescuer
	}
	released, failure := rescuer.Release()
	result.Left = released
	return result, cmp.Or(err, failure)
}

var errNoRescuer = errors.New("the process that would restore the program if reprise died has been killed")

// detacher ends a recording whose processes run on.
type detacher struct{ *recorder }

// due reports whether that has been asked for. Attaching ends with the process that was named.
func (d detacher) due() bool {
	return d.failsafe != nil && !d.ending && (d.Detach.Err() != nil || d.Attach != nil && d.root.Last != 0)
}

// ready reports whether the time has come. A trace needs its first snapshot, so that is waited for.
func (d detacher) ready() bool {
	return d.due() && d.snapshots.WindDown(!d.out.Replayable()) && d.failsafe.Leave()
}

// letGo stops all threads for the rescuer, and ends the trace with what they have done.
func (d detacher) letGo() error {
	d.processor.Scatter()
	err := d.failsafe.Hold()
	for s := range d.table.Spaces {
		if len(s.Tasks) > 0 && d.root != nil {
			err = cmp.Or(err, proc.IgnoreDeath(d.handoffs.CatchUp(s)))
		}
	}
	err = cmp.Or(err, d.commit())
	for s := range d.table.Spaces {
		s.Namer.Close()
		s.Mem.Close()
	}
	for pid := range d.table.Processes {
		d.Left = append(d.Left, pid)
	}
	for _, stop := range d.tracer.Abandon() {
		if d.root != nil && stop.Tid == d.root.Tgid && stop.Kind == tracee.Exited {
			d.Status, d.Ended = stop.Status, true
		}
	}
	return err
}
