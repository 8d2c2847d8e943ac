package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

func init() { commands = append(commands, newPackCommand) }

func newPackCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "pack [TRACE] -o FILE",
		Short: "Put a trace in one compressed file, which every command can read",
		Args:  atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := openTrace(args)
			if err != nil {
				return err
			}
			defer t.Close()
			switch {
			case output != "":
				return t.Pack(output)
			case calledAsRR(cmd): // rr's pack makes a folder self-contained, as ours all are
				return nil
			}
			return usageError(cmd, errors.New("name the file to write, with -o"))
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write to this new `file`")
	return cmd
}
