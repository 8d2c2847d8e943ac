package cli

import (
	"bufio"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/timeline"
)

func newExplainCommand() *cobra.Command {
	var o queryOptions
	cmd := &cobra.Command{
		Use:   "explain [TRACE]",
		Short: "Say why a recorded run crashed, failed or hung",
		Long: `Say why a run ended, by default the latest: which process, how, and where, with
its last output and failed system calls. A bad pointer is followed back to the
store that spoiled it. For a hang, each thread's wait is shown, and any cycle
of locks.

With --to, a process that is still running at that event is explained as it
stands there. Nothing before --from is searched.`,
		Args: atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			m := newMeter(cmd.ErrOrStderr())
			return o.ask(cmd, args, m, nil, func(s *session.Session) error { // The report has the replay's warnings.
				report, err := explain.Explain(cmd.Context(), s, session.Range{From: o.From, To: max(o.To, 1)})
				m.clear()
				if err != nil {
					return err
				} else if o.json {
					return writeJSON(cmd.OutOrStdout(), report)
				}
				out := bufio.NewWriter(cmd.OutOrStdout())
				for _, line := range report.Text(func(p timeline.Position) string { return replayCommand(s.Trace, p) }) {
					fmt.Fprintln(out, printable(line))
				}
				return out.Flush()
			})
		},
	}
	o.addFlags(cmd)
	return cmd
}
