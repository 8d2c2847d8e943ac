package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/agent"
	"github.com/reprise-dev/reprise/internal/record"
	"github.com/reprise-dev/reprise/internal/record/attach"
	"github.com/reprise-dev/reprise/internal/record/flight"
	"github.com/reprise-dev/reprise/internal/tracee"
	"github.com/reprise-dev/reprise/internal/x86/cpu"
)

type attachOptions struct {
	recordOptions
	tree   bool
	length time.Duration
}

func newAttachCommand() *cobra.Command {
	var o attachOptions
	cmd := &cobra.Command{
		Use:   "attach [flags] PID",
		Short: "Record a process that is already running",
		Long: "Record a running process, with its threads and the children that it starts from now on.\n" +
			"Ctrl-C, the end of --for, or \"reprise detach\" ends the trace, and the process runs on at full speed.\n" +
			"So it does if reprise is killed.",
		Args: atMostArgs(1),
		RunE: o.run,
	}
	f := cmd.Flags()
	f.StringVarP(&o.dir, "output-trace-dir", "o", "", "write the trace to this new `folder`")
	f.BoolVar(&o.tree, "tree", false, "record the descendants that it has now too")
	f.Var(interval(&o.length), "for", "detach after this `long`, such as 30s")
	f.BoolVarP(&o.NoAgent, "no-syscall-buffer", "n", false, "stop at every system call (slow)")
	f.BoolVar(&o.printStats, "stats", false, "say afterwards what cost stops")
	o.addWindowFlags(cmd)
	return cmd
}

func (o *attachOptions) run(cmd *cobra.Command, args []string) error {
	pid, err := processID(cmd, args, "attach to")
	if err != nil {
		return err
	}
	if err := o.checkWindow(cmd); err != nil {
		return usageError(cmd, err)
	}
	refuse := func(err error) error {
		return exitError{statusCannotStart, fmt.Errorf("cannot attach to process %d: %w", pid, err)}
	}
	switch {
	case o.NoSnapshots:
		return usageError(cmd, errors.New("the trace begins at a snapshot; drop --snapshots=off"))
	case agent.Present():
		return refuse(errors.New("reprise is being recorded itself; run it outside that recording"))
	case o.Window == nil:
		o.Window = &flight.Window{}
	}
	o.Attach = &attach.Target{Pid: tracee.Tid(pid), Tree: o.tree}
	if err := o.Attach.Inspect(); err != nil {
		return refuse(err)
	}
	stderr := cmd.ErrOrStderr()
	o.Argv, o.CPU, o.NoAsyncIO = o.Attach.Argv, cpu.Describe(), true
	o.Warn = func(message string) { notify(stderr, "%s", message) }
	out, err := o.createTrace()
	if err != nil {
		return err
	}
	stopSaves, detaching := o.openWindow(out, stderr), o.offerDetach(out, true)
	detachOnSignals(detaching.ask)
	o.Started = func(int) {
		notify(stderr, `recording process %d (%s); Ctrl-C or "reprise detach %d" ends that`, pid, attach.OneLine(o.Argv), pid)
		if o.length > 0 {
			time.AfterFunc(o.length, detaching.ask)
		}
	}
	result, err := record.Run(o.Options, out.Writer)
	stopSaves()
	if failure, ok := errors.AsType[record.StartError](err); ok {
		detaching.close()
		out.Discard()
		return refuse(failure.Err)
	}
	if o.printStats {
		printStats(stderr, &result.Stats)
	}
	if !detaching.finish(out, &result, err) {
		return exitError{status: statusRecorder}
	}
	return nil
}

// detachOnSignals calls detach for the first signal that would end reprise. One that comes later does end it, which the process survives too.
func detachOnSignals(detach func()) {
	signal.Ignore(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE, unix.SIGXFSZ) // the process would stop with us
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	if !signal.Ignored(unix.SIGHUP) {
		signal.Notify(caught, unix.SIGHUP)
	}
	go func() {
		<-caught
		detach()
		time.Sleep(time.Second) // timeout(1) sends each signal twice: to its child, and to its group
		signal.Stop(caught)
	}()
}
