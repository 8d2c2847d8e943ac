package cli

import (
	"bufio"
	"fmt"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/trace"
)

func newPsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ps [TRACE]",
		Short: "List the processes in a trace",
		Long: `List the processes in a trace, by default the latest, in tab-separated columns.

EXIT is the exit code, minus the number of the fatal signal, or "none" if the
recording ended first.`,
		Args: atMostArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			t, err := openTrace(args)
			if err != nil {
				return err
			}
			defer t.Close()
			warnIfIncomplete(cmd.ErrOrStderr(), t)
			return listProcesses(bufio.NewWriter(cmd.OutOrStdout()), t.Processes, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object per process")
	return cmd
}

func listProcesses(out *bufio.Writer, processes []trace.Process, asJSON bool) error {
	if !asJSON {
		fmt.Fprintln(out, "PID\tPPID\tEXIT\tCMD")
	}
	for _, p := range processes {
		if !asJSON {
			fmt.Fprintln(out, psLine(p))
		} else if err := writeJSON(out, psObject(p)); err != nil {
			return err
		}
	}
	return out.Flush()
}

func psLine(p trace.Process) string {
	parent, exit, command := "--", "none", "(forked without exec)"
	if p.Parent != 0 {
		parent = strconv.Itoa(int(p.Parent))
	}
	if ws := syscall.WaitStatus(p.Status); p.Last != 0 && ws.Signaled() {
		exit = strconv.Itoa(-int(ws.Signal()))
	} else if p.Last != 0 {
		exit = strconv.Itoa(ws.ExitStatus())
	}
	if p.Execed {
		command = commandLine(p.Argv)
	}
	return fmt.Sprintf("%d\t%s\t%s\t%s", p.Pid, parent, exit, command)
}

type psEntry struct {
	Pid    trace.Tid `json:"pid"`
	Parent trace.Tid `json:"ppid"`
	First  trace.Seq `json:"first_event"`
	Last   trace.Seq `json:"last_event,omitempty"`
	ending
	Survivor bool     `json:"survivor,omitempty"`
	Execed   bool     `json:"execed"`
	Argv     []string `json:"argv,omitempty"`
}

func psObject(p trace.Process) psEntry {
	e := psEntry{Pid: p.Pid, Parent: p.Parent, First: p.First, Last: p.Last, Survivor: p.Survivor, Execed: p.Execed, Argv: p.Argv}
	if p.Last != 0 {
		e.ending = endingOf(p.Status)
	}
	return e
}
