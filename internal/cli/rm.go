package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/trace/store"
)

func newRmCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "rm TRACE...",
		Short: "Remove traces",
		Long: `Remove traces, and free the stored copies of files that no trace uses any more.

A folder that reprise did not make is never removed, even with -f.`,
		RunE: func(cmd *cobra.Command, names []string) error {
			// An empty name, as from an unset shell variable, would mean the latest trace.
			if len(names) == 0 || slices.Contains(names, "") {
				return usageError(cmd, errors.New("name the traces to remove"))
			}
			defer store.Prune()
			status := 0
			for _, name := range names {
				dir, err := store.Find(name)
				if err == nil {
					err = store.Remove(dir, force)
				}
				status = max(status, reportError(cmd.ErrOrStderr(), err))
			}
			return exitError{status: status}
		},
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "also remove traces that are damaged")
	return cmd
}

func newGcCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "gc",
		Short: "Free the stored copies of files that no trace uses, unpacked packs and cached answers",
		Long: `Free the stored copies of files that no trace uses, the unpacked copies of packs that
are not open, the cached answers to questions, and what a killed hunt left. No trace
is removed.`,
		Args: atMostArgs(0),
		Run: func(cmd *cobra.Command, _ []string) {
			notify(cmd.ErrOrStderr(), "freed %s", humanSize(store.Collect()))
		},
	}
}
