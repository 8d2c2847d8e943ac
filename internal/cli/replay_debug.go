package cli

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/frontend/gdb"
	"github.com/reprise-dev/reprise/internal/signals"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/culprit"
)

// debug serves the trace to a debugger, and starts that unless told only to serve.
func (o *replayOptions) debug(cmd *cobra.Command, t *trace.Trace, debuggerArgs []string) error {
	stderr := cmd.ErrOrStderr()
	if _, err := exec.LookPath(o.debugger); err != nil && !o.serve {
		name := "gdb"
		if gdb.IsLLDB(o.debugger) {
			name = "lldb"
		}
		return fmt.Errorf(`cannot find the debugger %q; install it ("sudo apt install %s" or "sudo dnf install %[2]s"), `+
			"or name another with -d", o.debugger, name)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(o.host, strconv.Itoa(int(o.port))))
	if err != nil {
		return fmt.Errorf("cannot wait for a debugger: %w; -s 0 picks a free port", err)
	}
	d := &door{listener: listener}
	defer d.close()
	warnIfIncomplete(stderr, t)
	server, err := o.openServer(cmd, t)
	if err != nil {
		return err
	}
	defer server.Timeline.Close()
	defer server.Files.Close()

	caught := signals.Catch()
	defer signal.Stop(caught)
	if !o.serve {
		return o.launch(stderr, server, d, caught, debuggerArgs)
	}
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		notify(stderr, "anyone who can reach %s can read this trace and run code in its replay", listener.Addr())
	}
	go func() {
		<-caught
		d.close()
	}()
	fmt.Fprint(stderr, server.LaunchLine(listener.Addr().String()))
	return d.serve(stderr, server, o.keep)
}

// openServer takes a timeline to where the flags say that debugging starts.
func (o *replayOptions) openServer(cmd *cobra.Command, t *trace.Trace) (*gdb.Server, error) {
	stderr := cmd.ErrOrStderr()
	match, err := o.choose(stderr, t)
	if err != nil {
		return nil, err
	}
	meter := newMeter(stderr)
	defer meter.clear()
	echo, fromFork := o.echo(cmd.OutOrStdout(), stderr), o.fork != ""
	if programs := culprit.Programs(t, match.Process); o.start.given() && (o.process == "" || o.start.Pid != 0) && len(programs) > 0 {
		fromFork = fromFork || o.start.Event < programs[0].First
	}
	tl, err := timeline.Open(t, match.Process, timeline.Options{FromFork: fromFork, Progress: meter.show,
		Warn: func(message string) { notify(os.Stderr, "%s", message) },
		Output: func(seq trace.Seq, pid trace.Tid, fd int, data []byte) error {
			meter.clear()
			return echo(seq, pid, fd, data)
		}})
	if err != nil {
		return nil, err
	}
	server := &gdb.Server{Timeline: tl, Files: gdb.NewFiles(t), Begin: tl.Event(), Settled: meter.clear}
	server.Files.Disposable = o.serve && calledAsRR(cmd)
	if !fromFork && match.Program != nil {
		server.Begin = max(server.Begin, match.Program.First)
	}
	switch {
	case o.toEnd:
		server.Stop, err = tl.SeekEnd()
	case o.start.given():
		server.Stop, err = tl.SeekPosition(o.start.Position)
	case server.Begin > tl.Event():
		server.Stop, err = tl.Seek(server.Begin)
	}
	if meter.clear(); err != nil {
		tl.Close()
		return nil, err
	}
	if server.Stop.Reason == timeline.Diverged {
		notify(stderr, "%v; earlier history can still be debugged", server.Stop.Err)
	}
	return server, nil
}

func (o *replayOptions) debuggerArguments(afterDash []string) (args []string) {
	for _, script := range o.scripts {
		if gdb.IsLLDB(o.debugger) {
			args = append(args, "-s", script)
		} else {
			args = append(args, "-x", script)
		}
	}
	if o.interpreter != "" {
		args = append(args, "--interpreter="+o.interpreter)
	}
	if o.fullName {
		args = append(args, "--fullname")
	}
	return append(append(args, o.options...), afterDash...)
}

// launch runs the debugger, serves it until it exits, and passes on its exit status.
func (o *replayOptions) launch(stderr io.Writer, server *gdb.Server, d *door, caught <-chan os.Signal, afterDash []string) error {
	args, err := server.Arguments(o.debugger, d.listener.Addr().String(), o.debuggerArguments(afterDash))
	if err != nil {
		return err
	}
	debugger := exec.Command(o.debugger, args...)
	debugger.Stdin, debugger.Stdout, debugger.Stderr = os.Stdin, os.Stdout, os.Stderr
	debugger.Env = append(os.Environ(), "GDB_UNDER_RR=1")
	ended := make(chan error, 1)
	// The tracer's thread waits for any child of its own, so the debugger must be another thread's.
	go func() {
		defer d.close()
		if err := debugger.Start(); err != nil {
			ended <- fmt.Errorf("cannot start the debugger: %w", err)
			return
		}
		go signals.Forward(caught, debugger.Process.Signal)
		ended <- debugger.Wait()
	}()
	if err := d.serve(stderr, server, true); err != nil {
		notify(stderr, "%v", err)
	}
	return debuggerStatus(<-ended)
}
