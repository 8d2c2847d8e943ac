package cli

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/reprise-dev/reprise/internal/analysis/races"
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
			"trace alone. It learns from run to run where threads share data, and holds them there. With\n" +
			"\"go test\" or \"cargo test\" it builds once, and records only the test programs.\n" +
			"Exits 1 if it caught a failure, 0 if not, and 2 on an error of its own.",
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
	f.BoolVar(&o.FailOnRace, "fail-on-race", false, "count a run as failed if a data race is witnessed in it")
	f.IntVar(&o.Simplify, "simplify", 100, "after a catch, make up to this `many` runs in search of a simpler schedule")
	f.BoolVar(&o.KeepPassing, "keep-passing", false, "also keep a run that passed, for \"reprise diff\"")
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
	if o.Simplify < 0 {
		return errors.New("--simplify must be 0 or more")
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
	o.BuildLog = stderr
	result, err := hunt.Hunt(ctx, &o.Options)
	if !o.asJSON && o.finished > 0 {
		_, _ = fmt.Fprint(stderr, "\r\x1b[K")
	}
	if err != nil {
		return false, err
	}
	return result.Caught != nil, o.showResult(stdout, stderr, result)
}

type huntRunJSON struct {
	Type    string  `json:"type"`
	Run     int     `json:"run"`
	Seed    uint64  `json:"seed"`
	Seconds float64 `json:"seconds"`
	Failure string  `json:"failure,omitempty"`
}

type huntResultJSON struct {
	Type    string     `json:"type"`
	Runs    int        `json:"runs"`
	Caught  bool       `json:"caught"`
	Trace   string     `json:"trace,omitempty"`
	Failure string     `json:"failure,omitempty"`
	Output  string     `json:"output,omitempty"`
	Passing string     `json:"passing,omitempty"`
	Further int        `json:"further_runs,omitempty"`
	Tried   hunt.Tried `json:"tried"`
	races.Chaos
}

func (o *huntOptions) showRun(stdout, stderr io.Writer, run *hunt.Run) {
	o.finished++
	if o.asJSON {
		_ = writeJSON(stdout, huntRunJSON{"run", run.Index, run.Seed, run.Took.Seconds(), run.Failure}) // the result's write reports it
	} else {
		_, _ = fmt.Fprintf(stderr, "\r\x1b[K%d of %d runs passed", o.finished, o.Runs)
	}
}

func (o *huntOptions) showResult(stdout, stderr io.Writer, r *hunt.Result) error {
	result := huntResultJSON{Type: "result", Runs: o.finished, Passing: r.Passing, Further: r.Further, Tried: r.Tried, Chaos: r.Chaos}
	if r.Caught == nil {
		o.showNothing(stderr, r.Tried)
	} else {
		result.Caught, result.Trace, result.Failure, result.Output = true, r.Kept.Trace, r.Kept.Failure, r.Kept.Output
		o.showCatch(stderr, r)
	}
	if o.asJSON {
		return writeJSON(stdout, result)
	}
	return nil
}

func (o *huntOptions) showNothing(stderr io.Writer, tried hunt.Tried) {
	notify(stderr, "no failure in %d runs", o.finished)
	if tried.Unrun > 0 {
		notify(stderr, "%d of the test programs had no run at all; raise -n", tried.Unrun)
	}
	if tried.Sites == 0 {
		notify(stderr, "no compiled code was seen to share data among threads, so threads and processes were only delayed at random")
	} else {
		notify(stderr, "threads were held at %d of the %d instructions that were seen to touch shared data or to synchronise", tried.Held, tried.Sites)
	}
	if tried.Met > 0 && !o.FailOnRace {
		notify(stderr, "at %d of them another thread touched the same memory meanwhile; --fail-on-race tells whether that is a data race", tried.Met)
	}
	notify(stderr, "this does not prove the program correct: a bug may need other input, other switches, or accesses that the processor reorders")
}

func (o *huntOptions) showCatch(stderr io.Writer, r *hunt.Result) {
	run := r.Kept
	for line := range strings.Lines(run.Output) {
		_, _ = fmt.Fprintln(stderr, "|", printable(strings.TrimSuffix(line, "\n")))
	}
	notify(stderr, "run %d, with seed %d, %s", r.Caught.Index, r.Caught.Seed, r.Caught.Failure)
	if argv, dir := run.Program(); dir != "" {
		notify(stderr, "that was %s, in %s", filepath.Base(argv[0]), dir)
	}
	if run != r.Caught {
		notify(stderr, "so did run %d, which is kept; its forced switches number %d, against %d", run.Index, run.Forced, r.Caught.Forced)
	}
	for _, race := range r.Chaos.Races {
		notify(stderr, "a data race on %v", &race)
	}
	for _, item := range r.Chaos.Switches {
		notify(stderr, "forced: %v", &item)
	}
	if r.Chaos.Unlisted > 0 {
		notify(stderr, "forced: %d more switches", r.Chaos.Unlisted)
	}
	for _, warning := range run.Warnings {
		notify(stderr, "%s", warning)
	}
	if run.Collided {
		notify(stderr, "that may be a collision between parallel runs, over a port or a file; try -j 1, or use $TMPDIR and $REPRISE_HUNT_RUN")
	}
	if r.Passing != "" {
		notify(stderr, "to compare it with a run that passed: reprise diff %s %s", shellWord(r.Passing), shellWord(run.Trace))
	} else if o.KeepPassing {
		notify(stderr, "no run passed, so there is none to keep beside it")
	}
	notify(stderr, "to debug it: reprise replay %s", shellWord(run.Trace))
}

func newNoteTestCommand() *cobra.Command {
	return &cobra.Command{
		Use:                hunt.NoteCommand,
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(2),
		RunE:               func(_ *cobra.Command, args []string) error { return hunt.NoteTest(args[0], args[1:]) },
	}
}
