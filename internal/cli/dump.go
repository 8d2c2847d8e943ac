package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/reprise-dev/reprise/internal/analysis/lanes"
	"github.com/reprise-dev/reprise/internal/linux"
	"github.com/reprise-dev/reprise/internal/session"
	"github.com/reprise-dev/reprise/internal/trace"
	"github.com/reprise-dev/reprise/internal/trace/steps"
	"github.com/reprise-dev/reprise/internal/trace/store"
)

type dumpOptions struct {
	session.Range
	pids, tids            []int
	syscalls, kinds       []string
	failed, verbose, json bool
	perfetto              bool
}

func newDumpCommand() *cobra.Command {
	var o dumpOptions
	cmd := &cobra.Command{
		Use:   "dump [TRACE] [N | FROM-TO | FROM-]",
		Short: "Print a trace's events, like strace -f",
		Long: `Print the events of a trace, by default the latest. Each line gives the event's
number, the thread, and what happened.

A call that other events interrupt takes two lines, marked <unfinished ...> and
<... resumed>. An event must pass every filter; lists are separated by commas.`,
		Example: `  reprise dump --syscall openat --failed
  reprise dump make-0 1200-1300 -v
  reprise dump --kind exec,signal --json
  reprise dump --perfetto >run.json`,
		Args: atMostArgs(2),
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.IntSliceVarP(&o.pids, "pid", "p", nil, "only these `processes`")
	flags.IntSliceVar(&o.tids, "tid", nil, "only these `threads`")
	flags.StringSliceVar(&o.syscalls, "syscall", nil, "only system calls with these `names`")
	flags.StringSliceVar(&o.kinds, "kind", nil, "only these `kinds`: "+strings.Join(steps.KindNames, ", "))
	flags.BoolVar(&o.failed, "failed", false, "only system calls that returned an error")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "also show registers and effects")
	flags.BoolVar(&o.json, "json", false, "print one JSON object per event")
	flags.BoolVar(&o.perfetto, "perfetto", false, "print a lane for each thread, in a JSON format that Perfetto opens")
	addRangeFlags(cmd, &o.Range)
	return cmd
}

func (o *dumpOptions) run(cmd *cobra.Command, args []string) error {
	args, err := o.takeRange(args)
	if err == nil {
		err = o.validate()
	}
	if err != nil {
		return usageError(cmd, err)
	}
	t, err := openTrace(args)
	if err != nil {
		return err
	}
	defer t.Close()
	if err := (session.Range{To: o.To}).Check(t); err != nil {
		return err
	}
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)
	if err := cmp.Or(o.print(out, t), out.Flush()); err != nil {
		return err
	}
	warnIfIncomplete(cmd.ErrOrStderr(), t)
	return nil
}

// takeRange narrows the filter by a final argument such as 10-20, and returns the other arguments.
func (o *dumpOptions) takeRange(args []string) ([]string, error) {
	if len(args) == 0 {
		return nil, nil
	}
	last := args[len(args)-1]
	m := regexp.MustCompile(`^(\d{1,19})(-(\d{0,19}))?$`).FindStringSubmatch(last)
	if len(args) == 1 {
		if _, err := store.Find(last); m == nil || err == nil {
			return args, nil
		}
	}
	if m == nil {
		return nil, fmt.Errorf("%q is not an event number or a range such as 10-20", last)
	}
	// Nineteen digits always fit.
	from, _ := strconv.ParseUint(m[1], 10, 64)
	o.From = max(o.From, trace.Seq(from))
	if m[2] != "-" {
		to, _ := strconv.ParseUint(cmp.Or(m[3], m[1]), 10, 64)
		o.To = min(o.To, trace.Seq(to))
	}
	return args[:len(args)-1], nil
}

func (o *dumpOptions) validate() error {
	if o.From > o.To {
		return fmt.Errorf("the range starts at event %d, after its end at %d", o.From, o.To)
	}
	if o.perfetto && o.verbose {
		return errors.New("--perfetto has no place for what -v shows")
	}
	for _, kind := range o.kinds {
		if !slices.Contains(steps.KindNames, kind) {
			return fmt.Errorf("unknown kind of event %q", kind)
		}
	}
	for _, name := range o.syscalls {
		if !isSyscallName(name) {
			return fmt.Errorf("unknown system call %q", name)
		}
	}
	return nil
}

func isSyscallName(name string) bool {
	for nr := range uint64(1024) {
		if linux.CallName(nr) == name || linux.CallName(linux.FirstOf386+nr) == name {
			return true
		}
	}
	return false
}

// matches applies every filter but the range.
func (o *dumpOptions) matches(s *steps.Step) bool {
	call := s.Event.Syscall
	switch {
	case len(o.pids) > 0 && !slices.Contains(o.pids, int(s.Pid)):
	case len(o.tids) > 0 && !slices.Contains(o.tids, int(s.Event.Tid)):
	case len(o.kinds) > 0 && !slices.Contains(o.kinds, s.Kind()):
	case len(o.syscalls) > 0 && (call == nil || !slices.Contains(o.syscalls, s.CallName())):
	case o.failed && !s.Failed():
	default:
		return true
	}
	return false
}

func (o *dumpOptions) print(out *bufio.Writer, t *trace.Trace) error {
	sel := steps.Selection{From: o.From, To: o.To}
	if o.perfetto {
		chart, err := lanes.Build(t, sel, o.matches)
		writePerfetto(out, t, chart)
		return err
	}
	write := writeStepText
	if o.json {
		write = writeStepJSON
	}
	for s, err := range steps.All(t, o.From) {
		if err != nil {
			return err
		}
		if sel.Covers(s.Event.Seq) && o.matches(s) {
			if err := write(out, s, o.verbose); err != nil {
				return err
			}
		}
		if s.Event.Seq >= o.To {
			break
		}
	}
	return nil
}
