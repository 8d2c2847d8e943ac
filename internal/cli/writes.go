package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/query"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/symbols/expr"
)

type writesOptions struct {
	sweepOptions
	condition string
	at        string
	size      int64
}

func newWritesCommand() *cobra.Command {
	var o writesOptions
	cmd := &cobra.Command{
		Use:   "writes [flags] [TRACE] EXPR|ADDRESS",
		Short: "List every write to a variable",
		Long: `List every write to a variable or an address: a position for "reprise replay -g",
the thread, the line or the system call, and the old and the new value.

EXPR can name globals. With --at, it can also name what is in scope there: a
local is followed through each call, and anything else is watched for the whole
run, at the address that it has at the first pass.`,
		Example: `  reprise writes config.timeout
  reprise writes server-0 'conn->state' --at close_conn --if 'conn->fd == 7'
  reprise writes 0x55555555a2a0 --size 4 --backtrace`,
		Args: atMostArgs(2),
		RunE: o.run,
	}
	o.addFlags(cmd)
	cmd.Flags().StringVar(&o.condition, "if", "", "with --at, use only the passes where this `CONDITION` holds")
	cmd.Flags().StringVar(&o.at, "at", "", "evaluate EXPR at this `LOCATION`")
	cmd.Flags().Int64Var(&o.size, "size", 0, "watch this many `bytes`; for an address the default is 8")
	return cmd
}

func (o *writesOptions) target(cmd *cobra.Command, args []string) (target query.Target, err error) {
	switch {
	case len(args) == 0:
		return target, errors.New("name a variable or an address")
	case o.condition != "" && o.at == "":
		return target, errors.New("--if needs --at")
	case cmd.Flags().Changed("size") && (o.size < 1 || o.size > query.MaxSize):
		return target, fmt.Errorf("--size must be from 1 to %d", query.MaxSize)
	case o.at != "":
		at, err := parseBreakpoint(o.at, o.condition)
		target.At = &at
		if err != nil {
			return target, err
		}
	}
	target.Size = o.size
	target.Expr, err = expr.Parse(args[len(args)-1])
	return target, err
}

func (o *writesOptions) run(cmd *cobra.Command, args []string) error {
	target, err := o.target(cmd, args)
	if err != nil {
		return usageError(cmd, err)
	}
	return o.sweep(cmd, args[:len(args)-1], "write", "writes", func(s *session.Session, q query.Options, print printResult) error {
		return query.Writes(cmd.Context(), s, q, target, func(w *query.Write) error {
			const longestRepeated = 40
			change := w.Old + " -> " + w.New
			if w.Same && len(w.Old) > longestRepeated {
				change = "unchanged"
			}
			return print(&w.Result, fmt.Sprintf("%s: %s: %s", writerOf(w), w.Expr, change), w)
		})
	})
}

func writerOf(w *query.Write) string {
	var text string
	caller := w.Caller
	switch {
	case w.Cause == query.BySyscall:
		text = "system call " + w.Syscall
		if caller == nil {
			caller = w.Place
		}
	case w.Cause == query.ByProcess:
		text = "another process"
	case w.Place != nil:
		text = shortPlace(*w.Place)
	default:
		text = "the kernel"
	}
	if caller != nil {
		text += ", from " + shortPlace(*caller)
	}
	return text
}
