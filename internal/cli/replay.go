package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/replay"
	"github.com/reprise-dev/reprise/internal/trace"
)

func init() { commands = append(commands, newReplayCommand) }

type replayOptions struct {
	autopilot, quiet, mark bool
}

func newReplayCommand() *cobra.Command {
	var o replayOptions
	cmd := &cobra.Command{
		Use:   "replay [flags] [TRACE]",
		Short: "Replay a trace, the latest by default",
		Args:  atMostArgs(1),
		RunE:  o.run,
	}
	f := cmd.Flags()
	f.BoolVarP(&o.autopilot, "autopilot", "a", false, "replay to the end with no debugger, and exit 0 if the replay was faithful")
	f.BoolVarP(&o.quiet, "no-redirect-output", "q", false, "do not echo the program's output")
	f.BoolVarP(&o.mark, "mark-stdio", "M", false, "tag each write with its process and event")
	return cmd
}

func (o *replayOptions) run(cmd *cobra.Command, args []string) error {
	t, err := openTrace(args)
	if err != nil {
		return err
	}
	defer t.Close()
	if err := replay.All(t, replay.Plans(t), o.echo(cmd.OutOrStdout(), cmd.ErrOrStderr())); err != nil {
		return err
	}
	warnIfIncomplete(cmd.ErrOrStderr(), t)
	return nil
}

func (o *replayOptions) echo(stdout, stderr io.Writer) replay.Echo {
	return func(seq trace.Seq, pid trace.Tid, fd int, data []byte) error {
		if o.quiet {
			return nil
		}
		w := stdout
		if fd == 2 {
			w = stderr
		}
		if o.mark {
			data = append(fmt.Appendf(nil, "[rr %d %d]", pid, seq), data...)
		}
		_, err := w.Write(data)
		return err
	}
}
