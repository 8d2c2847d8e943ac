package cli

import (
	"bufio"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/timeline"
)

func init() { commands = append(commands, newExplainCommand) }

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
			t, err := o.openTrace(cmd, args)
			if err != nil {
				return err
			}
			defer t.Close()
			match, err := o.choose(cmd, t)
			if err != nil {
				return err
			}
			m := newMeter(cmd.ErrOrStderr())
			report, err := explain.Explain(t, match.Process, explain.Options{From: o.from, To: max(o.to, 1), Progress: m.show})
			if m.clear(); err != nil {
				return err
			}
			if o.json {
				return writeJSON(cmd.OutOrStdout(), report)
			}
			return writeLines(cmd.OutOrStdout(), report.Text(func(p timeline.Position) string { return replayCommand(t, p) }))
		},
	}
	o.addFlags(cmd)
	return cmd
}

func writeLines(w io.Writer, lines []string) error {
	out := bufio.NewWriter(w)
	for _, line := range lines {
		fmt.Fprintln(out, printable(line))
	}
	return out.Flush()
}
