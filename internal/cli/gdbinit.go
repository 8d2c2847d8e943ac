package cli

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/frontend/gdb"
)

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
