package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/compare"
	"github.com/reprise-dev/reprise/internal/trace"
)

// statusDiffError leaves 1 to mean that the runs differ, as it does for diff(1).
const statusDiffError = 2

func newDiffCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "diff GOOD BAD",
		Short: "Show where two recordings of a program first differ",
		Long: `Show where two traces of one program first differ in the order of threads at shared
data, in the results of calls, in output, and in how processes ended. Addresses, ids
and times are ignored. "reprise hunt --keep-passing" keeps such a pair.

The exit status is 1 if they differ, 0 if not, and higher after an error.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			differ, err := runDiff(cmd, args, asJSON)
			if _, damaged := errors.AsType[*trace.Error](err); err != nil && !damaged {
				return exitError{statusDiffError, err}
			} else if differ && err == nil {
				return exitError{status: statusFailure}
			}
			return err
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return exitError{statusDiffError, usageError(cmd, err)} })
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, one object per line")
	return cmd
}

func runDiff(cmd *cobra.Command, args []string, asJSON bool) (differ bool, err error) {
	if len(args) != 2 {
		return false, usageError(cmd, errors.New("name two traces: one of a run that passed, and one of a run that failed"))
	}
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	var traces [2]*trace.Trace
	for i := range traces {
		traces[i], err = openTrace(args[i:])
		if err != nil {
			return false, err
		}
		defer traces[i].Close()
		warnIfIncomplete(stderr, traces[i])
	}
	found, err := compare.Traces(cmd.Context(), traces[0], traces[1], func(message string) { notify(stderr, "%s", message) })
	if err == nil && len(found) == 0 {
		notify(stderr, "no difference was found")
	}
	headings := map[compare.Kind]string{compare.Order: "The order of threads at shared data", compare.Call: "Calls", compare.Output: "Output", compare.Ending: "Endings"}
	for i := 0; i < len(found) && err == nil; i++ {
		d := &found[i]
		if asJSON {
			err = writeJSON(stdout, d)
			continue
		}
		text := headings[d.Kind] + ":\n"
		for k, side := range []compare.Side{d.Good, d.Bad} {
			text += fmt.Sprintf("  %-5s %s\n", [...]string{"good:", "bad:"}[k], printable(side.Text))
			if side.Position != nil {
				text += fmt.Sprintf("        $ %s\n", replayCommand(traces[k], *side.Position))
			}
		}
		_, err = fmt.Fprint(stdout, text)
	}
	return len(found) > 0, err
}
