package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/explain"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/trace"
)

type explainOptions struct {
	queryOptions
	fault uint64
}

func newExplainCommand() *cobra.Command {
	var o explainOptions
	cmd := &cobra.Command{
		Use:   "explain [TRACE]",
		Short: "Say why a recorded run crashed, failed or hung",
		Long: `Say why a run ended, by default the latest: which process, how, and where, with
its last output and failed system calls. A bad pointer is followed back to the
store that spoiled it, or to the free or the overflow behind it. For a hang,
each thread's wait is shown, and any cycle of locks.

With --to, a process that is still running at that event is explained as it
stands there. Nothing before --from is searched.`,
		Args: atMostArgs(1),
		RunE: o.run,
	}
	o.addFlags(cmd)
	cmd.Flags().Uint64Var(&o.fault, "fault", 0, "explain the fault at this `event`, which the program recovered from")
	cmd.MarkFlagsMutuallyExclusive("fault", "to")
	return cmd
}

func (o *explainOptions) run(cmd *cobra.Command, args []string) error {
	target, isFault := session.Target{Process: o.process}, cmd.Flags().Changed("fault")
	if isFault {
		o.To, target.Position.Event = trace.Seq(o.fault), trace.Seq(o.fault)
	}
	t, err := o.openTrace(cmd, args)
	if err != nil {
		return err
	}
	defer t.Close()
	choice, err := choose(cmd.ErrOrStderr(), t, target)
	if err != nil {
		return err
	}
	report, err := explainProcess(cmd, t, choice, o.Range, isFault)
	if err != nil {
		return err
	}
	return printAnswer(cmd, t, o.json, report, report.Text)
}

func explainProcess(cmd *cobra.Command, t *trace.Trace, c session.Choice, r session.Range, isFault bool) (*explain.Report, error) {
	r.To = max(r.To, 1)
	return remembered(cmd, t, c, fmt.Sprint("explain ", r, isFault), func(s *session.Session) (*explain.Report, error) {
		if isFault {
			return explain.ExplainFault(cmd.Context(), s, r)
		}
		return explain.Explain(cmd.Context(), s, r)
	})
}
