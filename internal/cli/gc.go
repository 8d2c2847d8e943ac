package cli

import (
	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/trace/store"
)

func init() { commands = append(commands, newGcCommand) }

func newGcCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "gc",
		Short: "Free the stored copies of files that no trace uses, and unpacked packs",
		Long: `Free the stored copies of files that no trace uses, the unpacked copies of packs that
are not open, and what a killed hunt left. No trace is removed.`,
		Args: atMostArgs(0),
		Run: func(cmd *cobra.Command, _ []string) {
			notify(cmd.ErrOrStderr(), "freed %s", humanSize(store.Collect()))
		},
	}
}
