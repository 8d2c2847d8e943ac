// Package cli is the command line. A failure is one line on stderr and an exit
// status, and no text from a trace reaches a terminal as a control sequence.
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/diag"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

// Exit statuses, which match rr's.
const (
	statusFailure  = 1
	statusBadTrace = 65 // EX_DATAERR in <sysexits.h>
)

// exitError chooses the exit status. With a nil err, nothing is printed.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

// Main runs reprise with its name and arguments, and returns its exit status.
func Main(argv []string) int {
	return executeAs(filepath.Base(argv[0]), argv[1:], os.Stdout, os.Stderr)
}

func executeAs(name string, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	args = impersonate(root, name, args)
	// Given nil, cobra would read os.Args.
	root.SetArgs(append([]string{}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	return reportError(stderr, root.Execute())
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "reprise",
		Short: "Record a program's execution and replay it exactly",
		// Cobra's own message for an unknown command takes several lines.
		Args:                       rejectUnknownCommand,
		RunE:                       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SuggestionsMinimumDistance: 2,
		PersistentPreRunE:          beforeCommand,
		Version:                    version(),
		SilenceErrors:              true,
		SilenceUsage:               true,
	}
	root.SetFlagErrorFunc(usageError)
	addCommands(root)
	acceptRR(root)
	addCompletions(root)
	return root
}

func addCommands(root *cobra.Command) {
	root.AddCommand(newDapCommand(), newMcpCommand(), newDlvCommand(), newDoctorCommand(), newDumpCommand(), newExerciseCommand(), newExplainCommand(), newGcCommand(),
		newGdbinitCommand(), newGrepCommand(), newHuntCommand(), newLogCommand(), newLsCommand(),
		newManualCommand(), newMaskCommand(), newPackCommand(), newPsCommand(), newRecordCommand(),
		newReplayCommand(), newRmCommand(), newSaveCommand(), newViewCommand(), newWritesCommand())
	root.AddCommand(newHeapCommand(), newPrintCommand(), newWhyCommand())
	root.AddCommand(newAttachCommand(), newDetachCommand(), newRescuerCommand(), newDiffCommand(), newNoteTestCommand())
}

func beforeCommand(cmd *cobra.Command, _ []string) error {
	if err := refuseRRFlags(cmd); err != nil {
		return err
	}
	return diag.Configure(os.Getenv("REPRISE_LOG"))
}

func rejectUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usageError(cmd, fmt.Errorf("unknown command %q", args[0]))
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf(`%w; see "%s --help"`, err, cmd.CommandPath())
}

// atMostArgs is cobra.MaximumNArgs with an error that names the culprit.
func atMostArgs(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > n {
			return usageError(cmd, fmt.Errorf("unexpected argument %q", args[n]))
		}
		return nil
	}
}

// reportError prints err and returns the exit status that goes with it.
func reportError(stderr io.Writer, err error) int {
	if err == nil {
		return 0
	}
	status := statusFailure
	if exit, ok := errors.AsType[exitError](err); ok {
		if exit.err == nil {
			return exit.status
		}
		status = exit.status
	} else if _, ok := errors.AsType[*trace.Error](err); ok || errors.Is(err, session.ErrNoProcess) {
		status = statusBadTrace
	} else if _, ok := errors.AsType[session.ChoiceError](err); ok {
		status = statusBadChoice
	}
	notify(stderr, "%v", err)
	return status
}

// notify prints one line of reprise's own.
func notify(stderr io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(stderr, "reprise: %s\n", printable(fmt.Sprintf(format, args...)))
}

// openTrace opens the trace named by the first of args, or else the latest.
func openTrace(args []string) (*trace.Trace, error) {
	name := ""
	if len(args) > 0 {
		name = args[0]
	}
	return store.Open(name, func(size uint64) { notify(os.Stderr, "unpacking %d MB under %s", size>>20, store.Root()) })
}

func warnIfIncomplete(stderr io.Writer, t *trace.Trace) {
	switch {
	case t.Complete, t.Saved:
	case trace.Recording(t.Dir):
		notify(stderr, "this trace is still being recorded; it has %d events so far", t.Last)
	default:
		notify(stderr, "this recording was cut short after event %d", t.Last)
	}
}
