package cli

import (
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/symbols/carry"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

func newPackCommand() *cobra.Command {
	var output string
	var sources bool
	cmd := &cobra.Command{
		Use:   "pack [TRACE] -o FILE",
		Short: "Put a trace in one compressed file, which every command can read",
		Long: `Put a trace in one compressed file, which every command takes in place of a trace. It holds the
programs, their libraries, and the separate debug files that this machine has for them.`,
		Args: atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := openTrace(args)
			if err != nil {
				return err
			}
			defer t.Close()
			switch {
			case output != "":
				return pack(cmd.ErrOrStderr(), t, output, sources)
			case calledAsRR(cmd): // rr's pack makes a folder self-contained, as ours all are
				return nil
			}
			return usageError(cmd, errors.New("name the file to write, with -o"))
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write to this new `file`")
	cmd.Flags().BoolVar(&sources, "sources", false, "add the source files that the debug information names")
	return cmd
}

func pack(stderr io.Writer, t *trace.Trace, output string, sources bool) error {
	warnIfIncomplete(stderr, t)
	attached, err := carry.Gather(t, sources, func(message string) { notify(stderr, "%s", message) })
	if err != nil {
		return err
	}
	if err := store.Pack(t, output, attached); err != nil {
		return err
	}
	info, err := os.Stat(output)
	if err == nil {
		notify(stderr, "packed %s in %s; debug files: %d, source files: %d", humanSize(info.Size()), output, len(attached.Debug), len(attached.Sources))
	}
	return err
}
