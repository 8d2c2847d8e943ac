package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/analysis/why"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
)

func newWhyCommand() *cobra.Command {
	var o spotOptions
	var both uint8
	cmd := &cobra.Command{
		Use:   "why [flags] [TRACE] EXPR",
		Short: "Say where a value came from",
		Long: `Follow a number or a pointer backwards, through copies, arithmetic, forks and
pipes, to where it was made. The position is one that another command has given,
or by default the crash or the end.

The trail ends at a computation that has several inputs, unless --both is given.`,
		Example: `  reprise why total -g 118:401136.3
  reprise why server-0 'conn->state' -g 2041 --both`,
		Args: atMostArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, e, err := traceAndExpr(cmd, args, "name a variable, or give an expression")
			if err != nil {
				return err
			}
			return spotQuestion[why.Answer]{
				key: fmt.Sprintf("why %q %d", e.Text, both),
				ask: func(s *session.Session, at scene.Spot) (*why.Answer, error) {
					return why.Why(cmd.Context(), s, at, e, int(both))
				},
				text: (*why.Answer).Text,
			}.run(cmd, &o, name)
		},
	}
	o.addFlags(cmd)
	cmd.Flags().Uint8Var(&both, "both", 0, "follow every input of a computation, `N` levels deep")
	cmd.Flags().Lookup("both").NoOptDefVal = fmt.Sprint(why.DefaultBoth)
	return cmd
}

// traceAndExpr takes the last argument for an expression, and any before it for a trace.
func traceAndExpr(cmd *cobra.Command, args []string, ifMissing string) (name []string, e *expr.Expr, err error) {
	if len(args) == 0 {
		return nil, nil, usageError(cmd, errors.New(ifMissing))
	}
	if e, err = expr.Parse(args[len(args)-1]); err != nil {
		return nil, nil, usageError(cmd, err)
	}
	return args[:len(args)-1], e, nil
}
