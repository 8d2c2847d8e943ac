package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/frontend/delve"
	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
	"github.com/reprise-dev/reprise/internal/trace"
)

// Exit statuses of replay, which match rr's.
const (
	statusBadChoice = 2 // an unknown process or event, or flags that conflict
	statusNoServer  = 4 // -k without -s
)

type replayOptions struct {
	autopilot, quiet, mark bool

	session.Target
	toEnd bool

	serve, keep bool
	host        string
	port        uint16

	debugger, interpreter string
	options, scripts      []string
	fullName              bool
}

func newReplayCommand() *cobra.Command {
	var o replayOptions
	cmd := &cobra.Command{
		Use:   "replay [flags] [TRACE] [-- DEBUGGER ARGS]",
		Short: "Debug a trace, the latest by default, forwards and backwards",
		Long: `Open a debugger on a trace, by default the latest.

Unless -p, -f or -g says otherwise, it opens the process that made the run fail.`,
		Args: func(cmd *cobra.Command, args []string) error {
			ours, _ := splitAtDash(cmd, args)
			return atMostArgs(1)(cmd, ours)
		},
		RunE: o.run,
	}
	f := cmd.Flags()
	f.Bool("help", false, "help for replay") // -h is the host, as in rr
	f.BoolVarP(&o.autopilot, "autopilot", "a", false, "replay to the end with no debugger, and exit 0 if the replay was faithful")
	f.BoolVarP(&o.quiet, "no-redirect-output", "q", false, "do not echo the program's output")
	f.BoolVarP(&o.mark, "mark-stdio", "M", false, "tag each write with its process and event")
	f.StringVarP(&o.Process, "onprocess", "p", "", "debug the process with this `PID|NAME`, from its exec")
	f.StringVarP(&o.Fork, "onfork", "f", "", "debug the process with this `PID`, from its fork")
	f.TextVarP(&o.Position, "goto", "g", timeline.Position{}, "start just after this `EVENT`, or at a position that a query printed")
	f.BoolVarP(&o.toEnd, "goto-exit", "e", false, "start at the fatal signal, or else at the end")
	f.Uint16VarP(&o.port, "dbgport", "s", 0, "start no debugger, and wait for one on this `PORT`; 0 picks a free one")
	f.StringVarP(&o.host, "dbghost", "h", "127.0.0.1", "start no debugger, and wait for one on this `ADDRESS`")
	f.BoolVarP(&o.keep, "keep-listening", "k", false, "with -s, wait for another debugger when one leaves")
	f.StringVarP(&o.debugger, "debugger", "d", "gdb", "the `PROGRAM` to start: a GDB, an LLDB or dlv")
	f.StringArrayVarP(&o.options, "debugger-option", "o", nil, "pass this `ARG` to the debugger")
	f.StringArrayVarP(&o.scripts, "gdb-x", "x", nil, "have the debugger run the commands in `FILE`")
	f.StringVarP(&o.interpreter, "interpreter", "i", "", "have GDB use the interpreter `NAME`, such as mi")
	f.BoolVar(&o.fullName, "fullname", false, "pass --fullname to GDB, for Emacs")
	return cmd
}

func splitAtDash(cmd *cobra.Command, args []string) (before, after []string) {
	if n := cmd.ArgsLenAtDash(); n >= 0 {
		return args[:n], args[n:]
	}
	return args, nil
}

func (o *replayOptions) check(cmd *cobra.Command, debuggerArgs []string) error {
	f := cmd.Flags()
	o.serve = f.Changed("dbgport") || f.Changed("dbghost")
	if o.keep && !o.serve {
		return exitError{statusNoServer, errors.New("-k needs -s PORT")}
	}
	for _, pair := range [][2]string{{"onprocess", "onfork"}, {"goto", "goto-exit"}, {"autopilot", "dbgport"}, {"autopilot", "dbghost"}} {
		if f.Changed(pair[0]) && f.Changed(pair[1]) {
			return exitError{statusBadChoice, fmt.Errorf("-%s and -%s cannot be used together", f.Lookup(pair[0]).Shorthand, f.Lookup(pair[1]).Shorthand)}
		}
	}
	if len(debuggerArgs) > 0 && (o.autopilot || o.serve) {
		return exitError{statusBadChoice, fmt.Errorf("%q would go to the debugger, but -a and -s start none", debuggerArgs[0])}
	}
	return nil
}

func (o *replayOptions) run(cmd *cobra.Command, args []string) error {
	args, debuggerArgs := splitAtDash(cmd, args)
	if err := o.check(cmd, debuggerArgs); err != nil {
		return err
	}
	t, err := openTrace(args)
	if err != nil {
		return err
	}
	defer t.Close()
	if !o.autopilot && !o.serve && delve.Is(o.debugger) {
		return o.debugInDelve(cmd, t, debuggerArgs)
	}
	if !o.autopilot {
		return o.debug(cmd, t, debuggerArgs)
	}
	plans, echo := replay.Plans(t), o.echo(cmd, 0)
	if o.Process != "" || o.Fork != "" {
		match, err := choose(cmd.ErrOrStderr(), t, o.Target)
		if err != nil {
			return err
		}
		plans, echo = []replay.Plan{replay.PlanFor(t, match.Spaces...)}, o.echo(cmd, match.Pid)
	}
	if err := replay.All(t, plans, echo, func(message string) { notify(cmd.ErrOrStderr(), "%s", message) }); err != nil {
		return err
	}
	warnIfIncomplete(cmd.ErrOrStderr(), t)
	return nil
}

// echo passes on the replayed output. If only is not 0, it drops that of the processes which that one merely depends on.
func (o *replayOptions) echo(cmd *cobra.Command, only trace.Tid) replay.Echo {
	return func(seq trace.Seq, pid trace.Tid, fd int, data []byte) error {
		if o.quiet || only != 0 && pid != only {
			return nil
		}
		w := cmd.OutOrStdout()
		if fd == 2 {
			w = cmd.ErrOrStderr()
		}
		if o.mark {
			data = append(fmt.Appendf(nil, "[rr %d %d]", pid, seq), data...)
		}
		_, err := w.Write(data)
		return err
	}
}
