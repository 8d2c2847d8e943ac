package cli

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os/signal"
	"regexp"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/reprise-dev/reprise/internal/cli/hunt"
)

// A hunt that catches nothing exits 0.
const (
	statusCaught    = 1
	statusHuntError = 2
)

type huntOptions struct {
	hunt.Options
	failOn, shard string
	asJSON        bool
	finished      int
}

func newHuntCommand() *cobra.Command {
	var o huntOptions
	cmd := &cobra.Command{
		Use:   "hunt [flags] [--] PROGRAM [ARGUMENT...]",
		Short: "Record under chaos scheduling until a run fails",
		Long: "Record a program again and again under chaos scheduling, until a run fails, and keep that\n" +
			"trace alone. Exits 1 if it caught a failure, 0 if not, and 2 on an error of its own.",
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			caught, err := o.run(cmd, args)
			if err != nil {
				return exitError{statusHuntError, err}
			} else if caught {
				return exitError{status: statusCaught}
			}
			return nil
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{statusHuntError, usageError(cmd, err)}
	})
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.IntVarP(&o.Runs, "runs", "n", 1000, "give up after this `many` runs")
	f.IntVarP(&o.Jobs, "jobs", "j", 0, "make this `many` runs at once (default: one for each core)")
	f.Var(timeLimit(&o.Timeout), "timeout", "count a run as failed after this `long`, such as 90s")
	f.StringVar(&o.failOn, "fail-on", "", "count a run as failed if its output matches this `regexp`")
	f.StringVarP(&o.Dir, "output-trace-dir", "o", "", "keep the failing trace in this new `folder`")
	f.Uint64Var(&o.Seed, "seed", 0, "the first run's seed (default: random, or 0 with --shard)")
	f.StringVar(&o.shard, "shard", "", "take share `I/N` of the seeds, counting I from 0")
	f.BoolVar(&o.Portable, "portable", true, "show the program only x86-64-v3, so that the trace replays on other processors")
	f.BoolVar(&o.asJSON, "json", false, "print one JSON object for each run (the default off a terminal)")
	return cmd
}

func (o *huntOptions) configure(cmd *cobra.Command, args []string) (err error) {
	o.Argv, o.Shards = args, 1
	if len(args) == 0 {
		return errors.New("name a program to hunt a failure in")
	}
	if !cmd.Flags().Changed("jobs") {
		o.Jobs = runtime.NumCPU()
	}
	if o.Runs < 1 || o.Jobs < 1 {
		return errors.New("-n and -j must be at least 1")
	}
	if o.shard != "" {
		_, err := fmt.Sscanf(o.shard+"\n", "%d/%d\n", &o.Shard, &o.Shards)
		if err != nil || o.Shard < 0 || o.Shard >= o.Shards {
			return fmt.Errorf("--shard takes I/N with I below N, such as 0/4, not %q", o.shard)
		}
	} else if !cmd.Flags().Changed("seed") {
		o.Seed = uint64(rand.Uint32())
	}
	if o.failOn != "" {
		o.FailOn, err = regexp.Compile("(?m)" + o.failOn)
		if err != nil {
			return fmt.Errorf("--fail-on: %w", err)
		}
	}
	if !cmd.Flags().Changed("json") {
		o.asJSON = !term.IsTerminal(unix.Stderr)
	}
	return nil
}

func (o *huntOptions) run(cmd *cobra.Command, args []string) (caught bool, err error) {
	if err := o.configure(cmd, args); err != nil {
		return false, usageError(cmd, err)
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGPIPE)
	defer stop()
	stdout, stderr := cmd.OutOrStdout(), cmd.ErrOrStderr()
	o.Finished = func(run *hunt.Run) { o.showRun(stdout, stderr, run) }
	run, err := hunt.Hunt(ctx, &o.Options)
	if !o.asJSON && o.finished > 0 {
		_, _ = fmt.Fprint(stderr, "\r\x1b[K")
	}
	if err != nil {
		return false, err
	}
	return run != nil, o.showResult(stdout, stderr, run)
}

type huntRunJSON struct {
	Type    string  `json:"type"`
	Run     int     `json:"run"`
	Seed    uint64  `json:"seed"`
	Seconds float64 `json:"seconds"`
	Failure string  `json:"failure,omitempty"`
}

type huntResultJSON struct {
	Type    string `json:"type"`
	Runs    int    `json:"runs"`
	Caught  bool   `json:"caught"`
	Trace   string `json:"trace,omitempty"`
	Failure string `json:"failure,omitempty"`
	Output  string `json:"output,omitempty"`
}

func (o *huntOptions) showRun(stdout, stderr io.Writer, run *hunt.Run) {
	o.finished++
	if o.asJSON {
		_ = writeJSON(stdout, huntRunJSON{"run", run.Index, run.Seed, run.Took.Seconds(), run.Failure}) // the result's write reports it
	} else {
		_, _ = fmt.Fprintf(stderr, "\r\x1b[K%d of %d runs passed", o.finished, o.Runs)
	}
}

func (o *huntOptions) showResult(stdout, stderr io.Writer, run *hunt.Run) error {
	result := huntResultJSON{Type: "result", Runs: o.finished}
	if run == nil {
		notify(stderr, "no failure in %d runs", o.finished)
	} else {
		result.Caught, result.Trace, result.Failure, result.Output = true, run.Trace, run.Failure, run.Output
		for line := range strings.Lines(run.Output) {
			_, _ = fmt.Fprintln(stderr, "|", printable(strings.TrimSuffix(line, "\n")))
		}
		notify(stderr, "run %d, with seed %d, %s", run.Index, run.Seed, run.Failure)
		for _, warning := range run.Warnings {
			notify(stderr, "%s", warning)
		}
		if run.Collided {
			notify(stderr, "that may be a collision between parallel runs, over a port or a file; try -j 1, or use $TMPDIR and $REPRISE_HUNT_RUN")
		}
		notify(stderr, "to debug it: reprise replay %s", shellWord(run.Trace))
	}
	if o.asJSON {
		return writeJSON(stdout, result)
	}
	return nil
}
