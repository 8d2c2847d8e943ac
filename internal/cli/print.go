package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/scene"
	"github.com/reprise-dev/reprise/internal/session"
)

func newPrintCommand() *cobra.Command {
	var o spotOptions
	cmd := &cobra.Command{
		Use:   "print [flags] [TRACE] [EXPR...]",
		Short: "Show the backtrace, variables and expressions at a position",
		Long: `Show the value of each EXPR, the thread's backtrace, and the variables of the
innermost frame of the program's own code. The position is one that another
command has given, or by default the crash or the end.`,
		Example: `  reprise print -g 118:401136.3
  reprise print server-0 -g 2041 --frame 2 'req->path' status`,
		RunE: func(cmd *cobra.Command, args []string) error {
			name, exprs, err := traceAndExprs(cmd, args)
			if err != nil {
				return err
			}
			return spotQuestion[scene.Printout]{
				key: fmt.Sprintf("print %q", args[len(name):]),
				ask: func(s *session.Session, at scene.Spot) (*scene.Printout, error) {
					return scene.Print(cmd.Context(), s, at, exprs)
				},
				text: (*scene.Printout).Text,
			}.run(cmd, &o, name)
		},
	}
	o.addFlags(cmd)
	return cmd
}
