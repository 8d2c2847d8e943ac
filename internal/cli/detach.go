package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/record"
	"github.com/reprise-dev/reprise/internal/record/flight"
	"github.com/reprise-dev/reprise/internal/record/rescue"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

func newDetachCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "detach PID",
		Short: "End a recording, and let its processes run on",
		Long: "End what \"attach\" or \"record --last\" is recording, and print the trace's path once the processes\n" +
			"run at full speed again. PID is the recorder's, or that of any process that it records.",
		Args: atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			pid, err := processID(cmd, args, "detach from")
			if err != nil {
				return err
			}
			dir, err := flight.Ask(pid, flight.Detaching)
			if errors.Is(err, flight.ErrNoRecorder) {
				return fmt.Errorf(`process %d is not being recorded by "reprise attach", nor by a flight recorder that it can outlive`, pid)
			} else if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), printable(dir))
			return err
		},
	}
}

func newRescuerCommand() *cobra.Command {
	return &cobra.Command{Use: rescue.Command, Hidden: true, RunE: func(cmd *cobra.Command, _ []string) error {
		return rescue.Serve(func(format string, args ...any) { notify(cmd.ErrOrStderr(), format, args...) })
	}}
}

// detaching is the recorder's side of that command.
type detaching struct {
	ask    func()
	warn   func(message string)
	server *flight.Server

	mu     sync.Mutex
	doomed string
	answer func(dir string, err error)
}

// offerDetach lets the processes outlive the recording, if they can.
func (o *recordOptions) offerDetach(out *store.Recording, can bool) *detaching {
	d := &detaching{warn: o.Warn}
	if !can {
		return d
	}
	ctx, cancel := context.WithCancel(context.Background())
	o.Detach, o.Doomed, d.ask = ctx, d.doom, cancel
	server, err := flight.Listen(out.Dir(), flight.Detaching)
	if err != nil {
		d.warn(fmt.Sprintf(`"reprise detach" will not work: %v`, err))
		return d
	}
	d.server = server
	go func() {
		for answer := range server.Requests {
			d.take(answer)
		}
	}()
	return d
}

func (d *detaching) doom(why string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.doomed == "" {
		d.doomed = why
		d.warn(why)
	}
}

func (d *detaching) take(answer func(string, error)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.doomed != "" {
		answer("", errors.New(d.doomed))
		return
	}
	d.answer = answer
	d.ask()
}

func (d *detaching) close() {
	if d.server != nil {
		d.server.Close()
	}
}

// finish ends the trace of processes that may run on, says how, and reports whether all went well.
func (d *detaching) finish(out *store.Recording, result *record.Result, failure error) bool {
	defer d.close()
	replayable, end := out.Replayable(), out.Leave
	if failure != nil {
		end = out.Abort
	} else if result.Ended && len(result.Left) == 0 {
		end = out.Close
	}
	switch err := end(); {
	case out.Removed():
		failure = cmp.Or(failure, trace.ErrRemoved)
	case err == nil && !replayable:
		failure = cmp.Or(failure, errors.New("no snapshot could be stored, so there is nothing to replay"))
	default:
		failure = cmp.Or(failure, err)
	}
	fate := "the processes have ended"
	if result.Ended {
		fate = "the process " + linux.FormatStatus(int32(result.Status), linux.DiedOf)
	} else if len(result.Left) > 0 {
		fate = "the process runs on"
	}
	if failure != nil {
		d.warn(fmt.Sprintf("recording stopped, and %s: %v; %s", fate, failure, out.Outcome()))
	} else {
		d.warn(fmt.Sprintf("%s; the trace is in %s", fate, out.Dir()))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.answer != nil {
		d.answer(out.Dir(), failure)
	}
	return failure == nil
}
