package cli

import (
	"errors"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/cli/doctor"
)

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this machine offers, and which fallbacks are in use",
		Args:  atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			c := doctor.Run()
			if asJSON {
				err = writeJSON(cmd.OutOrStdout(), c)
			} else {
				w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
				for _, f := range c.Checks {
					fmt.Fprintf(w, "%s\t%s\t%s\n", f.Name, f.Status, printable(f.Detail))
				}
				err = w.Flush()
			}
			if err == nil && !c.CanRecord {
				err = errors.New("recording cannot work on this machine as it is")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func newExerciseCommand() *cobra.Command {
	return &cobra.Command{
		Use:    doctor.ExerciseCommand,
		Hidden: true,
		RunE:   func(cmd *cobra.Command, _ []string) error { return doctor.Exercise(cmd.OutOrStdout()) },
	}
}
