package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/reprise-dev/reprise/internal/frontend/dap"
	"github.com/reprise-dev/reprise/internal/frontend/mcp"
	"github.com/reprise-dev/reprise/internal/frontend/view"
)

// defaultMemory bounds the replays that a server keeps open.
const defaultMemory = 4 << 30

// untilSignalled gives a server the chance to end its replayed processes. SIGPIPE means that the client has gone.
func untilSignalled(cmd *cobra.Command, more ...os.Signal) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(cmd.Context(), append(more, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)...)
}

func newDapCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "dap",
		Short: "Be an editor's debugger, forwards and backwards",
		Long: `Speak the Debug Adapter Protocol on stdin and stdout. An editor starts this, and
its launch configuration names a trace to open or a program to record. No other
debugger is needed.`,
		Args: atMostArgs(0),
		Run: func(cmd *cobra.Command, _ []string) {
			ctx, stop := untilSignalled(cmd, unix.SIGPIPE)
			defer stop()
			dap.Serve(ctx, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}

func newMcpCommand() *cobra.Command {
	memory := size(defaultMemory)
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Give a coding agent tools that record and question a run",
		Long: `Speak the Model Context Protocol on stdin and stdout. The agent can record or
hunt a command, and ask explain, why, log, writes, heap, grep and print, or move
through the run. Traces stay open between its calls.`,
		Example: `  claude mcp add reprise -- reprise mcp`,
		Args:    atMostArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilSignalled(cmd, unix.SIGPIPE)
			defer stop()
			return mcp.Serve(ctx, cmd.InOrStdin(), cmd.OutOrStdout(), version(), uint64(memory))
		},
	}
	cmd.Flags().Var(&memory, "memory", "keep the replays that are open within this `size`")
	return cmd
}

// listen opens the port before the slow work begins. Without --serve, it returns nil.
func (o *viewOptions) listen(cmd *cobra.Command) (net.Listener, error) {
	switch {
	case !o.serve && cmd.Flags().Changed("port"):
		return nil, usageError(cmd, errors.New("--port needs --serve"))
	case !o.serve:
		return nil, nil
	case o.json || o.file != "":
		return nil, usageError(cmd, errors.New("--serve makes no file and prints no JSON"))
	}
	listener, err := net.Listen("tcp4", fmt.Sprintf("127.0.0.1:%d", o.port))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another port with --port", err)
	}
	return listener, nil
}

func servePage(cmd *cobra.Command, page *view.Page, listener net.Listener) error {
	ctx, stop := untilSignalled(cmd)
	defer stop()
	return page.Serve(ctx, listener, defaultMemory, func(address string) {
		fmt.Fprintln(cmd.OutOrStdout(), address)
		notify(cmd.ErrOrStderr(), "open that address in a browser, and press Ctrl-C here when you are done")
	})
}
