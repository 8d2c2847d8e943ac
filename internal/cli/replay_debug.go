package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/frontend/gdb"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/signals"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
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
	defer listener.Close() //nolint:errcheck // Serve may have closed it
	ctx, hangUp := context.WithCancel(cmd.Context())
	defer hangUp()
	warnIfIncomplete(stderr, t)
	server, err := o.openServer(cmd, t)
	if err != nil {
		return err
	}
	defer server.Root.Close()
	defer server.Files.Close()

	caught := signals.Catch()
	defer signal.Stop(caught)
	serve := func(keep bool) error {
		return server.Serve(ctx, listener, keep, func(err error) { notify(stderr, "%v", err) })
	}
	if !o.serve {
		exited, err := o.startDebugger(server, listener.Addr(), caught, debuggerArgs)
		if err != nil {
			return err
		}
		ended := make(chan error, 1)
		go func() {
			ended <- <-exited
			hangUp()
		}()
		if err := serve(true); err != nil {
			notify(stderr, "%v", err)
		}
		return debuggerStatus(<-ended)
	}
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		notify(stderr, "anyone who can reach %s can read this trace and run code in its replay", listener.Addr())
	}
	go func() {
		<-caught
		hangUp()
	}()
	fmt.Fprint(stderr, server.LaunchLine(listener.Addr().String()))
	return serve(o.keep)
}

// openServer takes a session to where the flags say that debugging starts.
func (o *replayOptions) openServer(cmd *cobra.Command, t *trace.Trace) (*gdb.Server, error) {
	stderr := cmd.ErrOrStderr()
	choice, err := choose(stderr, t, o.Target)
	if err != nil {
		return nil, err
	}
	meter, echo := newMeter(stderr), o.echo(cmd, 0)
	s, err := meter.open(t, choice, timeline.Options{Warn: meter.notify, Output: func(seq trace.Seq, pid trace.Tid, fd int, data []byte) error {
		meter.clear()
		return echo(seq, pid, fd, data)
	}})
	if err != nil {
		return nil, err
	}
	if o.Target == (session.Target{}) && !o.serve && !gdb.IsLLDB(o.debugger) { // Only GDB can follow an exec.
		s.EnterOwnProgram()
	}
	err = s.Do(cmd.Context(), func() (err error) {
		switch {
		case o.toEnd:
			_, err = s.SeekEnd()
			if s.Stop.Reason == timeline.Diverged {
				return openBeforeDivergence(s, meter, err)
			}
		case o.Position != timeline.Position{}:
			_, err = s.SeekPosition(o.Position)
		case s.Entry > s.First:
			_, err = s.Seek(s.Entry)
		}
		return err
	})
	meter.clear()
	if err != nil && s.Stop.Reason == timeline.Diverged {
		notify(stderr, "%v; earlier history can still be debugged", err)
	} else if err != nil {
		s.Close()
		return nil, err
	}
	server := &gdb.Server{Root: s, Files: gdb.NewFiles(s), Settled: meter.clear}
	server.Files.Disposable = o.serve && calledAsRR(cmd)
	return server, nil
}

// openBeforeDivergence goes to a crash that came before a divergence. If there is none, it returns the divergence.
func openBeforeDivergence(s *session.Session, meter *meter, diverged error) error {
	crash, err := s.SeekCrash()
	if crash == nil {
		return cmp.Or(err, diverged)
	}
	meter.notify(fmt.Sprintf("%v; opening the crash that came before", diverged))
	return nil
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

// startDebugger runs the debugger on our terminal, and passes on the signals that the terminal does not send it.
func (o *replayOptions) startDebugger(server *gdb.Server, address net.Addr, caught <-chan os.Signal, afterDash []string) (<-chan error, error) {
	args, err := server.Arguments(o.debugger, address.String(), o.debuggerArguments(afterDash))
	if err != nil {
		return nil, err
	}
	debugger := exec.Command(o.debugger, args...)
	debugger.Stdin, debugger.Stdout, debugger.Stderr = os.Stdin, os.Stdout, os.Stderr
	debugger.Env = append(os.Environ(), "GDB_UNDER_RR=1")
	ended, err := session.Start(debugger)
	if err != nil {
		return nil, fmt.Errorf("cannot start the debugger: %w", err)
	}
	go signals.Forward(caught, debugger.Process.Signal)
	return ended, nil
}

func newGdbinitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "gdbinit",
		Short: "Print the script that adds reprise's commands to a GDB that you start yourself",
		Args:  atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			script := gdb.InitScript
			if calledAsRR(cmd) {
				script += "\n# Some editors keep rr's script only as far as this hook.\ndefine hook-run\nend\n"
			}
			_, err := io.WriteString(cmd.OutOrStdout(), script)
			return err
		},
	}
}
