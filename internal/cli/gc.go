package cli

import (
	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/trace"
)

func init() { commands = append(commands, newGcCommand) }

func newGcCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "gc",
		Short: "Free the stored copies of files that no trace uses, and unpacked packs",
		Args:  atMostArgs(0),
		RunE: func(*cobra.Command, []string) error {
			trace.Prune()
			return trace.PruneUnpacked()
		},
	}
}
