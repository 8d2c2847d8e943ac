package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/heap"
	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/session"
)

type heapOptions struct {
	spotOptions
	leaks bool
	most  int
}

func newHeapCommand() *cobra.Command {
	var o heapOptions
	cmd := &cobra.Command{
		Use:   "heap [flags] [TRACE] ADDRESS|EXPR",
		Short: "List who allocated, freed and reused a block, or what was never freed",
		Long: `List the blocks that have held an address, with who allocated and who freed each.
A pointer stands for where it leads, and anything else for where it lies. It is
evaluated at a position that another command has given, or by default at the
crash or the end.

With --leaks, group the blocks that are still allocated there by their backtraces.`,
		Example: `  reprise heap 0x55555555a2a0
  reprise heap server-0 conn -g 118:401136.3
  reprise heap --leaks`,
		Args: atMostArgs(2),
		RunE: o.run,
	}
	o.addFlags(cmd)
	cmd.Flags().BoolVar(&o.leaks, "leaks", false, "group what was never freed")
	cmd.Flags().IntVarP(&o.most, "max-count", "n", heap.DefaultBlocks, "show at most `N` blocks, or groups")
	return cmd
}

func (o *heapOptions) run(cmd *cobra.Command, args []string) error {
	switch {
	case o.most < 1:
		return usageError(cmd, errors.New("-n must be at least 1"))
	case o.leaks && len(args) > 1:
		return usageError(cmd, fmt.Errorf("--leaks takes no address, so %q is unexpected", args[1]))
	case o.leaks:
		return spotQuestion[heap.Leaks]{
			key: "leaks",
			ask: func(s *session.Session, at scene.Spot) (*heap.Leaks, error) {
				return heap.FindLeaks(cmd.Context(), s, at.Position)
			},
			text: func(leaks *heap.Leaks, command scene.Command) []string { return leaks.Text(command, o.most) },
		}.run(cmd, &o.spotOptions, args)
	}
	name, e, err := traceAndExpr(cmd, args, "give an address, an expression or --leaks")
	if err != nil {
		return err
	}
	return spotQuestion[heap.History]{
		key: fmt.Sprintf("heap %q %d", e.Text, o.most),
		ask: func(s *session.Session, at scene.Spot) (*heap.History, error) {
			return heap.HistoryOf(cmd.Context(), s, at, e, o.most)
		},
		text: (*heap.History).Text,
	}.run(cmd, &o.spotOptions, name)
}
