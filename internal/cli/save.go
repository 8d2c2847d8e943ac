package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/record/flight"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

func newSaveCommand() *cobra.Command {
	var to string
	cmd := &cobra.Command{
		Use:   "save [flags] PID",
		Short: "Save a flight recorder's window while its program goes on",
		Long: "Save what \"attach\", \"record --last\" or \"--max-size\" holds now as a trace of its own, and print its path.\n" +
			"PID is the recorder's, or that of any process that it records.",
		Args: atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			pid, err := processID(cmd, args, "save")
			if err != nil {
				return err
			}
			dir, err := flight.Ask(pid, flight.Saving)
			if _, refused := errors.AsType[flight.Refusal](err); refused {
				return fmt.Errorf("cannot save the window: %w", err)
			} else if errors.Is(err, flight.ErrNoRecorder) {
				return fmt.Errorf(`process %d is not under a flight recorder; start it with "reprise record --last 30s", or use "reprise attach"`, pid)
			} else if err != nil {
				return err
			}
			if to != "" {
				if err := store.Move(dir, to); errors.Is(err, fs.ErrExist) {
					return fmt.Errorf("%s exists, so the window stays in %s", to, dir)
				} else if err != nil {
					return fmt.Errorf(`cannot move the window to %s: %w; it is in %s, and "reprise pack" can copy it`, to, err, dir)
				}
				dir = to
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), printable(dir))
			return err
		},
	}
	cmd.Flags().StringVarP(&to, "output-trace-dir", "o", "", "move it to this new `folder`, on the same file system")
	return cmd
}

// processID parses the one argument of a command that does something to a process.
func processID(cmd *cobra.Command, args []string, verb string) (int, error) {
	if len(args) == 0 {
		return 0, usageError(cmd, errors.New("name the process to "+verb))
	}
	pid, err := strconv.ParseUint(args[0], 10, 31)
	if err != nil {
		return 0, usageError(cmd, fmt.Errorf("%q is not a process id", args[0]))
	}
	return int(pid), nil
}
